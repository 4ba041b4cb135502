//! Python frames and samples, on each interpreter in `E2E_PYTHONS`.

use crate::harness::*;
use crate::linked::PYTHON;
use cuwake_tests::workspace_root;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use std::{env, fs};

/// The interpreters that `.ci/run` installs, or else the one on the PATH.
fn pythons(variable: &str) -> Vec<String> {
    match env::var(variable).ok() {
        Some(paths) => paths.split(':').map(Into::into).collect(),
        None => {
            eprintln!("skipped: the interpreters of {variable}, which is not set");
            Vec::from_iter((variable == "E2E_PYTHONS").then(|| PYTHON.clone()))
        }
    }
}

pub fn program(scene: &Scene, python: &str, script: &str, arguments: &[&str]) -> Command {
    let mut command = scene.live_program(python);
    command
        .args(["-B", "-W", "ignore"])
        .arg(workspace_root().join("tests/stacks").join(script))
        .args(arguments);
    command
}

/// Records `examples/slow_loader.py`.
pub fn example() -> Scene {
    let scene = Scene::of("streams");
    scene.live_program(&*PYTHON).arg(workspace_root().join("examples/slow_loader.py")).succeeds();
    scene
}

/// The numbers of the lines of `programs.py` that end with this comment.
pub fn marked(comment: &str) -> Vec<u64> {
    let source = fs::read_to_string(workspace_root().join("tests/stacks/programs.py")).unwrap();
    let lines =
        source.lines().zip(1..).filter(|(line, _)| line.ends_with(&format!("  # {comment}")));
    lines.map(|(_, number)| number).collect()
}

fn python_frames(frames: &[Value]) -> Vec<Value> {
    frames
        .iter()
        .filter(|it| it["kind"] == "python")
        .map(|it| pick(it, &["function", "file", "line"]))
        .collect()
}

#[test]
fn a_calls_frames_are_those_that_the_interpreter_reports() {
    for python in pythons("E2E_PYTHONS") {
        let scene = Scene::with_cupti(130_501);
        let ended = program(&scene, &python, "frames.py", &[]).succeeds();
        assert_eq!(ended.stderr, "");
        let expected: HashMap<u64, Vec<Value>> = serde_json::from_str(&ended.stdout).unwrap();
        let dump = scene.dump();
        let recorded = dump.frames_by_blocks();
        assert_eq!(recorded.len(), expected.len());
        for (blocks, expected) in expected {
            let frames = python_frames(recorded[&blocks]);
            if expected.len() < 256 {
                assert_eq!(frames, expected, "{python:?}");
            } else {
                assert!(frames.len() >= 250 && expected.ends_with(&frames), "{python:?}");
            }
            // ctypes is called from the innermost Python frame, through libffi.
            let kinds =
                Vec::from_iter(recorded[&blocks].iter().map(|it| it["kind"].as_str().unwrap()));
            assert_eq!(kinds.last(), Some(&"native"), "{python:?}");
        }
        // The event loop's C module stands between the Python frames that it calls and those that call it.
        let has_task_step = |frames: &&[Value]| {
            let in_module = frames
                .iter()
                .position(|it| it["module"].as_str().is_some_and(|it| it.contains("_asyncio")));
            in_module.is_some_and(|index| {
                frames[index - 1]["function"].as_str().is_some_and(|it| it.ends_with("_run"))
            })
        };
        let has_module = dump.0.iter().any(|line| line.to_string().contains("/_asyncio."));
        assert_eq!(recorded.values().any(has_task_step), has_module, "{python:?}");
    }
}

#[test]
fn samples_have_each_threads_state_and_line() {
    for python in pythons("E2E_PYTHONS") {
        let scene = Scene::with_cupti(130_501);
        let running = program(&scene, &python, "programs.py", &["states"]).pauses();
        let wanted = [
            ("running", "spin"),
            ("waiting_for_gil", "spin"),
            ("collecting_garbage", "collect"),
            ("blocked", "pause"),
        ];
        let seen = || {
            let dump = scene.dump();
            let stacks = dump.stacks();
            let innermost = |sample: &Value| {
                let frames = sample["stack"].is_string().then(|| stacks[&sample["stack"]]);
                frames.map(|it| it.last().unwrap()["line"].as_u64().unwrap_or(0))
            };
            BTreeSet::from_iter(
                dump.of("sample")
                    .iter()
                    .map(|it| (it["state"].as_str().unwrap().to_owned(), innermost(it))),
            )
        };
        wait_until(|| scene.info_so_far()["counts"]["sample"].is_u64());
        wait_until(|| {
            let seen = seen();
            let has_line = |&(state, mark): &(&str, &str)| {
                marked(mark).iter().any(|&line| seen.contains(&(state.into(), Some(line))))
            };
            wanted.iter().all(has_line) && seen.contains(&("waiting_for_gil".into(), None))
        });
        running.succeeds();
        for line in marked("spin").into_iter().map(Some).chain([None]) {
            assert!(!seen().contains(&("blocked".into(), line)), "{python:?}");
        }
    }
}

/// `E2E_CHURN_SECONDS` makes it a long run.
#[test]
fn the_sampler_survives_threads_forks_unloads_and_the_shutdown() {
    let seconds = env::var("E2E_CHURN_SECONDS").unwrap_or("2".into());
    for python in pythons("E2E_PYTHONS") {
        let scene = Scene::with_cupti(130_501);
        assert_eq!(
            program(&scene, &python, "programs.py", &["churn", &seconds]).succeeds().stderr,
            ""
        );
        let dump = scene.dump();
        assert!(!dump.of("sample").is_empty());
        // Each generated file has its one statement on the line after its number.
        for frame in dump.stacks().values().flat_map(|frames| frames.iter()) {
            let number = frame["file"]
                .as_str()
                .and_then(|it| it.strip_prefix("/generated/")?.strip_suffix(".py"));
            if let Some((number, line)) =
                number.zip(frame["line"].as_u64().filter(|&line| line > 1))
            {
                assert_eq!(line, number.parse::<u64>().unwrap() + 1, "{python:?}");
            }
        }
    }
}

#[test]
fn an_interpreter_that_is_not_supported_gets_native_frames_and_one_message() {
    for python in pythons("E2E_UNSUPPORTED_PYTHONS") {
        let scene = Scene::with_cupti(130_501);
        let stderr = program(&scene, &python, "programs.py", &["loader", "3"]).succeeds().stderr;
        assert_has(&stderr, "stacks have only native frames, as ");
        assert_eq!(stderr.lines().count(), 1);
        let dump = scene.dump();
        let frames = dump.frames_by_blocks()[&1];
        assert!(
            !frames.is_empty() && python_frames(frames).is_empty() && dump.of("sample").is_empty()
        );
    }
}

#[test]
fn stacks_beyond_the_memory_for_them_are_dropped_and_counted() {
    let scene = Scene::with_cupti(130_501);
    program(&scene, &PYTHON, "programs.py", &["distinct", "30000"])
        .env("CUWAKE_MAX_MEMORY", "64MB")
        .succeeds();
    let (dump, dropped) =
        (scene.dump(), scene.info()["dropped_stacks"]["stacks"].as_u64().unwrap());
    let (calls, stacks) = (dump.of("call"), dump.stacks());
    let kept =
        Vec::from_iter(calls.iter().zip(0..).filter(|(call, _)| call.get("stack").is_some()));
    assert_eq!((calls.len(), kept.len() as u64 + dropped), (30_000, 30_000));
    assert!(!kept.is_empty());
    for (call, number) in kept {
        let innermost = python_frames(stacks[&call["stack"]]).pop();
        assert_eq!(
            innermost,
            Some(json!(["<module>", format!("/generated/{number}.py"), number % 1000 + 1]))
        );
    }
}

#[test]
fn the_examples_first_finding_is_at_the_line_that_sleeps() {
    let location = &example().json("report")["findings"][0]["location"];
    let source = fs::read_to_string(location["file"].as_str().unwrap()).unwrap();
    let line = source.lines().nth(location["line"].as_u64().unwrap() as usize - 1);
    assert_eq!(line, Some("    time.sleep(0.02)"));
}
