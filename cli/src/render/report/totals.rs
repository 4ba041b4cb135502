//! The tables of kernels, copies, memsets, graphs, launches, timers and calls.

use crate::render::document::{Document, Target};
use crate::render::style::Style;
use crate::render::text::{self, duration, number, share};
use cuwake_analysis::names::{self, UNNAMED};
use cuwake_analysis::{CopyRow, KernelRow, Launch, Report, Stages, Times};
use cuwake_format::Memory;
use std::cmp::Reverse;

/// One line of a table: its times, the cells that follow them, and what it leads to.
struct Row<'a>(&'a Times, Vec<String>, Option<Target>);

const ON_DEVICE: &str = "on the device, summed over streams";

fn kernel_label(row: &KernelRow, style: &Style) -> String {
    style.kernel(row.readable_name.as_deref().unwrap_or(UNNAMED))
}

fn kernel_target(row: &KernelRow) -> Option<Target> {
    row.readable_name.clone().map(Target::Operation)
}

fn copy_target(row: &CopyRow) -> Option<Target> {
    Some(Target::Operation(names::of_copy(row.direction)))
}

fn memset_target() -> Option<Target> {
    Some(Target::Operation("memset".into()))
}

/// Names the kind of memory only where the direction does not imply it.
fn copy_label(row: &CopyRow) -> String {
    let label = match (row.source, row.destination) {
        (Memory::DEVICE, Memory::DEVICE) => row.direction.to_string(),
        (Memory::DEVICE, host @ (Memory::PAGEABLE | Memory::PINNED))
        | (host @ (Memory::PAGEABLE | Memory::PINNED), Memory::DEVICE) => {
            format!("{} ({host})", row.direction)
        }
        (source, destination) => format!("{} ({source} to {destination})", row.direction),
    };
    label.replace('_', " ")
}

pub fn add_operations(document: &mut Document, report: &Report, style: &Style) {
    let kernels = report
        .kernels
        .iter()
        .map(|row| Row(&row.times.device, vec![kernel_label(row, style)], kernel_target(row)));
    add_table(document, ["Kernels", ON_DEVICE], &["kernel"], kernels, style);
    let copies = report.copies.iter().map(|row| {
        let rate = row
            .bytes_per_second
            .map_or("-".into(), |rate| format!("{}/s", indicatif::DecimalBytes(rate)));
        Row(
            &row.times.device,
            vec![text::bytes(row.bytes), rate, copy_label(row)],
            copy_target(row),
        )
    });
    add_table(document, ["Copies", ON_DEVICE], &["bytes", "bandwidth", "direction"], copies, style);
    let memsets = report.memsets.iter().map(|row| {
        Row(
            &row.times.device,
            vec![text::bytes(row.bytes), row.memory.to_string()],
            memset_target(),
        )
    });
    add_table(document, ["Memsets", ON_DEVICE], &["bytes", "memory"], memsets, style);
    let graphs = report.graphs.iter().map(|row| {
        let label = style.in_log(row.log, format_args!("graph {}", row.graph));
        Row(
            &row.times.device,
            vec![text::time(row.busy_ns), number(row.operations), label],
            Some(Target::Process(row.log)),
        )
    });
    add_table(
        document,
        ["Graph replays", "from the first node to the last"],
        &["busy", "operations", "graph"],
        graphs,
        style,
    );
}

pub fn add_stages(document: &mut Document, report: &Report, style: &Style) {
    let kernels =
        report.kernels.iter().map(|row| (&row.times, kernel_label(row, style), kernel_target(row)));
    let copies = report
        .copies
        .iter()
        .map(|row| (&row.times, format!("copy {}", copy_label(row)), copy_target(row)));
    let memsets = report
        .memsets
        .iter()
        .map(|row| (&row.times, format!("memset ({})", row.memory), memset_target()));
    let graphs = report
        .graphs
        .iter()
        .map(|row| (&row.times, style.in_log(row.log, format_args!("graph {}", row.graph)), None));
    let all = kernels.chain(copies).chain(memsets).chain(graphs);
    let mut launched: Vec<_> = all.filter(|(times, ..)| times.call.count > 0).collect();
    if launched.is_empty() {
        return;
    }
    launched.sort_by_key(|(times, ..)| Reverse(times.device.total_ns.max(times.call.total_ns)));
    document.heading(
        "Launches",
        "median time in the call on the host, waiting in the queue, and running on the device",
    );
    let rows = launched.iter().take(style.few_rows).map(
        |(Stages { call, queue, device, .. }, label, _)| {
            let times =
                [call.median_ns, queue.median_ns, queue.p99_ns, device.median_ns].map(duration);
            [number(call.count)].into_iter().chain(times).chain([label.clone()]).collect()
        },
    );
    document.table(&["count", "call", "queue", "queue p99", "device", "operation"], rows);
    document.link_rows(launched.iter().map(|it| it.2.clone()));
    document.more(launched.len(), style.few_rows);
}

pub fn add_launches(document: &mut Document, launches: &[Launch], count: u64, style: &Style) {
    document.heading("Individual launches", "in launch order");
    let rows = launches.iter().take(style.many_rows).map(|launch| {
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
    document.link_rows(launches.iter().map(|it| Some(Target::Launch(it.id))));
    document.more(count as usize, style.many_rows);
}

pub fn add_timers_and_calls(document: &mut Document, report: &Report, style: &Style) {
    let timers = report.timers.iter().map(|row| {
        let [shortest, longest] = [row.delay_min_ns, row.delay_max_ns]
            .map(|total| duration(total.checked_div(row.times.count)));
        let name = row.name.as_ref().map_or(UNNAMED.into(), |name| name.to_text());
        let outside = if row.in_window { "" } else { " (outside capture windows)" };
        Row(&row.times, vec![format!("{shortest} to {longest}"), format!("{name}{outside}")], None)
    });
    add_table(
        document,
        ["Timers", "in their streams, including idle time"],
        &["mean delay", "timer"],
        timers,
        style,
    );
    // A trace has no return codes.
    let is_imported = report.logs.iter().any(|it| it.is_imported());
    let failed = |count| if is_imported && count == 0 { "-".into() } else { number(count) };
    let calls = report.calls.iter().map(|row| {
        Row(
            &row.times,
            vec![failed(row.failed), row.readable_name.as_deref().unwrap_or(UNNAMED).into()],
            row.readable_name.clone().map(Target::Call),
        )
    });
    let on_host =
        "on the host, summed over threads; a launch call does not include its kernel's run time";
    add_table(document, ["Calls", on_host], &["failed", "call"], calls, style);
}

fn add_table<'a>(
    document: &mut Document,
    [title, place]: [&str; 2],
    last_columns: &[&'static str],
    rows: impl Iterator<Item = Row<'a>>,
    style: &Style,
) {
    let rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return;
    }
    let timed_total = |rows: &[Row]| {
        rows.iter().filter_map(|row| row.0.timed_total_ns()).reduce(u64::saturating_add)
    };
    let total_ns = timed_total(&rows);
    let taking =
        total_ns.map_or("all untimed".into(), |_| format!("taking {} {place}", duration(total_ns)));
    document.heading(
        title,
        format!("{}, {taking}", number(text::sum(rows.iter().map(|row| row.0.count)))),
    );

    let (shown, rest) = rows.split_at(style.rows.min(rows.len()));
    let cells = shown.iter().map(|Row(times, last, _)| {
        let untimed = if times.untimed > 0 {
            format!(" ({} untimed)", number(times.untimed))
        } else {
            String::new()
        };
        let first = [
            duration(times.timed_total_ns()),
            times
                .timed_total_ns()
                .zip(total_ns)
                .map_or("-".into(), |(own, total)| share(own, total)),
            number(times.count) + &untimed,
        ];
        [&first, &[times.median_ns, times.p99_ns, times.max_ns].map(duration), &last[..]].concat()
    });
    document.table(
        &[&["total", "share", "count", "median", "p99", "max"], last_columns].concat(),
        cells,
    );
    document.link_rows(shown.iter().map(|row| row.2.clone()));
    if !rest.is_empty() {
        document.line(format!(
            " and {} more, taking {} (--top N shows them)",
            rest.len(),
            duration(timed_total(rest))
        ));
    }
}
