//! What the summaries of the minutes say: the section "Over time" of a report, and the comparison of two periods.

use crate::render::document::Document;
use crate::render::style::Style;
use crate::render::text::{self, age, bytes, counted, number, percent, share, time};
use cuwake_analysis::{Comparison, Figures, History, HistoryPeriod, RowChange, Slowdown};

pub fn add(document: &mut Document, history: &History, style: &Style) {
    let opening = match (history.slowdowns.is_empty(), history.has_steps) {
        (false, _) => "from a summary of each minute",
        (true, true) => "the steps were never slower for five minutes in a row",
        (true, false) => "too few minutes have steps to look for a slowdown",
    };
    document.heading("Over time", opening);
    history.slowdowns.iter().for_each(|it| add_slowdown(document, it, style));
    if !history.slowdowns.is_empty() {
        document.line("");
    }
    let is_all_recorded = |it: &HistoryPeriod| it.figures.recorded_ns >= it.span.length_ns() / 2;
    let shows_recorded = !history.periods.iter().rev().skip(1).rev().skip(1).all(is_all_recorded);
    let cells = |HistoryPeriod { span, figures, .. }: &HistoryPeriod| {
        let recorded = shows_recorded.then(|| text::age(figures.recorded_ns));
        let figures =
            FIGURES.iter().map(|it| it.1(figures)).chain([recorded]).map(Option::unwrap_or_default);
        [since_start(span.start_ns, style)]
            .into_iter()
            .chain(figures)
            .chain([minute(span.start_ns)])
            .collect()
    };
    let header = ["from"].into_iter().chain(FIGURES.map(|it| it.0)).chain(["recorded", "date"]);
    document.table(&Vec::from_iter(header), history.periods.iter().map(cells));
}

type Figure = (&'static str, fn(&Figures) -> Option<String>);

const FIGURES: [Figure; 8] = [
    ("step", |it| it.step_ns.map(time)),
    ("GPU busy", |it| it.busy.map(percent)),
    ("collectives", |it| it.communication.filter(|&it| it > 0.0).map(percent)),
    ("memory", |it| it.memory_used_bytes.map(bytes)),
    ("SM clock", |it| it.sm_clock_mhz.map(|it| format!("{} MHz", number(it)))),
    ("temperature", |it| it.max_temperature_c.map(|it| format!("{it} C"))),
    ("failed allocations", |it| (it.failed_allocations > 0).then(|| number(it.failed_allocations))),
    ("losses", |it| (it.losses > 0).then(|| number(it.losses))),
];

/// In a form that `--from` accepts.
fn since_start(time_ns: u64, style: &Style) -> String {
    let minutes = (time_ns.saturating_sub(style.origin.0) as f64 / 60e9).round() as u64;
    let parts = [(minutes / 1440, "d"), (minutes / 60 % 24, "h"), (minutes % 60, "m")];
    let shown = String::from_iter(
        parts.iter().filter(|it| it.0 > 0).map(|(count, unit)| format!("{count}{unit}")),
    );
    if shown.is_empty() { "0m".into() } else { shown }
}

fn minute(time_ns: u64) -> String {
    jiff::Timestamp::from_nanosecond(time_ns.into())
        .map(|it| it.strftime("%Y-%m-%dT%H:%MZ").to_string())
        .unwrap_or_default()
}

fn add_slowdown(document: &mut Document, slowdown: &Slowdown, style: &Style) {
    let Slowdown { rank, pid, also_in, during, lasts, lost_ns, ref comparison, .. } = *slowdown;
    let [before_ns, during_ns] = [&comparison.a, &comparison.b].map(|it| it.step_ns.unwrap_or(0));
    let length =
        if lasts { "and stayed so".into() } else { format!("for {}", age(during.length_ns())) };
    document.point(format!(
        "Steps became {} slower at {} ({}), {length}. That cost {}.",
        share(during_ns.saturating_sub(before_ns), before_ns),
        since_start(during.start_ns, style),
        minute(during.start_ns),
        age(lost_ns),
    ));
    if also_in > 0 {
        let name = rank
            .map(|it| format!("rank {it}"))
            .or(pid.map(|it| format!("pid {it}")))
            .unwrap_or_default();
        let all = counted(also_in + 1, "process", "processes");
        document.detail(format!(
            "{all} slowed down together. This is {name}, whose time in collectives grew least."
        ));
    }
    add_comparison(document, comparison, style.few_rows, style);
}

pub fn add_comparison(
    document: &mut Document,
    comparison: &Comparison,
    rows: usize,
    style: &Style,
) {
    let both = |[a, b]: [String; 2]| if a == b { a } else { format!("{a} -> {b}") };
    let figures = FIGURES.iter().filter_map(|(name, figure)| {
        match [&comparison.a, &comparison.b].map(figure) {
            [None, None] => None,
            sides => Some(format!("{name} {}", both(sides.map(|it| it.unwrap_or("none".into()))))),
        }
    });
    document.detail(text::sentence(&Vec::from_iter(figures).join(", ")));
    let cells = |it: &RowChange| {
        let times = |times_ns: [u64; 2]| {
            if times_ns == [0; 2] { String::new() } else { both(times_ns.map(time)) }
        };
        let count = if it.count == [0.0; 2] {
            String::new()
        } else {
            both(it.count.map(|it| format!("{it:.1}")))
        };
        let name = it.location.as_ref().map_or_else(
            || style.kernel(it.readable_name.as_deref().unwrap_or_default()),
            |it| style.location(it),
        );
        vec![times(it.device_ns), count, times(it.host_ns), name]
    };
    let (label, unit) = if comparison.per_step {
        ("changed, in each step", "step")
    } else {
        ("changed, in each second", "second")
    };
    let changed = comparison.operations.iter().take(rows).chain(comparison.lines.iter().take(rows));
    document.table(&["GPU time", "operations", "host time", label], changed.map(cells));
    if comparison.operations.len() + comparison.lines.len() == 0 {
        document.detail(format!("No kernel or line changed by 2% of a {unit}."));
    }
}
