//! What the summaries of the minutes show.

use crate::program::*;
use cuwake_analysis::*;
use cuwake_format::{Level, Metadata};
use cuwake_tests::stacks::stack;

const MINUTE: u64 = 60_000_000;

/// Half an hour of steps that take 500 ms, and from minute 12 to minute 20 another 200 ms. The late rank spends
/// those in its loader, and the other in the all-reduce.
fn rank(rank: u32, is_late: bool, marks_steps: bool) -> Program {
    let mut program = Program::new(Level::Standard);
    let Metadata::Process(process) = &mut program.metadata[0] else { unreachable!() };
    process.rank = Some(rank);
    for step in 0.. {
        let extra = if (12 * MINUTE..20 * MINUTE).contains(&program.now) { 200_000 } else { 0 };
        let [pause, wait] = if is_late { [extra, 0] } else { [0, extra] };
        program.now += 100_000 + pause;
        for (name, line, length) in [
            ("forward", "load train.py:10", 300_000),
            ("ncclDevKernel_AllReduce", "reduce train.py:20", 100_000 + wait),
        ] {
            program.stack = stack(line);
            program.run(name, LEGACY, length - 5);
            program.stack = stack(&format!("{line}1"));
            program.call("cudaStreamSynchronize", length - 5);
        }
        if marks_steps {
            program.mark_step(step);
        }
        if program.now >= 30 * MINUTE {
            break;
        }
    }
    program
}

fn minutes(program: &Program) -> Minutes {
    let (_file, files) = program.write(program.records.chunks(100).map(<[_]>::iter));
    Minutes::read(&files).unwrap()
}

#[test]
fn a_passing_slowdown_is_dated_and_traced_to_the_late_rank_s_line() {
    for marks_steps in [false, true] {
        let mut builder = HistoryBuilder::default();
        for (number, is_late) in [(0, false), (1, true), (2, false)] {
            builder.add(&minutes(&rank(number, is_late, marks_steps)), None).unwrap();
        }
        let history = builder.finish();
        let [slowdown] = &history.slowdowns[..] else { panic!("{history:?}") };
        assert_eq!((slowdown.during, slowdown.lasts), (span([12 * MINUTE, 20 * MINUTE]), false));
        assert_eq!((slowdown.rank, slowdown.also_in), (Some(1), 2));
        let Comparison { a, b, operations, lines, .. } = &slowdown.comparison;
        let in_ms = |time_ns: u64| (time_ns as f64 / 1e7).round() as u64 * 10;
        assert_eq!([a, b].map(|it| in_ms(it.step_ns.unwrap())), [500, 700]);
        assert_eq!([a.busy, a.communication].map(|it| (100.0 * it.unwrap()).round()), [80.0, 20.0]);
        assert!(operations.is_empty() && lines.len() == 1, "{operations:?} {lines:?}");
        assert_eq!(
            (lines[0].location.as_ref().unwrap().line, lines[0].host_ns.map(in_ms)),
            (Some(10), [100, 300])
        );
    }
}

#[test]
fn the_summaries_add_up_to_the_report_and_compare_two_periods() {
    let program = rank(0, false, false);
    let (report, logs) = (program.report(), [minutes(&program)]);
    let all = Minutes::compare([(&logs, Span::ALWAYS); 2]).unwrap().unwrap().a;
    assert_eq!(all.operations, report.operations);
    assert_eq!(
        (all.busy.unwrap() * all.recorded_ns as f64).round() as u64,
        report.devices[0].busy_ns
    );

    let [quick, slow] =
        [[MINUTE, 10 * MINUTE], [13 * MINUTE, 19 * MINUTE]].map(|it| (&logs[..], span(it)));
    let changed = Minutes::compare([quick, slow]).unwrap().unwrap().operations;
    assert_eq!(
        (changed.len(), changed[0].readable_name.as_deref()),
        (1, Some("ncclDevKernel_AllReduce"))
    );
    assert_eq!(changed[0].device_ns.map(|it| (it as f64 / 1e7).round()), [10.0, 30.0]);
    assert!(
        Minutes::compare([quick, (&logs, span([40 * MINUTE, 50 * MINUTE]))]).unwrap().is_none()
    );
}
