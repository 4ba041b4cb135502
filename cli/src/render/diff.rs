//! The output of `cuwake diff`.

use crate::render::document::Document;
use crate::render::report::idle_while;
use crate::render::style::Style;
use crate::render::text::{self, counted, number, time};
use crate::render::warnings;
use cuwake_analysis::{Change, CodeChange, Diff, IdleChange, Info, Measure, Presence, Topic};
use std::collections::BTreeSet;

/// A larger change is reported as unclear rather than as noise, even if its interval includes zero.
const LARGE_CHANGE: f64 = 0.1;

const SLOWER: &str = "slower";
const FASTER: &str = "faster";
const NOISE: &str = "within noise";
const UNCLEAR: &str = "unclear";
const ONCE: &str = "ran only once";

/// `gate` is the limit of `--fail-over`, with the changes that exceed it.
pub fn document(
    diff: &Diff,
    logs: &[Info],
    gate: Option<(f64, &[&Change])>,
    style: &Style,
) -> Document {
    let mut document = Document::default();
    document.warnings(warnings::losses_first(logs));
    document.line(summary(diff, gate));
    if diff.differences.iter().any(|it| it.what == "profiler") {
        document.line("A and B were recorded by different profilers, which add different amounts of host time, and can differ by 0.2 us in the time of each kernel.");
    }
    for (measure, what) in
        [(Measure::Wall, "A step's wall time"), (Measure::Device, "A step's kernel time")]
    {
        if let Some(it) =
            diff.changes.iter().find(|it| (it.topic, it.measure) == (Topic::Step, measure))
        {
            document.line(format!(
                "{what} went from {} to {} ({}, {}).",
                time(it.a_ns),
                time(it.b_ns),
                percent(it.change),
                verdict(it)
            ));
        }
    }
    if !diff.has_steps {
        document
            .line("The runs have no steps that are alike, so their wall times are not compared.");
    }
    let [in_a, in_b] = [0, 1].map(|side| {
        let kernels = counted(diff.kernels[side], "kernel", "kernels");
        format!("{kernels} in {}", time(diff.kernels_ns[side]))
    });
    document.line(format!("In total, A ran {in_a} and B ran {in_b}."));
    document.line(diff.launch_call_ratio.map_or_else(
        || {
            "There are no launch calls to compare the speed of the hosts by, so the intervals \
             for host times and transfers are wide."
                .into()
        },
        |ratio| {
            format!(
                "The median launch call changed by {}. The intervals for host times and \
                 transfers allow for that.",
                percent(ratio - 1.0)
            )
        },
    ));
    add_details(&mut document, diff, style);
    document
}

fn summary(diff: &Diff, gate: Option<(f64, &[&Change])>) -> String {
    let count = |wanted: &str| diff.changes.iter().filter(|it| verdict(it) == wanted).count();
    let counts = [SLOWER, FASTER, NOISE, UNCLEAR, ONCE]
        .into_iter()
        .filter(|&it| it == SLOWER || count(it) > 0);
    let counts = Vec::from_iter(counts.map(|it| format!("{} {it}", count(it)))).join(", ");
    let counts = format!("B compared with A: {counts}.");
    match gate.map(|(limit, regressions)| {
        (cuwake_settings::as_percentage(limit), regressions.len() as u64)
    }) {
        None => counts,
        Some((limit, 0)) => {
            format!("{counts} Passed: nothing is significantly more than {limit} slower.")
        }
        Some((limit, count)) => format!(
            "{counts} Failed: {} significantly more than {limit} slower.",
            counted(count, "row is", "rows are")
        ),
    }
}

fn add_details(document: &mut Document, diff: &Diff, style: &Style) {
    if !diff.differences.is_empty() {
        document.heading("Differences in the setup", "");
    }
    for difference in &diff.differences {
        let version = |text: &String| match (difference.what.as_str(), text.parse()) {
            ("CUPTI", Ok(number)) => text::cupti_version(number),
            ("driver's CUDA", Ok(number)) => text::cuda_version(number),
            _ => text.clone(),
        };
        let list = |values: &BTreeSet<String>| {
            values.iter().map(version).reduce(|a, b| a + ", " + &b).unwrap_or("none".into())
        };
        document.point(format!(
            "{}: {} -> {}",
            difference.what,
            list(&difference.a),
            list(&difference.b)
        ));
    }
    add_changes(
        document,
        diff,
        &[(Topic::Step, "Steps", "step"), (Topic::Run, "The whole run", "total")],
        style,
    );
    if !diff.idle_causes.is_empty() {
        let unit = if diff.has_steps { "in each step" } else { "in all" };
        document.heading("Idle time that changed", format!("after start-up, {unit}"));
        let cells =
            |it: &IdleChange| vec![time(it.a_ns), time(it.b_ns), idle_while(it.cause).into()];
        document.table(&["A", "B", "while"], diff.idle_causes.iter().map(cells));
    }
    for (title, label, changes) in [
        ("Lines that changed", "line", &diff.lines),
        ("Operators that changed", "operator", &diff.operators),
    ] {
        let cells = |CodeChange { name, a, b, .. }: &CodeChange| {
            let both = |a: String, b: String| if a == b { a } else { format!("{a} -> {b}") };
            let times = |a_ns, b_ns| {
                if a_ns > 0 || b_ns > 0 { both(time(a_ns), time(b_ns)) } else { String::new() }
            };
            vec![
                times(a.device_ns, b.device_ns),
                both(number(a.operations), number(b.operations)),
                times(a.idle_ns, b.idle_ns),
                name.clone(),
            ]
        };
        if !changes.is_empty() {
            document.heading(title, "totals over each run, which are not tested against noise");
            document.table(
                &["GPU time", "operations", "GPU idle", label],
                changes.iter().take(style.rows).map(cells),
            );
            document.more(changes.len(), style.rows);
        }
    }
    let topics = [
        (Topic::Range, "Ranges", "range"),
        (Topic::Kernel, "Kernels", "kernel"),
        (Topic::Memory, "Copies and memsets", "operation"),
    ];
    add_changes(document, diff, &topics, style);
    for (title, things) in [("Only in B", &diff.appeared), ("Only in A", &diff.vanished)] {
        let cells = |Presence { topic, name, count, total_ns, .. }: &Presence| {
            let name = match topic {
                Topic::Kernel => format!("kernel {}", style.kernel(name)),
                Topic::Range => format!("range {name}"),
                Topic::Step => "steps".into(),
                _ => name.clone(),
            };
            vec![number(*count), time(*total_ns), name]
        };
        if !things.is_empty() {
            document.heading(title, "");
            document.table(&["count", "total", "name"], things.iter().take(style.rows).map(cells));
            document.more(things.len(), style.rows);
        }
    }
}

/// Each topic comes with its title, and the header of its names.
fn add_changes(
    document: &mut Document,
    diff: &Diff,
    topics: &[(Topic, &str, &'static str)],
    style: &Style,
) {
    for &(topic, title, label) in topics {
        let mut changes = Vec::from_iter(diff.changes.iter().filter(|it| it.topic == topic));
        if changes.is_empty() {
            continue;
        }
        changes.sort_by_key(|it| (!it.is_slower_by(0.0), !it.is_faster()));
        let remark = match topic {
            Topic::Run => "the sum of the durations, and its change with an allowance for noise",
            _ => "trimmed mean duration, and its change with a 99% confidence interval",
        };
        document.heading(title, remark);
        let header = ["A", "B", "change", "interval", "verdict", "count", "of", label];
        document.table(&header, changes.iter().take(style.rows).map(|change| cells(change, style)));
        document.more(changes.len(), style.rows);
    }
}

fn percent(fraction: f64) -> String {
    if fraction < 99.0 { format!("{:+.1}%", 100.0 * fraction) } else { "over +9,900%".into() }
}

fn verdict(change: &Change) -> &'static str {
    match change.interval {
        None => ONCE,
        _ if change.is_slower_by(0.0) => SLOWER,
        _ if change.is_faster() => FASTER,
        _ if change.change.abs() > LARGE_CHANGE
            || change.interval.is_some_and(|[_, high]| high > 1.0) =>
        {
            UNCLEAR
        }
        _ => NOISE,
    }
}

fn cells(change: &Change, style: &Style) -> Vec<String> {
    let (a_count, b_count) = (number(change.a_count), number(change.b_count));
    let on = match (change.topic, change.measure) {
        (Topic::Kernel | Topic::Memory | Topic::Run, _) => "",
        (_, Measure::Wall) => "wall",
        (_, Measure::Host) => "host",
        (_, Measure::Device) => "kernels",
        _ => "transfers",
    };
    vec![
        time(change.a_ns),
        time(change.b_ns),
        percent(change.change),
        change
            .interval
            .map_or("-".into(), |[low, high]| format!("{} to {}", percent(low), percent(high))),
        verdict(change).into(),
        if a_count == b_count { a_count } else { format!("{a_count} -> {b_count}") },
        on.into(),
        if change.topic == Topic::Kernel {
            style.kernel(&change.name)
        } else {
            change.name.clone()
        },
    ]
}
