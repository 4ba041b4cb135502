//! `report`, `order`, `timers` and `diff` give the right answers of `tests/recordings/README.md`.

use crate::harness::*;
use raw_recording::Recording;
use serde_json::{Value, json};
use std::ops::RangeInclusive;

const KERNEL: u32 = 10;
const CUDA_EVENT: u32 = 36;

#[track_caller]
fn assert_within(value: &Value, expected: RangeInclusive<u64>) {
    assert!(
        value.as_u64().is_some_and(|it| expected.contains(&it)),
        "{value} is not in {expected:?}"
    );
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let mut rows = list.as_array().unwrap().iter();
    rows.find(|row| row["name"] == name || row["readable_name"] == name).unwrap()
}

/// Each case is two operations, then the verdict, the basis, and each link's reason and caveat.
#[track_caller]
fn assert_orders(scene: &Scene, cases: &[&str]) {
    for case in cases {
        let words = Vec::from_iter(case.split(' '));
        let order = scene.json_with("order", &words[..2]);
        let links = order["evidence"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|edge| [&edge["reason"], &edge["proviso"]]);
        let answer =
            [&order["verdict"], &order["basis"]].into_iter().chain(links).filter_map(Value::as_str);
        assert_eq!(Vec::from_iter(answer), words[2..], "{case}");
    }
}

#[test]
fn streams_are_ordered_by_what_the_program_did() {
    for name in ["streams", "streams-12.8"] {
        assert_orders(
            &Scene::of(name).recorded("full"),
            &[
                "first second before dependency stream_order",
                "first bystander overlapping timestamps",
                "producer consumer before dependency stream_order event_wait stream_order",
                "consumer producer after dependency stream_order event_wait stream_order",
                "unrelated consumer before timestamps",
                "on_blocking on_legacy before dependency default_stream",
                "on_nonblocking on_legacy overlapping timestamps",
                "unrelated on_legacy before dependency host_wait host_order",
            ],
        );
    }
    let old = Scene::of_edited("streams", |recording| recording.resized_for(24)).recorded("full");
    assert_orders(
        &old,
        &[
            "producer consumer before dependency stream_order event_wait latest_recording stream_order",
        ],
    );
}

#[test]
fn a_level_that_cannot_see_a_dependency_names_the_one_that_can() {
    for level in ["gpu", "standard"] {
        let scene = Scene::of("streams").recorded(level);
        assert_orders(&scene, &["producer consumer before timestamps"]);
        for command in [&["order", "logs", "producer", "consumer"][..], &["timers", "logs"]] {
            assert_has(&scene.cuwake(command).succeeds().stdout, "--level full");
        }
    }
}

#[test]
fn the_rarer_dependencies_and_their_look_alikes_are_told_apart() {
    assert_orders(
        &Scene::of("dependencies").recorded("all"),
        &[
            "awaited waiter before dependency stream_order event_wait stream_order",
            "recorded_later waiter before timestamps",
            "queried after_query before timestamps",
            "queried after_sync before dependency host_wait host_order",
            "on_legacy on_per_thread before dependency default_stream",
            "on_legacy on_new_stream before dependency default_stream",
            "on_per_thread after_copy before dependency default_stream host_order",
            "on_blocking after_legacy_sync before dependency default_stream host_order",
            "before_graph right before dependency stream_order graph_edges",
            "root left before dependency stream_order graph_edges",
            "root right before timestamps",
            "left right overlapping timestamps",
            "right after_graph before dependency stream_order graph_edges",
            "before_replay after_replay before timestamps",
            "primary secondary overlapping timestamps",
            "primary tertiary before dependency stream_order",
        ],
    );
}

#[test]
fn an_id_from_dump_names_the_same_operation_in_any_rank() {
    let scene = Scene::of_two_ranks("standard");
    let dump = scene.dump();
    let last_of = |log: u64| *dump.of("kernel").iter().rfind(|line| line["log"] == log).unwrap();
    let [a, b] = [0, 1].map(last_of);
    let order = scene.json_with("order", &[&a["id"].to_string(), &b["id"].to_string()]);
    for (found, line) in [(&order["a"], a), (&order["b"], b)] {
        assert_eq!(pick(found, &["log", "start_ns"]), pick(line, &["log", "start_ns"]));
    }
    let twice = [
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL#59",
        "nccldevkernel_allreduce_sum_f32_ring_ll#60",
    ];
    assert_has(&scene.cuwake(&["order", "logs"]).args(twice).ends().stderr, "ran in 2 processes");
    let order = scene.json_with("order", &[twice[0], twice[1], "--rank", "1"]);
    assert_eq!((&order["verdict"], &order["b"]["occurrences"]), (&json!("before"), &json!(60)));
    assert!(order["a"]["id"].as_u64() > Some(1_000_000_000_000));
}

#[test]
fn the_event_pair_covers_its_stream_and_only_overlaps_the_other() {
    let without_times = |mut recording: Recording| {
        recording
            .records
            .iter_mut()
            .filter(|it| it.kind() == CUDA_EVENT)
            .for_each(|it| it.set_u64(40, 0));
        recording
    };
    for (scene, span_ns, is_exact) in [
        (Scene::of("streams"), 5_015_000..=5_025_000, true),
        (Scene::of("streams-12.8"), 5_015_000..=5_025_000, true),
        (Scene::of_edited("streams", without_times), 5_001_500..=5_002_500, false),
    ] {
        let audit = scene.recorded("full").json("timers");
        let pair = &audit["pairs"][0];
        assert_eq!(each(&audit["pairs"], "followed_by_elapsed_time"), json!([true, false]));
        assert_within(&pair["span_ns"], span_ns);
        assert_eq!(pair["span_is_exact"], is_exact);
        let lists = ["covered", "delayed_by", "overlapped", "not_covered"]
            .map(|list| each(&pair[list], "readable_name"));
        assert_eq!(json!(lists), json!([["second", "first"], [], ["bystander"], ["bystander"]]));
        let timed = named(&audit["ranges"], "timed");
        assert_within(&timed["host"]["total_ns"], 1..=100_000);
        assert_within(&timed["ended_early"]["total_ns"], 4_900_000..=5_000_000);
    }
}

#[test]
fn a_pair_reaches_over_a_fork_and_join() {
    let pair = Scene::of("timers").recorded("full").json("timers")["pairs"][0].take();
    assert_within(&pair["span_ns"], 3_000_000..=3_038_400);
    assert_eq!(each(&pair["covered"], "readable_name"), json!(["forked", "timed"]));
    assert_eq!(each(&pair["not_covered"], "readable_name"), json!(["missed"]));
}

#[test]
fn event_times_are_asked_for_only_on_request() {
    let scene = Scene::of("streams");
    let switches = |flags: &[&str]| {
        scene
            .cuwake(&["run"])
            .args(flags)
            .arg("--")
            .arg(BUILT.file("player"))
            .args(["cuda", &format!("switched-on={}", scene.stand_in.cupti.display())])
            .succeeds()
            .stdout
    };
    assert_eq!(
        switches(&["--event-times"]),
        switches(&["-l", "full"]).replace('\n', ", event times\n")
    );
}

#[test]
fn callbacks_give_the_order_and_the_timers_that_cupti_s_own_records_do() {
    for name in ["streams", "dependencies", "timers"] {
        let (by_records, by_callbacks) = (Scene::of(name).recorded("full"), Scene::of(name));
        by_callbacks
            .preloaded(&[])
            .env("CUWAKE_LEVEL", "full")
            .env("STAND_IN_ARGUMENTS", "1")
            .succeeds();
        let (theirs, ours) = (by_records.dump(), by_callbacks.dump());
        let fields = ["correlation", "context", "stream"];
        assert_eq!(ours.pick("event", &fields), theirs.pick("event", &fields));
        assert!(ours.of("event").iter().all(|it| it["recording"].as_u64() > Some(1 << 40)));

        let ids = Vec::from_iter(theirs.of("kernel").iter().map(|it| it["id"].to_string()));
        for pair in ids
            .windows(2)
            .map(|it| [&*it[0], &it[1]])
            .chain(ids.windows(3).map(|it| [&*it[0], &it[2]]))
        {
            let answer =
                |scene: &Scene| pick(&scene.json_with("order", &pair), &["verdict", "basis"]);
            assert_eq!(answer(&by_callbacks), answer(&by_records), "{name} {pair:?}");
        }
        let pairs = |scene: &Scene| each(&scene.json("timers")["pairs"], "not_covered");
        assert_eq!(pairs(&by_callbacks), pairs(&by_records));
    }
}

#[test]
fn the_last_copy_is_asynchronous_in_name_only() {
    let report = Scene::of("copies").recorded("standard").json("report");
    let copy = &report["copies"][0];
    assert_eq!(
        pick(copy, &["direction", "destination", "bytes"]),
        json!(["device_to_host", "pageable", 5 << 20])
    );
    assert!(copy["call"]["total_ns"].as_u64() > copy["total_ns"].as_u64());
    assert_eq!(report["findings"], json!([]), "a few copies are too little to judge");
}

#[test]
fn replays_have_their_nodes_and_captured_calls_lack_nothing() {
    let report = Scene::of("graph").recorded("standard").json("report");
    assert_eq!(pick(&report["graphs"][0], &["count", "operations"]), json!([5, 15]));
    assert_eq!(named(&report["ranges"], "replay")["operations"], 15);
    assert_eq!(
        pick(&report["coverage"], &["captured_calls", "calls_without_operation"]),
        json!([3, {}])
    );
}

#[test]
fn each_thread_s_range_has_its_own_kernels() {
    let report = Scene::of("threads").recorded("standard").json("report");
    let work = named(&report["ranges"], "work");
    assert_eq!(
        (&work["host"]["count"], &work["operations"], &work["across_threads"]),
        (&json!(4), &json!(1000), &json!(0))
    );
    assert!(
        report["devices"][0]["busy_ns"].as_u64()
            < named(&report["kernels"], "worker")["total_ns"].as_u64()
    );
}

#[test]
fn a_kernel_launched_in_a_window_belongs_to_it_though_it_runs_after() {
    let scene = Scene::of("window");
    scene.preloaded(&[]).env("CUWAKE_CAPTURE", "cuda-profiler-api").succeeds();
    let report = scene.json_with("report", &["--launches"]);
    assert_eq!(each(&report["launches"], "readable_name"), json!(["inside"]));
    assert!(
        report["launches"][0]["start_ns"].as_u64()
            > report["logs"][0]["windows"][0]["end_ns"].as_u64()
    );
    assert_within(&report["launches"][0]["queue_ns"], 49_000_000..=50_100_000);
    assert_eq!(pick(&report["devices"][0], &["busy_ns", "idle_ns"]), json!([49_999_977, 0]));
}

#[test]
fn untimed_kernels_are_ordered_without_a_gap() {
    for (name, blocker, untimed) in [("hang", "stuck", 2), ("fault", "failing", 4)] {
        let scene = Scene::of(name).recorded("standard");
        assert_eq!(scene.json("report")["coverage"]["untimed_operations"], untimed);
        let order = scene.json_with("order", &[blocker, "queued_behind"]);
        assert_eq!(
            pick(&order, &["basis", "gap_ns", "doubts"]),
            json!(["dependency", {"min": 0, "max": null}, [{"kind": "untimed"}]])
        );
    }
}

#[test]
fn the_late_rank_waits_for_its_host_and_the_other_for_it() {
    let scene = Scene::of_two_ranks("standard");
    let first = |rank| scene.json_with("report", &["--rank", rank])["findings"][0].take();
    assert_eq!(first("0")["kind"], "exposed_communication");
    assert_eq!(first("1")["kind"], "host_code");
    assert_within(&first("1")["at_stake_ns"], 59 * 15_000_000..=60 * 16_500_000);
    let all_reduce = scene.json_with("report", &["--name", "allreduce", "--range", "step"]);
    assert_eq!(all_reduce["operations"], 120);
}

#[test]
fn the_ranks_all_reduces_bound_their_clocks() {
    let launches = Scene::of_two_ranks("standard")
        .json_with("report", &["--name", "AllReduce", "--launches"])["launches"]
        .take();
    let (first, second) = launches.as_array().unwrap().split_at(60);
    let between = |from: &Value, to: &Value| {
        to["end_ns"].as_i64().unwrap() - from["start_ns"].as_i64().unwrap()
    };
    let lowest = first.iter().zip(second).map(|(a, b)| -between(b, a)).max().unwrap();
    let highest = first.iter().zip(second).map(|(a, b)| between(a, b)).min().unwrap();
    assert_eq!([lowest, highest].map(|it| (it as f64 / 1e4).round()), [-226.0, 1012.0]);
}

#[test]
fn training_is_launch_bound_and_its_backward_kernels_are_under_their_range() {
    let scene = Scene::of("torch-train").recorded("standard");
    let report = scene.json("report");
    assert_eq!(each(&report["findings"], "kind"), json!(["launch_bound"]));

    let dump = scene.dump();
    let main_thread = &dump.of("range")[0]["thread"];
    let by_others = dump.of("call").into_iter().filter(|call| {
        let name = call["name"].as_str().unwrap();
        call["thread"] != *main_thread
            && ["Launch", "Memcpy", "Memset"].iter().any(|it| name.contains(it))
    });
    let across = ["step", "backward", "forward", "optimizer"]
        .map(|name| named(&report["ranges"], name)["across_threads"].clone());
    let count = by_others.count();
    assert_eq!((json!(across), count), (json!([count, count, 0, 0]), 50_822));

    let steps = scene.json_with("report", &["--step-range", "step"])["steps"].take();
    assert_eq!(
        steps.as_array().unwrap()[1..].iter().filter(|step| step["operations"] == 372).count(),
        209
    );
}

#[test]
fn a_planted_slowdown_fails_diff_and_nothing_else_does() {
    let base = Scene::of("torch-train").recorded("standard");
    let slower = Scene::of_edited("torch-train", |mut recording| {
        for kernel in recording.records.iter_mut().filter(|it| it.kind() == KERNEL) {
            if kernel.name(104).unwrap().to_bytes().ends_with(b"64x13_2x1_v_bz_NNT") {
                kernel.set_u64(24, kernel.u64(24) + (kernel.u64(24) - kernel.u64(16)) / 10);
            }
        }
        recording
    });
    let slower = slower.recorded("standard");
    let diff = |a: &Scene, b: &Scene, limit| {
        let mut command = a.cuwake(&["diff", "--json", "--fail-over", limit, "logs"]);
        let ended = command.arg(b.path("logs")).ends();
        let regressions =
            each(&serde_json::from_str::<Value>(&ended.stdout).unwrap()["regressions"], "name");
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(command.stdout(closed).ends().status, ended.status);
        (ended.status.code().unwrap(), regressions)
    };
    assert_eq!(diff(&base, &slower, "3%"), (3, json!(["nvjet_sm90_tst_64x64_64x13_2x1_v_bz_NNT"])));
    for (a, b, limit) in [(&base, &base, "0%"), (&slower, &base, "3%"), (&base, &slower, "12 %")] {
        assert_eq!(diff(a, b, limit), (0, json!([])));
    }
    assert_eq!(
        base.cuwake(&["diff", "logs", "missing", "--fail-over", "3%"]).ends().status.code(),
        Some(1)
    );
}
