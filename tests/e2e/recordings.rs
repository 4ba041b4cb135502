//! Every recording comes out as `tests/recordings/README.md` says it must.

use crate::harness::*;
use cuwake_tests::{recording, workspace_root};
use raw_recording::{Record, Recording};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;

/// Reads the raw records by offsets of its own, so that it shares no mistake with the decoder.
fn raw_operations(name: &str) -> Vec<Value> {
    let records = Recording::read(&recording(name)).unwrap().records;
    let operations = records.iter().filter_map(|record| {
        let (kind, device, correlation, name) = match record.kind() {
            10 => ("kernel", 40, 92, record.name(104).map(|name| name.to_str().unwrap())),
            1 => ("memcpy", 32, 44, None),
            2 => ("memset", 32, 44, None),
            _ => return None,
        };
        let [start, end] =
            [16, 24].map(|offset| Some(record.u64(offset)).filter(|&time| time != 0));
        let [device, context, stream] = [0, 4, 8].map(|offset| record.u32(device + offset));
        Some(json!([kind, start, end, record.u32(correlation), device, context, stream, name]))
    });
    sorted(operations)
}

fn operations(dump: &Dump) -> Vec<Value> {
    sorted(["kernel", "memcpy", "memset"].iter().flat_map(|kind| dump.of(kind)).map(|line| {
        let mut fields = pick(
            line,
            &["kind", "start_ns", "end_ns", "correlation", "device", "context", "stream"],
        );
        fields.as_array_mut().unwrap().push(line["name"].clone());
        fields
    }))
}

fn sorted(values: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<_> = values.collect();
    values.sort_by_cached_key(Value::to_string);
    values
}

#[test]
fn every_record_arrives_and_every_operation_is_exact() {
    let expected = [
        ("copies", [1, 4, 1, 0]),
        ("ddp-rank0", [2287, 639, 8, 128]),
        ("ddp-rank1", [2287, 639, 8, 128]),
        ("dependencies", [24, 1, 0, 0]),
        ("fault", [4, 0, 0, 0]),
        ("graph", [11, 0, 5, 5]),
        ("hang", [4, 0, 0, 0]),
        ("nvtx", [1, 0, 0, 3]),
        ("streams", [10, 0, 0, 3]),
        ("streams-12.8", [10, 0, 0, 3]),
        ("threads", [1001, 0, 0, 4]),
        ("timers", [4, 0, 0, 0]),
        ("torch-train", [66_156, 4482, 7774, 840]),
        ("window", [4, 0, 0, 0]),
    ];
    let files = std::fs::read_dir(workspace_root().join("tests/recordings")).unwrap();
    assert_eq!(
        files.filter(|file| file.as_ref().unwrap().file_name() != "README.md").count(),
        expected.len()
    );

    for (name, counts) in expected {
        let scene = Scene::of(name).recorded("all");
        let (dump, report) = (scene.dump(), scene.json("report"));
        assert_eq!(
            ["kernel", "memcpy", "memset", "range"].map(|kind| dump.of(kind).len()),
            counts,
            "{name}"
        );
        assert!(operations(&dump) == raw_operations(name), "{name}");
        assert_eq!(report["operations_without_call"], 0, "{name}");
        let records = Recording::read(&recording(name)).unwrap().records.len();
        assert_eq!(
            pick(&report["logs"][0], &["records", "losses", "ended_cleanly"]),
            json!([records, [], true]),
            "{name}"
        );
    }
}

#[test]
fn training_takes_at_most_five_bytes_a_record() {
    let scene = Scene::of("torch-train").recorded("full");
    let report = scene.json("report");
    assert_eq!(report["logs"][0]["records"], 161_350);
    assert!(report["logs"][0]["bytes"].as_u64().unwrap() <= 5 * 161_350);
    let kernels = report["kernels"].as_array().unwrap();
    assert_eq!(
        kernels.iter().map(|kernel| kernel["total_ns"].as_u64().unwrap()).sum::<u64>(),
        335_670_157
    );
}

#[test]
fn each_level_adds_its_kinds() {
    let counts = |level| Scene::of("streams").recorded(level).info()["counts"].take();
    let mut expected = json!({"kernel": 10, "context": 1, "stream": 10, "overhead": 10});
    assert_eq!(counts("gpu"), expected);
    for (level, added) in [
        ("standard", json!({"call": 21, "range": 3, "allocation": 3})),
        ("full", json!({"event": 3, "sync": 7})),
        ("all", json!({"call": 164})),
    ] {
        expected.as_object_mut().unwrap().extend(added.as_object().unwrap().clone());
        assert_eq!(counts(level), expected, "{level}");
    }
}

#[test]
fn the_allow_list_leaves_no_operation_without_its_call() {
    for name in ["copies", "graph", "threads", "ddp-rank1"] {
        assert_eq!(
            Scene::of(name).recorded("standard").json("report")["operations_without_call"],
            0,
            "{name}"
        );
    }
}

#[test]
fn copies_keep_their_size_direction_and_memory() {
    let dump = Scene::of("copies").recorded("gpu").dump();
    assert_eq!(
        dump.pick("memcpy", &["bytes", "direction", "source", "destination", "async_call"]),
        json!([
            [MIB, "host_to_device", "pageable", "device", false],
            [2 * MIB, "host_to_device", "pinned", "device", true],
            [3 * MIB, "device_to_device", "device", "device", true],
            [5 * MIB, "device_to_host", "device", "pageable", true],
        ])
    );
    assert_eq!(dump.pick("memset", &["bytes", "value", "memory"]), json!([[4 * MIB, 7, "device"]]));
}

#[test]
fn a_peer_copy_keeps_both_sides() {
    let scene = Scene::of_edited("window", |mut recording| {
        let mut copy = Record::zeroed(22, recording.header.cupti_version);
        copy.set_u32(4, u32::from_le_bytes([10, 3, 3, 0]));
        copy.set_u64(8, 4096);
        (32..).step_by(4).zip(1..=8).for_each(|(offset, value)| copy.set_u32(offset, value));
        recording.records.push(copy);
        recording
    });
    let sides = ["source_device", "source_context", "destination_device", "destination_context"];
    let fields =
        [&["direction", "bytes", "device", "context", "stream"][..], &sides, &["correlation"]]
            .concat();
    assert_eq!(
        scene.recorded("gpu").dump().pick("memcpy", &fields),
        json!([["peer_to_peer", 4096, 1, 2, 3, 4, 5, 6, 7, 8]])
    );
}

#[test]
fn graph_nodes_belong_to_their_replay() {
    let dump = Scene::of("graph").recorded("standard").dump();
    let nodes: Vec<_> = [dump.of("kernel"), dump.of("memset")]
        .concat()
        .into_iter()
        .filter(|line| !line["graph"].is_null())
        .collect();
    let replays: Vec<_> = dump
        .of("call")
        .into_iter()
        .filter(|call| call["name"] == "cudaGraphLaunch_v10000")
        .collect();
    assert_eq!((nodes.len(), replays.len()), (15, 5));
    for replay in replays {
        let of_replay = nodes.iter().filter(|node| node["correlation"] == replay["correlation"]);
        let ids: std::collections::BTreeSet<_> =
            of_replay.map(|node| node["graph_node"].as_u64().unwrap()).collect();
        assert_eq!(ids.len(), 3);
    }
}

#[test]
fn events_and_waits_keep_their_ids_and_times() {
    for name in ["streams", "streams-12.8"] {
        let dump = Scene::of(name).recorded("full").dump();
        let stream_of = |kernel: &str| {
            &dump.of("kernel").into_iter().find(|line| line["name"] == kernel).unwrap()["stream"]
        };
        let [before, after, handoff] = dump.of("event")[..] else { panic!("not three events") };
        let elapsed = after["time_ns"].as_u64().unwrap() - before["time_ns"].as_u64().unwrap();
        assert!((5_015_000..5_030_000).contains(&elapsed), "{elapsed}");
        assert_eq!(&handoff["stream"], stream_of("_Z8producerl"));

        let wait =
            dump.of("sync").into_iter().find(|sync| sync["wait"] == "stream_for_event").unwrap();
        assert_eq!(&wait["stream"], stream_of("_Z8consumerl"));
        assert_eq!(pick(wait, &["event", "recording"]), pick(handoff, &["event", "recording"]));
    }
}

#[test]
fn unfinished_and_faulted_kernels_are_untimed() {
    let hang = Scene::of("hang").recorded("standard");
    let dump = hang.dump();
    let untimed = dump
        .of("kernel")
        .into_iter()
        .filter(|kernel| kernel["start_ns"].is_null() && kernel["end_ns"].is_null());
    assert_eq!(
        untimed.map(|kernel| &kernel["name"]).collect::<Vec<_>>(),
        ["_Z5stuckl", "_Z13queued_behindl"]
    );

    let fault = Scene::of("fault").recorded("standard");
    assert_eq!(fault.info()["untimed_operations"], 4);
    assert_eq!(fault.dump().of("call").last().unwrap()["return_code"], 710);
}

#[test]
fn nccl_keeps_its_kernels_domain_and_thread_name() {
    let dump = Scene::of("ddp-rank0").recorded("standard").dump();
    let kernels = dump.of("kernel");
    assert_eq!(
        kernels
            .iter()
            .filter(|kernel| kernel["name"].as_str().unwrap().contains("AllReduce"))
            .count(),
        60
    );
    let launch =
        ["grid", "block", "registers_per_thread", "static_shared_bytes", "dynamic_shared_bytes"];
    assert_eq!(pick(kernels[0], &launch), json!([[1, 1, 1], [128, 1, 1], 96, 21568, 82240]));
    let all_reduce = json!(["ncclAllReduce", "NCCL", "extended", null]);
    let ranges = dump.pick("range", &["name", "domain", "payload_type", "payload"]);
    assert_eq!(ranges.as_array().unwrap().iter().filter(|&range| *range == all_reduce).count(), 60);
    assert_eq!(
        dump.pick("name", &["object", "thread", "name"]),
        json!([["thread", 703, "NCCL Progress 0"]])
    );
}

#[test]
fn kernels_keep_their_own_names_after_a_module_unload() {
    let scene = Scene::of("streams");
    let unload = format!("call={}:stand_in_unload_module", scene.stand_in.cupti.display());
    let launches = ["launch=first,1,1,3", &unload, "launch=second,1,1,4", "launch=third,1,1,5"];
    scene.live(&["cuda"]).args(launches).arg("sync").succeeds();
    let counts = ["first", "second", "third", "unloaded"].map(|name| scene.kernels_so_far(name));
    assert_eq!(counts, [3, 4, 5, 0]);
}

#[test]
fn without_callbacks_a_module_unload_puts_later_names_in_doubt() {
    const CU_MODULE_UNLOAD: u32 = 22;
    for (version, is_before_kernels, in_doubt) in
        [(130_001, true, true), (130_001, false, false), (26, true, false), (130_501, true, false)]
    {
        let scene = Scene::of_edited("window", |mut recording| {
            let starts = recording
                .records
                .iter()
                .filter(|record| record.kind() == 10)
                .map(|kernel| kernel.u64(16));
            let time = if is_before_kernels {
                starts.min().unwrap() - 9
            } else {
                starts.max().unwrap() + 9
            };
            let mut unload = Record::zeroed(4, version);
            unload.set_u32(4, CU_MODULE_UNLOAD);
            [8, 16].iter().for_each(|&offset| unload.set_u64(offset, time));
            recording.records.push(unload);
            recording.resized_for(version)
        });
        scene.preloaded(&[]).env("STAND_IN_NO_CALLBACKS", "1").succeeds();
        let report = scene.cuwake(&["report", "logs"]).succeeds().stdout;
        assert_has(&report, "cuModuleUnload");
        assert_eq!(report.contains("the name of an unloaded kernel"), in_doubt, "{version}");
    }
}

#[test]
fn the_oldest_and_newest_record_sizes_decode_alike() {
    for (version, event_device) in [(18, json!(null)), (130_501, json!(0))] {
        let dump = Scene::of_edited("streams", |recording| recording.resized_for(version))
            .recorded("full")
            .dump();
        assert_eq!(operations(&dump), raw_operations("streams"));
        assert_eq!(dump.of("event")[0]["device"], event_device);
        assert_eq!(dump.of("call").len(), 21);
    }
}

#[test]
fn past_a_million_records_each_is_still_in_its_window() {
    let scene = Scene::of("torch-train");
    // No range is open, so a new segment repeats only the records that belong to no window.
    let mut player = scene.preloaded(&["cuda", "work"]);
    player.envs([("CUWAKE_LEVEL", "gpu"), ("STAND_IN_REPEAT", "15")]).succeeds();
    let counts = &scene.info()["windows"][0]["counts"];
    assert_eq!(
        pick(counts, &["kernel", "memcpy", "memset"]),
        json!([66_156 * 15, 4482 * 15, 7774 * 15])
    );
}
