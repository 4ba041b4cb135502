//! Native stacks, and the lines of code that the commands name.

use crate::harness::*;
use crate::linked::PYTHON;
use crate::python_stacks::{marked, program};
use cuwake_tests::workspace_root;
use serde_json::{Value, json};
use std::fs;

fn loader(steps: &str) -> Scene {
    let scene = Scene::with_cupti(130_501);
    program(&scene, &PYTHON, "programs.py", &["loader", steps]).succeeds();
    scene
}

fn line_of(location: &Value) -> u64 {
    assert!(location["file"].as_str().is_some_and(|it| it.ends_with("/programs.py")), "{location}");
    location["line"].as_u64().unwrap()
}

#[test]
fn a_remembered_native_stack_is_what_a_full_unwind_finds() {
    for optimization in ["-O0", "-O2"] {
        let scene = Scene::with_cupti(130_501);
        for name in ["one", "two"] {
            scene.library(
                "cc",
                "stacks.c",
                &format!("{name}.so"),
                &[&format!("-DNAME={name}"), optimization],
            );
        }
        let mut build = captured("cc");
        build
            .arg(workspace_root().join("tests/c/stacks.c"))
            .arg(scene.stand_in.driver_folder().join("libcuda.so.1"));
        build
            .args([
                optimization,
                "-g",
                "-gz",
                "-fno-crossjumping",
                "-rdynamic",
                "-pthread",
                "-ldl",
                "-o",
            ])
            .arg(scene.path("stacks"))
            .succeeds();
        let printed = scene.live_program(scene.path("stacks")).succeeds().stdout;
        // The log must do without the program's files.
        fs::remove_file(scene.path("stacks")).unwrap();

        let dump = scene.dump();
        let recorded = dump.frames_by_blocks();
        assert_eq!((printed.lines().count(), recorded.len()), (10_020, 10_020));
        for line in printed.lines() {
            let (number, expected) = line.split_once(' ').unwrap();
            let frames = recorded[&number.parse().unwrap()];
            let functions =
                Vec::from_iter(frames.iter().map(|it| it["function"].as_str().unwrap()));
            let innermost = frames.last().unwrap();
            assert_eq!(format!("{} {}", innermost["line"], functions.join(" ")), expected);
            assert!(innermost["file"].as_str().unwrap().ends_with("tests/c/stacks.c"));
        }
    }
}

#[test]
fn only_the_line_whose_device_tensors_stay_has_them_counted() {
    let scene = Scene::with_cupti(130_501);
    let library = scene.library("cc", "c10.c", "libc10.so", &[]);
    let mut command =
        program(&scene, &PYTHON, "programs.py", &["tensors", library.to_str().unwrap()]);
    let preloaded = command.get_envs().find(|it| it.0 == "LD_PRELOAD").and_then(|it| it.1);
    let both = format!("{} {}", library.display(), preloaded.unwrap_or_default().display());
    assert_eq!(command.env("LD_PRELOAD", both).succeeds().stdout, "160\n");

    let dump = scene.dump();
    let counts = [4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 33];
    assert_eq!(dump.pick("tensors", &["count", "bytes"]), json!(counts.map(|it| [it, it << 20])));
    for record in dump.of("tensors") {
        let stack = dump.of("stack").into_iter().find(|it| it["stack"] == record["stack"]).unwrap();
        let innermost = stack["frames"].as_array().unwrap().last().unwrap();
        assert_eq!([line_of(innermost)], *marked("kept"));
    }
}

#[test]
fn no_stacks_records_neither_stacks_nor_samples() {
    let scene = Scene::with_cupti(130_501);
    program(&scene, &PYTHON, "programs.py", &["loader", "5"])
        .env("CUWAKE_NO_STACKS", "1")
        .succeeds();
    let dump = scene.dump();
    assert_eq!(
        [dump.of("kernel"), dump.of("stack"), dump.of("sample")].map(|it| it.len()),
        [10, 0, 0]
    );
    assert_has(
        &scene.cuwake(&["report", "logs", "--line", "programs.py"]).ends().stderr,
        "the logs have no stacks",
    );
    assert_has(&scene.cuwake(&["export", "logs", "-o", "a.svg"]).ends().stderr, "have no stacks");
}

#[test]
fn an_idle_gpu_is_blamed_on_the_line_where_the_host_waited() {
    let scene = loader("40");
    let report = scene.json("report");
    let finding = &report["findings"][0];
    assert_eq!(
        (&finding["kind"], &finding["location"]["function"]),
        (&json!("host_code"), &json!("decode"))
    );
    assert_eq!([line_of(&finding["location"])], *marked("decode"));
    let gaps = report["gaps"].as_array().unwrap();
    let in_decode = gaps
        .iter()
        .filter(|gap| gap["thread_state"] == "blocked" && gap["location"] == finding["location"]);
    assert!(in_decode.count() >= 20);
    assert_has(
        &scene.cuwake(&["report", "logs"]).succeeds().stdout,
        &format!("At stacks/programs.py:{} in decode", marked("decode")[0]),
    );

    let row = |mark| {
        report["lines"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["line"] == marked(mark)[0])
            .unwrap()
    };
    assert_eq!(pick(row("forward"), &["operations", "device_ns"]), json!([40, 40_000_000]));
    assert_eq!(pick(row("backward"), &["operations", "device_ns"]), json!([40, 120_000_000]));
    assert_eq!(pick(row("wait"), &["operations", "waits"]), json!([0, 40]));
}

#[test]
fn filters_take_lines_and_functions_as_people_type_them() {
    let (scene, line) = (loader("5"), marked("forward")[0]);
    for (flag, value, operations) in [
        ("--line", format!("programs.py:{line}"), 5),
        ("--line", format!(" stacks/Programs.py:{line} in train"), 5),
        ("--line", "programs.py".into(), 10),
        ("--function", "LOADER".into(), 10),
    ] {
        assert_eq!(scene.json_with("report", &[flag, &value])["operations"], operations, "{value}");
    }
    for (flag, value, message) in [
        ("--line", "grams.py", "no stack has the line \"grams.py\"; the lines are: "),
        ("--line", "12", "such as train.py:42"),
        ("--function", "load", "no stack has the function \"load\""),
        ("--operator", "mm", "the operators are: none"),
    ] {
        assert_has(&scene.cuwake(&["report", "logs", flag, value]).ends().stderr, message);
    }
}

#[test]
fn diff_names_the_lines_that_changed() {
    let [short, long] = ["5", "10"].map(loader);
    let printed =
        short.cuwake(&["diff", "--json", "logs"]).arg(long.path("logs")).succeeds().stdout;
    let (diff, name) = (
        serde_json::from_str::<Value>(&printed).unwrap(),
        format!("programs.py:{} in train", marked("backward")[0]),
    );
    let change = diff["lines"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!([&change["a"]["device_ns"], &change["b"]["device_ns"]], [15_000_000, 30_000_000]);
}

#[test]
fn folded_stacks_add_up_to_the_reports_times() {
    let scene = loader("10");
    let idle_ns = scene.json("report")["devices"][0]["idle_ns"].as_u64().unwrap();
    for (weight, total_ns, part) in
        [("gpu", 40_000_000, ";[GPU] work 30000000"), ("idle", idle_ns, ";[blocked] ")]
    {
        let folded = scene
            .cuwake(&["export", "logs", "-f", "folded", "-o", "-", "--weight", weight])
            .succeeds()
            .stdout;
        let times_ns =
            folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(times_ns.sum::<u64>(), total_ns);
        assert_has(&folded, part);
    }
}

#[test]
fn pending_shows_where_each_killed_rank_stood_and_the_odd_one_first() {
    let scene = Scene::with_cupti(130_501);
    let ranks = ["0", "1", "2", "3"].map(|rank| {
        program(&scene, &PYTHON, "programs.py", &["hang"])
            .envs([("RANK", rank), ("WORLD_SIZE", "4")])
            .pauses()
    });
    wait_until(|| {
        let pending = scene.json_so_far("pending");
        let states = [0, 1].map(|group| &pending["stacks"][group]["state"]);
        let is_stuck =
            |log: &&Value| log["streams"][0]["oldest_unfinished"]["location"].is_object();
        states == ["blocked", "in_cuda_call"]
            && pending["stacks"][1]["logs"].as_array().unwrap().len() == 3
            && pending["logs"].as_array().unwrap().iter().filter(is_stuck).count() == 3
    });
    drop(ranks);

    let pending = scene.json("pending");
    assert_eq!(
        [0, 1].map(|group| line_of(&pending["stacks"][group]["location"])),
        [marked("pause")[0], marked("hung")[0]]
    );
    assert_eq!(
        [line_of(&pending["logs"][0]["streams"][0]["oldest_unfinished"]["location"])],
        *marked("stuck")
    );
    let printed = scene.cuwake(&["pending", "logs"]).succeeds().stdout;
    assert_has(&printed, "the rarest stack first:\n  rank 2: blocked for ");
    assert_has(&printed, "ranks 0, 1, 3: in cuEventSynchronize for ");
}

#[test]
fn a_graph_node_keeps_its_line_and_ranges_even_from_before_the_window() {
    let scene = Scene::with_cupti(130_501);
    scene
        .live(&["cuda", "nvtx", "replay-graph", "sync"])
        .envs([("CUWAKE_CAPTURE", "nvtx:replays")])
        .succeeds();
    let report = scene.json("report");
    let rows = report["ranges"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row["name"].as_str().unwrap(), row["operations"].as_u64().unwrap()));
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    assert_eq!(rows, [("decoder", 35), ("encoder", 21), ("replays", 56)]);
    assert_eq!(scene.json_with("report", &["--range", "encoder"])["operations"], 21);
    assert_eq!(scene.json_with("report", &["--function", "capture_decoder"])["operations"], 35);
}
