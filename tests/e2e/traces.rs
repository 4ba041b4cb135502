//! Reading the traces of torch.profiler.

use crate::harness::*;
use cuwake_tests::workspace_root;
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use std::fs::{self, File};

fn with_trace(text: impl AsRef<[u8]>) -> Scene {
    let scene = Scene::of("streams");
    fs::create_dir(scene.path("logs")).unwrap();
    fs::write(scene.path("logs/trace.json"), text).unwrap();
    scene
}

fn event(category: &str, name: &str, [ts, dur]: [f64; 2], args: Value) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 50, "tid": 50, "ts": ts, "dur": dur, "args": args})
}

/// A call, and its operation.
fn launch(id: u64, called_us: f64, (category, name): (&str, &str), span: [f64; 2]) -> [Value; 2] {
    let call = if category == "kernel" { "cudaLaunchKernel" } else { "cudaMemcpyAsync" };
    let args = json!({"correlation": id, "device": 0, "context": 1, "stream": 7, "bytes": 4});
    [
        event("cuda_runtime", call, [called_us, 4.0], json!({"correlation": id})),
        event(category, name, span, args),
    ]
}

fn trace_of(events: Vec<Value>) -> String {
    json!({"baseTimeNanoseconds": 1_790_000_000_000_000_000u64, "traceEvents": events}).to_string()
}

/// Each step loads for 8 ms, and runs a kernel of 2 ms.
fn slow_loader(has_stacks: bool) -> Vec<Value> {
    let steps = (0..12).flat_map(|step| {
        let at = 1000.0 + 10_000.0 * step as f64;
        let host = [
            ("user_annotation", &*format!("ProfilerStep#{}", step + 3), [at, 9990.0]),
            ("python_function", "train.py(30): main", [at, 9990.0]),
            (
                "python_function",
                "torch/utils/data/dataloader.py(700): __next__",
                [at + 1.0, 9900.0],
            ),
            (
                "user_annotation",
                "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
                [at + 2.0, 9890.0],
            ),
            ("python_function", "data.py(12): decode", [at + 5.0, 9800.0]),
            ("cpu_op", "aten::mm", [at + 9950.0, 20.0]),
        ]
        .map(|(category, name, span)| event(category, name, span, json!({})));
        let host = host.into_iter().filter(move |it| has_stacks || it["cat"] != "python_function");
        host.chain(launch(
            step + 1,
            at + 9955.0,
            ("kernel", "void gemm<2ul>(float*)"),
            [at + 9970.0, 2000.0],
        ))
    });
    steps.collect()
}

#[test]
fn an_export_reads_back_with_every_operation_and_its_call() {
    for recording in ["streams", "graph", "copies", "threads", "fault", "ddp-rank0"] {
        let scene = Scene::of(recording).recorded("full");
        let launches = |logs| {
            let report = scene.cuwake(&["report", "--json", "--launches", logs]).succeeds().stdout;
            let report: Value = serde_json::from_str(&report).unwrap();
            let fields = [
                "readable_name",
                "device",
                "stream",
                "start_ns",
                "end_ns",
                "thread",
                "call_ns",
                "queue_ns",
            ];
            let all = report["launches"].as_array().unwrap().iter();
            let mut all = Vec::from_iter(all.map(|it| pick(it, &fields).to_string()));
            all.sort();
            (
                all,
                pick(&report, &["operations", "operations_without_call"]),
                each(&report["copies"], "bytes"),
            )
        };
        scene.cuwake(&["export", "logs", "-o", "trace.json.gz"]).succeeds();
        let original = launches("logs");
        assert!(!original.0.is_empty());
        assert_eq!(launches("trace.json.gz"), original, "{recording}");
        let compared = scene.cuwake(&["diff", "logs", "trace.json.gz"]).succeeds().stdout;
        assert!(!compared.contains("different profilers"), "{compared}");
    }
}

#[test]
fn a_slow_loader_is_found_with_or_without_stacks_and_in_any_order() {
    let first = |events: Vec<Value>| {
        let report = with_trace(trace_of(events)).json("report");
        assert_eq!(report["coverage"]["lost_records"], Value::Null);
        assert_eq!(each(&report["steps"], "step"), Value::from_iter(3..15));
        assert_eq!(
            pick(&report["operators"][0], &["operator", "device_ns"]),
            json!(["aten::mm", 24_000_000])
        );
        assert_eq!(report["kernels"][0]["readable_name"], "gemm<(unsigned long)2>");
        pick(&report["findings"][0], &["kind", "location"])
    };
    let found = first(slow_loader(true));
    assert_eq!(
        found,
        json!(["input_pipeline", {"file": "data.py", "line": 12, "function": "decode"}])
    );
    assert_eq!(first(slow_loader(true).into_iter().rev().collect()), found);
    assert_eq!(first(slow_loader(false))[0], "input_pipeline");
}

#[test]
fn real_traces_give_their_steps_frames_and_operators() {
    for (version, steps) in [("1.12", [0, 1]), ("2.13", [1, 2])] {
        let path = workspace_root().join(format!("tests/traces/torch-{version}.json.gz"));
        let printed = Scene::of("streams").cuwake(&["report"]).arg(&path).succeeds().stdout;
        assert_has(&printed, "the trace has no GPU events");

        let mut trace: Value =
            serde_json::from_reader(GzDecoder::new(File::open(path).unwrap())).unwrap();
        let events = trace["traceEvents"].as_array_mut().unwrap();
        let operators = events.clone().into_iter().filter(|it| it["name"] == "aten::addmm");
        for (operator, id) in operators.zip(1..) {
            let at = operator["ts"].as_f64().unwrap();
            let [mut call, kernel] = launch(id, at, ("kernel", "gemm"), [at + 9.0, 5.0]);
            call["tid"] = operator["tid"].clone();
            events.extend([call, kernel]);
        }
        let report = with_trace(trace.to_string()).json("report");
        assert_eq!(each(&report["steps"], "step"), json!(steps));
        let launching = |table: &str| {
            report[table]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["operations"] == 2)
                .unwrap()
                .clone()
        };
        assert_eq!(
            pick(&launching("lines"), &["file", "line", "function"]),
            json!(["train.py", 16, "step"])
        );
        assert_eq!(launching("operators")["operator"], "aten::addmm");
        assert_eq!(
            pick(&report["gaps"][0]["location"], &["line", "function"]),
            json!([11, "__getitem__"])
        );
    }
}

#[test]
fn real_traces_of_two_ranks_give_their_operations_and_the_late_rank() {
    let (scene, folder) = (Scene::of("streams"), workspace_root().join("tests/traces/two_ranks"));
    let json = |command: &str, more: &[&str]| -> Value {
        let printed = scene.cuwake(&[command, "--json"]).arg(&folder).args(more).succeeds().stdout;
        serde_json::from_str(&printed).unwrap()
    };
    let report = json("report", &[]);
    // Each of 12 steps has a graph of two kernels, a kernel, a collective and a copy.
    assert_eq!(pick(&report, &["operations", "operations_without_call"]), json!([2 * 12 * 5, 0]));
    assert_eq!(each(&report["steps"], "operations"), json!(vec![5; 24]));
    let first = &report["findings"][0];
    assert_eq!(
        json!([first["kind"], first["evidence"]["rank"], first["location"]["function"]]),
        json!(["straggler", 1, "be_late"])
    );

    let kernel = |number| format!("vectorized_elementwise_kernel#{number}");
    let across_streams = json("order", &["--rank", "0", &kernel(2), &kernel(3)]);
    assert_eq!(across_streams["basis"], "timestamps");
    assert_has(&across_streams.to_string(), "unknown_wait");

    let log = workspace_root().join("tests/diagnoses/late-rank");
    assert_eq!(json("diff", &[log.to_str().unwrap()])["lines"], json!([]));
}

#[test]
fn old_categories_and_loose_values_are_read_exactly() {
    let scene = with_trace(
        b"\xEF\xBB\xBF {\"traceEvents\": [
        {\"ph\": \"X\", \"cat\": \"Kernel\", \"name\": \"k\xFF\", \"pid\": \"1\", \"tid\": \"stream 7\", \"ts\": 1695835542514261.007,
         \"dur\": 2, \"args\": {\"correlation\": \"9\", \"blocks per SM\": -nan, \"grid\": [2, 1, 1], \"grid\": [3, 1, 1]}},
        {\"ph\": \"X\", \"cat\": \"Memcpy\", \"name\": \"Memcpy HtoD (Pinned -> Device)\", \"pid\": 1, \"tid\": 7, \"ts\": 1695835542514270,
         \"dur\": 0, \"args\": {\"correlation\": 10, \"bytes\": 8, \"memory bandwidth (GB/s)\": inf}},
        {\"ph\": \"X\", \"cat\": \"Runtime\", \"name\": \"cudaLaunchKernel\", \"pid\": 5, \"tid\": \"6\", \"ts\": \"1695835542514250\",
         \"dur\": 3, \"args\": {\"correlation\": 9}},
        ], \"baseTimeNanoseconds\": \"5\", \"distributedInfo\": {\"rank\": \"3\", \"world_size\": 8},
        \"deviceProperties\": [{\"id\": 0, \"name\": \"unused\"}, {\"id\": 1, \"name\": \"A100\"}]}",
    );
    let dump = scene.dump();
    let fields = ["name", "device", "stream", "correlation", "start_ns", "end_ns", "grid"];
    let (start_ns, end_ns) = (1_695_835_542_514_261_012u64, 1_695_835_542_514_263_012u64);
    assert_eq!(
        dump.pick("kernel", &fields),
        json!([["k\u{fffd}", 1, 7, 9, start_ns, end_ns, [3, 1, 1]]])
    );
    assert_eq!(
        dump.pick("memcpy", &["direction", "source", "bytes"]),
        json!([["host_to_device", "pinned", 8]])
    );
    assert_eq!(dump.pick("call", &["thread", "correlation"]), json!([[6, 9]]));
    assert_eq!(dump.pick("process", &["pid", "rank", "world_size"]), json!([[5, 3, 8]]));
    assert_eq!(dump.pick("device", &["name"]), json!([["A100"]]));
}

#[test]
fn a_wait_for_an_event_orders_two_streams_but_a_query_does_not() {
    let verdict = |call: &str, kind: &str| {
        let mut events = [
            launch(1, 0.0, ("kernel", "first"), [10.0, 5.0]),
            launch(4, 30.0, ("kernel", "second"), [40.0, 5.0]),
        ]
        .concat();
        (events[3]["args"]["stream"], events[3]["args"]["device"]) = (json!(9), json!(0));
        let wait = json!({"correlation": 3, "context": 1, "stream": 9, "wait_on_stream": 7, "wait_on_cuda_event_id": 1, "wait_on_cuda_event_record_corr_id": 2});
        events.extend([
            event("cuda_runtime", "cudaEventRecord", [6.0, 1.0], json!({"correlation": 2})),
            event("cuda_runtime", call, [8.0, 1.0], json!({"correlation": 3})),
            event("cuda_sync", kind, [8.0, 1.0], wait),
        ]);
        with_trace(trace_of(events)).json_with("order", &["first", "second"])["basis"].clone()
    };
    assert_eq!(verdict("cudaStreamWaitEvent", "Stream Wait Event"), "dependency");
    assert_ne!(verdict("cudaEventQuery", "Event Sync"), "dependency");
}

#[test]
fn the_late_one_of_some_ranks_is_named_although_they_recorded_different_steps() {
    let scene = with_trace("{\"learning_rate\": 0.1}");
    for (rank, steps, late_us) in [(2, 0..40, 0.0), (5, 4..44, 3000.0)] {
        let steps = steps.flat_map(|step| {
            let at = 10_000.0 * step as f64;
            let name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)";
            let [call, mut kernel] = launch(step + 1, at + 100.0 + late_us, ("kernel", name), [at + 110.0 + late_us, 4000.0 - late_us]);
            let nccl = json!({"Collective name": "allreduce", "In msg nelems": 100, "Out msg nelems": 100, "dtype": "Half",
                "Group size": 8, "Process Group Name": "0", "Process Group Ranks": "[0, 1, 2, 3, 4, 5, 6, 7]"});
            kernel["args"].as_object_mut().unwrap().extend(nccl.as_object().unwrap().clone());
            [event("user_annotation", &format!("ProfilerStep#{step}"), [at, 9990.0], json!({})), call, kernel]
        });
        let trace = json!({"distributedInfo": {"rank": rank, "world_size": 8}, "traceEvents": Value::from_iter(steps)});
        fs::write(scene.path(&format!("logs/rank{rank}.pt.trace.JSON")), trace.to_string())
            .unwrap();
    }
    let ranks = scene.json("ranks");
    assert_eq!(pick(&ranks, &["observed", "missing_count"]), json!([[2, 5], 6]));
    assert_eq!(pick(&ranks["collectives"], &["method", "matched"]), json!(["communicator", 36]));
    assert_eq!(each(&ranks["stragglers"], "rank"), json!([5]));
    assert_eq!(scene.dump().of("collective")[0]["bytes"], 200);
}

#[test]
fn a_trace_that_is_cut_anywhere_gives_its_complete_events() {
    let whole = trace_of(slow_loader(false)[..10].into());
    let last_event = whole.rfind("{\"args\"").unwrap();
    for length in (last_event - 1..whole.len()).step_by(7) {
        let info = with_trace(&whole[..length]).info();
        assert_eq!(info["counts"]["kernel"], if length < whole.len() - 2 { 1 } else { 2 });
        let expected = format!("cut short at line 1, byte {}", length + 1);
        assert_has(info["troubles"][0]["message"].as_str().unwrap(), &expected);
    }
}

#[test]
fn what_is_no_trace_gets_its_cause_and_its_position() {
    let in_trace = |event: &str| format!("{{\"traceEvents\": [\n{event}]}}");
    let call = |pid| json!({"ph": "X", "cat": "cuda_runtime", "ts": 1, "pid": pid, "args": {"correlation": 1}});
    for (text, message) in [
        ("{\"a\": 1}".into(), "not a trace of torch.profiler: this JSON has no \"traceEvents\""),
        (in_trace("{\"cat\": \"v8\"}"), "it has 1 events, and none has a category of Kineto's"),
        (in_trace("{\"ts\" 1}"), "expected `:`, at line 2, byte 25"),
        ("// mine\n{}".into(), "expected `{`, at line 1, byte 1"),
        (in_trace("{} {}"), "expected `,`, at line 2, byte 22"),
        (in_trace("") + "{}", "more text follows the trace, at line 2, byte 21"),
        ("{\"traceEvents\": [{\"na".into(), "it ends early, at line 1, byte 22"),
        (
            in_trace(&format!("{{\"x\": {}", "[".repeat(1 << 20))),
            "nested more than 128 levels deep, at line 2",
        ),
        (
            in_trace(&format!("{{\"name\": \"{}\"}}", "x".repeat(65 << 20))),
            "longer than 64 MiB, at line 2, byte 19",
        ),
        (in_trace(&format!("{},{}", call(1), call(2))), "the CUDA calls of several processes"),
    ] {
        let ended = with_trace(text).cuwake(&["report", "logs/trace.json"]).ends();
        assert_eq!(ended.status.code(), Some(1));
        assert_has(&ended.stderr, message);
    }
    let ended = with_trace("[1]").cuwake(&["report", "logs"]).ends();
    assert_has(&ended.stderr, "no .cuwake file and no trace is in this folder");
}

#[test]
fn every_reader_takes_a_trace_and_an_import_or_a_pipe_gives_the_same_answers() {
    let scene = with_trace(trace_of(slow_loader(true)));
    for words in [
        "info",
        "dump",
        "pending",
        "timers",
        "ranks",
        "top",
        "metrics",
        "report --history",
        "report --html page.html",
        "export -o out.pftrace",
        "export -o out.svg",
        "export -f parquet -o tables",
        "diff logs",
    ] {
        scene.cuwake(&Vec::from_iter(words.split(' '))).arg("logs").succeeds();
    }
    let ended = scene.cuwake(&["export", "logs", "-o", "logs/trace.json"]).ends();
    assert_has(&ended.stderr, "this is the name of a log");

    let answers = |command: &mut std::process::Command| {
        pick(
            &serde_json::from_str(&command.succeeds().stdout).unwrap(),
            &["findings", "kernels", "lines", "steps"],
        )
    };
    let direct = answers(&mut scene.cuwake(&["report", "--json", "logs"]));
    for _ in 0..2 {
        let printed = scene.cuwake(&["import", "logs/trace.json", "-o", "kept"]).succeeds().stdout;
        assert_eq!(printed, "kept/trace.cuwake: 12 operations\nnext: cuwake report kept\n");
    }
    assert_eq!(answers(&mut scene.cuwake(&["report", "--json", "kept"])), direct);
    let mut piped = scene.command("sh");
    piped.args(["-c", "gzip < logs/trace.json | \"$0\" report --json -"]).arg(BUILT.file("cuwake"));
    assert_eq!(answers(&mut piped), direct);

    fs::write(scene.path("logs/trace.json"), trace_of(slow_loader(true)[8..].into())).unwrap();
    assert_has(
        &scene.cuwake(&["import", "logs", "-o", "kept"]).succeeds().stdout,
        "kept/trace-2.cuwake: 11",
    );
    let log = workspace_root().join("tests/diagnoses/loader");
    assert_has(
        &scene.cuwake(&["diff", "logs"]).arg(log).succeeds().stdout,
        "recorded by different profilers",
    );
}
