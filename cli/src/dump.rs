//! `cuwake dump`.

use crate::{caveats, input, text};
use anyhow::Result;
use cuwake_analysis::RangeJoiner;
use cuwake_format::Activity;
use serde::Serialize;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(Serialize)]
struct Line<Record> {
    #[serde(flatten)]
    record: Record,
    /// Which log the record is from, counted from 0.
    log: usize,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    provisional: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "log")]
struct Heading {
    path: String,
}

pub fn run(arguments: &input::Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let mut index = 0;
    input::read_each(&arguments.logs, |mut log| {
        write_lines(out, [Heading { path: log.info().path.display().to_string() }], index, false)?;
        let mut ranges = RangeJoiner::default();
        while let Some(batch) = log.next_batch()? {
            let is_nvtx = |activity: &Activity| {
                matches!(activity, Activity::Marker(_) | Activity::MarkerData(_))
            };
            write_lines(out, &batch.notes, index, false)?;
            write_lines(
                out,
                batch.activities.iter().filter(|activity| !is_nvtx(activity)),
                index,
                batch.provisional,
            )?;
            write_lines(out, ranges.add(batch), index, false)?;
        }
        write_lines(out, ranges.finish(), index, false)?;
        out.flush()?;
        caveats::with_path(&log.finish()?).for_each(text::tell);
        index += 1;
        Ok(())
    })
}

fn write_lines(
    out: &mut impl Write,
    records: impl IntoIterator<Item: Serialize>,
    log: usize,
    provisional: bool,
) -> io::Result<()> {
    records.into_iter().try_for_each(|record| {
        serde_json::to_writer(&mut *out, &Line { record, log, provisional })?;
        out.write_all(b"\n")
    })
}
