//! Each trouble is found where it was planted, and nowhere else.

use crate::program::*;
use cuwake_analysis::*;
use cuwake_format::*;

/// Fifty steps, after a start-up that takes longer than all of them.
fn looped(step: impl Fn(&mut Program, u64)) -> Report {
    let mut program = Program::new(Level::Standard);
    program.run("set_up", LEGACY, 1);
    program.now += 10_000_000;
    (0..50).for_each(|number| program.range("step", |program| step(program, number)));
    program.with_steps("step").report()
}

/// Three kernels of this length, back to back. Returns when they end.
fn work(program: &mut Program, length: u64) -> u64 {
    let start = program.now + 5;
    for (name, place) in ["a", "b", "c"].into_iter().zip(0..) {
        program.launch(name, LEGACY, [start + place * length, start + (place + 1) * length]);
    }
    start + 3 * length
}

fn kinds(report: &Report) -> Vec<String> {
    let kind =
        |finding: &Finding| format!("{:?}", finding.evidence).split(' ').next().unwrap().to_owned();
    report.findings.iter().map(kind).collect()
}

#[test]
fn short_kernels_from_a_slow_host_are_launch_bound() {
    let report = looped(|program, _| {
        for name in ["a", "b", "c"] {
            program.run(name, LEGACY, 2);
            program.now += 15;
        }
    });
    assert_eq!(kinds(&report), ["LaunchBound"]);
    let Finding {
        evidence: Evidence::LaunchBound { median_operation_ns, median_interval_ns, .. },
        saving_ns,
        ..
    } = report.findings[0]
    else {
        panic!()
    };
    assert_eq!(
        [median_operation_ns, median_interval_ns, saving_ns],
        [2, 20, 146 * 18].map(|it| it * US)
    );
}

#[test]
fn a_host_that_stays_ahead_is_not() {
    assert_eq!(kinds(&looped(|program, _| program.now = work(program, 100) - 5)), ["GpuBound"]);
}

#[test]
fn a_wait_costs_no_more_than_it_lasted() {
    let report = looped(|program, _| {
        let end = work(program, 300);
        program.call("cudaStreamSynchronize_v3020", end - program.now);
        program.now += 1995;
    });
    assert_eq!(kinds(&report), ["HostCode", "Synchronization"]);
    assert_eq!(report.findings[1].saving_ns, 48 * 890 * US);
}

#[test]
fn of_a_blocking_copy_only_its_own_time_is_the_pageable_memory_s() {
    let with = |memory| {
        looped(|program, _| {
            let end = work(program, 100);
            program.call("cudaMemcpy_v3020", end + 200 - program.now);
            program.copy(memory, LEGACY, [end, end + 200]);
        })
    };
    let pageable = with(Memory::PAGEABLE);
    assert_eq!(kinds(&pageable), ["PageableCopies"]);
    assert_eq!(pageable.findings[0].saving_ns, 49 * 200 * US);
    assert_eq!(kinds(&with(Memory::PINNED)), ["GpuBound"]);
}

#[test]
fn allocation_is_a_loop_only_if_memory_is_also_freed() {
    let with = |second| {
        looped(|program, _| {
            program.call("cudaMalloc_v3020", 200);
            program.now = work(program, 100);
            program.call(second, 200);
        })
    };
    assert_eq!(kinds(&with("cudaFree_v3020")), ["AllocationInLoop"]);
    assert_eq!(kinds(&with("cudaMalloc_v3020")), ["MemoryGrowth"]);
}

#[test]
fn one_kernel_can_dominate() {
    let report = looped(|program, _| {
        program.now = work(program, 100) - 5;
        program.run("attention", LEGACY, 700);
        program.now += 695;
    });
    assert_eq!(kinds(&report), ["GpuBound", "DominantKernel"]);
    assert!(
        matches!(&report.findings[1].evidence, Evidence::DominantKernel { readable_name, count: 49, .. } if readable_name == "attention")
    );
}

#[test]
fn an_outlier_is_found_on_the_device_though_the_host_does_not_wait() {
    let report = looped(|program, step| {
        program.launch(
            "k",
            LEGACY,
            [
                20_000_000 + step * 2000,
                20_000_000
                    + step * 2000
                    + if step == 0 {
                        1990
                    } else if step == 31 {
                        1900
                    } else {
                        1000 + step
                    },
            ],
        );
    });
    let outlier = report.findings.iter().find(|it| it.device.is_none()).unwrap();
    assert!(matches!(outlier.evidence, Evidence::OutlierStep { step: 31, outliers: 1, .. }));
}

#[test]
fn without_calls_no_cause_is_given() {
    let mut program = Program::new(Level::Gpu);
    (0..100).for_each(|turn| _ = program.kernel("k", LEGACY, [turn * 20, turn * 20 + 2]));
    assert_eq!(kinds(&program.report()), ["UnexplainedIdle"]);
}

#[test]
fn a_step_that_waits_for_the_ten_before_it_is_no_outlier() {
    let report = looped(|program, step| {
        let end = 10_000_100 + (step + 1) * 1000;
        program.launch("k", LEGACY, [end - 1000, end - 500]);
        program.launch("k", LEGACY, [end - 500, end]);
        if step % 10 == 9 {
            program.call("cudaStreamSynchronize_v3020", end - program.now);
        }
    });
    assert_eq!(kinds(&report), ["GpuBound", "DominantKernel"]);
}

#[test]
fn a_step_that_is_looked_at_alone_keeps_the_pause_after_its_work() {
    let mut program = Program::new(Level::Standard);
    for pause in [0, 150_000, 0] {
        program.range("step", |program| program.now = work(program, 100) + pause);
    }
    for (ranges, steps) in [(vec![], Some(1..=1)), (vec!["step".to_owned()], None)] {
        let report =
            program.with_steps("step").filtered(|it| (it.ranges, it.steps) = (ranges, steps));
        assert_eq!(
            (kinds(&report), report.findings[0].saving_ns),
            (vec!["HostCode".into()], 150_000 * US)
        );
    }
}
