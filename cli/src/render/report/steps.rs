//! The usual step, and the slow ones with what differed in them.

use crate::render::document::{Document, Target};
use crate::render::style::Style;
use crate::render::text::{duration, number, time};
use cuwake_analysis::{MAX_DETECTED_STEPS, Report, SlowStepCause, StepRow, StepSource, UsualStep};
use std::cmp::Reverse;

pub fn add(document: &mut Document, report: &Report, style: &Style, is_filtered: bool) {
    // Without calls, every step would appear to launch nothing and never to wait, so those columns are left out.
    let has_calls = !report.calls.is_empty();
    let Some(first) = report.steps.first() else {
        if has_calls && report.operations > 0 && !is_filtered {
            document.heading("Steps", "none are marked, and no pattern of launches repeats often enough to be a main loop");
        }
        return;
    };
    let source = match first.source {
        StepSource::Marker => "taken from the step marker",
        StepSource::ProfilerStep => "taken from ProfilerStep ranges",
        StepSource::Detected => "detected from the pattern of launches",
        _ => "taken from the ranges named by --step-range",
    };
    let processes = report.steps.chunk_by(|a, b| a.log == b.log).count();
    let in_all = if processes > 1 { format!(" in {processes} processes") } else { String::new() };
    document.heading(
        "Steps",
        format!(
            "{}{in_all}, {source}; each is shown with the work that it launched",
            number(report.steps.len() as u64)
        ),
    );
    let if_calls = |cell: String| if has_calls { cell } else { String::new() };
    let usual = UsualStep::among(&report.steps).map(|usual| {
        vec![
            time(usual.wall_ns),
            time(usual.host_ns),
            if_calls(time(usual.waiting_ns)),
            duration(usual.busy_ns),
            duration(usual.device_span_ns),
            if_calls(number(usual.operations)),
            "the usual step (medians)".into(),
        ]
    });
    let mut slowest = Vec::from_iter(&report.steps);
    slowest.sort_by_key(|step| Reverse(step.time_ns()));
    slowest.truncate(style.few_rows);
    let name = |step: &StepRow| style.in_log(step.log, format_args!("step {}", step.step));
    let rows = slowest.iter().map(|step| {
        let remark = match (step.partial, step.in_start_up) {
            (true, _) => " (its start or end is not marked)",
            (_, true) => " (start-up)",
            _ => "",
        };
        vec![
            time(step.wall_ns),
            time(step.host_ns),
            if_calls(time(step.waiting_ns)),
            duration(step.busy_ns),
            duration(step.device_span_ns),
            if_calls(number(step.operations)),
            format!("{} at {}{remark}", name(step), style.origin.at(step.span.start_ns)),
        ]
    });
    let targets = usual.iter().map(|_| None).chain(slowest.iter().map(|it| Some(target(it))));
    let targets = Vec::from_iter(targets);
    document.table(
        &["wall", "host", "of it waiting", "GPU busy", "GPU span", "operations", "step"],
        usual.into_iter().chain(rows),
    );
    document.link_rows(targets);
    for (step, slower) in slowest.iter().filter_map(|it| Some((it, it.slower.as_ref()?))) {
        let place = slower.location.as_ref().map(|it| format!(", at {}", style.location(it)));
        let text = format!(
            "{} took {} longer than usual: {}",
            name(step),
            time(slower.by_ns),
            why_slow(slower.cause)
        );
        document.point(text + &place.unwrap_or_default());
        document.link(name(step), target(step));
        if let Some(location) = &slower.location {
            document.link(style.location(location), Target::Code(location.clone()));
        }
    }
    if report
        .steps
        .iter()
        .any(|it| it.source == StepSource::Detected && it.step + 1 == MAX_DETECTED_STEPS as u64)
    {
        document.line(format!(
            " Only the first {} steps of a log are detected.",
            number(MAX_DETECTED_STEPS as u64)
        ));
    }
}

pub fn target(row: &StepRow) -> Target {
    Target::Step { log: row.log, step: row.step, span: row.device_span.unwrap_or(row.span) }
}

pub fn why_slow(cause: SlowStepCause) -> &'static str {
    match cause {
        SlowStepCause::MoreOperations => "it launched more operations",
        SlowStepCause::SlowerOperations => "its operations took longer",
        SlowStepCause::Waiting => "the host waited longer for the GPU",
        _ => "the host was slower",
    }
}
