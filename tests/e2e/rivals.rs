//! Other profilers in the same process.

use crate::harness::*;
use crate::linked::{Installed, PYTHON};
use serde_json::json;
use std::path::PathBuf;

/// A stand-in for the library that has torch.profiler.
fn torch(scene: &Scene, flags: &[&str]) -> PathBuf {
    let cupti = scene.stand_in.cupti.to_str().unwrap();
    let flags = [flags, &[cupti, "-Wl,-soname,libtorch_cpu.so"]].concat();
    scene.library("c++", "kineto.cpp", "libtorch_cpu.so", &flags)
}

fn start_and_stop(torch: &std::path::Path) -> [String; 2] {
    ["start", "stop"].map(|verb| format!("call={}:{verb}_profiler", torch.display()))
}

fn wait_until_resumed(scene: &Scene, stretch: usize) {
    wait_until(|| scene.info_so_far()["losses"][stretch]["end_ns"].is_u64());
}

#[test]
fn torch_profiler_gets_all_its_kernels_and_the_log_goes_on_after_it() {
    for flags in [&[][..], &["-fno-plt", "-Wl,-z,now,-z,relro"]] {
        let scene = Scene::of("streams");
        let torch = torch(&scene, flags);
        let [start, stop] = start_and_stop(&torch);
        let load = format!("load={}", torch.display());
        let mut player = Served::start(&mut scene.live(&[&load, "cuda", "serve"]));
        for stretch in 0..2 {
            player.does_all(&["launch=ours,1,1,10", "sync", &start, "launch=theirs,1,1,7", "sync"]);
            assert_eq!(player.does(&stop), "7\n");
            wait_until_resumed(&scene, stretch);
        }
        player.does_all(&["launch=ours,1,1,10", "sync"]);
        player.finish();

        assert_eq!(["ours", "theirs"].map(|name| scene.kernels_so_far(name)), [30, 0]);
        let report = scene.json("report");
        assert_eq!(report["operations_without_call"], 0);
        let causes = report["logs"][0]["losses"].as_array().unwrap().iter().map(|it| &it["cause"]);
        assert_eq!(Vec::from_iter(causes), ["other_profiler"; 2]);
    }
}

#[test]
fn one_that_came_unannounced_leaves_no_kernel_pending() {
    let scene = Scene::of("streams");
    let [start, stop] = start_and_stop(&torch(&scene, &[]));
    let mut player =
        Served::start(&mut scene.live(&["cuda", "hold=1", "launch=slow,1,1", "serve"]));
    wait_until(|| scene.info_so_far()["provisional_records"] == 1);
    player.does(&start);
    wait_until(|| scene.info_so_far()["untimed_operations"] == 1);
    player.does_all(&["release", "sync", &stop]);
    wait_until(|| scene.cuwake(&["pending", "logs"]).succeeds().stdout.contains("work in 0 of 1"));
    player.finish();
}

#[test]
fn a_window_beside_torch_profiler_is_a_loss_and_the_next_is_whole() {
    const SCRIPT: &str = "
import ctypes, sys, cuwake
driver, torch = ctypes.CDLL('libcuda.so.1'), ctypes.CDLL(sys.argv[1])
def launch():
    length = ctypes.pointer(ctypes.pointer(ctypes.c_uint(1)))
    driver.cuLaunchKernel(b'kernel', *[1] * 6, 0, None, length, None)
    driver.cuCtxSynchronize()
driver.cuInit(0)
for _ in range(2):
    torch.start_profiler()
    with cuwake.window() as beside:
        launch()
    torch.stop_profiler()
    with cuwake.window() as after:
        launch()
    print([(it.kernels, it.lost_records) for it in (beside.wait(), after.wait())], flush=True)
";
    let (scene, installed) = (Scene::of("streams"), Installed::new());
    let mut python = scene.command(&*PYTHON);
    let ended = installed.around(python.args(["-c", SCRIPT]).arg(torch(&scene, &[]))).succeeds();
    assert_eq!(ended.stdout, "1\n[(0, None), (1, 0)]\n".repeat(2));
    assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
}

#[test]
fn being_displaced_by_an_unknown_profiler_is_a_loss() {
    let [callbacks, clock] = [(); 2].map(|()| Scene::of("streams"));
    let take_over = format!("take-over={}", callbacks.stand_in.cupti.display());
    let by_callbacks =
        callbacks.preloaded(&["cuda", "work", &take_over]).env("STAND_IN_WITHHOLD", "1").succeeds();
    let by_clock = clock.preloaded(&[]).env("STAND_IN_NEW_CLOCK", "12345").succeeds();
    for (scene, ended) in [(callbacks, by_callbacks), (clock, by_clock)] {
        assert_has(&ended.stderr, "another profiler has CUPTI");
        let info = scene.info();
        assert_eq!(
            pick(&info["losses"][0], &["cause", "records"]),
            json!(["other_profiler", null])
        );
        assert!(info["windows"][0]["end_ns"].as_u64() >= info["windows"][0]["start_ns"].as_u64());
    }
}

#[test]
fn under_nsys_it_stands_down_with_one_message() {
    let scene = Scene::of("streams");
    let script = "sh -c 'echo $CUDA_INJECTION64_PATH'; exit 7";
    let mut preloaded = scene.command("sh");
    preloaded
        .args(["-c", script])
        .env("LD_PRELOAD", BUILT.file("libcuwake.so"))
        .env("CUWAKE_OUTPUT", "logs");
    for mut command in [preloaded, scene.run_script(script)] {
        let ended = command.env("CUDA_INJECTION64_PATH", "/nsys/libToolsInjection64.so").ends();
        assert_eq!(
            (ended.status.code(), ended.stdout.trim()),
            (Some(7), "/nsys/libToolsInjection64.so")
        );
        assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
        assert_has(&ended.stderr, "runs without cuwake");
    }
    assert!(!scene.path("logs").exists());
}
