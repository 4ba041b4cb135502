//! However a log is divided into chunks, and whichever blocks are skipped, its report is the same.

use super::{Report, ReportBuilder};
use crate::read::Pass;
use crate::test_programs::*;
use crate::{Filter, FilterCheck, LogFiles};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::fs;

/// Rows with equal totals can come in any order.
fn rows_of(report: &Report) -> Vec<String> {
    let mut fields = json!(report);
    fields["findings"] = json!(report.findings);
    fields["own_times_of_steps"] =
        report.steps.iter().map(|it| json!([it.step, it.time_ns()])).collect();
    let slices = report.timeline.tracks.iter().flat_map(|track| {
        let all = track.rows.iter().flatten();
        all.map(|it| {
            json!([
                format!("{:?}", track.place),
                it.span,
                it.count,
                it.id,
                it.call,
                report.timeline.labels[it.label as usize].name
            ])
        })
    });
    fields["slices"] = slices.collect();
    let idle =
        report.profile.iter().filter(|row| row.idle_device.is_some()).flat_map(|row| &row.pieces);
    assert_eq!(
        idle.map(|it| it.1).sum::<u64>(),
        report.devices.iter().map(|it| it.idle_ns).sum::<u64>()
    );
    let rows = fields.as_object().unwrap().iter().flat_map(|(name, value)| {
        let rows = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        rows.iter().map(move |row: &Value| format!("{name}: {row}"))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

fn assert_report_is_that_of_one_chunk(files: &LogFiles, question: &Question, chunk: usize) {
    let [whole, divided] = [usize::MAX, chunk].map(|chunk| {
        let (mut builder, mut check) =
            (ReportBuilder::default().with_timeline(usize::MAX), FilterCheck::default());
        builder.add(&open(files, question, chunk), &question.filter, &mut check).unwrap();
        rows_of(&builder.finish())
    });
    let differing = whole.iter().zip(&divided).find(|(a, b)| a != b);
    assert!(whole == divided, "{differing:#?}");
}

proptest! {
    #[test]
    fn chunks_change_no_figure((actions, question) in programs(), block in 2..20usize, chunk in 1..30usize) {
        let (_folder, files) = write_log(&records_of(&actions), block);
        assert_report_is_that_of_one_chunk(&files, &question, chunk);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(8)))]

    #[test]
    fn a_gap_that_is_too_long_to_keep_has_the_same_causes(
        (mut actions, mut question) in programs(),
        by_worker: bool,
        is_queued: bool,
    ) {
        actions.retain(|(action, _)| !matches!(action, Action::Launch { device: 1, .. } | Action::SetClockBack));
        // A thread's pause keeps only its own ranges when calls are dropped, and the worker has none.
        actions.retain(|(action, _)| !(by_worker && matches!(action, Action::Open(_))));
        (question.filter.time, question.filter.ranges) = (None, Vec::new());
        let launch = |queued| (Action::Launch { by_worker, operations: 1, is_nested: false, device: 1, queued }, [0; 2]);
        let between = Vec::from_iter(actions.into_iter().cycle().take(2000));
        let all = [&[launch(0), launch(if is_queued { 1800 } else { 0 })], &between[..], &[launch(0)]].concat();
        let (_folder, files) = write_log(&records_of(&all), 16);
        assert_report_is_that_of_one_chunk(&files, &question, 32);

        let mut largest = 0;
        let pass = Pass { time: None, carries_over: true };
        open(&files, &question, 32).for_each_trace(pass, |trace| largest = trace.calls.len().max(largest)).unwrap();
        prop_assert!(largest < 1500, "a trace had {largest} calls");
    }
}

#[test]
fn damage_ahead_of_a_short_time_changes_no_figure() {
    let (_folder, files, time) = short_time_of_a_long_log();
    let question = Question {
        filter: Filter { time: Some(time), ..Filter::default() },
        ..Question::default()
    };
    let mut bytes = fs::read(files.path()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(files.path(), bytes).unwrap();
    assert!(open(&files, &question, 32).info().has_holes());
    assert_report_is_that_of_one_chunk(&files, &question, 32);
}
