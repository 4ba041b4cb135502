//! A simulated week, recorded by the real collector.

use crate::harness::*;
use cuwake_format::internal::{compress_summaries, read_summaries};
use raw_recording::{Recording, layout};
use serde_json::Value;
use std::fs;

const STEP_NS: u64 = 7_000_000_000;
const MINUTE_NS: u64 = 60_000_000_000;
const SLOW_FROM_NS: u64 = (2 * 24 + 10) * 60 * MINUTE_NS;
const WEEK_NS: u64 = 7 * 24 * 60 * MINUTE_NS;

/// Stretches the recording so that it takes as long as a step.
fn as_one_step(mut recording: Recording) -> Recording {
    let places = |record: &raw_recording::Record| {
        let offsets = layout::time_offsets(record.kind()).iter().copied();
        Vec::from_iter(offsets.filter(|&it| it < record.bytes().len() && record.u64(it) != 0))
    };
    let times = Vec::from_iter(
        recording.records.iter().flat_map(|it| places(it).into_iter().map(|at| it.u64(at))),
    );
    let (first, last) = (*times.iter().min().unwrap(), *times.iter().max().unwrap());
    for record in &mut recording.records {
        for place in places(record) {
            let since = u128::from(record.u64(place) - first) * u128::from(STEP_NS)
                / u128::from(last - first);
            record.set_u64(place, first + since as u64);
        }
    }
    recording
}

fn total(history: &Value, field: &str) -> u64 {
    history["periods"].as_array().unwrap().iter().map(|it| it[field].as_u64().unwrap()).sum()
}

/// Leaves the summaries as they would be if their thread had come less far by this many blocks.
fn set_summaries_back(scene: &Scene, blocks: u32) {
    let mut files = fs::read_dir(scene.path("logs")).unwrap().map(|it| it.unwrap().path());
    let path = files.find(|it| it.extension().unwrap() == "zst").unwrap();
    let mut summaries = Vec::new();
    read_summaries(fs::File::open(&path).unwrap(), |it| summaries.push(it)).unwrap();
    let last_block = summaries.last().unwrap().last_block - blocks;
    summaries.retain(|it| it.last_block <= last_block);
    fs::write(path, compress_summaries(&mut summaries, usize::MAX).unwrap()).unwrap();
}

#[track_caller]
fn assert_near(value: &Value, expected: u64, tolerance: u64) {
    assert!(
        value.as_u64().is_some_and(|it| it.abs_diff(expected) <= tolerance),
        "{value} is not {expected}"
    );
}

#[test]
fn a_week_stays_within_its_bounds_and_the_slowdown_on_its_third_day_is_found() {
    let scene = Scene::of_edited("streams", as_one_step);
    let quick_steps = SLOW_FROM_NS / STEP_NS;
    let steps = quick_steps + (WEEK_NS - SLOW_FROM_NS) * 4 / 5 / STEP_NS;
    let mut command = scene.preloaded(&["cuda", "nvtx", "serve"]);
    command.env("CUWAKE_MAX_SIZE", "1MB").env("STAND_IN_REPEAT", steps.div_ceil(7).to_string());
    let mut player = Served::start(command.env("STAND_IN_SLOWER_FROM", quick_steps.to_string()));
    let peaks_kib = [(); 7].map(|()| {
        player.does("work");
        player.peak_kib()
    });
    player.finish();
    assert!(peaks_kib[6] - peaks_kib[2] < 16 << 10, "{peaks_kib:?}");
    let bytes = |is_wanted: fn(&str) -> bool| {
        let files = fs::read_dir(scene.path("logs")).unwrap().flatten();
        files
            .filter(|it| is_wanted(it.file_name().to_str().unwrap()))
            .map(|it| it.metadata().unwrap().len())
            .sum::<u64>()
    };
    assert!(bytes(|name| name.ends_with(".cuwake")) <= 1_000_000);
    assert!((1..100_000_000).contains(&bytes(|name| name.ends_with(".summary.jsonl.zst"))));

    let report = scene.json("report");
    let (history, origin_ns) = (&report["history"], report["origin_ns"].as_u64().unwrap());
    assert_eq!(history, &scene.json_with("report", &["--history"])["history"]);
    assert_eq!(total(history, "operations"), steps.next_multiple_of(7) * 10);
    assert_near(&total(history, "recorded_ns").into(), WEEK_NS, 3 * MINUTE_NS);
    let [slowdown] = &history["slowdowns"].as_array().unwrap()[..] else { panic!("{history}") };
    assert_near(&slowdown["during"]["start_ns"], origin_ns + SLOW_FROM_NS, 8 * MINUTE_NS);
    assert_near(&slowdown["a"]["step_ns"], STEP_NS, STEP_NS / 200);
    assert_near(&slowdown["b"]["step_ns"], STEP_NS * 5 / 4, STEP_NS / 200);
    assert_eq!(slowdown["lasts"], true);
    assert_has(&scene.cuwake(&["report", "logs"]).succeeds().stdout, "% slower at 2d");

    // Which days were removed depends on how well the log compressed, and that on when it was flushed.
    let removed_from_ns = scene.info()["removed"][0]["start_ns"].as_u64().unwrap() - origin_ns;
    let [from, to] = [10, 70].map(|it| format!("{}s", (removed_from_ns / MINUTE_NS + it) * 60));
    let removed = scene.cuwake(&["report", "logs", "--from", &from, "--to", &to]).ends();
    assert_has(&removed.stderr, "--history shows its summary");
    let compared = &scene.json_with("diff", &["--periods", "1h..2d, 3d .. 4d"])["summaries"];
    assert_near(&compared["a"]["step_ns"], STEP_NS, STEP_NS / 200);
    assert_near(&compared["b"]["step_ns"], STEP_NS * 5 / 4, STEP_NS / 200);
    let in_detail =
        scene.cuwake(&["diff", "logs", "--periods", "166h..167h,167h..", "--fail-over", "3%"]);
    assert_has(&{ in_detail }.succeeds().stdout, "A step's wall time went from 8.75 s to 8.75 s");

    // A file has some 70 blocks, and the thread can be anywhere in one when the process ends.
    for _ in 0..3 {
        set_summaries_back(&scene, 25);
        let resumed = &scene.json_with("report", &["--history"])["history"];
        assert_eq!(total(resumed, "operations"), total(history, "operations"));
    }
}
