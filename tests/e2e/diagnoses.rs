//! The first finding and the steps of real programs without annotations. `tests/gpu/test_diagnoses.py` recorded the logs.

use crate::harness::*;
use cuwake_tests::workspace_root;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

fn cuwake(arguments: &[&str]) -> Command {
    let mut command = captured(BUILT.file("cuwake"));
    command.args(arguments).current_dir(workspace_root().join("tests/diagnoses"));
    command
}

fn report(name: &str) -> Value {
    serde_json::from_str(&cuwake(&["report", "--json", name]).succeeds().stdout).unwrap()
}

/// If the program has lines that end with this comment, the finding must be at one of them.
fn assert_at(finding: &Value, program: &str, comment: &str) {
    let source = fs::read_to_string(workspace_root().join("tests/gpu/programs").join(program));
    let (source, location) = (source.unwrap(), &finding["location"]);
    let mut marked = source.lines().zip(1..).filter(|it| it.0.ends_with(comment)).peekable();
    if marked.peek().is_some() {
        assert!(location["file"].as_str().is_some_and(|it| it.ends_with(program)), "{finding}");
        assert!(marked.any(|it| location["line"] == it.1), "{finding}");
    }
}

/// Checks the first finding of a case of `planted.py`, and returns its evidence.
fn planted(name: &str, kind: &str) -> Value {
    let mut first = report(name)["findings"][0].take();
    assert_eq!(first["kind"], kind, "{name}");
    assert!(first["location"].is_object(), "{name}");
    assert_at(&first, "planted.py", &format!("  # {name}"));
    first["evidence"].take()
}

#[test]
fn each_program_gets_its_expected_finding_and_steps() {
    let table = workspace_root().join("tests/gpu/programs/diagnoses/expected.csv");
    let mut checked = 0;
    for row in fs::read_to_string(table).unwrap().lines().skip(1) {
        let [program, kind, steps] = *Vec::from_iter(row.split(',')) else { panic!("{row}") };
        let (name, _) = program.split_once('.').unwrap();
        if !workspace_root().join("tests/diagnoses").join(name).exists() {
            eprintln!("skipped: {program} has no log in tests/diagnoses");
            continue;
        }
        let (report, steps) = (report(name), steps.parse::<usize>().unwrap());
        assert_eq!(report["findings"][0]["kind"], kind, "{name}");
        assert_at(&report["findings"][0], &format!("diagnoses/{program}"), " cause");
        let found = report["steps"].as_array().unwrap().len();
        assert!(found.abs_diff(steps) <= steps / 20, "{name}: {found} steps");
        checked += 1;
    }
    assert!(checked >= 57, "{checked}");
}

/// Its main thread is often blocked in `backward()`, while the autograd thread waits for the GIL.
#[test]
fn a_thread_that_holds_the_gil_is_the_only_cause_in_the_backward_pass_too() {
    assert_eq!(each(&report("busy_thread")["findings"], "kind"), json!(["gil"]));
}

#[test]
fn each_planted_cause_comes_first_with_its_figures() {
    planted("loader", "input_pipeline");
    planted("slower-host", "host_code");
    assert_eq!(planted("readback", "readback")["per_step"], 128);
    let compilation = planted("recompile", "compilation");
    assert_eq!(pick(&compilation, &["compilations", "after_start_up"]), json!([4, 3]));
    let growth = planted("leak", "memory_growth");
    assert_eq!(pick(&growth, &["bytes", "steps"]), json!([98u64 * (32 << 20), 99]));
    assert_eq!(planted("out-of-memory", "out_of_memory")["bytes"], 1u64 << 40);
    assert_eq!(planted("stall", "stalled")["state"], "blocked");

    let late = planted("late-rank", "straggler");
    assert_eq!(pick(&late, &["rank", "cause"]), json!([0, "host"]));
    assert_eq!(late["at_line_per_step_ns"].as_u64().unwrap() / 1_000_000, 40);

    let shared = report("shared")["findings"].take();
    assert_eq!(each(&shared, "kind"), json!(["shared_gpu", "memory_growth", "gpu_bound"]));
    assert_eq!(shared[0]["evidence"]["other_processes"], 2);
}

#[test]
fn a_healthy_job_is_told_so_and_passes_diff_only_against_its_like() {
    let healthy = report("healthy");
    assert_eq!(each(&healthy["steps"], "source"), json!(vec!["detected"; 100]));
    assert_eq!(each(&healthy["findings"], "kind"), json!(["gpu_bound"]));
    assert_has(&cuwake(&["report", "healthy"]).succeeds().stdout, "the job is healthy");
    for (other, status) in [("healthy-again", 0), ("twice-the-work", 3), ("slower-host", 3)] {
        let ended = cuwake(&["diff", "healthy", other, "--fail-over", "3%"]).ends();
        assert_eq!(ended.status.code(), Some(status), "{}", ended.stdout);
    }
}

#[test]
fn the_steps_of_the_recordings_are_detected_without_their_ranges() {
    let count = |scene: Scene| scene.json("report")["steps"].as_array().unwrap().len();
    assert_eq!(count(Scene::of("torch-train").recorded("standard")), 210);
    assert_eq!(count(Scene::of_two_ranks("standard")), 2 * 60);
}

/// The log is that of `two_ranks.py endless`, after the stdin of rank 1 was closed.
#[test]
fn a_stall_is_at_the_rank_that_stopped_and_not_at_the_one_that_waits_for_it() {
    let report = report("stopped-rank");
    let first = &report["findings"][0];
    let rank = &report["logs"][first["log"].as_u64().unwrap() as usize]["process"]["rank"];
    assert_eq!(json!([first["kind"], rank, first["location"]["line"]]), json!(["stalled", 1, 33]));
}
