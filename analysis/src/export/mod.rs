//! Writes a log in the formats of other tools, in memory that does not grow with its records.
//!
//! Each stretch of a [`Survey`] goes through the same [`View`](crate::View) as a report, and becomes `rows` for
//! the writers.

mod alignment;
mod kineto;
mod notices;
mod parquet;
mod perfetto;
mod projection;
mod rows;
#[cfg(test)]
mod tests;

pub use alignment::Alignment;
pub(crate) use alignment::Placement;
pub use perfetto::PerfettoTrace;

use crate::survey::Outline;
use crate::{Error, Filter, FilterCheck, Span, Survey};
use rows::{RowMaker, Rows};
use std::fs::File;
use std::io::{self, Write};

/// What to write of a log.
#[non_exhaustive]
pub struct Request<'a> {
    /// Its `step_range` must be that of the survey.
    pub filter: &'a Filter,
    /// Learns whether the filter fits.
    pub check: &'a mut FilterCheck,
    /// What a reader must know about the log, in words.
    pub warnings: &'a [String],
    /// When the first of all logs began to record.
    pub origin_ns: u64,
    /// For logs from several clocks. The origin and the filter's time are then on the common timeline.
    pub alignment: Option<&'a Alignment>,
}

impl<'a> Request<'a> {
    /// With no warnings, no origin and no alignment.
    pub fn new(filter: &'a Filter, check: &'a mut FilterCheck) -> Self {
        Self { filter, check, warnings: &[], origin_ns: 0, alignment: None }
    }
}

/// How many records were written.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Written {
    pub operations: u64,
    pub calls: u64,
    pub ranges: u64,
}

impl std::ops::AddAssign for Written {
    fn add_assign(&mut self, more: Self) {
        self.operations += more.operations;
        self.calls += more.calls;
        self.ranges += more.ranges;
    }
}

impl Survey {
    pub fn to_perfetto(
        self,
        trace: &mut PerfettoTrace<impl Write>,
        request: Request,
    ) -> Result<Written, Error> {
        self.write(request, |outline| trace.begin_process(outline))
    }

    /// Chrome trace JSON as torch.profiler writes it. Its times count from the last whole second before
    /// the origin.
    pub fn to_kineto(self, out: impl Write, rank: u32, request: Request) -> Result<Written, Error> {
        let Request { warnings, origin_ns, .. } = request;
        self.write(request, |outline| {
            kineto::Writer::begin(out, outline, rank, origin_ns, warnings)
        })
    }

    /// Asks for one file for each table, by the table's name.
    pub fn to_parquet(
        self,
        create: impl FnMut(&str) -> io::Result<File>,
        request: Request,
    ) -> Result<Written, Error> {
        self.write(request, |outline| parquet::Writer::begin(outline, create))
    }

    fn write<W: Writer>(
        self,
        request: Request,
        begin: impl FnOnce(&Outline) -> io::Result<W>,
    ) -> Result<Written, Error> {
        let Self { mut outline, rest } = self;
        let mut filter = request.filter.clone();
        if let Some(alignment) = request.alignment {
            let (info, whole) = (&outline.info, outline.info.recorded());
            let in_time =
                |placement: &Placement| request.filter.time.map(|time| placement.source_of(time));
            let steps =
                outline.steps.iter().filter(|it| filter.steps.is_some() && filter.picks_step(it));
            let by_time = alignment
                .placement(info, whole)
                .as_ref()
                .and_then(in_time)
                .map(|it| it.intersection(whole));
            let focus = steps.map(|step| step.span).reduce(Span::hull).or(by_time).unwrap_or(whole);
            outline.placement = alignment.placement(info, focus);
            filter.time = outline.placement.as_ref().and_then(in_time).or(filter.time);
        }
        request.check.add_outline(&outline, &filter);
        let mut stretches = rest.stretches(&outline, &filter)?;
        let mut writer = begin(&outline).map_err(Error::Unwritable)?;
        let (mut maker, mut written) = (RowMaker::new(&outline, &filter), Written::default());
        while let Some(stretch) = stretches.next(0)? {
            let take = |rows: &Rows| {
                written += rows.counts();
                writer.add(&outline, rows)
            };
            maker.with_rows(stretch, request.check, take).map_err(Error::Unwritable)?;
        }
        let ending = Ending {
            filter: &filter,
            warnings: request.warnings,
            origin_ns: request.origin_ns,
            extent: maker.extent,
        };
        writer.finish(&outline, &ending).map_err(Error::Unwritable)?;
        Ok(written)
    }
}

trait Writer {
    fn add(&mut self, outline: &Outline, rows: &Rows) -> io::Result<()>;
    fn finish(self, outline: &Outline, ending: &Ending) -> io::Result<()>;
}

/// What is known once all rows are written.
struct Ending<'a> {
    filter: &'a Filter,
    warnings: &'a [String],
    origin_ns: u64,
    /// From the first of their times to the last.
    extent: Option<Span>,
}
