//! The page's data on processes, steps and distributions.

use super::code;
use crate::render::report::{idle_while, why_slow};
use crate::render::style::Style;
use crate::render::text::escaped;
use cuwake_analysis::{DeviceRow, Evidence, Report, Span, StepRow, Times};
use serde_json::{Map, Value, json};

/// Of all logs together.
const MAX_STEPS: usize = 20_000;
const MAX_LOGS_WITH_STEPS: usize = 64;
const MAX_HISTOGRAMS: usize = 500;
const BINS: usize = 40;

pub fn logs(report: &Report, style: &Style) -> Vec<Value> {
    let is_late = |log| {
        report
            .findings
            .iter()
            .any(|it| it.log == log && matches!(it.evidence, Evidence::Straggler { .. }))
    };
    let max_steps = MAX_STEPS / report.logs.len().clamp(1, MAX_LOGS_WITH_STEPS);
    let ends = |&span: &Span| code::ends(span, style);
    let logs = report.timeline.unrecorded.iter().enumerate().map(|(log, [unrecorded, lost])| {
        let steps = steps_of(report, log);
        let steps = if log < MAX_LOGS_WITH_STEPS || is_late(log) { steps } else { &[] };
        // Of neighbouring steps, the slowest is the one to look at.
        let kept = steps
            .chunks(steps.len().div_ceil(max_steps).max(1))
            .filter_map(|it| it.iter().max_by_key(|it| it.time_ns()));
        let kept = kept.map(|it| {
            let remark = match (&it.slower, it.partial, it.in_start_up) {
                (Some(slower), ..) => {
                    Some(format!("It was slower than usual: {}.", why_slow(slower.cause)))
                }
                (_, true, _) => Some("Its start or end is not marked.".into()),
                (.., true) => Some("It is part of start-up.".into()),
                _ => None,
            };
            json!([
                it.step,
                ends(&it.span),
                it.device_span.as_ref().map(ends),
                it.wall_ns,
                it.busy_ns,
                it.operations,
                it.is_steady(),
                remark
            ])
        });
        json!({
            "label": style.process(log).map_or("the process".into(), escaped),
            "host": report.logs[log].process.as_ref().map(|it| escaped(&it.host)),
            "isLate": is_late(log),
            "unrecorded": Vec::from_iter(unrecorded.iter().map(ends)),
            "lost": Vec::from_iter(lost.iter().map(ends)),
            "steps": Vec::from_iter(kept),
            "hasAllSteps": steps.len() <= max_steps,
        })
    });
    logs.collect()
}

fn steps_of(report: &Report, log: usize) -> &[StepRow] {
    let [from, to] = [log, log + 1].map(|log| report.steps.partition_point(|it| it.log < log));
    &report.steps[from..to]
}

/// What each device did after start-up, and over how many steps.
pub fn breakdown(report: &Report, style: &Style) -> Vec<Value> {
    let bar = |row: &DeviceRow| {
        let (_, busy_ns, causes) = row.steady();
        let (text, color) = match row.communication_ns > row.memory_ns {
            true => ("only communication or copies ran", "communication"),
            false => ("only copies ran", "memory"),
        };
        let busy = [
            ("kernels ran".into(), "compute", row.steady_compute_ns),
            (text.to_owned(), color, busy_ns.saturating_sub(row.steady_compute_ns)),
        ];
        let idle = causes
            .iter()
            .map(|(&cause, &time_ns)| (format!("idle: {}", idle_while(cause)), "idle", time_ns));
        let steps = steps_of(report, row.log)
            .iter()
            .filter(|it| row.after_start_up.is_none() || !it.in_start_up);
        json!({
            "log": row.log,
            "label": escaped(style.in_log(row.log, format_args!("GPU {}", row.device))),
            "steps": if row.chosen_ns.is_some() { 0 } else { steps.count() },
            "parts": Vec::from_iter(busy.into_iter().chain(idle).filter(|it| it.2 > 0)),
        })
    };
    report.devices.iter().map(bar).collect()
}

/// By what selects them.
pub fn histograms(report: &Report) -> Map<String, Value> {
    let kernels = report.kernels.iter().take(MAX_HISTOGRAMS);
    let kernels = kernels.filter_map(|row| {
        Some((format!("operation:{}", row.readable_name.as_ref()?), &row.times.device))
    });
    let ranges = report.ranges.iter().take(MAX_HISTOGRAMS);
    let ranges = ranges
        .filter_map(|row| Some((format!("range:{}", row.name.as_ref()?.to_text()), &row.host)));
    let calls = report
        .calls
        .iter()
        .filter_map(|row| Some((format!("call:{}", row.readable_name.as_ref()?), &row.times)));
    // Rows can share a name, and the one with the most time is to win.
    kernels
        .chain(ranges)
        .chain(calls)
        .rev()
        .filter_map(|(key, times)| Some((escaped(key), histogram(times)?)))
        .collect()
}

/// The bins have equal widths on a logarithmic scale.
fn histogram(times: &Times) -> Option<Value> {
    let (low, high) = (times.min_ns?.max(1) as f64 * 0.98, times.max_ns?.max(1) as f64 * 1.02);
    let mut counts = [0u64; BINS];
    for (time_ns, count) in times.distribution() {
        let position = (time_ns as f64 / low).ln() / (high / low).ln();
        counts[((position * BINS as f64) as usize).min(BINS - 1)] += count;
    }
    Some(json!({"low": low, "high": high, "counts": &counts[..]}))
}
