//! The tables of devices, steps, ranges, launches and idle gaps.

use crate::document::Document;
use crate::style::Style;
use crate::text::{self, duration, number, share, time};
use cuwake_analysis::{DeviceRow, Gap, IdleCause, Launch, Report, StepRow, StepSource, Times};
use cuwake_format::Name;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Fewer ranges than this are not worth suggesting as steps.
const MIN_STEPS: u64 = 5;

fn unless_zero(time_ns: u64) -> String {
    if time_ns == 0 { String::new() } else { time(time_ns) }
}

pub fn add_devices(document: &mut Document, report: &Report, style: &Style) {
    if report.devices.is_empty() {
        return;
    }
    document.heading("GPU time", "from the first operation to the last; what overlaps counts once, and other processes not at all");
    let cells = |row: &DeviceRow| {
        let gpu = report.logs[row.log].devices.iter().find(|it| it.device == row.device);
        let name = gpu.map(|gpu| format!(" ({})", gpu.name)).unwrap_or_default();
        let has_both =
            |a_ns, b_ns, both_ns| if a_ns > 0 && b_ns > 0 { time(both_ns) } else { String::new() };
        vec![
            time(row.period_ns),
            time(row.busy_ns),
            share(row.busy_ns, row.period_ns),
            format!("{}{}", if row.complete { "" } else { "up to " }, time(row.idle_ns)),
            row.chosen_ns.map(time).unwrap_or_default(),
            unless_zero(row.compute_ns),
            unless_zero(row.memory_ns),
            unless_zero(row.communication_ns),
            has_both(row.compute_ns, row.memory_ns, row.compute_and_memory_ns),
            has_both(row.compute_ns, row.communication_ns, row.compute_and_communication_ns),
            has_both(row.memory_ns, row.communication_ns, row.memory_and_communication_ns),
            style.in_log(row.log, format_args!("device {}{name}", row.device)),
        ]
    };
    let header = [
        "period",
        "busy",
        "share",
        "idle",
        "filtered",
        "compute",
        "copy",
        "comm",
        "compute&copy",
        "compute&comm",
        "copy&comm",
        "device",
    ];
    document.table(&header, report.devices.iter().take(style.rows).map(cells));
    document.more(report.devices.len(), style.rows);

    let mut causes = BTreeMap::<_, u64>::new();
    for (&cause, &time_ns) in report.devices.iter().flat_map(|row| &row.idle_causes_ns) {
        let total_ns = causes.entry(cause).or_default();
        *total_ns = total_ns.saturating_add(time_ns);
    }
    let mut causes = Vec::from_iter(causes.into_iter().filter(|&(_, time_ns)| time_ns > 0));
    causes.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
    let idle_ns = text::sum(causes.iter().map(|&(_, time_ns)| time_ns));
    let rows = causes.iter().map(|&(cause, time_ns)| {
        vec![time(time_ns), share(time_ns, idle_ns), idle_while(cause).into()]
    });
    document.table(&["idle", "share", "while"], rows);
}

fn idle_while(cause: IdleCause) -> &'static str {
    match cause {
        IdleCause::Launching => "the host was launching, in calls and pauses under 1 ms",
        IdleCause::HostCode => "the host was outside the recorded calls",
        IdleCause::SlowCall => "the host was in a call of 1 ms or more",
        IdleCause::Allocating => "the host was allocating or freeing",
        IdleCause::PageableCopy => "the host was in a pageable copy",
        IdleCause::Synchronizing => "the host was in a synchronising call",
        IdleCause::Queued => "the next operation was already launched",
        _ => "the log does not show what the host did",
    }
}

pub fn add_steps(document: &mut Document, report: &Report, style: &Style) {
    let Some(first) = report.steps.first() else { return };
    let source = match first.source {
        StepSource::Marker => "the step marker",
        StepSource::ProfilerStep => "ProfilerStep ranges",
        _ => "--step-range",
    };
    document.heading(
        "Steps",
        format!(
            "{} by {source}; the median and the slowest, each with the work that it launched",
            number(report.steps.len() as u64)
        ),
    );
    // Without calls, a step seems to launch nothing and never to wait.
    let has_calls = !report.calls.is_empty();
    let if_calls = |cell: String| if has_calls { cell } else { String::new() };
    let whole = || report.steps.iter().filter(|step| !step.partial);
    let median = |figure: fn(&StepRow) -> Option<u64>| {
        Times::from_iter(whole().filter_map(figure)).median_ns
    };
    let typical = whole().next().map(|_| {
        vec![
            duration(median(|step| Some(step.host_ns))),
            if_calls(duration(median(|step| Some(step.waiting_ns)))),
            duration(median(|step| step.busy_ns)),
            duration(median(|step| step.device_span_ns)),
            if_calls(number(median(|step| Some(step.operations)).unwrap_or(0))),
            "median".into(),
        ]
    });
    let mut slowest = Vec::from_iter(&report.steps);
    slowest.sort_by_key(|step| Reverse(step.time_ns()));
    let slowest = slowest.into_iter().take(style.few_rows).map(|step| {
        let partial = if step.partial { " (its start or end is not marked)" } else { "" };
        vec![
            time(step.host_ns),
            if_calls(time(step.waiting_ns)),
            duration(step.busy_ns),
            duration(step.device_span_ns),
            if_calls(number(step.operations)),
            style.in_log(
                step.log,
                format_args!(
                    "step {} at {}{partial}",
                    step.step,
                    style.origin.at(step.span.start_ns)
                ),
            ),
        ]
    });
    document.table(
        &["host", "of it waiting", "GPU busy", "GPU span", "operations", "step"],
        typical.into_iter().chain(slowest),
    );
}

pub fn add_ranges(document: &mut Document, report: &Report, style: &Style) {
    if report.ranges.is_empty() {
        return;
    }
    let count = text::sum(report.ranges.iter().map(|row| row.host.count));
    document.heading(
        "Ranges",
        format!(
            "{}; time on the host, beside the work that each launched, whenever that ran",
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
    document.more(report.ranges.len(), style.rows);
    if shown.iter().any(|row| row.across_threads > 0) {
        document.line(" Attributed across threads: another thread launched them while the range was open, as in PyTorch's backward pass.");
    }
    let names = report
        .ranges
        .iter()
        .filter(|row| row.host.count >= MIN_STEPS)
        .filter_map(|row| row.name.as_ref());
    let sounds_so = |name: &Cow<str>| {
        ["step", "iter", "batch"].iter().any(|it| name.to_lowercase().contains(it))
    };
    if let Some(name) = names.map(Name::to_text).find(sounds_so).filter(|_| report.steps.is_empty())
    {
        document.line(format!(
            " No steps are marked; --step-range {} takes those ranges as steps.",
            text::shell_words([&*name])
        ));
    }
}

pub fn add_launches(document: &mut Document, launches: &[Launch], count: u64, style: &Style) {
    document.heading("Each launch", "in order");
    let rows = launches.iter().take(style.rows).map(|launch| {
        vec![
            launch.id.to_string(),
            launch.start_ns.map_or("-".into(), |it| style.origin.at(it.get())),
            duration(launch.call_ns),
            duration(launch.queue_ns),
            duration(launch.device_ns),
            launch.stream.to_string(),
            style.kernel(&launch.readable_name),
        ]
    });
    document.table(&["id", "start", "call", "queue", "device", "stream", "operation"], rows);
    document.more(count as usize, style.rows);
}

pub fn add_gaps(document: &mut Document, report: &Report, style: &Style) {
    if report.gaps.is_empty() || style.few_rows == 0 {
        return;
    }
    document.heading("Longest idle gaps", "");
    for gap @ Gap { span, ended_by, .. } in report.gaps.iter().take(style.few_rows) {
        let place = match report.devices.len() {
            1 => String::new(),
            _ => format!(" on {}", style.in_log(gap.log, format_args!("device {}", gap.device))),
        };
        let part = match gap.cause_ns < span.length_ns() / 100 * 99 {
            true => format!("for {} of it ", time(gap.cause_ns)),
            false => String::new(),
        };
        let doing = match (&gap.call, gap.cause) {
            (Some(call), _) => format!("the host was in {call}"),
            (None, IdleCause::Launching) => "the host was between calls".into(),
            (None, cause) => idle_while(cause).into(),
        };
        let ranges: Vec<_> = gap.ranges.iter().map(|name| style.brief(name)).collect();
        let inside =
            if ranges.is_empty() { String::new() } else { format!(", in {}", ranges.join(" > ")) };
        let call = ended_by
            .call
            .as_ref()
            .zip(ended_by.thread)
            .map(|(call, thread)| format!(" from {call} on thread {thread}"));
        document.point(format!(
            "{} at {}{place}: {part}{doing}{inside}",
            time(span.length_ns()),
            style.origin.at(span.start_ns)
        ));
        document.detail(format!(
            "next: {} (id {}){}",
            style.brief(&ended_by.readable_name),
            ended_by.id,
            call.unwrap_or_default()
        ));
    }
}
