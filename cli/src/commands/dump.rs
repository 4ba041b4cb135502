//! `cuwake dump`.

use crate::input::{self, windows::check_found};
use crate::render::{text, warnings, windows};
use anyhow::Result;
use cuwake_analysis::{CallMatcher, Info, Log, Nvtx, RangeJoiner, operation_id};
use cuwake_format::{Activity, Frame, StackId};
use serde::Serialize;
use std::collections::HashSet;
use std::io::{self, Write};
use std::ops::Not;
use std::process::ExitCode;

#[derive(Serialize)]
struct Line<Record> {
    #[serde(flatten)]
    record: Record,
    #[serde(flatten)]
    place: Place,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Place {
    /// The id of an operation, which `cuwake order` accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    /// Which log the record is from, counted from 0.
    log: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<u32>,
    #[serde(skip_serializing_if = "Not::not")]
    provisional: bool,
    #[serde(skip_serializing_if = "Not::not")]
    without_call: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "log")]
struct Heading {
    path: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "warning")]
struct Warning {
    message: String,
}

/// It comes before the first record that has its id.
#[derive(Serialize)]
#[serde(tag = "kind", rename = "stack")]
struct StackLine<'a> {
    stack: StackId,
    frames: Vec<&'a Frame>,
}

pub fn run(arguments: &input::Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let (selection, mut infos) = (arguments.windows.selection(), Vec::new());
    let chosen = arguments.choose_run()?;
    let skimmed = input::find(&chosen.paths)
        .0
        .into_iter()
        .filter_map(|files| input::reopen(&files)?.read_metadata().ok());
    let skimmed: Vec<_> = skimmed.collect();
    warnings::print_losses(&skimmed);
    let printed: HashSet<_> = skimmed.iter().flat_map(warnings::losses_with_path).collect();
    let status = input::read_each(&chosen.paths, &selection, |log, _| {
        let info = write_log(out, log, Place { log: infos.len(), ..Place::default() })?;
        out.flush()?;
        warnings::with_path(&info)
            .filter(|warning| !printed.contains(warning))
            .for_each(text::print_message);
        infos.push(info);
        Ok(())
    })?;
    if arguments.format.json {
        for message in warnings::all(&infos).chain(chosen.warning) {
            serde_json::to_writer(&mut *out, &Warning { message }).map_err(io::Error::from)?;
            writeln!(out)?;
        }
    }
    check_found(&selection, &infos)?;
    windows::warmup_left_out(&selection, &infos).into_iter().for_each(text::print_message);
    Ok(status)
}

fn write_log(out: &mut impl Write, mut log: Log, in_log: Place) -> Result<Info> {
    write_line(out, Heading { path: log.info().path.display().to_string() }, in_log)?;
    let (mut ranges, mut matcher) = (RangeJoiner::default(), CallMatcher::default());
    let mut stacks = HashSet::new();
    while let Some(block) = log.next_block()? {
        let place =
            Place { window: block.batch.window, provisional: block.batch.provisional, ..in_log };
        block.metadata().try_for_each(|it| write_line(out, it, in_log))?;
        matcher
            .add_calls(&block)
            .into_iter()
            .try_for_each(|(operation, place)| write_line(out, operation, place))?;
        for stack in
            block.activities().filter_map(Activity::stack).filter(|it| stacks.insert(it.id()))
        {
            let frames = stack.frames().iter().map(AsRef::as_ref).collect();
            write_line(out, StackLine { stack: stack.id(), frames }, in_log)?;
        }
        let mut ids = operation_id(place.log, block.operations_before())..;
        for activity in block.activities() {
            let place = Place { id: activity.operation().and_then(|_| ids.next()), ..place };
            match activity {
                Activity::Marker(_) | Activity::MarkerData(_) => {}
                _ if activity.is_setup() => write_line(out, activity, in_log)?,
                _ if matcher.hold(&block, activity, || (activity.clone(), place)) => {}
                _ => write_line(out, activity, place)?,
            }
        }
        write_ranges(out, ranges.add(block.batch), block.info, in_log)?;
    }
    let info = log.finish()?;
    write_ranges(out, ranges.finish(), &info, in_log)?;
    for (operation, place) in matcher.unmatched() {
        write_line(out, operation, Place { without_call: true, ..place })?;
    }
    Ok(info)
}

/// A range can end in a later capture window than the one it belongs to, so ranges are filtered
/// only after their start and end have been joined.
fn write_ranges(
    out: &mut impl Write,
    ranges: Vec<Nvtx>,
    info: &Info,
    place: Place,
) -> io::Result<()> {
    ranges
        .iter()
        .filter(|range| info.selects(range.window()))
        .try_for_each(|range| write_line(out, range, place))
}

fn write_line(out: &mut impl Write, record: impl Serialize, place: Place) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &Line { record, place })?;
    out.write_all(b"\n")
}
