//! The table of ranges.

use crate::render::document::{Document, Target};
use crate::render::style::Style;
use crate::render::text::{self, duration, number, unless_zero};
use cuwake_analysis::{Report, StepSource};
use cuwake_format::Name;
use std::borrow::Cow;

/// A range is suggested for `--step-range` only if it occurs at least this often.
const MIN_STEPS: u64 = 5;

pub fn add_ranges(document: &mut Document, report: &Report, style: &Style) {
    if report.ranges.is_empty() {
        return;
    }
    let count = text::sum(report.ranges.iter().map(|row| row.host.count));
    document.heading(
        "Ranges",
        format!(
            "{}, with their time on the host and the device time of the work that they launched",
            number(count)
        ),
    );
    let shown = &report.ranges[..style.rows.min(report.ranges.len())];
    let rows = shown.iter().map(|row| {
        let unknown = match row.device.untimed {
            some if some > 0 && some < row.device.count => format!(" ({} unknown)", number(some)),
            _ => String::new(),
        };
        let unclosed = if row.host.untimed > 0 {
            format!(" ({} open)", number(row.host.untimed))
        } else {
            String::new()
        };
        vec![
            number(row.host.count) + &unclosed,
            duration(row.host.timed_total_ns()),
            duration(row.host.median_ns),
            unless_zero(row.waiting_ns),
            duration(row.device.timed_total_ns()) + &unknown,
            duration(row.device.median_ns),
            if report.calls.is_empty() { String::new() } else { number(row.operations) },
            if row.across_threads > 0 { number(row.across_threads) } else { String::new() },
            row.readable_name(),
        ]
    });
    document.table(
        &[
            "count",
            "host",
            "median",
            "of it waiting",
            "device",
            "median",
            "operations",
            "across threads",
            "range",
        ],
        rows,
    );
    document.link_rows(
        shown.iter().map(|row| Some(Target::Range(row.name.as_ref()?.to_text().into()))),
    );
    document.more(report.ranges.len(), style.rows);
    if shown.iter().any(|row| row.across_threads > 0) {
        document.line(
            " \"across threads\" counts operations that another thread launched while the range \
             was open, as in PyTorch's backward pass.",
        );
    }
    let names = report
        .ranges
        .iter()
        .filter(|row| row.host.count >= MIN_STEPS)
        .filter_map(|row| row.name.as_ref());
    let looks_like_a_step = |name: &Cow<str>| {
        ["step", "iter", "batch"].iter().any(|it| name.to_lowercase().contains(it))
    };
    if let Some(name) = names
        .map(Name::to_text)
        .find(looks_like_a_step)
        .filter(|_| report.steps.iter().all(|it| it.source == StepSource::Detected))
    {
        document.line(format!(
            " No steps are marked. Add --step-range {} to use those ranges as steps.",
            text::shell_words([&*name])
        ));
    }
}
