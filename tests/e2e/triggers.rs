//! The flags that open windows, and the flags that choose among them.

use crate::harness::*;
use serde_json::{Value, json};

/// The collector's thread that keeps the time for `--delay`, `--duration` and `--every`.
const TIMER_THREAD: &str = "cuwake-trigger";

fn run(scene: &Scene, flags: &str, actions: &str) -> Ended {
    let mut cuwake = scene.cuwake(&["run", "-o", "logs"]);
    cuwake.args(flags.split(' ')).arg(BUILT.file("player")).args(actions.split(' ')).succeeds()
}

fn windows(scene: &Scene, fields: &[&str]) -> Value {
    scene.info()["windows"].as_array().unwrap().iter().map(|window| pick(window, fields)).collect()
}

#[test]
fn the_profiler_api_keeps_what_was_launched_within_it() {
    let scene = Scene::of("window");
    run(&scene, "--capture cuda-profiler-api", "cuda nvtx work");
    let dump = scene.dump();
    assert_eq!(dump.pick("kernel", &["name", "window"]), json!([["_Z6insidel", 0]]));
    let window = &scene.info()["windows"][0];
    assert_eq!(window["trigger"], "cuda_profiler_api");
    assert!(
        window["end_ns"].as_u64().unwrap() < dump.of("kernel")[0]["start_ns"].as_u64().unwrap()
    );
    assert_eq!(
        (dump.of("device").len(), &scene.json("report")["operations_without_call"]),
        (1, &json!(0))
    );
}

#[test]
fn skip_and_count_choose_among_profiler_starts() {
    let scene = Scene::of("window");
    run(&scene, "--capture cuda-profiler-api --skip 1 --count 2", "cuda work work work work");
    assert_eq!(
        windows(&scene, &["values", "operations"]),
        json!([[{"occurrence": 1}, 1], [{"occurrence": 2}, 1]])
    );
}

#[test]
fn a_subscription_that_is_refused_is_said() {
    let scene = Scene::of("window");
    let subscribe_first =
        format!("load=libcuda.so.1 subscribe={} cuda", scene.stand_in.cupti.display());
    assert_has(
        &run(&scene, "--capture cuda-profiler-api", &subscribe_first).stderr,
        "no window will open",
    );
}

#[test]
fn each_range_of_the_name_is_a_window() {
    for recording in ["streams", "streams-12.8"] {
        let scene = Scene::of(recording);
        run(&scene, "--capture nvtx:handoff --skip 1 --count 2", "cuda nvtx work work work work");
        assert_eq!(
            windows(&scene, &["label", "trigger", "values"]),
            json!([["handoff", "nvtx", {"occurrence": 1}], ["handoff", "nvtx", {"occurrence": 2}]])
        );
        let dump = scene.dump();
        for window in 0..2 {
            let kernels = dump.of("kernel").into_iter().filter(|kernel| kernel["window"] == window);
            let mut names: Vec<_> =
                kernels.map(|kernel| kernel["name"].as_str().unwrap()).collect();
            names.sort();
            assert_eq!(names, ["_Z8consumerl", "_Z8producerl", "_Z9unrelatedl"]);
        }
        assert_eq!(
            dump.pick("range", &["name", "window"]),
            json!([["handoff", 0], ["handoff", 1]])
        );
    }
}

#[test]
fn a_range_can_begin_before_cuda_and_hold_others_of_its_name() {
    let scene = Scene::of("window");
    run(
        &scene,
        "--capture nvtx:a",
        "nvtx push=outer push=a cuda push=a work pop work pop work pop push=a work",
    );
    assert_eq!(windows(&scene, &["operations"]), json!([[8], [4]]));
    assert_eq!(scene.dump().pick("range", &["name", "window"]), json!([["a", 0], ["a", 1]]));
}

#[test]
fn a_range_in_a_parent_without_cuda_does_not_keep_its_child_from_recording() {
    let scene = Scene::of("window");
    run(&scene, "--capture nvtx:a", "nvtx push=a pop become-child cuda push=a work pop");
    assert_eq!(windows(&scene, &["operations"]), json!([[4]]));
}

#[test]
fn ten_training_steps_equal_those_of_the_whole_run() {
    let [chosen, whole] = [(); 2].map(|()| Scene::of("torch-train"));
    run(&chosen, "--capture nvtx:backward --skip 100 --count 10", "cuda nvtx work");
    let whole = whole.recorded("standard").dump();
    let ranges: Vec<_> =
        whole.of("range").into_iter().filter(|range| range["name"] == "backward").collect();
    let calls = whole.of("call");
    let launches = ranges[100..110].iter().map(|range| {
        let is_within = |call: &&&Value| {
            (range["start_ns"].as_u64()..range["end_ns"].as_u64())
                .contains(&call["start_ns"].as_u64())
        };
        let ids: std::collections::HashSet<_> =
            calls.iter().filter(is_within).map(|call| &call["correlation"]).collect();
        let operations = whole.0.iter().filter(|line| line.get("graph").is_some());
        json!([operations.filter(|operation| ids.contains(&operation["correlation"])).count()])
    });
    assert_eq!(windows(&chosen, &["operations"]), launches.collect::<Value>());
    assert!(chosen.json("report")["operations"].as_u64().unwrap() > 1000);
}

#[test]
fn cupti_is_off_before_the_first_window_and_traces_no_operation_after_the_last() {
    let scene = Scene::of("streams");
    let ask = format!("switched-on={}", scene.stand_in.cupti.display());
    let mut player = Served::start(
        scene.preloaded(&["cuda", "nvtx", "work", "serve"]).env("CUWAKE_CAPTURE", "nvtx:a"),
    );
    assert_eq!(player.does(&ask), "0 kinds, 0 calls\n");
    player.does("push=a");
    // The activity kinds for API calls are not among these, so the allow-list is still in effect.
    assert!(player.does(&ask).starts_with("6 kinds"));
    player.does("pop");
    wait_until(|| player.does(&ask).starts_with("0 kinds"));
}

#[test]
fn a_duration_ends_the_window_and_the_program_runs_on() {
    let scene = Scene::of("streams");
    let mut player = Served::start(
        scene
            .preloaded(&["cuda", "serve"])
            .env("CUWAKE_DURATION", " 100 MS")
            .env("STAND_IN_LIVE", "1"),
    );
    wait_until(|| scene.info_so_far()["windows"][0]["end_ns"].is_u64());
    player.does("work");
    player.finish();
    let window = &scene.info()["windows"][0];
    assert_eq!(pick(window, &["trigger", "operations"]), json!(["time", 0]));
    assert!(
        window["end_ns"].as_u64().unwrap() - window["start_ns"].as_u64().unwrap() >= 100_000_000
    );
}

#[test]
fn a_delay_opens_the_window_later() {
    let [early, late] = [(); 2].map(|()| Scene::of("streams"));
    assert_has(
        &run(&early, "--delay 1h", "cuda work").stderr,
        "nothing was recorded: the program ended before --delay had passed",
    );

    let waiting = Served::start(early.preloaded(&["cuda", "serve"]).env("CUWAKE_DELAY", "1h"));
    wait_until(|| waiting.thread_state(TIMER_THREAD).is_some());
    waiting.finish();

    let mut player = Served::start(
        late.preloaded(&["cuda", "serve"]).env("CUWAKE_DELAY", "200ms").env("STAND_IN_LIVE", "1"),
    );
    wait_until(|| late.info_so_far()["windows"][0].is_object());
    player.does("work");
    player.finish();
    let (started, window) =
        (late.dump().of("clock")[0]["time_ns"].as_u64().unwrap(), &late.info()["windows"][0]);
    assert!(window["start_ns"].as_u64().unwrap() - started >= 200_000_000);
    assert_eq!(window["operations"], 10);
}

#[test]
fn every_repeats_the_window() {
    let scene = Scene::of("streams");
    let variables = [
        ("CUWAKE_DURATION", "20ms"),
        ("CUWAKE_EVERY", "100ms"),
        ("CUWAKE_COUNT", "3"),
        ("STAND_IN_LIVE", "1"),
    ];
    let player = Served::start(scene.preloaded(&["cuda", "serve"]).envs(variables));
    wait_until(|| scene.info_so_far()["windows"][2]["end_ns"].is_u64());
    // Once the thread that opens the windows has ended, no fourth window can follow.
    wait_until(|| player.thread_state(TIMER_THREAD).is_none());
    player.finish();
    let started = scene.dump().of("clock")[0]["time_ns"].as_u64().unwrap();
    let starts = windows(&scene, &["start_ns"]);
    let starts: Vec<_> = starts
        .as_array()
        .unwrap()
        .iter()
        .map(|start| start[0].as_u64().unwrap() - started)
        .collect();
    assert!(
        starts.len() == 3 && starts[1] >= 100_000_000 && starts[2] >= 200_000_000,
        "{starts:?}"
    );
}

#[test]
fn a_trigger_that_never_fires_or_cannot_work_is_explained() {
    let scene = Scene::of("streams");
    assert_has(
        &run(&scene, "--capture nvtx:Timed", "cuda nvtx work").stderr,
        "no range named exactly \"Timed\" began",
    );
    let ended = scene.cuwake(&["run", "--duration", "5", "true"]).ends();
    assert_eq!(ended.status.code(), Some(2));
    assert_has(&ended.stderr, "is \"5\", but must be a time with its unit");
}

#[test]
fn every_reader_takes_window() {
    let scene = Scene::of("streams");
    run(&scene, "--capture nvtx:timed", "cuda nvtx work work work");
    let read = |command, window| {
        scene.cuwake(&[command, "--json", "logs", "--window", window]).succeeds().stdout
    };
    let parsed = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    for (window, operations) in [("1", 3), ("0, 2", 6), (" TIMED", 9)] {
        assert_eq!(parsed(read("report", window))["operations"], operations);
        assert_eq!(parsed(read("info", window))["logs"][0]["counts"]["kernel"], operations);
        assert_eq!(read("dump", window).matches(r#""kind":"kernel""#).count(), operations);
    }
    for command in ["report", "info", "dump"] {
        let ended = scene.cuwake(&[command, "logs"]).env("CUWAKE_WINDOW", "time").ends();
        assert_eq!(ended.status.code(), Some(1));
        assert_has(
            &ended.stderr,
            r#"no capture window has the label "time"; they have numbers up to 2 and the labels "timed""#,
        );
    }
}

#[test]
fn an_operation_whose_call_is_missing_is_kept_and_marked() {
    let scene = Scene::of_edited("window", |mut recording| {
        let correlation =
            recording.records.iter().rfind(|record| record.kind() == 10).unwrap().u32(92);
        recording
            .records
            .retain(|record| !matches!(record.kind(), 4 | 5) || record.u32(32) != correlation);
        recording
    });
    let scene = scene.recorded("standard");
    let dump = scene.dump();
    let marked = dump.of("kernel").into_iter().filter(|kernel| kernel["without_call"] == true);
    assert_eq!((dump.of("kernel").len(), marked.count()), (4, 1));
    assert_has(
        &scene.cuwake(&["report", "logs"]).succeeds().stdout,
        ". 1 is not matched to a call.\n",
    );
}
