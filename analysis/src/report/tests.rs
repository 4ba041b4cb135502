//! However a log is cut into stretches, and whatever a focus passes by, its report is that of the whole.

use super::{Report, Tally};
use crate::survey::made_up::*;
use crate::{Filter, FilterCheck, Log, LogFiles, Span, Survey, Trace, View};
use proptest::prelude::*;
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

/// Rows with equal totals can come in any order.
fn rows_of(report: &Report) -> Vec<String> {
    let mut fields = json!(report);
    fields["findings"] = json!(report.findings);
    fields["own_times_of_steps"] =
        report.steps.iter().map(|it| json!([it.step, it.time_ns()])).collect();
    let rows = fields.as_object().unwrap().iter().flat_map(|(name, value)| {
        let rows = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        rows.iter().map(move |row: &Value| format!("{name}: {row}"))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

proptest! {
    #[test]
    fn cuts_change_no_figure((actions, filter) in programs(), block in 2..20usize, round in 1..30usize) {
        let (_folder, files) = write_log(&records_of(&actions), block);
        assert_report_is_that_of_the_whole(&files, &filter, round);
    }
}

fn assert_report_is_that_of_the_whole(files: &LogFiles, filter: &Filter, round: usize) {
    let (mut whole, mut cut) = (Tally::default(), Tally::default());
    whole.add(&View::new(&Trace::read(Log::open(files).unwrap(), 0).unwrap(), filter));
    cut.add_survey(survey(files, filter, round), filter, &mut FilterCheck::default()).unwrap();
    let [whole, cut] = [whole, cut].map(|tally| rows_of(&tally.finish()));
    let differing = whole.iter().zip(&cut).find(|(a, b)| a != b);
    assert!(whole == cut, "{differing:#?}");
}

fn short_time_of_a_long_log() -> (TempDir, LogFiles, Filter) {
    let launch =
        Action::Launch { by_worker: false, operations: 1, is_nested: false, device: 0, queued: 0 };
    let step = [Action::Open("step"), launch, launch, Action::Close(0)];
    let actions = Vec::from_iter(step.repeat(1000).into_iter().map(|action| (action, [0, 3])));
    let (folder, files) = write_log(&records_of(&actions), 16);
    let middle_ns = START_NS + 2000 * TICK_NS;
    let filter =
        Filter { time: Some(Span::new(middle_ns, middle_ns + 40 * TICK_NS)), ..Filter::default() };
    (folder, files, filter)
}

#[test]
fn damage_ahead_of_a_short_time_changes_no_figure() {
    let (_folder, files, filter) = short_time_of_a_long_log();
    let mut bytes = fs::read(files.path()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(files.path(), bytes).unwrap();
    assert!(survey(&files, &filter, 32).info().has_holes());
    assert_report_is_that_of_the_whole(&files, &filter, 32);
}

#[test]
fn a_short_time_of_a_long_log_unpacks_little_of_it() {
    let (_folder, files, filter) = short_time_of_a_long_log();
    let Survey { outline, rest } = survey(&files, &filter, 32);
    let (mut stretches, mut rows) = (rest.stretches(&outline, &filter).unwrap(), 0);
    while let Some(stretch) = stretches.next(0).unwrap() {
        rows += stretch.blocks.iter().map(|block| block.len()).sum::<usize>();
    }
    assert!((40..200).contains(&rows), "{rows} of 4000");
}

#[test]
fn operations_that_are_always_far_behind_their_calls_are_not_kept_as_late() {
    let launch =
        Action::Launch { by_worker: false, operations: 4, is_nested: false, device: 0, queued: 0 };
    let actions = Vec::from_iter((0..1000).map(|number| (launch, [0, number.min(100) * 10])));
    let (_folder, files) = write_log(&records_of(&actions), 16);
    let survey = survey(&files, &Filter::default(), 32);
    assert!(survey.cuts() > 100 && survey.late_rows() < 40, "{} of 4000", survey.late_rows());
}
