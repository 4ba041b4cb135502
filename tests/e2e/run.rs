//! `cuwake run`.

use crate::harness::*;
use serde_json::json;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;

#[test]
fn it_follows_children_and_ends_with_a_summary() {
    let scene = Scene::of("streams");
    let ended = scene.run_script("for rank in 10 2; do RANK=$rank $PLAYER & done; wait").succeeds();
    let [summary, next] = ended.stderr.lines().collect::<Vec<_>>()[..] else { panic!("{ended:?}") };
    assert_has(
        summary,
        "cuwake: recorded 20 kernels, 0 copies, 0 memsets, 42 calls, 6 ranges from 2 processes in",
    );
    assert_eq!(next, "cuwake: next: cuwake report logs");
    assert_eq!(scene.dump().pick("process", &["rank", "log"]), json!([[2, 0], [10, 1]]));
}

#[test]
fn the_summary_leaves_out_earlier_runs_in_the_same_folder() {
    let scene = Scene::of("streams").recorded("standard");
    let ended = scene.run_script("CUWAKE_HOST=second $PLAYER").succeeds();
    assert_has(&ended.stderr, "recorded 10 kernels");
    assert_has(&ended.stderr, "next: cuwake report logs/second-");
    assert_has(
        &scene.cuwake(&["report", "logs", "--run=all"]).succeeds().stdout,
        "from more than one run",
    );
}

#[test]
fn the_default_folder_is_new_and_stays_only_if_it_has_logs() {
    let scene = Scene::of("streams");
    let ended = scene.cuwake(&["run", "true"]).succeeds();
    assert_has(&ended.stderr, "nothing was recorded: no process left a log.");
    assert_eq!(fs::read_dir(scene.home.path()).unwrap().count(), 0);

    let ended = scene.cuwake(&["run"]).arg(BUILT.file("player")).succeeds();
    let folder = ended.stderr.trim_end().rsplit(' ').next().unwrap();
    assert!(folder.starts_with("cuwake-2"), "{folder}");
    scene.cuwake(&["report", folder]).succeeds();
}

#[test]
fn it_says_so_when_the_driver_or_cupti_is_unusable() {
    let scene = Scene::of("streams");
    fs::write(scene.path("libcupti.so.13"), "").unwrap();
    let ended = scene.run_script("$PLAYER").env("CUWAKE_CUPTI", "libcupti.so.13").succeeds();
    assert_has(&ended.stderr, "no usable CUPTI was found");
    assert_has(&ended.stderr, "nothing was recorded, for the reason above");
    assert_has(
        scene.info()["troubles"][0]["message"].as_str().unwrap(),
        "libcupti.so.13: file too short",
    );

    fs::write(scene.path("libcuda.so.1"), "").unwrap();
    let ended = scene.run_script("true").env("LD_LIBRARY_PATH", scene.home.path()).succeeds();
    assert_has(&ended.stderr, "nothing was recorded: no NVIDIA driver was found");
}

#[test]
fn stdio_and_the_exit_status_pass_through() {
    let scene = Scene::of("streams");
    fs::write(scene.path("input"), "typed").unwrap();
    let ended = scene
        .run_script("cat; echo said >&2; exit 42")
        .stdin(File::open(scene.path("input")).unwrap())
        .ends();
    assert_eq!((ended.status.code(), ended.stdout.as_str()), (Some(42), "typed"));
    assert!(ended.stderr.starts_with("said\n"));
    assert_eq!(scene.cuwake(&["run", "echo", "-o", "--level"]).succeeds().stdout, "-o --level\n");
}

#[test]
fn a_signal_reaches_the_program_and_the_summary_still_comes() {
    let scene = Scene::of("streams");
    let cuwake = scene.run_script("exec $PLAYER cuda work pause").pauses();
    scene.wait_for_kernels(10);
    let ended = cuwake.stop_with(libc::SIGTERM);
    assert_eq!(ended.status.signal(), Some(libc::SIGTERM));
    assert_has(&ended.stderr, "no clean end");
    assert_has(&ended.stderr, "recorded 10 kernels");
}

#[test]
fn the_summary_gives_the_real_reason_why_there_is_no_log() {
    for (script, reason) in [
        ("exit 3", "the command failed (exit status: 3) before"),
        ("kill -KILL $$", "the command was killed (signal: 9 (SIGKILL)) before"),
        ("CUWAKE_LEVEL=most $PLAYER", "started CUDA, but left no log"),
        ("CUWAKE_OUTPUT=other $PLAYER", "started CUDA, but CUWAKE_OUTPUT had been changed"),
        ("CUWAKE_OUTPUT= $PLAYER", "started CUDA, but CUWAKE_OUTPUT had been removed"),
        ("$PLAYER; rm logs/*", "started CUDA, but left no log"),
        (
            "$PLAYER; mv logs moved",
            "started CUDA, but the folder for the logs was removed or moved",
        ),
    ] {
        let stderr = Scene::of("streams").run_script(script).ends().stderr;
        assert_has(&stderr, reason);
        assert!(!stderr.contains("never started") && !stderr.contains("next:"), "{stderr}");
    }
}

#[test]
fn flags_win_over_variables() {
    let scene = Scene::of("streams");
    let mut cuwake = scene.cuwake(&["run", "--level", " GPU "]);
    cuwake
        .arg(BUILT.file("player"))
        .envs([("CUWAKE_LEVEL", "all"), ("CUWAKE_OUTPUT", "logs"), ("CUWAKE_HOST", "h")])
        .succeeds();
    assert_eq!(pick(&scene.info()["process"]["settings"], &["level", "host"]), json!(["gpu", "h"]));
}

#[test]
fn it_refuses_before_it_starts_anything() {
    let scene = Scene::of("streams");
    for (variable, value, message) in [
        (
            "CUWAKE_LEVEL",
            "most",
            "CUWAKE_LEVEL (--level) is \"most\", but must be one of gpu, standard, full, all",
        ),
        ("CUWAKE_LOG", "loud", "must be one of off, error, warn, info, debug, trace"),
        ("CUWAKE_CUPTI", "nowhere", "must be a file or folder that exists"),
        ("CUWAKE_OUTPUT", "/dev/null/logs", "cannot write logs in /dev/null/logs: Not a directory"),
        ("CUWAKE_MAX_SIZE", "500", "a size with its unit, such as 500MB or 2GiB, and 1MB at least"),
    ] {
        let ended = scene.cuwake(&["run", "touch", "started"]).env(variable, value).ends();
        assert_eq!((ended.status.code(), ended.stderr.lines().count()), (Some(2), 1));
        assert_has(&ended.stderr, message);
    }
    let ended = scene.cuwake(&["run", "no-such-program"]).ends();
    assert_eq!(ended.status.code(), Some(127));
    assert_has(&ended.stderr, "cannot run no-such-program: No such file");
    assert_eq!(fs::read_dir(scene.home.path()).unwrap().count(), 0);
}

#[test]
fn bash_completes_its_flags() {
    let script = r#"eval "$("$0" completions Bash)"; COMP_WORDS=(cuwake run --le) COMP_CWORD=2
        _cuwake cuwake --le run; echo "${COMPREPLY[@]}""#;
    let scene = Scene::of("streams");
    assert_eq!(
        scene.command("bash").args(["-c", script]).arg(BUILT.file("cuwake")).succeeds().stdout,
        "--level\n"
    );
}

#[test]
fn an_installed_copy_finds_its_own_library() {
    let scene = Scene::of("streams");
    let cuwake = copy_to("cuwake", &scene.path("moved here/bin/cuwake"));
    let run = || scene.command(&cuwake).args(["run", "printenv", "CUDA_INJECTION64_PATH"]).ends();
    assert_has(&run().stderr, "libcuwake.so is neither beside");
    let library = copy_to("libcuwake.so", &scene.path("moved here/lib/libcuwake.so"));
    assert_eq!(run().stdout.trim(), library.to_str().unwrap());
}
