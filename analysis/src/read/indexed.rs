//! The streaming reader that all queries and exports use.

use super::chunks::{Chunk, ChunkIndex, ChunkReader, Contents, IndexBuilder, LOOKBACK_NS};
use super::correlation::Unwrappers;
use super::detected_steps::StepDetector;
use super::error::Error;
use super::files::LogFiles;
use super::info::Info;
use super::log::{Log, Rereader};
use super::nvtx::{NvtxEvent, RangeJoiner};
use super::samples::Samples;
use super::selection::Selection;
use super::steps::Step;
use super::summary::{LogSummary, SummaryBuilder};
use super::trace::{Joiner, Trace};
use crate::span::Span;
use std::io::Read;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::thread;

/// An idle gap is carried over whole if it has no more calls than a chunk has records, or than this.
const MIN_GAP_CALLS: usize = 500;
/// Chunks differ in size, so with a shorter queue between them two threads would often wait for each other.
const QUEUED_CHUNKS: usize = 6;

/// How to read a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The number of the log among those given, from 0. It is part of the [ids](crate::operation_id) of operations.
    pub number: usize,
    pub selection: Selection,
    /// The name of the ranges that are the steps.
    pub step_range: Option<String>,
    /// A log without marked steps is searched for its main loop if it has at most so many calls. That takes one more pass.
    pub max_calls_to_detect: u64,
    /// About how many records a chunk holds. The memory of every query is in proportion to it.
    pub chunk_records: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            number: 0,
            selection: Selection::default(),
            step_range: None,
            max_calls_to_detect: u64::MAX,
            chunk_records: 1 << 16,
        }
    }
}

/// A log that has had a quick first pass, and can now be read chunk by chunk any number of times. Whatever its
/// process writes after it is opened is left out.
pub struct IndexedLog {
    summary: Arc<LogSummary>,
    index: ChunkIndex,
    rereader: Rereader,
    pub(crate) chunk_records: usize,
}

/// What a query needs from one pass over a log.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pass {
    /// If set, the traces may lack whatever is not needed to analyse this period.
    pub time: Option<Span>,
    /// Whether each trace repeats the operations of the previous one that are still running, and its calls during
    /// idle gaps that have not ended. A query that follows a device through time needs them.
    pub carries_over: bool,
}

impl IndexedLog {
    pub fn open(files: &LogFiles, options: &ReadOptions) -> Result<Self, Error> {
        Self::open_through(files, options, |source| source)
    }

    /// Reads through a wrapper around the files' bytes, such as one that shows progress. It is made for each pass.
    pub fn open_through<R: Read + 'static>(
        files: &LogFiles,
        options: &ReadOptions,
        wrap: impl Fn(Box<dyn Read>) -> R + 'static,
    ) -> Result<Self, Error> {
        let &ReadOptions {
            number,
            ref selection,
            ref step_range,
            max_calls_to_detect,
            chunk_records,
        } = options;
        let (log, rereader) = Log::open_rereadable(files, wrap)?;
        let mut log = log.select(selection.clone());
        let mut summary = SummaryBuilder::new(number, step_range.clone());
        let mut index = IndexBuilder::new(chunk_records);
        let (mut unwrappers, mut joiner) = (Unwrappers::default(), RangeJoiner::default());
        while let Some(block) = log.next_packed_block()? {
            index.follow_segments(&block, &unwrappers);
            let mut contents = Contents::of(&block, &mut unwrappers, number);
            summary.add(&block);
            for nvtx in NvtxEvent::selected(joiner.add(block.batch), block.info) {
                summary.add_nvtx(&nvtx);
                index.add_nvtx(nvtx);
            }
            Samples::of(&block).into_iter().for_each(|samples| index.add_samples(samples));
            index.add_details(contents.details(&block));
            if index.has_late_records(&contents) {
                contents.unpack(&mut log)?;
            }
            index.add(contents, log.info());
        }
        let info = log.finish()?;
        for nvtx in NvtxEvent::selected(joiner.finish(), &info) {
            summary.add_nvtx(&nvtx);
            index.add_nvtx(nvtx);
        }
        let (summary, index) = (summary.finish(info).into(), index.finish());
        let mut log = Self { summary, index, rereader, chunk_records };
        if step_range.is_none()
            && log.summary.steps.is_empty()
            && (1..=max_calls_to_detect).contains(&log.info().count("call"))
        {
            let mut steps = log.detect_steps()?;
            let unrecorded = log.info().spans_unrecorded();
            steps.retain(|step| !unrecorded.overlaps(step.span));
            Arc::get_mut(&mut log.summary).expect("the pass has ended").steps = steps;
        }
        Ok(log)
    }

    /// Decoding takes about as long as joining and detecting together, so those two share the second thread.
    fn detect_steps(&self) -> Result<Vec<Step>, Error> {
        let mut chunks =
            ChunkReader::open(&self.rereader, &self.index, &self.summary, None)?.with_only_rows();
        let (mut joiner, mut detector) = (Joiner::new(&self.summary), StepDetector::default());
        self.pipe(
            || chunks.next(0),
            |chunk| {
                detector.add(&joiner.join(&chunk));
                ControlFlow::Continue(())
            },
        )?;
        Ok(detector.finish(self.info().condition.ended_cleanly))
    }

    pub fn info(&self) -> &Info {
        &self.summary.info
    }

    pub fn summary(&self) -> &Arc<LogSummary> {
        &self.summary
    }

    /// Starts a pass. It yields at least one trace.
    pub(crate) fn traces(&self, pass: Pass) -> Result<TraceReader<'_>, Error> {
        Ok(TraceReader {
            chunks: ChunkReader::open(&self.rereader, &self.index, &self.summary, pass.time)?,
            joiner: Joiner::new(&self.summary),
            carries_over: pass.carries_over,
            max_gap_calls: self.chunk_records.max(MIN_GAP_CALLS),
            device_error_ns: 0,
        })
    }

    /// Makes a pass, and calls `take` on a second thread while the next trace is read.
    pub(crate) fn for_each_trace(
        &self,
        pass: Pass,
        mut take: impl FnMut(Trace) + Send,
    ) -> Result<(), Error> {
        self.try_for_each_trace(pass, |trace| {
            take(trace);
            ControlFlow::Continue(())
        })
    }

    /// The same for a query that can stop before the end of the log.
    pub(crate) fn try_for_each_trace(
        &self,
        pass: Pass,
        take: impl FnMut(Trace) -> ControlFlow<()> + Send,
    ) -> Result<(), Error> {
        let mut traces = self.traces(pass)?;
        self.pipe(|| Ok(traces.next()?.map(|(trace, _)| trace)), take)
    }

    /// Hands what `next` makes of each chunk to `take`, which runs on a second thread if there are several.
    fn pipe<T: Send>(
        &self,
        mut next: impl FnMut() -> Result<Option<T>, Error>,
        take: impl FnMut(T) -> ControlFlow<()> + Send,
    ) -> Result<(), Error> {
        if self.index.chunks() == 1 {
            return next().map(|only| _ = only.map(take));
        }
        let (sender, receiver) = mpsc::sync_channel(QUEUED_CHUNKS);
        thread::scope(move |scope| {
            scope.spawn(move || receiver.into_iter().try_for_each(take));
            while next()?.is_some_and(|it| sender.send(it).is_ok()) {}
            Ok(())
        })
    }

    #[cfg(test)]
    pub(crate) fn late_rows(&self) -> usize {
        self.index.late_rows()
    }
}

/// One pass over a log.
pub(crate) struct TraceReader<'a> {
    chunks: ChunkReader<'a>,
    joiner: Joiner<'a>,
    carries_over: bool,
    max_gap_calls: usize,
    device_error_ns: u64,
}

impl TraceReader<'_> {
    /// Returns the next trace, and the chunk that it was joined from.
    pub fn next(&mut self) -> Result<Option<(Trace, Chunk)>, Error> {
        // A chunk has more new records than carried ones, which keeps the time in proportion to the log.
        let Some(chunk) = self.chunks.next(self.joiner.next.records())? else { return Ok(None) };
        let mut trace = self.joiner.join(&chunk);
        self.device_error_ns = trace.own_device_error_ns().max(self.device_error_ns);
        trace.device_error_ns = self.device_error_ns;
        if !self.carries_over {
            self.joiner.next.carry_open_ranges(&trace, |_| chunk.span.end_ns);
            return Ok(Some((trace, chunk)));
        }
        let (gap_ns, now_ns) = (trace.first_open_gap_ns(), trace.device_span.end_ns);
        if trace.calls_in(Span::new(gap_ns, now_ns)).len() > self.max_gap_calls {
            trace.drops_calls_before_ns = Some(now_ns.saturating_sub(LOOKBACK_NS));
        }
        self.joiner.next.carry(
            &trace,
            trace.drops_calls_before_ns.unwrap_or(gap_ns.saturating_sub(LOOKBACK_NS)),
        );
        Ok(Some((trace, chunk)))
    }
}
