//! A pass over a log that follows its index and yields the chunks.

use super::contents::{Contents, Detail};
use super::index::{Boundary, ChunkIndex, Earliest};
use super::seek::Seek;
use crate::read::correlation::Unwrappers;
use crate::read::error::Error;
use crate::read::log::{Log, Rereader};
use crate::read::nvtx::{Nvtx, NvtxEvent, RangeJoiner};
use crate::read::row_block::RowBlock;
use crate::read::samples::Samples;
use crate::read::summary::LogSummary;
use crate::span::Span;
use cuwake_format::Stack;
use foldhash::HashSet;
use std::collections::BTreeSet;
use std::mem;

/// The calls, ranges and marks that start in a span of the host's time, and all records that belong to those calls.
#[derive(Default)]
pub(crate) struct Chunk {
    pub blocks: Vec<RowBlock>,
    pub details: Vec<Detail>,
    /// [Sorted](NvtxEvent::order) by their start.
    pub nvtx: Vec<NvtxEvent>,
    pub samples: Vec<Samples<Stack>>,
    /// That of the last chunk ends at `u64::MAX`.
    pub span: Span,
    /// No call or operation of a later chunk starts before this time.
    pub complete_until_ns: u64,
    earliest: Earliest,
}

impl Chunk {
    fn records(&self) -> usize {
        self.blocks.iter().map(RowBlock::len).sum::<usize>()
            + self.details.len()
            + self.nvtx.len()
            + self.samples.len()
    }

    fn add_block(&mut self, block: RowBlock) {
        self.earliest = self.earliest.and(Earliest::of(&block));
        self.blocks.push(block);
    }

    fn append(&mut self, mut later: Self) {
        if self.blocks.is_empty() && self.records() == 0 {
            return *self = later;
        }
        self.blocks.append(&mut later.blocks);
        self.details.append(&mut later.details);
        self.nvtx.append(&mut later.nvtx);
        self.samples.append(&mut later.samples);
        self.earliest = self.earliest.and(later.earliest);
    }

    /// Correlation ids are not exactly in the order of time. A call that starts after the end is moved to the next
    /// chunk, with its records.
    fn split_off(&mut self, end_ns: u64) -> Self {
        let calls_from = |start_ns: u64| {
            let blocks = self.blocks.iter().filter(move |it| it.call_starts_ns[1] >= start_ns);
            blocks.flat_map(|block| block.calls.iter().map(move |row| (block, row)))
        };
        let too_late = calls_from(end_ns).filter(|(_, row)| row.start_ns >= end_ns);
        let mut beyond: HashSet<_> = too_late.map(|(block, row)| block.key_of(row)).collect();
        let mut later = Self::default();
        if !beyond.is_empty() {
            // A nested call stays with its outer one.
            let in_time = calls_from(0).filter(|(_, row)| row.start_ns < end_ns);
            in_time.for_each(|(block, row)| _ = beyond.remove(&block.key_of(row)));
            let blocks =
                self.blocks.iter_mut().filter_map(|it| it.extract(|key| beyond.contains(&key)));
            blocks.for_each(|block| later.add_block(block));
            let is_beyond =
                |detail: &mut Detail| detail.key.is_some_and(|key| beyond.contains(&key));
            later.details.extend(self.details.extract_if(.., is_beyond));
        }
        later.nvtx.extend(self.nvtx.extract_if(.., |it| it.host.span.start_ns >= end_ns));
        later.samples.extend(self.samples.extract_if(.., |it| it.span.start_ns >= end_ns));
        later
    }
}

pub(in crate::read) struct ChunkReader<'a> {
    log: Log,
    summary: &'a LogSummary,
    boundaries: &'a [Boundary],
    /// For each chunk, the earliest times in the blocks that have not been read when the chunk before it ends.
    unread: &'a [Earliest],
    seek: Option<Seek>,
    unwrappers: Unwrappers,
    joiner: RangeJoiner,
    position: u64,
    /// The chunks as they fill up: one for each boundary, and the last.
    pending: Vec<Chunk>,
    /// Which of those have calls or operations.
    filled: BTreeSet<usize>,
    /// How many of those have been yielded.
    passed: usize,
    start_ns: u64,
    has_only_rows: bool,
}

impl<'a> ChunkReader<'a> {
    /// With a `time`, the chunks may lack whatever is not needed to analyse that period.
    pub fn open(
        rereader: &Rereader,
        index: &'a ChunkIndex,
        summary: &'a LogSummary,
        time: Option<Span>,
    ) -> Result<Self, Error> {
        let seek = time.map(|time| Seek::of(index, summary, time));
        let start = seek.as_ref().and_then(|seek| seek.start.as_ref());
        let mut reader = Self {
            log: rereader.open(&summary.info, start.map(|it| (it.bookmark, it.operations)))?,
            summary,
            boundaries: &index.boundaries,
            unread: &index.earliest,
            unwrappers: start.map(|it| it.unwrappers.clone()).unwrap_or_default(),
            seek,
            joiner: RangeJoiner::default(),
            position: 0,
            pending: index.earliest.iter().map(|_| Chunk::default()).collect(),
            filled: BTreeSet::new(),
            passed: 0,
            start_ns: 0,
            has_only_rows: false,
        };
        index.late_blocks.iter().for_each(|block| reader.place_block(block.clone()));
        index.late_details.iter().for_each(|detail| reader.place_detail(detail.clone()));
        index.late_nvtx.iter().for_each(|nvtx| reader.place_nvtx(nvtx.clone()));
        index.late_samples.iter().for_each(|samples| reader.place_samples(samples.clone()));
        Ok(reader)
    }

    /// For a pass that needs only the calls and operations. It saves most of the work on the other records.
    pub fn with_only_rows(mut self) -> Self {
        self.log.skip_ranges_and_samples();
        Self { has_only_rows: true, ..self }
    }

    /// The chunk has more than this many records, unless it is the last.
    pub fn next(&mut self, records: usize) -> Result<Option<Chunk>, Error> {
        let mut chunk = Chunk::default();
        while self.passed < self.pending.len() {
            let is_at_boundary = self.read_to_boundary()?;
            let end = if is_at_boundary { self.passed + 1 } else { self.pending.len() };
            self.pending[self.passed..end].iter_mut().for_each(|it| chunk.append(mem::take(it)));
            self.passed = end;
            if !is_at_boundary {
                return Ok(Some(self.end(chunk, u64::MAX)));
            }
            let end_ns = self.earliest_to_come().call_ns.min(self.boundaries[end - 1].time_ns);
            // After the clock is set back, the end does not advance for a while.
            if chunk.records() > records && end_ns > self.start_ns {
                let mut later = chunk.split_off(end_ns);
                later.append(mem::take(&mut self.pending[end]));
                self.pending[end] = later;
                self.filled.insert(end);
                return Ok(Some(self.end(chunk, end_ns)));
            }
        }
        Ok(None)
    }

    fn earliest_to_come(&self) -> Earliest {
        let pending = self.filled.range(self.passed..).map(|&place| self.pending[place].earliest);
        pending
            .chain(self.unread.get(self.passed).copied())
            .fold(Earliest::default(), Earliest::and)
    }

    fn end(&mut self, mut chunk: Chunk, end_ns: u64) -> Chunk {
        let span = Span::new(mem::replace(&mut self.start_ns, end_ns), end_ns);
        chunk.nvtx.sort_by_key(NvtxEvent::order);
        let complete_until_ns = self.earliest_to_come().operation_ns.min(end_ns);
        Chunk { span, complete_until_ns, ..chunk }
    }

    /// Returns false if the pass has ended instead.
    fn read_to_boundary(&mut self) -> Result<bool, Error> {
        while self.boundaries.get(self.passed).is_none_or(|it| self.position < it.position) {
            if self.seek.as_ref().is_some_and(|seek| self.position >= seek.end) {
                return Ok(false);
            }
            let Some(block) = self.log.next_packed_block()? else {
                let left = mem::take(&mut self.joiner).finish();
                self.position = u64::MAX;
                self.place_joined(left);
                return Ok(false);
            };
            self.position = block.batch.position;
            if self.has_only_rows {
                let contents = Contents::of(&block, &mut self.unwrappers, self.summary.number);
                self.place_contents(contents, self.last_boundary())?;
                continue;
            }
            let (joined, mut samples) = (self.joiner.add(block.batch), Samples::of(&block));
            if self.seek.as_ref().is_none_or(|seek| seek.needs_block(self.position)) {
                let contents = Contents::of(&block, &mut self.unwrappers, self.summary.number);
                let mut details = Vec::from_iter(contents.details(&block).map(Detail::cloned));
                let last = self.last_boundary();
                details.retain(|it| !it.is_below(last.key));
                self.place_contents(contents, last)?;
                details.into_iter().for_each(|detail| self.place_detail(detail));
            } else {
                // The ids of a skipped block can wrap too.
                self.unwrappers.near(block.batch);
            }
            self.place_joined(joined);
            samples.retain(|it| it.span.start_ns >= self.last_boundary().time_ns);
            samples.into_iter().for_each(|samples| self.place_samples(samples));
        }
        Ok(true)
    }

    /// The last boundary that the first pass had set before the current block. The index holds the records that are
    /// behind it.
    fn last_boundary(&self) -> Boundary {
        let set = self.boundaries.partition_point(|it| it.position < self.position);
        self.boundaries[..set].last().copied().unwrap_or_default()
    }

    fn place_contents(&mut self, mut contents: Contents, last: Boundary) -> Result<(), Error> {
        contents.unpack(&mut self.log)?;
        for mut block in contents.blocks {
            block.extract_below(last.key);
            self.place_block(block);
        }
        Ok(())
    }

    fn place_joined(&mut self, joined: Vec<Nvtx>) {
        let last = self.last_boundary();
        let all = NvtxEvent::selected(joined, &self.summary.info);
        all.filter(|it| it.host.span.start_ns >= last.time_ns).for_each(|it| self.place_nvtx(it));
    }

    /// The first pending chunk whose boundary does not satisfy `is_passed`.
    fn place(&self, is_passed: impl Fn(&Boundary) -> bool) -> usize {
        self.passed + self.boundaries[self.passed..].partition_point(is_passed)
    }

    fn place_block(&mut self, mut block: RowBlock) {
        while block.len() > 0 {
            let place = self.place(|it| it.key <= block.keys[1]);
            let from =
                self.boundaries[..place].last().filter(|_| place > self.passed).map(|it| it.key);
            let earlier = from.and_then(|key| block.extract_below(key));
            self.filled.insert(place);
            self.pending[place].add_block(mem::replace(&mut block, earlier.unwrap_or_default()));
        }
    }

    fn place_detail(&mut self, detail: Detail) {
        let place = self.place(|it| Some(it.key) <= detail.key);
        self.pending[place].details.push(detail);
    }

    fn place_samples(&mut self, samples: Samples<Stack>) {
        if self.seek.as_ref().is_none_or(|seek| seek.needs_range(samples.span)) {
            let place = self.place(|it| it.time_ns <= samples.span.start_ns);
            self.pending[place].samples.push(samples);
        }
    }

    fn place_nvtx(&mut self, mut nvtx: NvtxEvent) {
        nvtx.host = nvtx.host.ended(&nvtx.range, &self.summary.info);
        if self.seek.as_ref().is_none_or(|seek| seek.needs_range(nvtx.host.span)) {
            let place = self.place(|it| it.time_ns <= nvtx.host.span.start_ns);
            self.pending[place].nvtx.push(nvtx);
        }
    }
}
