//! The collector does not disturb the program, and reports every record that it loses.

use crate::harness::*;
use crate::linked::{Installed, PYTHON};
use serde_json::json;

#[test]
fn its_threads_block_the_programs_signals() {
    let scene = Scene::of("torch-train");
    let threads = scene.preloaded(&["cuda", "work", "threads"]).succeeds().stdout;
    let masks: Vec<_> = threads
        .lines()
        .map(|line| u64::from_str_radix(line.split_once(' ').unwrap().1, 16).unwrap())
        .collect();
    let usual: u64 = [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD, libc::SIGPIPE]
        .iter()
        .map(|signal| 1 << (signal - 1))
        .sum();
    assert_eq!(masks[0] & usual, 0);
    assert!(masks.len() > 3 && masks[1..].iter().all(|mask| mask & usual == usual), "{threads}");
}

#[test]
fn a_forked_child_exits_normally_and_writes_nothing() {
    let scene = Scene::of("streams");
    let ended = scene.preloaded(&["cuda", "work", "fork"]).succeeds();
    assert_eq!((ended.stdout.as_str(), ended.stderr.as_str()), ("child 0\n", ""));
    assert_eq!(scene.info()["counts"]["kernel"], 10);
}

#[test]
fn an_unusable_folder_costs_one_message() {
    let scene = Scene::of("streams");
    let ended =
        scene.preloaded(&["cuda", "work", "exit=5"]).env("CUWAKE_OUTPUT", "/dev/null/logs").ends();
    assert_eq!((ended.status.code(), ended.stderr.lines().count()), (Some(5), 1));
    assert_has(&ended.stderr, "cannot write a log in \"/dev/null/logs\": Not a directory");
}

#[test]
fn a_message_to_a_closed_stderr_does_not_kill_the_program() {
    let scene = Scene::of("streams");
    let (_, closed) = std::io::pipe().unwrap();
    scene
        .preloaded(&["default-sigpipe", "cuda"])
        .env("CUWAKE_LEVEL", "bad")
        .stderr(closed)
        .succeeds();
}

#[test]
fn a_seccomp_filter_that_forbids_asking_the_time_service_kills_nothing() {
    let scene = Scene::of("streams");
    // The filter comes after the first samples, and the last is taken at exit.
    scene.preloaded(&["cuda", "forbid-clock-calls", "work"]).succeeds();
    let info = scene.info();
    assert_eq!(
        (&info["counts"]["kernel"], &info["last_clock_sample"]["time_service"]),
        (&json!(10), &json!(null))
    );
}

#[test]
fn where_no_hook_can_be_placed_it_records_and_gives_every_warning() {
    let scene = Scene::of("streams");
    let subscribe = format!("subscribe={}", scene.stand_in.cupti.display());
    let mut command = scene.preloaded(&["cuda", &subscribe, "work"]);
    _ = scene.with_fault_injection(&mut command);
    let ended = command.env("INJECT_NO_MPROTECT", "1").succeeds();
    assert_has(&ended.stdout, "enter cudaLaunchKernel");
    assert_has(&ended.stderr, "other profilers in this process may fail");
    assert_has(&ended.stderr, "if the process ends by _exit or exec");
    assert_eq!(scene.info()["counts"]["kernel"], 10);
}

#[test]
fn a_start_that_is_tried_again_leaves_one_drain_thread() {
    const SCRIPT: &str = "
import ctypes, glob, cuwake
try:
    cuwake.window().open()
except cuwake.Error:
    with cuwake.window() as window:
        ctypes.CDLL('libcuda.so.1').stand_in_work(None)
    print(window.wait().kernels, [open(it).read() for it in glob.glob('/proc/self/task/*/comm')].count('cuwake-drain\\n'))
";
    let (scene, installed) = (Scene::of("streams"), Installed::new());
    let injector = scene.library("cc", "fault_injection.c", "fault_injection.so", &[]);
    for failing in ["1", "2", "3"] {
        let mut python = scene.command(&*PYTHON);
        installed.around(python.args(["-c", SCRIPT])).env("LD_PRELOAD", &injector);
        assert_eq!(python.env("INJECT_FAILING_THREAD", failing).succeeds().stdout, "10 1\n");
    }
}

#[test]
fn a_limit_of_no_bytes_in_files_kills_nothing() {
    let scene = Scene::of("streams");
    let cupti = copy_to("libstand_in_cupti.so", &scene.path("wheel/libcupti.so.13"));
    let script = "ulimit -f 0; exec $PLAYER load=$CUWAKE_CUPTI cuda work exit=7";
    assert_eq!(scene.run_script(script).env("CUWAKE_CUPTI", cupti).ends().status.code(), Some(7));
}

#[test]
fn a_failing_write_does_not_kill_the_program() {
    let scene = Scene::of("torch-train");
    let ended =
        scene.run_script("ulimit -f 20; exec $PLAYER").env("STAND_IN_REFUSE", "17").succeeds();
    assert_has(&ended.stderr, "CUPTI refused");
    assert_has(&ended.stderr, "File too large");
    assert_has(&ended.stderr, "no clean end");
}

#[test]
fn a_refused_kind_is_reported_and_the_rest_is_recorded() {
    let scene = Scene::of("streams");
    let ended =
        scene.preloaded(&[]).env("CUWAKE_LEVEL", "full").env("STAND_IN_REFUSE", "36").succeeds();
    let message = "CUPTI refused to record CUDA events: cuptiActivityEnable failed with CUPTI_ERROR_INVALID_KIND (21)";
    assert_has(&ended.stderr, message);
    let info = scene.info();
    assert_eq!(
        (&info["troubles"][0]["message"], &info["counts"]["sync"]),
        (&json!(message), &json!(7))
    );
}

#[test]
fn what_cupti_drops_is_a_loss() {
    let scene = Scene::of("streams");
    scene.preloaded(&[]).env("STAND_IN_DROPPED", "1234").succeeds();
    let info = scene.info();
    assert_eq!(pick(&info["losses"][0], &["cause", "records"]), json!(["cupti_dropped", 1234]));
    assert!(
        ["start_ns", "end_ns"].map(|field| info["losses"][0][field].as_u64().unwrap()).is_sorted()
    );
    assert_has(
        scene.cuwake(&["report", "logs"]).succeeds().stdout.lines().next().unwrap(),
        "lost 1,234 records between",
    );
}

#[test]
fn when_the_drain_stalls_every_record_is_kept_or_counted() {
    const ROUNDS: u64 = 10;
    let scene = Scene::of("torch-train");
    let mut player = scene.preloaded(&["cuda", "work", "pause"]);
    let player = player
        .env("CUWAKE_LEVEL", "gpu")
        .env("CUWAKE_MAX_MEMORY", "128MB")
        .env("STAND_IN_FLOOD", "1")
        .env("STAND_IN_REPEAT", ROUNDS.to_string())
        .pauses();
    let (each_round, once) = (66_156 + 4482 + 7774 + 64, 39 + 1 + 1);
    scene.wait_until_kept_or_lost(ROUNDS * each_round + once);
    player.succeeds();
    assert_eq!(scene.info()["losses"][0]["cause"], "collector_behind");
}

#[test]
fn a_backlog_that_outlasts_the_exit_is_never_passed_off_as_a_whole_log() {
    let scene = Scene::of("torch-train");
    let mut player = scene.preloaded(&["pause-at-exit", "cuda", "work"]);
    let player = player.env("STAND_IN_SLOW_READER", "1").pauses();
    // The collector's exit handler has given up by now, but its threads run on until they have ended the log.
    wait_until(|| scene.info_so_far()["ended_cleanly"] == true);
    player.succeeds();
    assert_eq!(
        pick(&scene.info()["losses"][0], &["cause", "records"]),
        json!(["collector_behind", null])
    );
}

#[test]
fn every_reader_tells_of_losses_before_anything_else() {
    let scene = Scene::of("streams");
    let first = Served::start(scene.preloaded(&["cuda", "work", "serve"]).env("RANK", "0"));
    wait_until(|| scene.info_so_far()["process"].is_object());
    first.dies_of("die=abort");
    scene.preloaded(&[]).env("RANK", "1").env("STAND_IN_DROPPED", "1234").succeeds();
    for command in ["report", "info", "dump", "pending", "timers", "diff logs"] {
        for flags in ["", "--json"] {
            let script = format!("{} {command} {flags} logs 2>&1", BUILT.file("cuwake").display());

            let said = scene.command("sh").args(["-c", &script]).ends().stdout;
            assert_has(said.lines().next().unwrap(), "lost 1,234 records");
        }
    }
}

#[test]
fn a_newer_cuptis_unknown_records_are_skipped_and_counted() {
    let scene = Scene::with_cupti(140_000);
    scene.live(&["cuda", "launch=from_the_future,1,1,3", "sync"]).succeeds();
    let info = scene.info();
    assert_eq!(pick(&info["losses"][0], &["cause", "records"]), json!(["not_understood", 3]));
    assert_eq!(pick(&info["counts"], &["kernel", "call"]), json!([3, 3]));
}

#[test]
fn processes_with_one_pid_and_one_folder_get_a_log_each() {
    let scene = Scene::of("streams");
    // As with containers that share a folder, each process finds that its file name is already taken.
    let script = "touch logs/node-$$.cuwake logs/node-$$-2.part0007.cuwake; exec $PLAYER";
    std::fs::create_dir(scene.path("logs")).unwrap();
    let start = |_| {
        let mut command = scene.command("sh");
        command.args(["-c", script]).env("LD_PRELOAD", BUILT.file("libcuwake.so"));
        command.env("CUWAKE_OUTPUT", "logs").env("CUWAKE_HOST", "node").starts()
    };
    for process in Vec::from_iter((0..8).map(start)) {
        process.succeeds();
    }
    let mut written = scene.logs();
    written.retain(|log| log.metadata().unwrap().len() > 0);
    assert!(written.iter().all(|log| log.to_string_lossy().ends_with("-3.cuwake")));
    assert_eq!((written.len(), &scene.json_so_far("report")["operations"]), (8, &json!(80)));
}

#[test]
fn five_hundred_short_lived_threads_lose_nothing() {
    let scene = Scene::of("streams");
    let mut player = Served::start(&mut scene.live(&["cuda", "launchers=500", "sync", "serve"]));
    assert!(player.peak_kib() < 512 << 10);
    scene.wait_for_kernels(500);
    player.finish();
    assert_eq!(pick(&scene.info(), &["losses", "ended_cleanly"]), json!([[], true]));
}

#[test]
fn an_exit_while_another_thread_launches_is_clean() {
    for cupti in ["streams", "streams-12.8"].repeat(5) {
        let scene = Scene::of(cupti);
        let ended =
            scene.live(&["cuda", "keep-launching", "launch=main,20000,1", "sync", "exit=7"]).ends();
        assert_eq!((ended.status.code(), ended.stderr.as_str()), (Some(7), ""));
        assert_eq!(pick(&scene.info(), &["losses", "ended_cleanly"]), json!([[], true]));
        assert_eq!(scene.kernels_so_far("main"), 1);
    }
}

#[test]
fn neither_a_device_reset_nor_unloading_the_library_ends_the_recording() {
    let scene = Scene::of("streams");
    let library = BUILT.file("libcuwake.so");
    let unload = format!("unload={}", library.display());
    let work = "launch=kernel,1,0";
    let mut command = scene.live(&["cuda", work, "sync", "reset", work, &unload, work, "sync"]);
    command.env_remove("LD_PRELOAD").env("CUDA_INJECTION64_PATH", library).succeeds();
    assert_eq!((scene.kernels_so_far("kernel"), &scene.info()["ended_cleanly"]), (3, &json!(true)));
}

#[test]
fn a_panic_on_any_thread_of_the_collector_leaves_the_program_running() {
    for thread in ["cuwake-flush", "cuwake-drain", "cuwake-writer"] {
        let scene = Scene::of("streams");
        let mut command = scene.live(&["cuda", "serve"]);
        _ = scene.with_fault_injection(command.env("INJECT_PANIC", thread));
        let mut player = Served::start(&mut command);
        let switches = format!("switched-on={}", scene.stand_in.cupti.display());
        wait_until(|| player.does(&switches) == "0 kinds, 0 calls\n");
        player.does_all(&["launch=kernel,1,1,10000", "sync"]);
        let stderr = player.finish();
        assert_has(&stderr, &format!("thread '{thread}'"));
        assert_has(&stderr, "the collector hit a bug; the program runs on untraced");
    }
}

#[test]
fn ids_that_wrap_make_no_false_match() {
    let scene = Scene::of("streams");
    // The last launch has the id of the third. A flush after each keeps them in order.
    let mut player = Served::start(
        scene.live(&["cuda", "serve"]).env("STAND_IN_ID_STEP", (1 << 30).to_string()),
    );
    for count in 1..=6 {
        player.does("launch=called,1,1");
        scene.wait_for_kernels(count);
    }
    player.does_all(&["hold=1", "launch=without_call,1,1"]);
    scene.wait_for_kernels(7);
    player.kill(libc::SIGKILL);
    assert_eq!(scene.json("report")["operations_without_call"], 1);
    assert_eq!(
        scene.json("pending")["logs"][0]["streams"][0]["oldest_unfinished"]["call"],
        json!(null)
    );
}

#[test]
fn a_clock_that_is_set_back_gives_no_negative_duration_or_age() {
    let scene = Scene::of("streams");
    let mut command =
        scene.live(&["nvtx", "cuda", "push=across", "hold=1", "launch=stuck,1,1", "serve"]);
    let inject = scene.with_fault_injection(&mut command);
    let mut player = Served::start(&mut command);
    wait_until(|| scene.info_so_far()["provisional_records"] == 1);
    player.does_all(&[&inject("set_clock_back"), "pop", "launch=after,1000,2"]);
    wait_until(|| scene.kernels_so_far("after") == 1);
    let said = scene.cuwake(&["pending", "logs"]).succeeds().stdout;
    assert_has(&said, "stuck: launched ");
    assert!(!said.contains("launched at least"), "{said}");
    player.finish();

    let by_ns = scene.info()["clock_steps"][0]["by_ns"].as_i64().unwrap();
    assert_eq!((by_ns as f64 / 1e9).round(), -3600.0);
    let said = scene.cuwake(&["info", "logs"]).succeeds().stdout;
    assert_has(&said, "the wall clock was set 1 time, most recently back by");
    let window = &scene.info()["windows"][0];
    let length_ns = window["end_ns"].as_u64().unwrap() - window["start_ns"].as_u64().unwrap();
    assert!(length_ns < 600_000_000_000, "{window}");
}
