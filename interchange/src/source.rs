//! Reads a log through the analysis, with the same filters as a report, and hands its rows to a [`Writer`].

pub(crate) use cuwake_analysis::IndexedLog;
pub(crate) use cuwake_analysis::rows::*;

use cuwake_analysis::{Alignment, Filter, FilterCheck, Placement, Span};
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The log could not be read.
    #[error(transparent)]
    Read(#[from] cuwake_analysis::Error),
    /// The export could not be written.
    #[error(transparent)]
    Write(#[from] io::Error),
}

/// Says which part of a log to export, and on which timeline.
#[non_exhaustive]
pub struct Request<'a> {
    pub filter: &'a Filter,
    /// Records whether the filter matched anything.
    pub check: &'a mut FilterCheck,
    /// The warnings about the log that the export should carry.
    pub warnings: &'a [String],
    /// When the first of all exported logs began to record.
    pub origin_ns: u64,
    /// Needed for logs from several clocks. The origin and the filter's time are then on the common timeline.
    pub alignment: Option<&'a Alignment>,
}

impl<'a> Request<'a> {
    /// A request with no warnings, no origin and no alignment.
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

/// What is known about the exported log before its first row is read.
pub(crate) struct Source<'a> {
    pub summary: &'a LogSummary,
    /// Its time is on the log's own clock.
    pub filter: Filter,
    /// Maps the log's times to the common timeline, if the export has one.
    pub placement: Option<Placement>,
    pub warnings: &'a [String],
    pub origin_ns: u64,
}

/// One format's encoder.
pub(crate) trait Writer {
    /// A timeline also gets what was already running at the start of the chosen time, cut to that time. Tables do not,
    /// so that those of adjoining periods add up.
    const IS_TIMELINE: bool = true;

    fn add(&mut self, source: &Source, rows: &Rows) -> io::Result<()>;

    /// `extent` runs from the first time in any row to the last.
    fn finish(self, source: &Source, extent: Option<Span>) -> io::Result<()>;
}

/// Writes one log with the writer that `begin` creates.
pub(crate) fn export<W: Writer>(
    log: IndexedLog,
    request: Request,
    begin: impl FnOnce(&Source) -> io::Result<W>,
) -> Result<Written, Error> {
    let source = Source::new(log.summary(), &request, W::IS_TIMELINE);
    let mut reader = RowReader::open(&log, &source.filter, request.check)?;
    let (mut writer, mut written) = (begin(&source)?, Written::default());
    let mut add = |rows: &Rows| {
        written.operations += rows.operations.len() as u64;
        written.calls += rows.calls.len() as u64;
        written.ranges += rows.ranges.len() as u64;
        writer.add(&source, rows)
    };
    while let Some(outcome) = reader.next_rows(&mut add)? {
        outcome?;
    }
    writer.finish(&source, reader.extent)?;
    Ok(written)
}

impl<'a> Source<'a> {
    fn new(summary: &'a LogSummary, request: &Request<'a>, is_timeline: bool) -> Self {
        let Request { filter, warnings, origin_ns, alignment, .. } = *request;
        let placement = alignment.and_then(|alignment| placement_of(summary, filter, alignment));
        let mut filter = filter.clone();
        filter.keeps_earlier = is_timeline;
        if let Some(placement) = &placement {
            filter.time = filter.time.map(|time| placement.source_of(time));
        }
        Self { summary, filter, placement, warnings, origin_ns }
    }

    /// The steps that pass the filter.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.summary.steps.iter().filter(|step| {
            self.filter.picks_step(step) && self.filter.is_in_time(Some(step.span.start_ns))
        })
    }

    /// Converts a span from the log's clock to the common timeline.
    #[inline]
    pub fn placed(&self, span: Span) -> Span {
        self.placement.as_ref().map_or(span, |placement| placement.place_span(span))
    }
}

/// Clocks drift, so the placement is made as accurate as it can be for the steps or the time that are exported.
fn placement_of(summary: &LogSummary, filter: &Filter, alignment: &Alignment) -> Option<Placement> {
    let whole = summary.info.recorded();
    let overall = alignment.placement(&summary.info, whole)?;
    let steps =
        summary.steps.iter().filter(|step| filter.steps.is_some() && filter.picks_step(step));
    let by_steps = steps.map(|step| step.span).reduce(Span::hull);
    let by_time = filter.time.map(|time| overall.source_of(time).intersection(whole));
    alignment.placement(&summary.info, by_steps.or(by_time).unwrap_or(whole))
}
