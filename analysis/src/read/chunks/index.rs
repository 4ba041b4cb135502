//! Where a log can be divided into chunks.
//!
//! Records arrive in no particular order, but most are close to where they belong. So each boundary is set some way
//! behind the position of the first pass. The few records that arrive even later, such as a kernel that ran for an
//! hour, are kept in the index.

use super::contents::{Contents, Detail};
use crate::read::correlation::{Key, Unwrappers};
use crate::read::info::Info;
use crate::read::log::Block;
use crate::read::nvtx::{HostRange, NvtxEvent};
use crate::read::row_block::RowBlock;
use crate::read::samples::Samples;
use crate::span::Span;
use cuwake_format::internal::{Bookmark, Row};
use cuwake_format::{Activity, DeviceId, Stack};
use std::collections::BTreeMap;
use std::mem;

/// How many more sections are read before a boundary is set. The smaller number applies once the log has advanced
/// by `MAX_DELAY_NS`.
const SECTIONS_BEHIND: [usize; 2] = [2, 16];
/// A thread's records can be held back for two flushes.
const MAX_DELAY_NS: u64 = 1_000_000_000;

/// The end of a chunk.
#[derive(Clone, Copy, Default)]
pub(super) struct Boundary {
    /// The chunk is complete once a pass has read the block at this position.
    pub position: u64,
    /// After that, records with a lower key are late, and so are ranges that start before this time.
    pub key: Key,
    pub time_ns: u64,
}

/// When the first of some calls starts, and the first of some operations.
#[derive(Clone, Copy)]
pub(super) struct Earliest {
    pub call_ns: u64,
    pub operation_ns: u64,
}

impl Default for Earliest {
    fn default() -> Self {
        Self { call_ns: u64::MAX, operation_ns: u64::MAX }
    }
}

impl Earliest {
    pub fn and(self, other: Self) -> Self {
        Self {
            call_ns: self.call_ns.min(other.call_ns),
            operation_ns: self.operation_ns.min(other.operation_ns),
        }
    }

    pub fn of(block: &RowBlock) -> Self {
        Self { call_ns: block.call_starts_ns[0], operation_ns: block.first_operation_ns }
    }
}

/// The keys and times that some records cover.
#[derive(Default)]
pub(super) struct Extent {
    /// The lowest and the highest key.
    pub keys: Option<[Key; 2]>,
    pub span: Option<Span>,
    /// When the operations ran on each device.
    pub devices: BTreeMap<DeviceId, Span>,
}

impl Extent {
    #[inline(always)]
    fn add(&mut self, keys: Option<[Key; 2]>, span: Option<Span>, device: Option<DeviceId>) {
        if let Some([lowest, highest]) = keys {
            let [low, high] = self.keys.get_or_insert([lowest, highest]);
            (*low, *high) = (lowest.min(*low), highest.max(*high));
        }
        if let Some(span) = span {
            span.widen(&mut self.span);
        }
        if let Some((device, span)) = device.zip(span) {
            self.devices.entry(device).and_modify(|it| *it = it.hull(span)).or_insert(span);
        }
    }

    pub fn add_row(&mut self, block: &RowBlock, row: &Row) {
        let span = (row.start_ns > 0).then(|| Span::new(row.start_ns, row.end_ns));
        let device = block.shapes[row.shape as usize].operation().map(|it| it.device);
        self.add(Some([block.key_of(row); 2]), span, device);
    }
}

/// A run of consecutive blocks, without their late records.
#[derive(Default)]
pub(super) struct Section {
    /// The position of its last block.
    pub position: u64,
    pub extent: Extent,
    pub ranges: Option<Span>,
    pub last_marker_ns: u64,
    /// The log's latest time at its end.
    now_ns: u64,
    /// The highest key among its operations, including late ones. Operations can be far behind their calls.
    last_operation: Option<Key>,
}

/// A place where a pass can start, with the state that it needs there.
#[derive(Clone, Default)]
pub(super) struct Segment {
    pub bookmark: Bookmark,
    pub operations: u64,
    pub unwrappers: Unwrappers,
}

#[derive(Default)]
pub(in crate::read) struct ChunkIndex {
    pub(super) boundaries: Vec<Boundary>,
    /// The earliest times in the whole log, and then those in the blocks after each boundary. Late records are left out.
    pub(super) earliest: Vec<Earliest>,
    pub(super) sections: Vec<Section>,
    pub(super) segments: Vec<Segment>,
    pub(super) late_blocks: Vec<RowBlock>,
    pub(super) late_details: Vec<Detail>,
    pub(super) late_nvtx: Vec<NvtxEvent>,
    pub(super) late_samples: Vec<Samples<Stack>>,
}

impl ChunkIndex {
    /// The most chunks that a pass can yield.
    pub fn chunks(&self) -> usize {
        self.boundaries.len() + 1
    }

    #[cfg(test)]
    pub fn late_rows(&self) -> usize {
        self.late_blocks.iter().map(RowBlock::len).sum()
    }
}

#[derive(Default)]
pub(in crate::read) struct IndexBuilder {
    index: ChunkIndex,
    section_records: usize,
    section: Section,
    records: usize,
    earliest: Earliest,
}

impl IndexBuilder {
    pub fn new(section_records: usize) -> Self {
        Self { section_records, ..Self::default() }
    }

    fn last_boundary(&self) -> Boundary {
        self.index.boundaries.last().copied().unwrap_or_default()
    }

    pub fn follow_segments(&mut self, block: &Block, unwrappers: &Unwrappers) {
        let bookmark = block.batch.segment;
        if bookmark.position > self.index.segments.last().map_or(0, |last| last.bookmark.position) {
            self.index.segments.push(Segment {
                bookmark,
                operations: block.operations_before(),
                unwrappers: unwrappers.recent(),
            });
        }
    }

    /// Whether some of the packed records are late. They must then be unpacked before they are added.
    pub fn has_late_records(&self, contents: &Contents) -> bool {
        contents.index().any(|(_, [lowest, _])| lowest < self.last_boundary().key)
    }

    pub fn add(&mut self, contents: Contents, info: &Info) {
        self.section.last_operation = self.section.last_operation.max(contents.last_operation());
        let (last, extent) = (self.last_boundary(), &mut self.section.extent);
        self.records += contents.records;
        for (entry, keys) in contents.index() {
            let span = Span::new(entry.first_start_ns, entry.last_end_ns);
            extent.add(Some(keys), Some(span), entry.device());
            let Earliest { call_ns, operation_ns } = &mut self.earliest;
            let first_ns = if entry.device().is_some() { operation_ns } else { call_ns };
            *first_ns = span.start_ns.min(*first_ns);
        }
        for mut block in contents.blocks {
            let late = block.extract_below(last.key);
            self.index.late_blocks.extend(late.map(RowBlock::compact));
            self.earliest = self.earliest.and(Earliest::of(&block));
            block.rows().for_each(|row| extent.add_row(&block, row));
        }
        self.section.position = contents.position;
        self.section.last_marker_ns = self.section.last_marker_ns.max(contents.last_marker_ns);
        if self.records >= self.section_records {
            self.end_section(info.last_ns.map_or(0, u64::from));
        }
    }

    pub fn add_details<'a>(&mut self, details: impl Iterator<Item = Detail<&'a Activity>>) {
        let last = self.last_boundary();
        for detail in details {
            if detail.is_below(last.key) {
                self.index.late_details.push(detail.cloned());
                continue;
            }
            let [time_ns, _] = detail.activity.times();
            let keys = detail.key.map(|key| [key; 2]);
            self.section.extent.add(keys, Span::between(time_ns, time_ns), None);
        }
    }

    pub fn add_nvtx(&mut self, nvtx: NvtxEvent) {
        let HostRange { span, is_closed, .. } = nvtx.host;
        if span.start_ns < self.last_boundary().time_ns {
            return self.index.late_nvtx.push(nvtx);
        }
        let span = if is_closed { span } else { Span::new(span.start_ns, u64::MAX) };
        span.widen(&mut self.section.ranges);
    }

    /// Samples are placed by their start, as ranges are.
    pub fn add_samples(&mut self, samples: Samples<Stack>) {
        match samples.span.start_ns < self.last_boundary().time_ns {
            true => self.index.late_samples.push(samples),
            false => samples.span.widen(&mut self.section.ranges),
        }
    }

    fn end_section(&mut self, now_ns: u64) {
        let next = Section { position: self.section.position, ..Section::default() };
        self.index.sections.push(Section { now_ns, ..mem::replace(&mut self.section, next) });
        self.records = 0;
        let [few, many] = SECTIONS_BEHIND;
        while let [oldest, later @ ..] = &self.index.sections[self.index.boundaries.len()..]
            && later.len()
                >= if now_ns.saturating_sub(oldest.now_ns) >= MAX_DELAY_NS { few } else { many }
        {
            self.add_boundary();
        }
    }

    /// Sets a boundary after the oldest section that has none. Taking the minimum over the later sections keeps a
    /// stray id or time from moving it.
    fn add_boundary(&mut self) {
        let (last, sections) =
            (self.last_boundary(), &self.index.sections[self.index.boundaries.len()..]);
        let highest = sections
            .iter()
            .filter_map(|it| it.last_operation.or(it.extent.keys.map(|keys| keys[1])))
            .min();
        let key = highest.map_or(last.key, |(window, id)| (window, id.saturating_add(1)));
        let ends_ns =
            sections.iter().filter_map(|it| it.extent.span.or(it.ranges)).map(|it| it.end_ns);
        let time_ns = ends_ns.min().unwrap_or(0).clamp(last.time_ns, u64::MAX - 1);
        self.index.boundaries.push(Boundary {
            position: self.section.position,
            key: key.max(last.key),
            time_ns,
        });
        self.index.earliest.push(mem::take(&mut self.earliest));
    }

    pub fn finish(mut self) -> ChunkIndex {
        self.index.sections.push(self.section);
        self.index.earliest.push(self.earliest);
        let mut later = Earliest::default();
        for earliest in self.index.earliest.iter_mut().rev() {
            later = later.and(*earliest);
            *earliest = later;
        }
        self.index
    }
}
