//! `cuwake ranks`, and `order` and the exports across hosts: on the ddp recordings, and on made-up jobs.

use crate::harness::*;
use cuwake_tests::job::{Delay, Job};
use serde_json::{Value, json};
use std::fs;

const MS: u64 = 1_000_000;
const LATE_HOST: Delay = Delay { rank: 41, host_ns: 2 * MS, kernels_ns: 0, every: 1 };

fn scene_of(job: &Job) -> (Scene, u64) {
    let scene = Scene::of("streams");
    let length_ns = job.write(&scene.path("logs")).unwrap();
    (scene, length_ns)
}

fn ranks_of(job: &Job) -> Value {
    scene_of(job).0.json_with("ranks", &["--step-range", "step"])
}

fn named(ranks: &Value) -> Value {
    ranks["stragglers"].as_array().unwrap().iter().map(|it| pick(it, &["rank", "cause"])).collect()
}

fn bounds(value: &Value) -> std::ops::RangeInclusive<i64> {
    value["min"].as_i64().unwrap()..=value["max"].as_i64().unwrap()
}

fn ddp_on(hosts: [&str; 2], level: &str) -> Scene {
    let scenes = ["ddp-rank0", "ddp-rank1"].map(Scene::of);
    for ((scene, rank), host) in scenes.iter().zip(["0", "1"]).zip(hosts) {
        let mut command = scene.preloaded(&[]);
        command.envs([
            ("RANK", rank),
            ("WORLD_SIZE", "2"),
            ("CUWAKE_LEVEL", level),
            ("CUWAKE_HOST", host),
        ]);
        command.env("CUWAKE_OUTPUT", scenes[0].path("logs")).succeeds();
    }
    let [first, _] = scenes;
    first
}

#[test]
fn the_ddp_recordings_name_the_host_of_rank_1_and_bound_the_clocks() {
    let scene = ddp_on(["a", "b"], "standard");
    let ranks = scene.json_with("ranks", &["--step-range", "step"]);
    assert_eq!(named(&ranks), json!([[1, "host"]]));
    assert_eq!(named(&scene.json("ranks")), json!([[1, "host"]]));
    assert!((15 * MS..18 * MS).contains(&ranks["stragglers"][0]["per_step_ns"].as_u64().unwrap()));
    assert_eq!(
        ranks["collectives"],
        json!({"method": "order", "matched": 61, "complete": 61, "refusals": []})
    );
    assert_eq!(ranks["steps"].as_array().unwrap().len(), 120);
    assert!(bounds(&ranks["clocks"][1]["offset_ns"]).contains(&0));

    // The all-reduces alone give -2.26 to +10.12 ms, and the all-gather before them a little more.
    let strict = scene.json_with("ranks", &["--max-drift", "0 PPM", "--device-allowance", "0us"]);
    let offset = bounds(&strict["clocks"][1]["offset_ns"]);
    assert!(
        -2_265_000 <= *offset.start() && *offset.end() <= 10_125_000 && offset.contains(&0),
        "{offset:?}"
    );
    insta::assert_snapshot!(
        scene
            .cuwake(&["ranks", "logs", "--step-range", "step", "--step", "20-29", "--top", "3"])
            .succeeds()
            .stdout
    );
}

#[test]
fn one_host_has_one_clock_and_level_gpu_still_names_the_rank() {
    let ranks = ddp_on(["a", "a"], "gpu").json("ranks");
    assert_eq!(
        pick(&ranks["clocks"][1], &["offset_ns", "sources"]),
        json!([{"min": 0, "max": 0}, ["same_clock"]])
    );
    assert_eq!(named(&ranks), json!([[1, "idle"]]));
}

#[test]
fn order_crosses_ranks_through_a_collective_or_gives_bounds() {
    let scene = ddp_on(["a", "b"], "full");
    let order = |a, b| scene.json_with("order", &[a, b]);
    let through = order("1:reduce_kernel#20", "0:multi_tensor_apply_kernel#30");
    assert_eq!(pick(&through, &["verdict", "basis"]), json!(["before", "dependency"]));
    let edge = through["evidence"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["reason"] == "collective")
        .unwrap();
    assert_eq!([&edge["from"]["log"], &edge["to"]["log"]], [1, 0]);
    assert_eq!(order("0:multi_tensor_apply_kernel#30", "1:reduce_kernel#20")["verdict"], "after");

    // Both operations directly follow the same all-reduce.
    let close = order("0:multi_tensor_apply_kernel#30", "1:multi_tensor_apply_kernel#30");
    assert_eq!(close["verdict"], "unknown");
    assert!(bounds(&close["difference_ns"]).contains(&0));
    assert_has(
        &scene.cuwake(&["order", "logs", "2:a", "0:b"]).ends().stderr,
        "no log has the rank 2",
    );
}

#[test]
fn a_planted_straggler_among_64_is_named_with_its_cause_and_size() {
    for (delay, cause) in
        [(LATE_HOST, "host"), (Delay { host_ns: 0, kernels_ns: 2 * MS, ..LATE_HOST }, "kernels")]
    {
        // In groups, its neighbours are late for the other groups too.
        for (group, is_numbered) in [(1, true), (1, false), (8, true)] {
            let ranks =
                ranks_of(&Job { delays: vec![delay], group, is_numbered, ..Job::default() });
            assert_eq!(named(&ranks), json!([[41, cause]]), "{group} {is_numbered}");
            let per_step_ns = ranks["stragglers"][0]["per_step_ns"].as_u64().unwrap();
            assert!(per_step_ns.abs_diff(2 * MS) < MS / 5, "{per_step_ns}");
        }
    }
}

#[test]
fn several_stragglers_come_worst_first_also_one_that_is_late_now_and_then() {
    let now_and_then = Delay { rank: 7, host_ns: 30 * MS, kernels_ns: 0, every: 12 };
    let ranks = ranks_of(&Job {
        delays: vec![Delay { host_ns: 6 * MS, ..LATE_HOST }, now_and_then],
        ..Job::default()
    });
    assert_eq!(named(&ranks), json!([[41, "host"], [7, "host"]]));
    assert_eq!(
        [0, 1].map(|it| ranks["stragglers"][it]["steady"].as_bool()),
        [Some(true), Some(false)]
    );
}

#[test]
fn nobody_is_named_for_noise_hiccups_or_one_long_pause() {
    let once = Delay { rank: 1, host_ns: 5000 * MS, kernels_ns: 0, every: 40 };
    for seed in 0..8 {
        let quick = Job { seed, kernels_per_step: 10, ..Job::default() };
        for job in [
            Job { jitter: 0.5, steps: 10, ..quick.clone() },
            Job { jitter: 0.3, group: 4, hiccups: 0.01, ..quick.clone() },
            Job { ranks: 2, jitter: 0.3, hiccups: 0.03, ..quick.clone() },
            Job { ranks: 4, delays: vec![once], ..quick },
        ] {
            assert_eq!(
                pick(&ranks_of(&job), &["compared", "stragglers"]),
                json!([true, []]),
                "seed {seed}, {} ranks",
                job.ranks
            );
        }
    }
}

#[test]
fn collectives_bound_clocks_that_are_minutes_apart() {
    let job = Job { group: 8, ranks_per_host: 4, ..Job::default() };
    let (scene, length_ns) = scene_of(&job);
    let ranks = scene.json("ranks");
    for (clock, rank) in ranks["clocks"].as_array().unwrap().iter().zip(0..) {
        let offset = bounds(&clock["offset_ns"]);
        let truth = job.clock(rank, length_ns / 2) as i64 - job.clock(0, length_ns / 2) as i64;
        assert!(
            offset.contains(&truth) && offset.end() - offset.start() < MS as i64,
            "{rank}: {truth}, {offset:?}"
        );
    }
    assert_eq!(
        ranks["differences"][1],
        json!({"property": "driver", "value": "575.57", "logs": [12, 13, 14, 15]})
    );
}

#[test]
fn windows_and_losses_are_matched_by_number_and_refused_without() {
    let job = Job { ranks: 16, delays: vec![Delay { rank: 9, ..LATE_HOST }], ..Job::default() };
    let windows = Job { window: |rank| Some(rank..rank + 40), ..job.clone() };
    let losses = Job { steps: 300, loss: |rank| (rank == 3).then_some(250), ..job.clone() };
    for (job, complete) in [(windows.clone(), 25), (losses.clone(), 299)] {
        let ranks = ranks_of(&job);
        assert_eq!(pick(&ranks["collectives"], &["complete", "refusals"]), json!([complete, []]));
        assert_eq!(named(&ranks), json!([[9, "host"]]));
    }
    for job in [windows, losses] {
        let ranks = ranks_of(&Job { is_numbered: false, ..job });
        assert_eq!(ranks["collectives"]["refusals"][0]["because"], "not_whole");
        assert_eq!(pick(&ranks, &["compared", "stragglers"]), json!([false, []]));
        assert_eq!(ranks["clocks"][15]["offset_ns"], json!({"min": null, "max": null}));
        assert_eq!(ranks["steps"][0]["wait_ns"], Value::Null);
    }
    let apart =
        ranks_of(&Job { window: |rank| Some(if rank < 8 { 0..20 } else { 30..50 }), ..job });
    assert_eq!(apart["collectives"]["refusals"][0]["kind"], "nothing_in_common");
}

#[test]
fn without_communicators_the_groups_are_inferred_and_the_straggler_is_named() {
    let slow_kernels = Delay { rank: 2, host_ns: 0, kernels_ns: 4 * MS, every: 1 };
    for (ranks, group, delay, expected) in [
        (4, 2, Some(slow_kernels), json!([[2, "kernels"]])),
        (4, 2, None, json!([])),
        (16, 4, Some(Delay { rank: 9, ..LATE_HOST }), json!([[9, "host"]])),
    ] {
        let delays = Vec::from_iter(delay);
        let (scene, _) =
            scene_of(&Job { ranks, group, delays, is_numbered: false, ..Job::default() });
        let answer = scene.json("ranks");
        assert_eq!(
            (&answer["collectives"]["method"], named(&answer)),
            (&json!("inferred"), expected)
        );
        assert_has(&scene.cuwake(&["ranks", "logs"]).succeeds().stdout, "inferred");
        let first = scene.json("report")["findings"][0].take();
        assert_eq!(first["kind"] == "straggler", delay.is_some(), "{first}");
        if let Some(delay) = delay {
            let evidence = pick(&first["evidence"], &["rank", "groups_inferred"]);
            assert_eq!(evidence, json!([delay.rank, true]));
        }
    }
}

#[test]
fn missing_ranks_are_listed() {
    let (scene, _) = scene_of(&Job { ranks: 8, ..Job::default() });
    [0, 4, 5, 6].iter().for_each(|rank| {
        fs::remove_file(scene.path(&format!("logs/rank{rank}-made-up.cuwake"))).unwrap()
    });
    assert_eq!(
        pick(&scene.json("ranks"), &["observed", "missing"]),
        json!([[1, 2, 3, 7], [0, 4, 5, 6]])
    );
    assert_has(
        &scene.cuwake(&["ranks", "logs"]).succeeds().stdout,
        "there is no log for 4 of 8 ranks: 0, 4-6",
    );
}

#[test]
fn exports_put_hosts_on_one_timeline_within_the_error_that_they_show() {
    let job = Job { ranks: 2, ranks_per_host: 1, ..Job::default() };
    let (scene, _) = scene_of(&job);
    let export = |more: &[&str]| {
        scene.cuwake(&["export", "logs", "-f", "kineto", "-o", "traces"]).args(more).succeeds();
        [0, 1].map(|rank| {
            serde_json::from_slice::<Value>(
                &fs::read(scene.path(&format!("traces/rank{rank}.json"))).unwrap(),
            )
            .unwrap()
        })
    };
    let events = |trace: &Value, key: &str, value: &str| {
        let all = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it[key] == value);
        let ns = |it: &Value| (it.as_f64().unwrap() * 1e3).round() as i64;
        Vec::from_iter(all.map(|it| {
            (
                trace["baseTimeNanoseconds"].as_i64().unwrap() + ns(&it["ts"]),
                ns(&it["dur"]),
                it["args"].clone(),
            )
        }))
    };
    let [_, moved] = export(&[]);
    let (dump, clock) = (scene.dump(), events(&moved, "tid", "clock"));
    let logged = dump.of("kernel").into_iter().filter(|it| it["log"] == 1);
    assert_eq!(clock.len(), 32);
    for (line, (drawn_ns, length_ns, _)) in logged.zip(events(&moved, "cat", "kernel")) {
        let raw_ns = line["start_ns"].as_u64().unwrap();
        let true_ns = (0..3)
            .fold(0, |guess: u64, _| guess.wrapping_add(raw_ns.wrapping_sub(job.clock(1, guess))));
        let shown = &clock.iter().rfind(|it| it.0 <= drawn_ns).unwrap().2["cuwake"];
        let error =
            shown["error_min_ns"].as_i64().unwrap()..=shown["error_max_ns"].as_i64().unwrap();
        assert!(
            error.contains(&(job.clock(0, true_ns) as i64 - drawn_ns))
                && error.end() - error.start() < MS as i64,
            "{error:?}"
        );
        assert_eq!(length_ns as u64, line["end_ns"].as_u64().unwrap() - raw_ns);
    }
    let counts = export(&["--from", "100ms", "--to", "200ms"])
        .map(|trace| events(&trace, "cat", "kernel").len());
    assert!(counts[0] > 300 && counts[0].abs_diff(counts[1]) < 5, "{counts:?}");
}

#[test]
fn ranks_that_share_no_collective_are_not_compared() {
    let (scene, _) = scene_of(&Job { ranks: 8, ..Job::default() });
    let late = Job {
        ranks: 8,
        first_communicator: 9,
        delays: vec![Delay { rank: 3, host_ns: 9 * MS, ..LATE_HOST }],
        seed: 1,
        ..Job::default()
    };
    late.write(&scene.path("other")).unwrap();
    let ranks = scene.json_with("ranks", &["other"]);
    assert_eq!(
        ranks["stragglers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["log"].clone())
            .collect::<Value>(),
        json!([11])
    );
}
