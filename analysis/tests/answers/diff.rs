use crate::program::*;
use cuwake_analysis::*;
use cuwake_format::*;

/// Microseconds for a kernel, a launch call, and the rest of a step.
fn run(name: &str, [kernel, call, host]: [u64; 3], steps: u64) -> Program {
    let mut program = Program::new(Level::Standard);
    for step in 0..steps {
        program.range("step", |program| {
            program.call("cudaLaunchKernel_v7000", call);
            program.kernel(name, LEGACY, [program.now, program.now + kernel + step * 7 % 11]);
            program.now += host + step * 5 % 13;
        });
    }
    program
}

fn regressions(a: &Program, b: &Program) -> Vec<(Topic, Measure)> {
    let changes = Diff::of(&a.report(), &b.report()).changes.into_iter();
    let mut found =
        Vec::from_iter(changes.filter(|it| it.is_slower_by(0.03)).map(|it| (it.topic, it.measure)));
    // The ranges are also detected as the steps.
    found.retain(|it| matches!(it.0, Topic::Kernel | Topic::Memory | Topic::Range));
    found.sort_by_key(|it| format!("{it:?}"));
    found
}

#[test]
fn only_a_slowdown_beyond_noise_is_a_regression() {
    let base = run("k", [1000, 10, 5000], 40);
    let on_device = [(Topic::Kernel, Measure::Device), (Topic::Range, Measure::Device)];
    assert_eq!(regressions(&base, &run("k", [1100, 10, 5000], 55)), on_device);
    assert_eq!(
        regressions(&base, &run("k", [1000, 10, 5500], 40)),
        [(Topic::Range, Measure::Host)]
    );
    for (why, other) in [
        ("faster", run("k", [900, 10, 4000], 40)),
        ("within the noise between runs", run("k", [1035, 10, 5300], 40)),
        ("the whole host is slower", run("k", [1000, 20, 11_000], 40)),
        ("one run shows no noise", run("k", [2000, 10, 5000], 1)),
    ] {
        assert_eq!(regressions(&base, &other), [], "{why}");
    }
}

#[test]
fn what_came_and_went_and_what_changed_around_it_is_listed() {
    let mut after = run("fused", [10, 5, 5], 3);
    let settings = [("output", "elsewhere"), ("skip", "3")]
        .map(|(flag, value)| (flag.into(), value.into()))
        .into();
    let process = Process {
        host: "node".into(),
        driver_version: Some("590.1".into()),
        settings,
        ..Process::default()
    };
    after.metadata[0] = Metadata::Process(process.into());
    after.metadata.push(Metadata::Device(Device { name: "B200".into(), ..Device::default() }));
    let diff = Diff::of(&run("plain", [10, 5, 5], 3).report(), &after.report());
    assert_eq!(
        [diff.appeared, diff.vanished].map(|it| Vec::from_iter(it.into_iter().map(|it| it.name))),
        [["fused"], ["plain"]]
    );
    assert_eq!(
        Vec::from_iter(diff.differences.iter().map(|it| &it.what)),
        ["--skip", "GPU", "driver"]
    );
}

#[test]
fn a_slow_stretch_that_is_trimmed_still_widens_the_interval() {
    let with_tail = |length| {
        let mut program = Program::new(Level::Standard);
        (0..100).for_each(|turn| program.run("k", LEGACY, if turn < 80 { 100 } else { length }));
        program.report()
    };
    let [low, high] = Diff::of(&with_tail(100), &with_tail(1000)).changes[0].interval.unwrap();
    assert!(low < 0.0 && (high - 2.0).abs() < 0.01, "{low} {high}");
}

#[test]
fn a_range_whose_copies_became_pageable_is_a_regression() {
    let with = |memory, length| {
        let mut program = run("k", [10, 5, 5], 20);
        for _ in 0..20 {
            program.range("load", |program| {
                program.call("cudaMemcpyAsync_v3020", 5);
                program.copy(memory, LEGACY, [program.now, program.now + length]);
            });
        }
        program
    };
    assert_eq!(
        regressions(&with(Memory::PINNED, 100), &with(Memory::PAGEABLE, 400)),
        [(Topic::Range, Measure::Transfer)]
    );
}
