//! `--max-overhead`, on the simulated GPU.

use crate::harness::*;
use crate::linked::PYTHON;
use crate::python_stacks::{marked, program};
use serde_json::{Value, json};
use std::fs;

fn windows(scene: &Scene) -> Vec<Value> {
    scene.info_so_far()["windows"].as_array().cloned().unwrap_or_default()
}

/// Also returns the command that asks the player what is switched on in CUPTI.
fn recording_range_a() -> (Scene, Served, String) {
    let scene = Scene::with_cupti(130_501);
    let ask = format!("switched-on={}", scene.stand_in.cupti.display());
    let player =
        Served::start(scene.live(&["cuda", "nvtx", "serve"]).env("CUWAKE_CAPTURE", "nvtx:a"));
    (scene, player, ask)
}

#[test]
fn a_program_that_fits_the_budget_is_recorded_in_full() {
    let scene = Scene::with_cupti(130_501);
    let mut command = program(&scene, &PYTHON, "programs.py", &["loader", "60"]);
    assert_eq!(command.env("CUWAKE_MAX_OVERHEAD", " 3 %").succeeds().stderr, "");
    let (info, report) = (scene.info(), scene.json("report"));
    assert_eq!(
        (each(&info["windows"], "trigger"), &info["counts"]["kernel"]),
        (json!(["run"]), &json!(120))
    );
    assert!(report["sampled"].is_null());
}

#[test]
fn a_costly_program_is_sampled_and_its_hang_between_samples_is_described() {
    let scene = Scene::with_cupti(130_501);
    let mut running = program(&scene, &PYTHON, "programs.py", &["storm"])
        .env("CUWAKE_MAX_OVERHEAD", "0.2%")
        .starts();
    wait_until(|| {
        windows(&scene).last().is_some_and(|it| it["sampling"].is_object() && it["end_ns"].is_u64())
    });
    fs::write(scene.path("stop"), "").unwrap();
    wait_until(|| {
        scene.json_so_far("pending")["logs"][0]["threads"][0]["call"] == "cuEventSynchronize"
    });
    let thread = &scene.json("pending")["logs"][0]["threads"][0];
    assert_eq!(thread["location"]["line"], marked("stormed")[0]);

    wait_until(|| scene.json_so_far("report")["findings"][0]["kind"] == "stalled");
    wait_until(|| scene.json("top")["processes"][0]["state"] == "stalled");
    let (report, windows) = (scene.json("report"), windows(&scene));
    assert_eq!(pick(&windows[0], &["trigger"]), json!(["run"]));
    assert_eq!(pick(windows.last().unwrap(), &["trigger", "end_ns"]), json!(["budget", null]));
    let recorded_ns = report["sampled"]["recorded_ns"].as_u64().unwrap();
    assert!(report["devices"][0]["period_ns"].as_u64() < Some(recorded_ns), "resting is not idle");
    assert!(report["sampled"]["run_ns"].as_u64() > Some(recorded_ns));
    assert_has(
        &scene.cuwake(&["report", "logs"]).succeeds().stdout,
        "To stay within the overhead budget",
    );
    assert!(running.is_running());
}

#[test]
fn a_budget_that_cannot_be_met_says_what_remains() {
    let scene = Scene::of("streams-12.8");
    let mut running = program(&scene, &PYTHON, "programs.py", &["storm"])
        .env("CUWAKE_MAX_OVERHEAD", "0.1%")
        .starts();
    assert_has(&running.next_message(), "the overhead budget of 0.1% cannot be met, and about ");
    wait_until(|| scene.info_so_far()["troubles"][0].is_object());
}

#[test]
fn between_windows_a_recent_cupti_traces_only_graph_launches() {
    let (scene, mut player, ask) = recording_range_a();
    for kernel in ["launch=first,1,1", "launch=second,1,1"] {
        player.does_all(&["push=a", kernel, "pop"]);
        wait_until(|| player.does(&ask) == "0 kinds, 4 calls\n");
        player.does("launch=unseen,1,1");
    }
    player.finish();
    let dump = scene.dump();
    assert_eq!(dump.pick("kernel", &["name"]), json!([["first"], ["second"]]));
    assert!(
        dump.of("call").iter().all(|call| call["stack"].is_string()) && dump.of("call").len() == 2
    );
}

#[test]
fn kernels_are_traced_until_those_of_a_closed_window_have_been_delivered() {
    let (scene, mut player, ask) = recording_range_a();
    player.does_all(&["hold=1", "push=a", "launch=late,1,1", "pop"]);
    // The flushes that lead to a heartbeat with the backlog would each have disabled CUPTI.
    wait_until(|| {
        scene.info_so_far()["last_heartbeat"]["backlogs"][0]["waited_ns"].as_u64()
            > Some(500_000_000)
    });
    assert!(!player.does(&ask).starts_with("0 kinds"));
    player.does("release");
    wait_until(|| player.does(&ask).starts_with("0 kinds"));
}

#[test]
fn a_wrong_budget_is_refused_with_the_reason() {
    let scene = Scene::of("streams");
    for (flags, reason) in [
        (&["--max-overhead", "0.03"][..], "with its % sign"),
        (&["--max-overhead", "0%"], "from 0.1% to 100%"),
        (&["--max-overhead", "3%", "--delay", "1s"], "cannot be combined"),
    ] {
        assert_has(&scene.cuwake(&["run"]).args(flags).args(["--", "true"]).ends().stderr, reason);
    }
}
