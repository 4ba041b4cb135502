//! `cuwake report`.

use crate::text::{self, counted, duration, number};
use crate::{caveats, input, pending, windows};
use anyhow::Result;
use cuwake_analysis::{CopyRow, Fault, Pending, Report, Selection, Suspect, Tally, Times, names};
use cuwake_format::{Memory, Trigger};
use serde::Serialize;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: input::Arguments,
    /// How many rows each table shows; JSON always has them all
    #[arg(
        long,
        env = "CUWAKE_TOP",
        hide_env_values = true,
        value_name = "N",
        default_value_t = USUAL_ROWS, value_parser = row_count
    )]
    top: usize,
    #[command(flatten)]
    names: input::Names,
}

const USUAL_ROWS: usize = 15;

fn row_count(value: &str) -> Result<usize, &'static str> {
    match value.trim() {
        "" => Ok(USUAL_ROWS),
        number => number.parse().map_err(|_| "--top and CUWAKE_TOP take a number of rows"),
    }
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    report: &'a Report,
    faults: Vec<Faulted<'a>>,
}

#[derive(Serialize)]
struct Faulted<'a> {
    path: String,
    #[serde(flatten)]
    fault: &'a Option<Fault>,
    suspects: &'a [Suspect],
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let (selection, mut tally) = (arguments.input.windows.selection(), Tally::default());
    let mut faulted = Vec::new();
    let status = input::read_each(&arguments.input.logs, &selection, |mut log, files| {
        while let Some(part) = log.next_part()? {
            tally.add(&part);
        }
        let info = log.finish()?;
        let again = info.fault.as_ref().and_then(|_| input::reopen(files));
        faulted.extend(again.map(Pending::of).transpose()?);
        tally.end_log(info);
        Ok(())
    })?;
    let report = tally.finish();
    windows::check_found(&selection, &report.logs)?;
    if arguments.input.format.json {
        caveats::tell_losses(&report.logs);
        let faults = faulted.iter().map(|Pending { info, suspects, .. }| Faulted {
            path: info.path.display().to_string(),
            fault: &info.fault,
            suspects,
        });
        text::write_json(out, &Json { report: &report, faults: faults.collect() })?;
    } else if !report.logs.is_empty() {
        write_summary(out, &report, &selection)?;
        for log in &faulted {
            writeln!(out, "\nDevice fault in {}", text::plain(log.info.path.display()))?;
            pending::write_suspects(out, log, arguments.top, arguments.names.full_names)?;
        }
        write_tables(out, &report, arguments)?;
    }
    Ok(status)
}

fn write_summary(out: &mut impl Write, report: &Report, selection: &Selection) -> io::Result<()> {
    caveats::write_warnings(out, caveats::losses_first(&report.logs))?;
    if let Some(mixture) = caveats::mixture(&report.logs) {
        writeln!(out, "warning: {mixture}, and are added together")?;
    }
    let calls = match report.operations_without_call {
        _ if report.operations == 0 => String::new(),
        None => "; level gpu records no calls".into(),
        Some(0) => "; none lacks its call".into(),
        Some(count) if report.logs.iter().all(caveats::is_whole) => {
            format!("; {} whose call fell outside the capture", number(count))
        }
        Some(count) => {
            format!("; {} whose call fell outside the capture or was lost", number(count))
        }
    };
    let read: Vec<_> = report.logs.iter().flat_map(|log| &log.windows).collect();
    let is_whole_run = !read.is_empty()
        && read.iter().all(|info| info.window.trigger == Trigger::Run)
        && report.logs.iter().all(|log| log.windows_left_out.is_empty());
    let windows = if is_whole_run {
        String::new()
    } else {
        counted(read.len() as u64, "window", "windows") + " of "
    };
    let processes = counted(report.logs.len() as u64, "process", "processes");
    writeln!(
        out,
        "{} in {windows}{processes}{calls}",
        counted(report.operations, "operation", "operations")
    )?;
    windows::warmup_left_out(selection, &report.logs)
        .iter()
        .try_for_each(|note| writeln!(out, "{note}"))
}

/// One line of a table: its times, one more number if the table has a column for it, and its label.
struct Row<'a>(&'a Times, Option<String>, String);

fn write_tables(out: &mut impl Write, report: &Report, arguments: &Arguments) -> io::Result<()> {
    let unnamed = || "(unnamed)".to_owned();
    let kernels = report.kernels.iter().map(|row| {
        let name = row.readable_name.clone().unwrap_or_else(unnamed);
        Row(
            &row.times,
            None,
            if arguments.names.full_names { name } else { names::shortened(&name) },
        )
    });
    let copies = report
        .copies
        .iter()
        .map(|row| Row(&row.times, Some(text::bytes(row.bytes)), copy_label(row)));
    let memsets = report
        .memsets
        .iter()
        .map(|row| Row(&row.times, Some(text::bytes(row.bytes)), row.memory.to_string()));
    let calls = report.calls.iter().map(|row| {
        Row(&row.times, Some(number(row.failed)), row.readable_name.clone().unwrap_or_else(unnamed))
    });

    let timers = report.timers.iter().map(|row| {
        let [shortest, longest] = [row.delay_min_ns, row.delay_max_ns]
            .map(|total| duration(total.checked_div(row.times.count)));
        let name = row.name.as_ref().map_or_else(unnamed, |name| name.to_text().into());
        Row(
            &row.times,
            Some(format!("{shortest} to {longest}")),
            if row.in_window { name } else { name + " (outside windows)" },
        )
    });

    const ON_DEVICE: &str = "on the device, summed over streams";
    write_table(out, ["Kernels", ON_DEVICE], &["kernel"], kernels.collect(), arguments)?;
    write_table(out, ["Copies", ON_DEVICE], &["bytes", "direction"], copies.collect(), arguments)?;
    write_table(out, ["Memsets", ON_DEVICE], &["bytes", "memory"], memsets.collect(), arguments)?;
    let in_streams = "in their streams, idle time included";
    write_table(
        out,
        ["Timers", in_streams],
        &["mean delay", "timer"],
        timers.collect(),
        arguments,
    )?;
    let on_host = "on the host, summed over threads; a launch's time is not its kernel's";
    write_table(out, ["Calls", on_host], &["failed", "call"], calls.collect(), arguments)
}

/// Names the memory only where the direction does not already tell it.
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

fn write_table(
    out: &mut impl Write,
    [title, place]: [&str; 2],
    last_columns: &[&str],
    rows: Vec<Row>,
    arguments: &Arguments,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let sum = |rows: &[Row], part: fn(&Times) -> u64| {
        rows.iter().fold(0u64, |sum, row| sum.saturating_add(part(row.0)))
    };
    let timed_total = |rows: &[Row]| {
        rows.iter().any(|row| row.0.max_ns.is_some()).then(|| sum(rows, |times| times.total_ns))
    };
    let total_ns = timed_total(&rows);
    let taking =
        total_ns.map_or("all untimed".into(), |_| format!("taking {} {place}", duration(total_ns)));
    writeln!(out, "\n{title}: {}, {taking}", number(sum(&rows, |times| times.count)))?;

    let (shown, rest) = rows.split_at(arguments.top.min(rows.len()));
    let cells = shown.iter().map(|row @ Row(times, extra, label)| {
        let own_ns = timed_total(std::slice::from_ref(row));
        let share = own_ns
            .zip(total_ns)
            .map(|(own, total)| format!("{:.1}%", 100.0 * own as f64 / total.max(1) as f64));
        let untimed = if times.untimed > 0 {
            format!(" ({} untimed)", number(times.untimed))
        } else {
            String::new()
        };
        let numbers = [
            duration(own_ns),
            share.unwrap_or_else(|| "-".into()),
            number(times.count) + &untimed,
            duration(times.mean_ns()),
            duration(times.max_ns),
        ];
        numbers.into_iter().chain(extra.clone()).chain([label.clone()]).collect()
    });
    let header = [&["total", "share", "count", "mean", "max"], last_columns].concat();
    write!(out, "{}", text::table(&header, cells, arguments.names.full_names))?;
    if !rest.is_empty() {
        writeln!(
            out,
            " and {} more, taking {} (--top N shows them)",
            rest.len(),
            duration(timed_total(rest))
        )?;
    }
    Ok(())
}
