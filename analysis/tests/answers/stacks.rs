//! Which line of code the work and the idle time belong to.

use crate::program::*;
use cuwake_analysis::*;
use cuwake_format::{Count, GraphId, Level, Memory, Sample, ThreadId, ThreadState};
use cuwake_tests::stacks::{STARTS_BACKWARD, backward, operator, stack};

/// A figure of each line that has one.
fn lines(report: &Report, figure: fn(&CodeTotals) -> u64) -> Vec<(String, u64)> {
    let rows = report.lines.iter().map(|row| (row.location.to_string(), figure(&row.totals)));
    let mut rows = Vec::from_iter(rows.filter(|row| row.1 > 0));
    rows.sort();
    rows
}

fn launch(program: &mut Program, frames: &str, length: u64) {
    program.stack = stack(frames);
    program.run("kernel", LEGACY, length);
    program.now += length;
}

fn sample(program: &mut Program, frames: &str, [start, end]: [u64; 2], samples: u64) {
    let (start_ns, end_ns, samples, stack) =
        (at(start), at(end), Count::new(samples), stack(frames));
    let (thread, state) = (ThreadId(1), ThreadState::BLOCKED);
    program
        .records
        .push(Sample { start_ns, end_ns, samples, thread, state, stack, call: None }.into());
}

#[test]
fn the_location_is_the_users_innermost_line() {
    let library = "forward /venv/lib/python3.12/site-packages/torch/nn/linear.py:9";
    for (frames, expected) in [
        (format!("main /a/train.py:1; step /a/train.py:7; {library}; {}", operator("mm")), "/a/train.py:7 in step"),
        (format!("main /venv/bin/serve:5; run <frozen:1; {library}"), "/venv/lib/python3.12/site-packages/torch/nn/linear.py:9 in forward"),
        ("step /a/train.py:7; call /tmp/torchinductor_me/ab.py:3; f <string>:1".into(), "/a/train.py:7 in step"),
        ("step /a/train.py:7; _Z6launchv - /a/extension.so".into(), "/a/train.py:7 in step"),
        ("step /a/train.py:7; _Z6launchv /a/kernel.cu:4 /a/extension.so".into(), "/a/kernel.cu:4 in launch"),
        ("main - app; _Z5solvev - app; libcudart_static_1 - app; cudaMemcpy - app".into(), "solve"),
        ("_Z5solvev a.cu:8 app; _Z1kv a.cu:2 app; _Z19__device_stub__Z1kvv /tmp/tmpxft_1.c:5 app".into(), "a.cu:8 in solve"),
        ("main a.cu:8 app; _ZN6thrust4sortEv /cccl/sort.h:2 app; cublasSgemm - /x/libcublas.so".into(), "a.cu:8 in main"),
        ("_ZN3app4step17h0123456789abcdefE src/main.rs:3 app".into(), "src/main.rs:3 in app::step"),
    ] {
        assert_eq!(CallSite::new(stack(&frames).unwrap()).location.unwrap().to_string(), expected);
    }
}

#[test]
fn pauses_belong_to_their_samples_and_unsampled_ones_are_shared_out_alike() {
    let mut program = Program::new(Level::Standard);
    for step in 0..13 {
        launch(&mut program, "main a.py:1; train a.py:5", 100);
        let start = program.now;
        match step {
            0 => sample(&mut program, "main a.py:2; load a.py:8", [start + 100, start + 2100], 3),
            1 => sample(&mut program, "main a.py:2; parse a.py:9", [start + 100; 2], 1),
            // This one was taken while the GPU was busy.
            2 => sample(&mut program, "main a.py:3", [start - 50; 2], 1),
            _ => {}
        }
        program.now += 4000;
    }
    let report = program.report();
    let expected =
        [("a.py:5 in train", 12 * 5), ("a.py:8 in load", 36_000), ("a.py:9 in parse", 12_000)];
    assert_eq!(
        lines(&report, |it| it.idle_ns / US),
        expected.map(|(line, time)| (line.into(), time))
    );
    assert_eq!(report.findings[0].location.as_ref().unwrap().to_string(), "a.py:8 in load");
}

#[test]
fn readbacks_by_a_thread_without_python_frames_are_found_however_fast_the_host_is() {
    let waiting = "main a.py:26; _value /venv/lib/python3.12/site-packages/jax/_src/array.py:9";
    for pause in [120, 400] {
        let mut program = Program::new(Level::Standard);
        launch(&mut program, "main a.py:25", 10);
        (program.thread, program.stack) = (2, stack("Memcpy - /x/xla_cuda_plugin.so"));
        for number in 0..2000 {
            let now = program.now;
            if number % 50 == 1 {
                sample(&mut program, waiting, [now - pause / 2; 2], 1);
            }
            program.call("cuMemcpyDtoHAsync_v2", 10);
            let copy = program.copy(Memory::PINNED, LEGACY, [now + 10, now + 12]);
            (copy.bytes, copy.async_call) = (4, true);
            program.now += pause;
        }
        let first = program.report().findings.remove(0);
        assert!(
            matches!(first.evidence, Evidence::Readback { per_step: Some(1), .. }),
            "{first:?}"
        );
        assert_eq!(first.location.unwrap().to_string(), "a.py:26 in main");
    }
}

#[test]
fn a_pause_without_samples_is_given_only_the_function_around_it() {
    let mut program = Program::new(Level::Standard);
    launch(&mut program, "main a.cu:1 app; solve a.cu:5 app; first a.cu:20 app", 100);
    program.now += 4000;
    launch(&mut program, "main a.cu:1 app; solve a.cu:7 app", 100);
    assert_eq!(program.report().gaps[0].location.as_ref().unwrap().to_string(), "a.cu in solve");
}

/// Each step runs a matrix product on each of these lines, and then this many backward ones.
fn training(forward_lines: &[u32], backward_count: u64) -> Report {
    let mut program = Program::new(Level::Standard);
    for _ in 0..4 {
        program.thread = 1;
        for line in forward_lines {
            launch(&mut program, &format!("f a.py:{line}; {}", operator("mm")), 1);
        }
        launch(&mut program, &format!("f a.py:9; {STARTS_BACKWARD}"), 1);
        program.thread = 2;
        for node in 0..backward_count {
            for gradient in ["input", "weight"] {
                let frames = format!(
                    "{}; {gradient} - libtorch_cpu.so; {}",
                    backward("MmBackward0"),
                    operator("mm")
                );
                launch(&mut program, &frames, 10u64.pow(node as u32));
            }
        }
    }
    program.report()
}

#[test]
fn backward_kernels_belong_to_their_forward_line_where_the_evidence_allows() {
    let inferred = |report: &Report| {
        Vec::from_iter(
            lines(report, |it| it.inferred_ns / US)
                .into_iter()
                .map(|(line, time)| format!("{line}: {time}")),
        )
    };
    assert_eq!(inferred(&training(&[1, 1], 2)), ["a.py:1 in f: 88"]);
    // The first pass shows that the counts agree, and the later ones are matched in reverse order.
    assert_eq!(
        inferred(&training(&[1, 2], 2)),
        ["a.py:1 in f: 60", "a.py:2 in f: 6", "a.py:9 in f: 22"]
    );
    // One of the three has no gradient, and nothing tells which.
    assert_eq!(inferred(&training(&[1, 2, 3], 2)), ["a.py:9 in f: 88"]);
    let operators = training(&[1, 2], 2).operators;
    assert_eq!(
        Vec::from_iter(operators.iter().map(|it| (&*it.operator, it.totals.operations))),
        [("aten::mm", 24)]
    );
}

#[test]
fn a_captured_range_that_is_also_open_around_the_replay_counts_once() {
    let mut program = Program::new(Level::Standard);
    program.range("step", |program| {
        program.call("cudaGraphLaunch", 5);
        let node = program.kernel("kernel", LEGACY, [10, 20]);
        (node.graph, node.stack) = (Some(GraphId(1)), stack("[step]; [attention]; forward a.py:3"));
    });
    let report = program.report();
    let mut rows =
        Vec::from_iter(report.ranges.iter().map(|row| (row.readable_name(), row.operations)));
    rows.sort();
    assert_eq!(rows, [("attention".into(), 1), ("step".into(), 1)]);
    assert_eq!(lines(&report, |it| it.device_ns / US), [("a.py:3 in forward".into(), 10)]);
}

#[test]
fn the_ranges_of_emit_nvtx_are_grouped_by_operator() {
    let mut program = Program::new(Level::Standard);
    for name in [
        "aten::mm, seq = 1, op_id = 2",
        "aten::mm, op_id = 3, sizes = [[2, 3]]",
        "aten::mm, sizes = [[4]], input_op_ids = [(1,0)]",
    ] {
        program.range(name, |program| program.run("kernel", LEGACY, 1));
    }
    let ranges = program.report().ranges;
    assert_eq!(
        Vec::from_iter(ranges.iter().map(|row| (row.readable_name(), row.operations))),
        [("aten::mm".into(), 3)]
    );
}

#[test]
fn a_late_rank_comes_before_the_collective_that_waits_for_it() {
    let ranks = [true, false].map(|is_late| {
        let mut program = Program::new(Level::Standard);
        for _ in 0..10 {
            program.stack = stack("main a.py:1");
            program.run("ncclDevKernel_AllReduce", LEGACY, if is_late { 1000 } else { 9000 });
            let start = program.now;
            sample(&mut program, "main a.py:2", [start + 5000; 2], 1);
            program.now += 9000;
        }
        program.open(is_late.into())
    });
    let findings = report(ReportBuilder::default(), &ranks, &Filter::default()).findings;
    assert!(
        matches!(findings[0].evidence, Evidence::HostCode { .. })
            && findings[0].saving_ns < findings[1].saving_ns
    );
    assert_eq!(findings[0].location.as_ref().unwrap().line, Some(2));
}
