//! Busy time, idle gaps, filters and coverage.

use crate::program::*;
use cuwake_analysis::*;
use cuwake_format::*;

fn overlapping() -> Program {
    let mut program = Program::new(Level::Standard);
    program.launch("gemm", LEGACY, [100, 200]);
    program.launch("gemm", LEGACY, [150, 300]);
    program.launch("ncclDevKernel_AllReduce", NON_BLOCKING[0], [280, 400]);
    program.call("cudaMemcpyAsync_v3020", 5);
    program.copy(Memory::PINNED, NON_BLOCKING[1], [270, 320]);
    program.launch("tail", LEGACY, [600, 700]);
    program.launch("elsewhere", 100 + LEGACY, [0, 5000]);
    program
}

#[test]
fn busy_time_is_a_union_for_each_device() {
    let report = overlapping().report();
    let device = &report.devices[0];
    let times = [
        device.period_ns,
        device.busy_ns,
        device.idle_ns,
        device.compute_ns,
        device.memory_ns,
        device.communication_ns,
    ];
    assert_eq!(times, [600, 400, 200, 300, 50, 120].map(|it| it * US));
    let overlaps = [
        device.compute_and_memory_ns,
        device.compute_and_communication_ns,
        device.memory_and_communication_ns,
    ];
    assert_eq!(overlaps, [30, 20, 40].map(|it| it * US));
    assert_eq!(
        (report.devices[1].idle_ns, report.copies[0].bytes_per_second),
        (0, Some(20_000_000_000))
    );
}

#[test]
fn a_filter_never_makes_a_busy_device_look_idle() {
    let report = overlapping().filtered(|filter| filter.streams = vec![StreamId(LEGACY)]);
    let [device] = &report.devices[..] else { panic!() };
    assert_eq!((report.operations, report.calls[0].times.count), (3, 3));
    assert_eq!((device.busy_ns, device.chosen_ns), (400 * US, Some(300 * US)));

    let report = overlapping().filtered(|filter| {
        (filter.time, filter.devices) = (Some(span([350, 650])), vec![DeviceId(0)])
    });
    assert_eq!(
        (report.operations, report.devices[0].period_ns, report.devices[0].busy_ns),
        (1, 300 * US, 100 * US)
    );
    assert_eq!(
        overlapping()
            .filtered(|filter| filter.names = vec![" GEM".into(), "memcpy".into()])
            .operations,
        3
    );
}

#[test]
fn a_launch_has_three_times() {
    let mut program = Program::new(Level::Standard);
    program.launch("k", LEGACY, [3, 10]);
    program.launch("k", LEGACY, [40, 49]);
    let Stages { call, queue, device, .. } = &program.report().kernels[0].times;
    assert_eq!(
        [call, queue, device].map(durations),
        [[5 * US, 5 * US], [0, 30 * US], [7 * US, 9 * US]]
    );
}

#[test]
fn a_gap_names_what_the_launching_thread_was_doing() {
    let mut program = Program::new(Level::Standard);
    program.run("first", LEGACY, 10);
    program.range("load", |program| program.now += 9000);
    program.run("after_pause", LEGACY, 10);
    program.thread = 2;
    program.call("cudaEventSynchronize_v3020", 9000);
    (program.thread, program.now) = (1, 9010);
    program.call("cudaMalloc_v3020", 4000);
    program.run("after_malloc", LEGACY, 10);
    program.launch("held_up", LEGACY, [15_000, 15_010]);
    let gaps = program.report().gaps.into_iter().map(|it| {
        (it.cause, it.call.unwrap_or_default(), it.ranges.concat(), it.ended_by.readable_name)
    });
    let expected = [
        (IdleCause::HostCode, "", "load", "after_pause"),
        (IdleCause::Allocating, "cudaMalloc", "", "after_malloc"),
        (IdleCause::Queued, "", "", "held_up"),
    ];
    assert_eq!(
        gaps.collect::<Vec<_>>(),
        expected.map(|(cause, a, b, c)| (cause, a.into(), b.into(), c.into()))
    );
}

#[test]
fn the_end_of_a_nested_call_is_not_the_start_of_a_pause() {
    let mut program = Program::new(Level::Standard);
    program.run("first", LEGACY, 10);
    let start = program.now;
    program.call("cuMemAlloc_v2", 10);
    program.now = start - 1;
    program.call("cudaMalloc_v3020", 9000);
    program.run("after_malloc", LEGACY, 10);
    assert_eq!(program.report().gaps[0].cause, IdleCause::Allocating);
}

#[test]
fn time_that_another_profiler_had_is_not_idle_time() {
    let mut program = overlapping();
    program.lose(LossCause::OtherProfiler, [410, 590]);
    let report = program.report();
    assert_eq!((report.devices[0].idle_ns, report.devices[0].complete), (20 * US, false));
}

#[test]
fn coverage_gives_the_reason_for_what_is_missing() {
    let mut program = Program::new(Level::Standard);
    program.kernel("launched_before", LEGACY, [1, 2]);
    program.run("whole", LEGACY, 1);
    program.call("cudaLaunchKernel_v7000", 1);
    program.failing_call("cudaLaunchKernel_v7000", 1, 9);
    program.failing_call("cudaStreamQuery_v3020", 1, 600);
    program.call("cudaMemcpy_v3020", 1);
    program.call("cudaStreamBeginCapture_v10000", 1);
    program.thread = 2;
    program.call("cuLaunchKernel", 1);
    program.thread = 1;
    program.call("cudaStreamEndCapture_v10000", 1);
    let reasons = |program: &Program| {
        let Report { coverage, calls, .. } = program.report();
        assert_eq!(
            (coverage.captured_calls, calls.iter().map(|it| it.failed).sum::<u64>()),
            (1, 1)
        );
        (
            Vec::from_iter(coverage.operations_without_call),
            Vec::from_iter(coverage.calls_without_operation),
        )
    };
    assert_eq!(
        reasons(&program),
        (
            vec![(NoCall::Unexplained, 1)],
            vec![(NoOperation::MaybeEmpty, 1), (NoOperation::Unexplained, 1)]
        )
    );
    program.ends_cleanly = false;
    assert_eq!(
        reasons(&program),
        (vec![(NoCall::MaybeLost, 1)], vec![(NoOperation::MaybeUnfinished, 2)])
    );
    program.window().trigger = Trigger::Time;
    program.lose(LossCause::CuptiDropped, [1, 2]);
    assert_eq!(
        reasons(&program),
        (vec![(NoCall::OutsideCapture, 1)], vec![(NoOperation::MaybeLost, 2)])
    );
}

#[test]
fn an_operation_matches_only_a_call_in_its_own_log_and_across_a_wrap() {
    let mut called = Program::new(Level::Standard);
    called.correlation = u32::MAX - 1;
    (0..3).for_each(|_| called.run("k", LEGACY, 1));
    let mut uncalled = called.clone();
    uncalled.records.retain(|record| record.kind() != "call");
    let both =
        report(ReportBuilder::default(), &[called.open(0), uncalled.open(1)], &Filter::default());
    assert_eq!(both.operations_without_call, Some(3));

    uncalled.window().level = Level::Gpu;
    assert_eq!(uncalled.report().operations_without_call, None);
}

#[test]
fn a_timeline_stays_within_its_budget_and_loses_nothing() {
    let mut program = Program::new(Level::Standard);
    (0..5000).for_each(|_| program.run("short", LEGACY, 2));
    program.run("long", LEGACY, 9000);
    let builder = ReportBuilder::default().with_timeline(100);
    let timeline = report(builder, &[program.open_in_chunks(64)], &Filter::default()).timeline;
    assert!((30..=100).contains(&timeline.tracks.iter().flat_map(|it| it.rows.concat()).count()));
    let slices = timeline.tracks[0].rows.concat();
    assert_eq!(
        slices.iter().fold((0, 0), |sum, it| (sum.0 + it.count, sum.1 + it.busy_ns)),
        (5001, 19_000 * US)
    );
    let last = &timeline.labels[slices.last().unwrap().label as usize];
    assert_eq!((&*last.name, last.class), ("long", Some(Class::Compute)));
}
