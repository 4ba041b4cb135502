//! NVML's samples, and allocations at the default level.

use crate::harness::*;
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

/// The player of `streams`, with a stand-in NVML that knows its GPU.
fn with_nvml(scene: &Scene) -> Command {
    let uuid = Scene::of("streams").recorded("gpu").info()["devices"][0]["uuid"].clone();
    let library = scene.library("cc", "nvml.c", "nvml.so", &[]);
    fs::copy(library, scene.stand_in.driver_folder().join("libnvidia-ml.so.1")).unwrap();
    let mut command = scene.preloaded(&["cuda", "work", "serve"]);
    command.env("NVML_UUID", uuid.as_str().unwrap());
    command
}

#[test]
fn each_figure_is_recorded_and_one_that_is_refused_is_null() {
    let scene = Scene::of("streams");
    let mut player = Served::start(&mut with_nvml(&scene));
    wait_until(|| scene.info_so_far()["counts"]["telemetry"].as_u64() >= Some(5));
    player.does("work");
    player.finish();

    let dump = scene.dump();
    let samples = dump.of("telemetry");
    let mut expected = json!({
        "device": 0, "sm_clock_mhz": 990, "max_sm_clock_mhz": 1980, "clock_reasons": 32, "power_w": 650,
        "power_limit_w": 700, "default_power_limit_w": null, "temperature_c": 88, "memory_used_mib": 3072,
        "utilization_percent": 99, "processes": 4, "active_processes": null, "sm_percent": null,
    });
    let check = |sample: &Value, expected: &Value| {
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| assert_eq!(&sample[name], value, "{name}"))
    };
    check(samples[0], &expected);
    for (name, value) in [("sm_percent", 18), ("tensor_percent", 45), ("dram_percent", 90)] {
        expected[name] = value.into();
    }
    for (sample, active) in samples[1..].iter().zip([1, 2, 3, 3]) {
        expected["active_processes"] = active.into();
        check(sample, &expected);
    }

    let text = scene.cuwake(&["report", "logs"]).succeeds().stdout;
    [
        "990 of 1,980 MHz",
        "650 of 700 W",
        "because it was too hot",
        "up to 2 processes that are not among",
    ]
    .into_iter()
    .for_each(|part| assert_has(&text.split_whitespace().collect::<Vec<_>>().join(" "), part));
}

#[test]
fn an_nvml_that_hangs_holds_up_neither_the_log_nor_a_fork_nor_the_exit() {
    let scene = Scene::of("streams");
    let mut player = Served::start(with_nvml(&scene).env("NVML_HANGS", "1"));
    wait_until(|| scene.path("hangs").exists());
    player.does_all(&["work", "fork"]);
    scene.wait_for_kernels(20);
    player.finish();
    assert_eq!(scene.info()["ended_cleanly"], true);
}

#[test]
fn nvml_is_not_asked_with_no_telemetry_or_about_another_gpu() {
    for variable in [("CUWAKE_NO_TELEMETRY", "1"), ("NVML_UUID", "GPU-another")] {
        let scene = Scene::of("streams");
        let mut player = Served::start(with_nvml(&scene).env("NVML_HANGS", "1").envs([variable]));
        // Each wait takes a flush, which is as long as NVML's period.
        for plays in 1..=4 {
            scene.wait_for_kernels(10 * plays);
            player.does("work");
        }
        player.finish();
        assert!(!scene.path("hangs").exists() && scene.dump().of("telemetry").is_empty());
    }
}

#[test]
fn the_default_level_has_the_sizes_of_allocations_and_of_those_that_fail() {
    let scene = Scene::of("copies");
    let fail = format!("call={}:stand_in_fail_allocation", scene.stand_in.cupti.display());
    scene.preloaded(&["cuda", "work", &fail]).succeeds();
    let all = scene.dump().pick("allocation", &["action", "memory", "bytes"]);
    let all = all.as_array().unwrap();
    assert!(all.iter().any(|it| it[0] == "allocate" && it[1] == "device"), "{all:?}");
    assert_eq!(
        Vec::from_iter(all.iter().filter(|it| it[0] == "fail")),
        [&json!(["fail", "device", 1u64 << 40])]
    );
}
