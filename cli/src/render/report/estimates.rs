//! What a report says of a run of which only samples were recorded.

use crate::render::document::Document;
use crate::render::style::Style;
use crate::render::text::{age, number, percent, share, time};
use cuwake_analysis::{Estimate, EstimatedRow, SampledRun};

pub fn add_opening(document: &mut Document, run: &SampledRun, processes: usize) {
    document.line(format!(
        "To stay within the overhead budget, {} of {} was recorded, which added about {}.",
        share(run.recorded_ns, run.run_ns),
        age(run.run_ns / processes.max(1) as u64),
        percent(run.overhead),
    ));
    document.line("All figures are of that part, except those under \"Estimated totals\". The rest does not count as idle.");
}

pub fn add(document: &mut Document, run: &SampledRun, style: &Style) {
    document.heading("Estimated totals", "for the whole run, with 95% confidence intervals");
    let figure = |it: Estimate, show: fn(u64) -> String| {
        let interval = it.interval.map(|[low, high]| format!("{} to {}", show(low), show(high)));
        [
            format!("~{}", show(it.estimate)),
            interval.unwrap_or_else(|| format!("at least {}", show(it.recorded))),
        ]
    };
    let cells = |it: &EstimatedRow, name| {
        figure(it.device_ns, time)
            .into_iter()
            .chain(figure(it.count, |it| number(rounded(it))))
            .chain([name])
            .collect()
    };
    let rows =
        run.operations.iter().take(style.rows).map(|it| cells(it, style.kernel(&it.readable_name)));
    document.table(
        &["GPU time", "interval", "count", "interval", "name"],
        [cells(&run.total, "all operations".into())].into_iter().chain(rows),
    );
    document.more(run.operations.len(), style.rows);
}

/// To three digits.
fn rounded(count: u64) -> u64 {
    let unit = 10u64.pow(count.max(1).ilog10().saturating_sub(2));
    count.saturating_add(unit / 2) / unit * unit
}
