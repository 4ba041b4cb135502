//! The collector leaves the program alone, and owns up to what it loses.

use crate::harness::*;
use serde_json::json;

#[test]
fn its_threads_block_the_programs_signals() {
    let scene = Scene::of("torch-train");
    let threads = scene.preloaded(&["cuda", "work", "threads"]).succeeds().stdout;
    let masks: Vec<_> = threads
        .lines()
        .map(|line| u64::from_str_radix(line.split_once(' ').unwrap().1, 16).unwrap())
        .collect();
    let usual = [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD, libc::SIGPIPE]
        .iter()
        .map(|signal| 1 << (signal - 1))
        .sum();
    assert_eq!(masks.iter().map(|mask| mask & usual).collect::<Vec<_>>(), [0, usual, usual, usual]);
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
fn a_filtered_systemd_service_is_not_killed_for_reading_the_time_service() {
    let scene = Scene::of("streams");
    scene.preloaded(&["forbid-clock-calls", "cuda", "work"]).env("INVOCATION_ID", "1").succeeds();
    let info = scene.info();
    assert_eq!(
        (&info["counts"]["kernel"], &info["last_clock_sample"]["time_service"]),
        (&json!(10), &json!(null))
    );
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
    const ROUNDS: u64 = 20;
    let scene = Scene::of("torch-train");
    let mut player = scene.preloaded(&["cuda", "work", "pause"]);
    let mut player = player
        .env("CUWAKE_LEVEL", "gpu")
        .env("STAND_IN_FLOOD", "1")
        .env("STAND_IN_REPEAT", ROUNDS.to_string())
        .pauses();
    let (each_round, once) = (66_156 + 4482 + 7774 + 64, 39 + 1 + 1);
    scene.wait_until_kept_or_lost(ROUNDS * each_round + once);
    assert!(player.wait().unwrap().success());
    assert_eq!(scene.info()["losses"][0]["cause"], "collector_behind");
}

#[test]
fn being_displaced_by_another_profiler_is_a_loss() {
    let [callbacks, clock] = [(); 2].map(|()| Scene::of("streams"));
    let take_over = format!("take-over={}", callbacks.stand_in.cupti.display());
    let by_callbacks =
        callbacks.preloaded(&["cuda", "work", &take_over]).env("STAND_IN_WITHHOLD", "1").succeeds();
    let by_clock = clock.preloaded(&[]).env("STAND_IN_NEW_CLOCK", "12345").succeeds();
    for (scene, ended) in [(callbacks, by_callbacks), (clock, by_clock)] {
        assert_has(&ended.stderr, "another profiler took CUPTI over");
        let info = scene.info();
        assert_eq!(
            pick(&info["losses"][0], &["cause", "records"]),
            json!(["other_profiler", null])
        );
        assert!(info["windows"][0]["end_ns"].as_u64() >= info["windows"][0]["start_ns"].as_u64());
    }
}
