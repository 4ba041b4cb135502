//! How busy the devices were, and their longest idle gaps.

use crate::render::code;
use crate::render::document::{Document, Target};
use crate::render::style::Style;
use crate::render::text::{self, share, time, unless_zero};
use cuwake_analysis::{DeviceRow, Gap, IdleCause, Report, SteadyState};
use std::cmp::Reverse;

pub fn add_devices(document: &mut Document, report: &Report, style: &Style) {
    if report.devices.is_empty() {
        return;
    }
    document.heading(
        "GPU time",
        "from the first operation to the last; overlapping work counts once, and other processes \
         are not seen",
    );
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
    let after_start_up = |row: &DeviceRow| {
        let SteadyState { period_ns, busy_ns, .. } = *row.after_start_up.as_ref()?;
        let mut cells = vec![
            time(period_ns),
            time(busy_ns),
            share(busy_ns, period_ns),
            time(period_ns - busy_ns),
        ];
        cells.resize(header.len() - 1, String::new());
        Some([cells, vec!["the same, after start-up".into()]].concat())
    };
    document.table(
        &header,
        report
            .devices
            .iter()
            .take(style.rows)
            .flat_map(|row| [Some(cells(row)), after_start_up(row)])
            .flatten(),
    );
    document.link_rows(report.devices.iter().flat_map(|row| {
        [Some(Target::Process(row.log))]
            .into_iter()
            .chain(row.after_start_up.as_ref().map(|_| None))
    }));
    document.more(report.devices.len(), style.rows);

    add_idle_causes(document, &report.devices);
}

fn add_idle_causes(document: &mut Document, devices: &[DeviceRow]) {
    let totals = devices[0].idle_causes_ns.keys().map(|&cause| {
        let after_ns = |row: &DeviceRow| row.steady().2[&cause];
        (
            text::sum(devices.iter().map(after_ns)),
            text::sum(devices.iter().map(|row| row.idle_causes_ns[&cause])),
            cause,
        )
    });
    let mut totals = Vec::from_iter(totals.filter(|&(_, whole_ns, _)| whole_ns > 0));
    totals.sort_by_key(|&it| Reverse(it));
    let idle_ns = text::sum(totals.iter().map(|&(after_ns, ..)| after_ns));
    let has_start_up = devices.iter().any(|row| row.after_start_up.is_some());
    let rows = totals.iter().map(|&(after_ns, whole_ns, cause)| {
        let after = if has_start_up { time(after_ns) } else { String::new() };
        vec![time(whole_ns), after, share(after_ns, idle_ns), idle_while(cause).into()]
    });
    document.table(&["idle", "after start-up", "share", "while"], rows);
}

pub fn idle_while(cause: IdleCause) -> &'static str {
    match cause {
        IdleCause::Launching => "the host was launching work (calls and pauses under 1 ms)",
        IdleCause::HostCode => "the host was not in any recorded CUDA call",
        IdleCause::SlowCall => "the host was in a call of 1 ms or more",
        IdleCause::Allocating => "the host was allocating or freeing",
        IdleCause::PageableCopy => "the host was in a pageable copy",
        IdleCause::Synchronizing => "the host was in a synchronising call",
        IdleCause::Queued => "the next operation was already launched",
        IdleCause::HostFunction => "the stream waited for a host function",
        IdleCause::StreamWait => "the stream waited for a value in memory or a semaphore",
        IdleCause::UnrecordedWork => "the stream ran a prefetch or a decompression",
        _ => "the log does not show what the host did",
    }
}

pub fn add_gaps(document: &mut Document, report: &Report, style: &Style) {
    if report.gaps.is_empty() || style.few_rows == 0 {
        return;
    }
    document.heading("Longest idle gaps", "");
    // The gaps of start-up get fewer rows, because they would crowd out the gaps that recur.
    let of = |in_start_up| report.gaps.iter().filter(move |gap| gap.in_start_up == in_start_up);
    for gap @ Gap { span, ended_by, .. } in
        of(true).take(style.few_rows.div_ceil(5)).chain(of(false).take(style.few_rows))
    {
        let when = if gap.in_start_up { ", during start-up" } else { "" };
        let place = match report.devices.len() {
            1 => String::new(),
            _ => format!(" on {}", style.in_log(gap.log, format_args!("device {}", gap.device))),
        };
        let part = match gap.cause_ns < span.length_ns() / 100 * 99 {
            true => format!("for {} of that, ", time(gap.cause_ns)),
            false => String::new(),
        };
        let doing = match (&gap.call, gap.cause) {
            (Some(call), _) => format!("the host was in {call}"),
            (None, IdleCause::Launching) => "the host was between calls".into(),
            (None, cause) => idle_while(cause).into(),
        };
        let ranges: Vec<_> = gap.ranges.iter().map(|name| style.short_name(name)).collect();
        let inside = if ranges.is_empty() {
            String::new()
        } else {
            format!(", inside {}", ranges.join(" > "))
        };
        let call = ended_by
            .call
            .as_ref()
            .zip(ended_by.thread)
            .map(|(call, thread)| format!(", launched by {call} on thread {thread}"));
        document.point(format!(
            "{} at {}{when}{place}: {part}{doing}{inside}",
            time(span.length_ns()),
            style.origin.at(span.start_ns)
        ));
        document.link(style.origin.at(span.start_ns), Target::Time { log: gap.log, span: *span });
        if let Some(call) = &gap.call {
            document.link(call, Target::Call(call.clone()));
        }
        for (short, name) in ranges.iter().zip(&gap.ranges) {
            document.link(short, Target::Range(name.clone()));
        }
        if let Some(location) = &gap.location {
            let state = gap.thread_state.and_then(code::state).map(|state| format!(", {state}"));
            document.detail(format!(
                "At {}{}",
                style.location(location),
                state.unwrap_or_default()
            ));
            document.link(style.location(location), Target::Code(location.clone()));
        }
        document.detail(format!(
            "The next operation was {} (id {}){}.",
            style.short_name(&ended_by.readable_name),
            ended_by.id,
            call.unwrap_or_default()
        ));
        document.link(style.short_name(&ended_by.readable_name), Target::Launch(ended_by.id));
    }
}
