//! Turns records into blocks, and groups the blocks into segments.

use crate::codec::block::{self, BlockWriter, Label, Payload};
use crate::codec::names::NameNumbers;
use crate::codec::packed::index::IndexEntry;
use crate::codec::packed::{PackedWriter, Row, ShapeId};
use crate::codec::table::{MAX_ROWS, Tables};
use crate::file::segment::SegmentState;
use crate::model::activity::{Activity, Status};
use crate::model::metadata::Metadata;
use std::{io, mem};

/// Fewer than a reader accepts, so that they stay in the cache.
const BLOCK_ROWS: usize = MAX_ROWS / 2;
/// Each segment stores its names and stacks again, which takes tens of kilobytes. A job that launches little writes
/// several small blocks a second, so with short segments most of its log would be such copies.
const SEGMENT_BLOCKS: u32 = 2048;
const SEGMENT_ROWS: usize = 1 << 20;
const BLOCK_METADATA_BYTES: usize = 1 << 20;

/// Whole blocks, ready to be appended to a log that starts with [`FILE_HEADER`](crate::FILE_HEADER).
#[derive(Default)]
#[non_exhaustive]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// How many activities are lost if this chunk is.
    pub activities: u64,
}

/// Encodes one log. It does no I/O: errors come from the compressor alone.
pub struct Encoder {
    state: SegmentState,
    window: Option<u32>,
    segment: Segment,
    /// What the next block will be labelled with.
    label: Label,
    metadata: Payload,
    tables: Tables,
    packed: PackedWriter,
    rows: usize,
    /// For the tables, and for the packed records.
    payloads: [Payload; 2],
    blocks: BlockWriter,
    sealed: Chunk,
}

#[derive(Default)]
struct Segment {
    names: NameNumbers,
    blocks: u32,
    rows: usize,
}

impl Default for Encoder {
    fn default() -> Self {
        Self::new()
    }
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            state: SegmentState::default(),
            window: None,
            segment: Segment::default(),
            label: Label::default(),
            metadata: Payload::default(),
            tables: Tables::new(),
            packed: PackedWriter::default(),
            rows: 0,
            payloads: Default::default(),
            blocks: BlockWriter::new(),
            sealed: Chunk::default(),
        }
    }

    /// Sets the window of the activities that are pushed from now on. A block holds those of one window.
    pub fn set_window(&mut self, window: Option<u32>) {
        self.window = window;
    }

    pub fn push(&mut self, activity: &Activity) -> io::Result<()> {
        self.push_as(activity, Status::Final)
    }

    pub fn push_as(&mut self, activity: &Activity, status: Status) -> io::Result<()> {
        self.push_for_shape(activity, status).map(drop)
    }

    /// Gives the shape of a routine record, for [`push_row`](Self::push_row).
    #[doc(hidden)]
    pub fn push_for_shape(
        &mut self,
        activity: &Activity,
        status: Status,
    ) -> io::Result<Option<ShapeId>> {
        self.label_with(self.window)?;
        self.start_segment_if_due()?;
        if status == Status::Final
            && let Some(shape) = self.packed.push(activity, &mut self.segment.names)
        {
            return self.count_row().map(|()| Some(shape));
        }
        self.state.see(activity, status, self.window);
        self.add_activity(activity, status, self.window).map(|()| None)
    }

    /// The fast path for a record that has the shape of an earlier one. Returns false if it must be
    /// pushed whole after all.
    #[inline(always)]
    #[doc(hidden)]
    pub fn push_row(&mut self, shape: ShapeId, row: Row) -> bool {
        let is_taken = self.label.window == self.window
            && self.rows + 1 < BLOCK_ROWS
            && self.packed.push_row(shape, row);
        self.rows += usize::from(is_taken);
        is_taken
    }

    /// A record of this shape, which [`push_row`](Self::push_row) has just taken.
    #[inline]
    #[doc(hidden)]
    pub fn shape(&self, shape: ShapeId) -> &Activity {
        self.packed.shape(shape)
    }

    pub fn push_metadata(&mut self, record: &Metadata) -> io::Result<()> {
        self.start_segment_if_due()?;
        let record = record.clone().with_secrets_masked();
        self.state.see_metadata(&record);
        self.add_metadata(&record)
    }

    /// Whether a block of new activities has filled up since the last [`cut`](Self::cut).
    pub fn has_full_block(&self) -> bool {
        self.sealed.activities > 0
    }

    /// Returns all that was pushed since the last cut.
    pub fn cut(&mut self) -> io::Result<Chunk> {
        self.seal()?;
        Ok(mem::take(&mut self.sealed))
    }

    /// Makes what follows readable without what came before, as is needed after dropping a chunk.
    pub fn start_segment(&mut self) -> io::Result<()> {
        self.seal()?;
        self.segment = Segment::default();
        self.label.segment = self.label.segment.wrapping_add(1);

        // The record that made the segment due has set the window already.
        let window = self.label.window;
        self.label.restates = true;
        let state = mem::take(&mut self.state);
        state.metadata().try_for_each(|record| self.add_metadata(record))?;
        for (activity, status, window) in state.activities() {
            self.add_activity(activity, status, window)?;
        }
        self.state = state;
        self.seal()?;
        self.label = Label { restates: false, window, ..self.label };
        Ok(())
    }

    /// The last chunk of a file that another will follow. What comes next starts a segment.
    pub fn end_file(&mut self) -> io::Result<Chunk> {
        self.seal()?;
        self.write_block(block::CONTINUED, &mut [Payload::default()], [0; 2])?;
        let last = mem::take(&mut self.sealed);
        self.start_segment()?;
        Ok(last)
    }

    /// The last chunk, which ends with the mark of a clean end.
    pub fn finish(mut self) -> io::Result<Chunk> {
        self.seal()?;
        self.write_block(block::END, &mut [Payload::default()], [0; 2])?;
        Ok(self.sealed)
    }

    /// Blocks that end the log after the last chunk, with this metadata. The encoder goes on as if they had not
    /// been made, so they must be cut off the file before the next chunk is appended.
    pub fn tentative_end(&self, metadata: &[Metadata]) -> io::Result<Vec<u8>> {
        let mut end = Self { label: self.label, ..Self::new() };
        metadata.iter().try_for_each(|record| end.add_metadata(record))?;
        Ok(end.finish()?.bytes)
    }

    fn start_segment_if_due(&mut self) -> io::Result<()> {
        let Segment { names, blocks, rows } = &self.segment;
        let between_blocks = self.rows == 0 && self.metadata.bytes.is_empty();
        if between_blocks
            && (*blocks >= SEGMENT_BLOCKS || *rows >= SEGMENT_ROWS || names.fills_segment())
        {
            self.start_segment()?;
        }
        Ok(())
    }

    fn add_metadata(&mut self, record: &Metadata) -> io::Result<()> {
        serde_json::to_writer(&mut self.metadata.bytes, record)?;
        self.metadata.bytes.push(b'\n');
        if self.metadata.bytes.len() >= BLOCK_METADATA_BYTES { self.seal() } else { Ok(()) }
    }

    fn label_with(&mut self, window: Option<u32>) -> io::Result<()> {
        if self.rows > 0 && self.label.window != window {
            self.seal()?;
        }
        self.label.window = window;
        Ok(())
    }

    fn add_activity(
        &mut self,
        activity: &Activity,
        status: Status,
        window: Option<u32>,
    ) -> io::Result<()> {
        self.label_with(window)?;
        self.tables.push(activity, status, &mut self.segment.names);
        activity.times().into_iter().flatten().for_each(|time| self.label.cover(time.get()));
        self.count_row()
    }

    fn count_row(&mut self) -> io::Result<()> {
        self.rows += 1;
        if self.rows == BLOCK_ROWS || self.segment.names.fills_block() {
            self.seal()
        } else {
            Ok(())
        }
    }

    /// Turns whatever is pending into blocks.
    fn seal(&mut self) -> io::Result<()> {
        if !self.metadata.bytes.is_empty() {
            let metadata = mem::take(&mut self.metadata);
            self.write_block(block::METADATA, &mut [metadata], [0; 2])?;
        }
        if self.rows > 0 {
            self.write_activities()?;
            let rows = mem::take(&mut self.rows);
            self.segment.rows += rows;
            if !self.label.restates {
                self.sealed.activities += rows as u64;
            }
        }
        Ok(())
    }

    fn write_activities(&mut self) -> io::Result<()> {
        let mut payloads = mem::take(&mut self.payloads);
        let ([tables, packed], index) = (&mut payloads, self.packed.index());
        let (kind, frames) =
            if index.is_empty() { (block::ACTIVITIES, 1) } else { (block::PACKED_ACTIVITIES, 2) };
        self.segment.names.write_new(&mut tables.bytes);
        tables.statistics_change();
        if kind == block::PACKED_ACTIVITIES {
            IndexEntry::write_all(index, &mut tables.bytes);
        }
        for entry in index {
            self.label.cover(entry.first_start_ns);
            self.label.cover(entry.last_end_ns);
        }
        self.tables.write(tables);
        self.packed.write(&mut self.tables, &mut self.segment.names, packed);
        let times = mem::take(&mut self.label.times);
        self.write_block(kind, &mut payloads[..frames], times)?;
        self.payloads = payloads;
        Ok(())
    }

    fn write_block(
        &mut self,
        kind: u8,
        payloads: &mut [Payload],
        times: [u64; 2],
    ) -> io::Result<()> {
        let has_rows = matches!(kind, block::ACTIVITIES | block::PACKED_ACTIVITIES);
        let (window, rows) = if has_rows { (self.label.window, self.rows) } else { (None, 0) };
        let label = Label { kind, times, window, ..self.label };
        self.blocks.write(label, payloads, rows, &mut self.sealed.bytes)?;
        self.label.number = self.label.number.wrapping_add(1);
        self.segment.blocks += 1;
        Ok(())
    }
}
