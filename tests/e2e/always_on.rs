//! Rotation, the cap on memory, and disks that fail.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;

const RECORDS_A_ROUND: u64 = 66_156 + 4482 + 7774 + 64;

fn bytes_in(scene: &Scene) -> u64 {
    scene.logs().iter().filter_map(|log| Some(log.metadata().ok()?.len())).sum()
}

#[test]
fn rotation_keeps_the_start_and_the_newest_within_the_limit_and_each_file_stands_alone() {
    let [whole, rotated] = [(); 2].map(|()| Scene::of("torch-train"));
    whole.preloaded(&[]).env("STAND_IN_REPEAT", "4").succeeds();
    let mut run = rotated.cuwake(&["run", "-o", "logs", "--max-size", " 1 mb", "--"]);
    let said = run.arg(BUILT.file("player")).env("STAND_IN_REPEAT", "4").succeeds().stderr;
    assert_has(&said, "from 1 process");
    assert!((750_000..=1_000_000).contains(&bytes_in(&rotated)), "{}", bytes_in(&rotated));

    let info = rotated.info();
    let condition = pick(
        &info,
        &["starts_late", "continues", "ended_cleanly", "missing_blocks", "damaged_bytes"],
    );
    assert_eq!(condition, json!([false, false, true, 0, 0]));
    assert_eq!(
        (&info["last_ns"], &info["files"]),
        (&whole.info()["last_ns"], &json!(rotated.logs().len()))
    );
    let first_line = rotated.cuwake(&["report", "logs"]).succeeds().stdout;
    assert_has(first_line.lines().next().unwrap(), "is missing, because its files were removed");
    let removed = &info["removed"][0];
    let removed_ns = removed["end_ns"].as_u64().unwrap() - removed["start_ns"].as_u64().unwrap();
    let [all, kept] = [&whole, &rotated].map(|it| it.json("report"));
    let period_ns = |report: &Value| report["devices"][0]["period_ns"].as_u64().unwrap();
    assert!(removed_ns > 5_000_000_000);
    assert_eq!(period_ns(&kept), period_ns(&all) - removed_ns, "the removed time is not idle");
    assert_eq!(kept["devices"][0]["complete"], true);

    let mut kernels = 0;
    for file in rotated.logs() {
        let report = rotated.cuwake(&["report", "--json"]).arg(file).succeeds().stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        let log = &report["logs"][0];
        assert!(
            log["process"].is_object()
                && (log["devices"][0].is_object() || log["starts_late"] == false)
                && log["windows"][0].is_object()
        );
        assert_ne!(log["continues"], log["ended_cleanly"]);
        assert!(
            report["kernels"].as_array().unwrap().iter().all(|kernel| kernel["name"].is_string())
        );
        kernels += log["counts"]["kernel"].as_u64().unwrap_or(0);
    }
    assert_eq!(info["counts"]["kernel"], kernels);
}

#[test]
fn a_stuck_kernel_outlives_the_file_that_it_was_first_seen_in() {
    let scene = Scene::of("streams");
    let mut command = scene.live(&["nvtx", "cuda", "hold=1", "launch=stuck,1,1", "serve"]);
    let mut player = Served::start(command.env("CUWAKE_MAX_SIZE", "1M"));
    wait_until(|| scene.info_so_far()["provisional_records"] == 1);
    wait_until(|| {
        player.does("marks=50000").is_empty() && scene.info_so_far()["removed"].is_array()
    });
    player.kill(libc::SIGKILL);
    assert_has(&scene.cuwake(&["pending", "logs"]).succeeds().stdout, " ago by cuLaunchKernel");
    fs::remove_file(
        scene.logs().iter().find(|it| !it.to_str().unwrap().contains(".part")).unwrap(),
    )
    .unwrap();
    assert_has(&scene.cuwake(&["pending", "logs"]).succeeds().stdout, "stuck: launched at least");
}

#[test]
fn by_default_a_log_takes_at_most_a_quarter_of_the_free_space() {
    for (size, is_limited) in [("", true), (" None", false)] {
        let scene = Scene::of("torch-train");
        let mut command = scene.preloaded(&[]);
        let inject = scene
            .with_fault_injection(command.env("CUWAKE_MAX_SIZE", size).env("STAND_IN_REPEAT", "5"));
        command.args([&inject("shrink_disk"), "cuda", "work"]).succeeds();
        // A log of 4/3 MB is a quarter of itself and the 4 MB that are free.
        assert_eq!(bytes_in(&scene) <= 1_333_333, is_limited, "{}", bytes_in(&scene));
        assert_eq!(scene.logs().len() > 1, is_limited);
        assert_eq!(scene.info()["starts_late"], false);
    }
}

#[test]
fn a_disk_that_is_full_or_stalled_stops_nothing_and_the_loss_follows() {
    for (fault, cause) in [("fill_disk", "disk_failed"), ("stall_disk", "disk_behind")] {
        let scene = Scene::of("torch-train");
        let mut command = scene.preloaded(&["cuda", "serve"]);
        let inject = scene.with_fault_injection(
            command.env("CUWAKE_LEVEL", "gpu").env("CUWAKE_MAX_MEMORY", "64MB"),
        );
        let mut player = Served::start(&mut command);
        player.does("work");
        scene.wait_for_kernels(66_156);
        player.does(&inject(fault));
        player.does_all(&["work"; 14]);
        player.does(&inject("heal_disk"));
        wait_until(|| scene.info_so_far()["losses"][0].is_object());
        player.finish();

        let info = scene.info();
        assert_eq!(info["losses"][0]["cause"], cause);
        let kept = ["kernel", "memcpy", "memset", "overhead"].map(|kind| &info["counts"][kind]);
        let lost = info["losses"].as_array().unwrap().iter().map(|loss| &loss["records"]);
        let all: u64 = lost.chain(kept).map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(all, 15 * RECORDS_A_ROUND);
        assert_eq!(pick(&info, &["ended_cleanly", "damaged_bytes"]), json!([true, 0]));
        for command in ["report", "pending"] {
            let said = scene.cuwake(&[command, "logs"]).succeeds().stdout;
            assert_has(said.lines().next().unwrap(), " records between");
        }
    }
}

#[test]
fn a_disk_that_is_full_for_a_moment_costs_nothing() {
    let scene = Scene::of("streams");
    let mut command = scene.live(&["cuda", "serve"]);
    let inject = scene.with_fault_injection(&mut command);
    let mut player = Served::start(&mut command);
    player.does_all(&[&inject("fill_disk"), "launch=kernel,1,1,100", "sync"]);
    assert_has(&player.next_message(), "No space left on device");
    player.does(&inject("heal_disk"));
    player.finish();
    let info = scene.info();
    assert_eq!(pick(&info, &["losses", "damaged_bytes", "ended_cleanly"]), json!([[], 0, true]));
    assert_eq!(info["counts"]["kernel"], 100);
}

#[test]
fn an_exit_does_not_wait_for_a_disk_that_stays_full_or_stalled() {
    for (fault, message) in
        [("fill_disk", "No space left"), ("stall_disk", "so as not to delay the exit")]
    {
        let scene = Scene::of("streams");
        let mut command = scene.live(&["cuda"]);
        let inject = scene.with_fault_injection(&mut command);
        let ended = command.args([&inject(fault), "launch=kernel,1,1", "exit=7"]).ends();
        assert_eq!(ended.status.code(), Some(7));
        assert_has(&ended.stderr, message);
    }
}

#[test]
fn the_summary_of_run_does_not_wait_for_a_file_that_never_opens() {
    let ended = Scene::of("streams").run_script("mkfifo logs/stalled.cuwake; exit 7").ends();
    assert_eq!(ended.status.code(), Some(7));
    assert_has(&ended.stderr, "or the disk is too slow");
}

#[test]
fn a_log_whose_folder_or_descriptor_is_gone_goes_on_in_a_new_file() {
    for fault in ["removed", "emptied", "reused"] {
        let scene = Scene::of("streams");
        let mut player = Served::start(&mut scene.live(&["cuda", "launch=before,1,1", "serve"]));
        scene.wait_for_kernels(1);
        match fault {
            "removed" => fs::remove_dir_all(scene.path("logs")).unwrap(),
            "emptied" => fs::write(&scene.logs()[0], "").unwrap(),
            _ => _ = player.does("reuse-descriptors=its-own"),
        }
        wait_until(|| scene.info_so_far()["losses"][0]["cause"] == "disk_failed");
        player.does_all(&["launch=after,1,1,5", "sync"]);
        player.finish();
        let kernels = ["before", "after"].map(|name| scene.kernels_so_far(name));
        assert_eq!(kernels, [u64::from(fault == "reused"), 5]);
        assert_eq!(fs::read(scene.path("its-own")).unwrap_or_default(), b"");
    }
}

#[test]
fn unfinished_work_past_the_memory_cap_is_dropped_and_counted() {
    const LAUNCHES: u64 = 400_000;
    let scene = Scene::of("streams");
    let mut command = scene.live(&["cuda", "serve"]);
    let mut player =
        Served::start(command.env("CUWAKE_MAX_MEMORY", "64MiB").env("CUWAKE_LEVEL", "gpu"));
    let before = player.peak_kib();
    player.does_all(&["hold=1", &format!("launch=queued,1,1,{LAUNCHES}")]);
    wait_until(|| scene.info_so_far()["provisional_records"].as_u64() > Some(0));
    player.does_all(&["release", "sync"]);
    scene.wait_until_kept_or_lost(LAUNCHES);
    assert!(player.peak_kib() - before < 64 << 10, "{before} KiB, then {}", player.peak_kib());
    player.finish();
    assert_eq!(scene.info()["losses"][0]["cause"], "collector_behind");
}

#[test]
fn a_kernel_that_never_ends_is_given_up_before_the_rest_is() {
    let scene = Scene::of("streams");
    let mut command = scene.live(&["cuda", "hold=1", "launch=persistent,1,1", "serve"]);
    let mut player =
        Served::start(command.env("CUWAKE_MAX_MEMORY", "64MiB").env("CUWAKE_LEVEL", "gpu"));
    for round in 1..=10 {
        player.does("launch=other,0,2,12000");
        wait_until(|| scene.kernels_so_far("other") == round * 12_000);
    }
    assert_has(
        &scene.cuwake(&["pending", "logs"]).succeeds().stdout,
        "NOT SEEN TO END  persistent",
    );
    assert_has(&player.finish(), "reached --max-memory");
    assert_eq!(pick(&scene.info(), &["losses", "untimed_operations"]), json!([[], 1]));
}

#[test]
fn so_is_one_behind_which_a_few_launches_trickle() {
    let scene = Scene::of("streams");
    let mut command = scene.live(&["cuda", "hold=1", "launch=persistent,1,1", "serve"]);
    let mut player = Served::start(command.env("CUWAKE_MAX_MEMORY", "64MB"));
    wait_until(|| {
        player.does("launch=other,0,2").is_empty() && scene.info_so_far()["untimed_operations"] == 1
    });
    player.finish();
    assert_eq!(scene.info()["losses"], json!([]));
}

#[test]
fn cupti_12_8_is_never_refused_a_buffer() {
    let scene = Scene::of("streams-12.8");
    let mut command =
        scene.live(&["cuda", "hold=1", "launch=queued,1,1,150000", "release", "sync", "serve"]);
    let player =
        Served::start(command.env("CUWAKE_MAX_MEMORY", "64MiB").env("CUWAKE_LEVEL", "gpu"));
    scene.wait_until_kept_or_lost(150_000);
    player.finish();
}

#[test]
fn a_million_distinct_names_are_all_kept_in_bounded_memory() {
    let scene = Scene::of("streams");
    let mut command = scene.live(&["nvtx", "cuda", "serve"]);
    let mut player = Served::start(command.env("CUWAKE_MAX_MEMORY", "128MiB"));
    let before = player.peak_kib();
    for _ in 0..20 {
        let size = bytes_in(&scene);
        player.does("marks=50000");
        // A debug build drains more slowly than this loop marks.
        wait_until(|| bytes_in(&scene) > size && player.is_drain_idle());
    }
    assert!(player.peak_kib() - before < 64 << 10, "{before} KiB, then {}", player.peak_kib());
    player.finish();
    let info = scene.info();
    assert_eq!((&info["counts"]["mark"], &info["losses"]), (&json!(1_000_000), &json!([])));
}
