//! The log of a process that crashes, and the output of `pending` for a process that hangs.

use crate::harness::*;
use serde_json::{Value, json};

const CUPTIS: [&str; 2] = ["streams", "streams-12.8"];

fn stream(pending: &Value, id: u32) -> Value {
    let streams = pending["logs"][0]["streams"].as_array().into_iter().flatten();
    streams.into_iter().find(|stream| stream["stream"] == id).cloned().unwrap_or_default()
}

/// Stream 1 is stuck at `stuck`, with 200 kernels and `last` behind it. Stream 2 ran on.
fn hang(scene: &Scene, level: &str) -> Served {
    let mut command = scene.live(&["nvtx", "cuda", "launch=first,1,1", "sync", "hold=1", "serve"]);
    let mut player = Served::start(command.env("RANK", "3").env("CUWAKE_LEVEL", level));
    player.does_all(&["push=step", "push=all\x1breduce", "launch=stuck,300000,1", "pop"]);
    player.does_all(&["launch=behind,1,1,200", "launch=last,1,1", "launch=bystander,1,2"]);
    player
}

fn wait_until_stuck(scene: &Scene) {
    wait_until(|| {
        let pending = scene.json_so_far("pending");
        stream(&pending, 1)["waiting_count"] == 201
            && stream(&pending, 2)["last_finished"].is_object()
    });
}

#[test]
fn every_kind_of_death_leaves_what_had_finished_on_a_gpu_that_is_never_idle() {
    let signals = [libc::SIGKILL, libc::SIGTERM, libc::SIGINT].map(Err);
    let deaths = ["die=abort", "die=segfault"].map(Ok);
    for (death, cupti) in signals.into_iter().chain(deaths).zip(CUPTIS.iter().cycle()) {
        let scene = Scene::of(cupti);
        let mut player = Served::start(&mut scene.live(&["cuda", "keep-launching", "serve"]));
        player.does_all(&["hold=1", "launch=stuck,1,1", "launch=finished,1,2,5000"]);
        let finished = || scene.kernels_so_far("finished");
        wait_until(|| finished() == 5000);
        match death {
            Ok(action) => player.dies_of(action),
            Err(signal) => player.kill(signal),
        }

        assert_eq!(finished(), 5000, "{death:?}");
        assert_eq!(pick(&scene.info(), &["ended_cleanly", "damaged_bytes"]), json!([false, 0]));
        let said = scene.cuwake(&["report", "logs"]).succeeds().stdout;
        assert_has(&said, "no clean end, and its last record is from 20");
    }
}

#[test]
fn an_idle_process_goes_on_giving_signs_of_life() {
    let scene = Scene::of("streams");
    let _player = Served::start(&mut scene.live(&["cuda", "serve"]));
    let last_beat = || scene.info_so_far()["last_heartbeat"]["time_ns"].as_u64();
    wait_until(|| last_beat().is_some());
    let first = last_beat();
    wait_until(|| last_beat() > first);
}

#[test]
fn pending_names_the_stuck_kernel_before_and_after_a_kill() {
    for cupti in CUPTIS {
        let scene = Scene::of(cupti);
        let player = hang(&scene, "standard");
        wait_until_stuck(&scene);
        let check = || {
            let pending = scene.json("pending");
            let (stuck, free) = (stream(&pending, 1), stream(&pending, 2));
            let oldest = &stuck["oldest_unfinished"];
            assert_eq!(stuck["last_finished"]["name"], "first");
            assert_eq!(
                pick(oldest, &["name", "ranges"]),
                json!(["stuck", ["step", "all\x1breduce"]])
            );
            assert!(
                oldest["age_ns"].as_u64().unwrap()
                    >= oldest["age_at_least_ns"].as_u64().unwrap() / 2
            );
            assert_eq!(
                pick(&stuck["waiting"][0], &["name", "ranges"]),
                json!(["behind", ["step"]])
            );
            assert_eq!(free["last_finished"]["name"], "bystander");
            assert_eq!(pick(&free, &["oldest_unfinished", "waiting_count"]), json!([null, 0]));

            let said = scene.cuwake(&["pending", "logs"]).succeeds().stdout;
            assert!(
                said.starts_with("Found unfinished work in 1 of 1 process.\n\nrank 3, pid "),
                "{said}"
            );
            assert_has(&said, "NOT STARTED    stuck: launched ");
            assert_has(&said, r#", in "step" > "all\u{1b}reduce""#);
            assert_has(&said, r#" is in "step""#);
            assert_has(&said, "behind it      201 operations: behind");
        };
        check();
        player.kill(libc::SIGKILL);
        check();
    }
}

#[test]
fn without_calls_the_age_is_a_bound() {
    let scene = Scene::of("streams");
    let player = hang(&scene, "gpu");
    wait_until_stuck(&scene);
    player.kill(libc::SIGKILL);
    assert_has(&scene.cuwake(&["pending", "logs"]).succeeds().stdout, "stuck: launched at least ");
}

#[test]
fn a_kernel_that_was_only_slow_gets_its_true_duration_once() {
    for cupti in CUPTIS {
        let scene = Scene::of(cupti);
        let mut player = hang(&scene, "standard");
        wait_until_stuck(&scene);
        player.does_all(&["release", "sync"]);
        wait_until(|| stream(&scene.json_so_far("pending"), 1)["last_finished"]["name"] == "last");
        assert_eq!(stream(&scene.json("pending"), 1)["oldest_unfinished"], json!(null));
        player.finish();

        let report = scene.json("report");
        let slowest = pick(&report["kernels"][0], &["name", "count", "total_ns"]);
        assert_eq!(slowest, json!(["stuck", 1, 300_000_000]));
        assert_eq!(pick(&report, &["operations", "operations_without_call"]), json!([204, 0]));
        assert_eq!(
            pick(&scene.info(), &["provisional_records", "untimed_operations"]),
            json!([0, 0])
        );
    }
}

#[test]
fn a_job_that_exits_while_it_hangs_still_tells_where() {
    let scene = Scene::of("streams");
    let player = hang(&scene, "standard");
    wait_until_stuck(&scene);
    player.finish();
    let stuck = stream(&scene.json("pending"), 1);
    assert_eq!(
        pick(&stuck["oldest_unfinished"], &["name", "ranges"]),
        json!(["stuck", ["step", "all\x1breduce"]])
    );
    assert_eq!(
        (&stuck["waiting_count"], &scene.info()["untimed_operations"]),
        (&json!(201), &json!(202))
    );
}

#[test]
fn the_launch_is_remembered_through_any_amount_of_other_work() {
    let scene = Scene::of("streams");
    let mut player = hang(&scene, "standard");
    wait_until_stuck(&scene);
    player.does_all(&["pop", "launch=other,0,2,650000"]);
    wait_until(|| scene.info_so_far()["counts"]["kernel"].as_u64() > Some(650_000));
    player.kill(libc::SIGKILL);
    let oldest = &stream(&scene.json("pending"), 1)["oldest_unfinished"];
    assert_eq!(oldest["ranges"], json!(["step", "all\x1breduce"]));
}

#[test]
fn a_long_kernel_is_running_until_a_blocked_flush_leaves_that_in_doubt() {
    let scene = Scene::of("streams");
    let mut player = Served::start(&mut scene.live(&["cuda", "launch=long,600000000,1", "serve"]));
    let progress = |id| stream(&scene.json_so_far("pending"), id)["progress"].clone();
    wait_until(|| progress(1) == "running");
    assert_has(
        &scene.cuwake(&["pending", "logs"]).succeeds().stdout,
        "RUNNING      long: launched",
    );
    player.does(&format!("call={}:stand_in_block_flushes", scene.stand_in.cupti.display()));
    wait_until(|| progress(1) == "unknown");
    player.does("launch=later,1,2");
    wait_until(|| progress(2) == "unknown");
    player.finish();
}

#[test]
fn what_is_held_up_behind_a_long_kernel_gets_the_devices_times_once() {
    for cupti in CUPTIS {
        let scene = Scene::of(cupti);
        let mut player =
            Served::start(&mut scene.live(&["cuda", "launch=first,1,1", "sync", "serve"]));
        scene.wait_for_kernels(1);
        player.does_all(&["hold=1", "launch=stuck,1,1", "launch=bystander,1500,2"]);
        wait_until(|| scene.kernels_so_far("bystander") == 1);
        player.does_all(&["release", "sync"]);
        player.finish();

        let dump = scene.dump();
        let (kernels, launch) = (dump.of("kernel"), dump.of("call")[2]);
        let [start, end] = ["start_ns", "end_ns"].map(|it| kernels[1][it].as_u64().unwrap());
        assert_eq!(dump.pick("kernel", &["name"]), json!([["first"], ["bystander"], ["stuck"]]));
        assert_eq!((end - start, &kernels[1]["times_estimated"]), (1_500_000, &json!(true)));
        // The simulated GPU starts a kernel just before its call is recorded, and after the call before.
        assert!(
            dump.of("call")[1]["end_ns"].as_u64() <= Some(start)
                && Some(start) <= launch["end_ns"].as_u64()
        );
    }
}

#[test]
fn without_the_devices_stamps_it_does_not_claim_to_know() {
    let scene = Scene::of("streams");
    let work = [
        "cuda",
        "hold=1",
        "launch=stuck,1,1",
        "launch=without_stamps,1,2",
        "launch=later,1,2",
        "serve",
    ];
    let _player = Served::start(&mut scene.live(&work));
    wait_until(|| {
        scene.info_so_far()["provisional_records"] == 2 && scene.kernels_so_far("later") == 1
    });
    let pending = scene.json("pending");
    assert_eq!(
        [1, 2].map(|id| stream(&pending, id)["progress"].clone()),
        ["not_started", "unknown"]
    );
}

#[test]
fn a_cupti_that_was_not_checked_is_not_looked_into() {
    let scene = Scene::with_cupti(130_600);
    let mut player = hang(&scene, "standard");
    wait_until(|| scene.info_so_far()["last_heartbeat"]["held_since_ns"].is_u64());
    assert_eq!(scene.info()["provisional_records"], 0);
    let said = scene.cuwake(&["pending", "logs"]).succeeds().stdout;
    assert_has(&said, "may not show all the work of 1 process");
    assert_has(&said, "CUPTI has held a buffer since 20");
    assert_has(
        &scene.cuwake(&["doctor"]).succeeds().stdout,
        "the guarantee after a crash is weaker",
    );

    player.does_all(&["release", "sync"]);
    player.finish();
    assert_eq!(scene.info()["counts"]["kernel"], 204);
}

#[test]
fn a_device_fault_has_its_first_failing_call_and_its_suspects() {
    let scene = Scene::of("fault").recorded("standard");
    let fault = &scene.json("report")["faults"][0];
    assert_eq!(
        pick(fault, &["readable_name", "error", "return_code"]),
        json!(["cudaDeviceSynchronize", "cudaErrorAssert", 710])
    );
    // `warm` is untimed too, but a synchronisation succeeded after it.
    let suspects =
        fault["suspects"].as_array().unwrap().iter().map(|it| it["readable_name"].clone());
    assert_eq!(Value::from_iter(suspects), json!(["queued_behind", "failing", "first"]));
    assert_has(
        &scene.cuwake(&["pending", "logs"]).succeeds().stdout,
        "3 operations were launched before the cudaErrorAssert and not seen to finish",
    );
}

#[test]
fn pending_gives_no_all_clear_where_it_cannot_see() {
    let scene = Scene::of("streams");
    let player = hang(&scene, "standard");
    wait_until_stuck(&scene);
    player.kill(libc::SIGKILL);
    let (log, whole) = (&scene.logs()[0], std::fs::read(&scene.logs()[0]).unwrap());
    for place in (12..whole.len()).step_by(97) {
        let mut damaged = whole.clone();
        damaged[place] ^= 1;
        std::fs::write(log, damaged).unwrap();
        let said = scene.cuwake(&["pending", "logs"]).succeeds().stdout;
        assert!(
            !said.contains("work in 0 of 1 process.\n") && !said.contains("outside any range"),
            "{said}"
        );
    }

    let late = Scene::of("streams");
    let mut command = late.live(&["cuda", "hold=1", "launch=stuck,1,1", "serve"]);
    let _player = Served::start(
        command.env("CUWAKE_DELAY", "500ms").envs([("RANK", "1"), ("WORLD_SIZE", "3")]),
    );
    wait_until(|| late.info_so_far()["windows"][0].is_object());
    let said = late.cuwake(&["pending", "logs"]).succeeds().stdout;
    assert_has(&said, "may not show all the work of 1 process");
    assert_has(&said, "there is no log for 2 of 3 ranks: 0, 2");
}
