//! Reads a log block by block, whole or damaged, finished or still growing.

use crate::codec::block::{self, FILE_HEADER, FORMAT_VERSION, HEADER_BYTES, Header, Label, MAGIC};
use crate::codec::bytes::{Cursor, Malformed};
use crate::codec::names::NameList;
use crate::codec::packed::PackedRecords;
use crate::codec::packed::index::IndexEntry;
use crate::codec::table::{MAX_ROWS, read_tables};
use crate::file::scanner::{Frames, Scanner};
use crate::model::activity::{Activity, Status};
use crate::model::metadata::{Metadata, is_zero};
use crate::model::values::Ticket;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::mem;

/// How far into a file without the magic a block is looked for.
const SEARCHED_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("the log was cut inside its header")]
    CutInHeader,
    #[error("not a cuwake log")]
    NotALog,
    #[error(
        "the log has format {0}, and this cuwake reads formats 1 to {FORMAT_VERSION}; upgrade cuwake"
    )]
    Version(u32),
}

/// The records of one block, in no particular order.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    pub metadata: Vec<Metadata>,
    pub activities: Vec<Activity>,
    /// Describes its packed records, whether they have been unpacked or not.
    #[doc(hidden)]
    pub index: Vec<IndexEntry>,
    /// How many of the activities, at their end, are the packed records.
    #[doc(hidden)]
    pub packed_len: usize,
    /// How many blocks were read up to and including its own. It goes on rising in the last batches.
    #[doc(hidden)]
    pub position: u64,
    /// Ahead of its segment.
    #[doc(hidden)]
    pub segment: Bookmark,
    /// It is the first after the files that were removed from the middle of a rotated log.
    pub follows_removed_files: bool,
    /// It repeats what earlier blocks said, which this reader has not seen.
    pub restates: bool,
    /// The index of the window that the activities belong to.
    pub window: Option<u32>,
    /// True for the last batches of a log in which some provisional records were never superseded.
    pub provisional: bool,
    /// The provisional records that this block adds, for those who follow them as they come. Those that
    /// are never superseded are here again in the last batches.
    pub announced: Vec<(Ticket, Activity)>,
    /// The provisional records that its activities supersede.
    pub superseded: Vec<Ticket>,
}

impl Batch {
    /// The activities that the index does not count.
    #[doc(hidden)]
    pub fn unindexed(&self) -> &[Activity] {
        &self.activities[..self.activities.len().saturating_sub(self.packed_len)]
    }

    fn clear(&mut self) {
        (self.follows_removed_files, self.restates) = (false, false);
        self.index.clear();
        self.packed_len = 0;
        self.metadata.clear();
        self.activities.clear();
        self.announced.clear();
        self.superseded.clear();
    }

    fn is_empty(&self) -> bool {
        self.metadata.len() + self.activities.len() + self.index.len() + self.announced.len() == 0
    }
}

/// A place between two segments, from which a reader can [resume](Reader::resume).
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    /// The bytes ahead of it, through all files.
    pub offset: u64,
    /// As in a [`Batch`].
    pub position: u64,
    last: Option<Label>,
}

/// The state of the log as far as it has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Condition {
    /// False if the process is still running, or ended without running its exit handlers.
    pub ended_cleanly: bool,
    /// The log was rotated, and the files before these are gone or were not read.
    pub starts_late: bool,
    /// The log was rotated, and goes on in a file that was not read.
    pub continues: bool,
    /// Bytes inside the log that could not be read.
    pub damaged_bytes: u64,
    /// Bytes at its end that make no whole block.
    pub cut_bytes: u64,
    /// Blocks that the numbering shows to be absent, through damage or because the writer dropped them.
    pub missing_blocks: u64,
    /// The blocks in files that were removed from the middle of a rotated log, as `--max-size` does.
    #[serde(skip_serializing_if = "is_zero")]
    pub removed_blocks: u64,
    /// Records and blocks that only a later cuwake can read.
    pub unknown_records: u64,
}

impl Condition {
    /// Whether the log ended cleanly, and all of it was read.
    pub fn is_whole(&self) -> bool {
        *self == Self { ended_cleanly: true, ..Self::default() }
    }
}

/// The records that a reader leaves out.
#[derive(Clone, Copy, PartialEq)]
enum Skipped {
    Nothing,
    RangesAndSamples,
    Activities,
}

pub struct Reader<R> {
    blocks: Scanner<R>,
    skipped: Skipped,
    first_block: u32,
    last: Option<Label>,
    /// Blocks are missing, so what the next segment restates is new.
    behind: bool,
    names: NameList,
    /// By window, which a record keeps in all its versions.
    provisional: BTreeMap<Option<u32>, BTreeMap<Ticket, Activity>>,
    batch: Batch,
    /// The block whose packed records have yet to be unpacked.
    packed: Option<Header>,
    condition: Condition,
}

impl<R: Read> Reader<R> {
    /// The source may be the files of a rotated log, one after the other.
    pub fn new(source: R) -> Result<Self, ReadError> {
        let mut blocks = Scanner::new(source)?;
        let header = blocks.peek(FILE_HEADER.len())?;
        match header.strip_prefix(MAGIC).map(|version| Cursor(version).u32()) {
            Some(Ok(1..=FORMAT_VERSION)) => {}
            Some(Ok(version @ 1..=255)) => return Err(ReadError::Version(version)),
            _ if header.is_empty() => return Err(ReadError::Empty),
            _ if FILE_HEADER.starts_with(header) => return Err(ReadError::CutInHeader),
            // Its start may be damaged.
            _ => {
                let mut places = blocks.peek(SEARCHED_BYTES)?.windows(HEADER_BYTES);
                places.find_map(|bytes| Header::parse(bytes).ok()).ok_or(ReadError::NotALog)?;
            }
        }
        Ok(Self::at(blocks, Bookmark::default()))
    }

    /// Reads on from a bookmark in a log that has no damage and misses no block. The source must begin there.
    #[doc(hidden)]
    pub fn resume(source: R, bookmark: Bookmark) -> io::Result<Self> {
        Ok(Self::at(Scanner::new(source)?, bookmark))
    }

    /// Reads a log that is being written, from the start of any segment. `None` from this reader means only that the
    /// source has no whole block for now, and records that stay provisional are never given again.
    #[doc(hidden)]
    pub fn following(source: R) -> io::Result<Self> {
        let mut blocks = Scanner::new(source)?;
        blocks.is_following = true;
        Ok(Self::at(blocks, Bookmark::default()))
    }

    fn at(mut blocks: Scanner<R>, bookmark: Bookmark) -> Self {
        blocks.offset = bookmark.offset;
        Self {
            blocks,
            skipped: Skipped::Nothing,
            first_block: 0,
            last: bookmark.last,
            behind: false,
            names: NameList::default(),
            provisional: BTreeMap::new(),
            batch: Batch { position: bookmark.position, ..Batch::default() },
            packed: None,
            condition: Condition::default(),
        }
    }

    /// Reads only metadata from now on, which is far quicker. Checksums are still checked.
    pub fn skip_activities(&mut self) {
        self.skipped = Skipped::Activities;
    }

    /// Leaves out the NVTX ranges and marks, and the samples of threads, from now on.
    #[doc(hidden)]
    pub fn skip_ranges_and_samples(&mut self) {
        self.skipped = Skipped::RangesAndSamples;
    }

    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    /// The number of the block with which a log [starts late](Condition::starts_late), or else 0.
    pub fn first_block(&self) -> u32 {
        self.first_block
    }

    /// The number of the block that was read last.
    pub(crate) fn last_block(&self) -> u32 {
        self.last.map_or(0, |it| it.number)
    }

    /// The next records, or `None` at the end. Each record comes once, except that a device, a
    /// stream or the like can come again after missing blocks.
    pub fn next_batch(&mut self) -> io::Result<Option<&Batch>> {
        if self.next_indexed_batch()?.is_none() {
            return Ok(None);
        }
        self.unpack();
        Ok(Some(&self.batch))
    }

    /// Adds its packed records to the activities of the [indexed batch](Self::next_indexed_batch) that was read last.
    #[doc(hidden)]
    pub fn unpack(&mut self) {
        let packed = self.take_packed().unwrap_or_default();
        self.batch.packed_len += packed.calls.len() + packed.operations.len();
        self.batch.activities.extend(packed.activities());
    }

    /// The batch that was read last.
    #[doc(hidden)]
    pub fn batch_mut(&mut self) -> &mut Batch {
        &mut self.batch
    }

    /// The packed records of the [indexed batch](Self::next_indexed_batch) that was read last. `None` if they are
    /// malformed, which counts as damage.
    #[doc(hidden)]
    pub fn take_packed(&mut self) -> Option<PackedRecords> {
        let Some(header) = self.packed.take() else { return Some(PackedRecords::default()) };
        let content = self.blocks.unpack(&header, Frames::Rest).ok_or(Malformed);
        let packed = content
            .and_then(|it| PackedRecords::read(&mut Cursor(it), &self.batch.index, &self.names));
        packed.inspect_err(|_| self.count_as_damage(&header)).ok()
    }

    fn count_as_damage(&mut self, header: &Header) {
        self.condition.damaged_bytes += (HEADER_BYTES + header.stored_bytes) as u64;
        self.behind = true;
    }

    /// As [`next_batch`](Self::next_batch), but of the packed records it has only the index. That is far quicker.
    #[doc(hidden)]
    pub fn next_indexed_batch(&mut self) -> io::Result<Option<&Batch>> {
        self.packed = None;
        while let Some(header) = self.blocks.next()? {
            self.condition.damaged_bytes += mem::take(&mut self.blocks.skipped_bytes);
            self.batch.clear();
            self.batch.window = header.label.window;
            let is_new = self.follow(&header);
            self.batch.position += 1;
            match self.read_block(&header) {
                Err(Malformed) => self.count_as_damage(&header),
                Ok(()) if is_new && !self.batch.is_empty() => {
                    self.packed = Some(header).filter(|_| !self.batch.index.is_empty());
                    return Ok(Some(&self.batch));
                }
                Ok(()) => {}
            }
        }
        if self.blocks.is_following {
            return Ok(None);
        }
        self.condition.cut_bytes += mem::take(&mut self.blocks.skipped_bytes);

        let mut windows = std::iter::from_fn(|| self.provisional.pop_first());
        let Some((window, left)) = windows.find(|(_, left)| !left.is_empty()) else {
            return Ok(None);
        };
        let (activities, announced) = (left.values().cloned().collect(), Vec::from_iter(left));
        self.batch.clear();
        let (position, rest) = (self.batch.position + 1, mem::take(&mut self.batch));
        self.batch = Batch { activities, announced, window, provisional: true, position, ..rest };
        Ok(Some(&self.batch))
    }

    /// Moves on to a block, and tells whether it holds anything that the caller has not been given.
    fn follow(&mut self, &Header { label, stored_bytes, .. }: &Header) -> bool {
        let last = self.last.replace(label);
        let expected = last.map_or(0, |last| last.number.wrapping_add(1));
        self.batch.restates = label.restates;
        self.batch.follows_removed_files = label.number > expected
            && label.restates
            && self.blocks.starts_file
            && last.is_some_and(|last| last.kind == block::CONTINUED);
        if label.number != expected {
            let skipped = u64::from(label.number.saturating_sub(expected));
            if last.is_none() && label.restates && self.condition.damaged_bytes == 0 {
                (self.condition.starts_late, self.first_block) = (true, label.number);
            } else if self.batch.follows_removed_files {
                self.condition.removed_blocks += skipped;
            } else {
                self.condition.missing_blocks += skipped;
            }
            self.behind = true;
        } else if last.is_some_and(|last| last.restates) && !label.restates {
            self.behind = false;
        }
        if last.is_some_and(|last| last.segment != label.segment) {
            self.names = NameList::default();
            let offset = self.blocks.offset - (HEADER_BYTES + stored_bytes) as u64;
            self.batch.segment = Bookmark { offset, position: self.batch.position, last };
            // The missing blocks may have superseded any of them. The others are restated now.
            if self.behind && label.restates {
                self.provisional.clear();
            }
        }
        self.condition.continues = label.kind == block::CONTINUED;
        // An `exec` has failed, and the process has cut its end off again.
        self.condition.ended_cleanly &= !self.blocks.is_following;
        self.behind || !label.restates
    }

    fn read_block(&mut self, header: &Header) -> Result<(), Malformed> {
        let Self { blocks, names, provisional, batch, condition, .. } = self;
        match header.label.kind {
            block::METADATA => {
                let lines = blocks.unpack(header, Frames::All).ok_or(Malformed)?;
                for line in lines.split_inclusive(|&byte| byte == b'\n') {
                    match serde_json::from_slice(line) {
                        Ok(record) => batch.metadata.push(Metadata::with_secrets_masked(record)),
                        Err(error) if error.is_data() => condition.unknown_records += 1,
                        Err(_) => return Err(Malformed),
                    }
                }
            }
            block::ACTIVITIES | block::PACKED_ACTIVITIES if self.skipped == Skipped::Activities => {
            }
            kind @ (block::ACTIVITIES | block::PACKED_ACTIVITIES) => {
                let frames =
                    if kind == block::PACKED_ACTIVITIES { Frames::First } else { Frames::All };
                let mut input = Cursor(blocks.unpack(header, frames).ok_or(Malformed)?);
                names.read_new(&mut input)?;
                let mut max_rows =
                    MAX_ROWS.min((HEADER_BYTES + header.stored_bytes) * block::MAX_ROWS_PER_BYTE);
                if kind == block::PACKED_ACTIVITIES {
                    batch.index = IndexEntry::read_all(&mut input, &mut max_rows)?;
                }
                let deliver = |activity, status| match status {
                    Status::Final => batch.activities.push(activity),
                    Status::Provisional(ticket) => batch.announced.push((ticket, activity)),
                    Status::Supersedes(ticket) => {
                        batch.superseded.push(ticket);
                        batch.activities.push(activity);
                    }
                };
                let unwanted: &[_] = match self.skipped {
                    Skipped::RangesAndSamples => &["marker", "marker_data", "sample"],
                    _ => &[],
                };
                condition.unknown_records +=
                    read_tables(&mut input, names, max_rows, unwanted, deliver)?;
                if batch.announced.len() + batch.superseded.len() > 0 {
                    let in_window = provisional.entry(batch.window).or_default();
                    in_window.extend(batch.announced.iter().cloned());
                    batch.superseded.iter().for_each(|ticket| _ = in_window.remove(ticket));
                }
            }
            block::END => condition.ended_cleanly = true,
            block::CONTINUED => {}
            _ => condition.unknown_records += 1,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::block::{BlockWriter, Payload};

    #[test]
    fn unknown_blocks_notes_and_fields_are_skipped() {
        let mut log = FILE_HEADER.to_vec();
        let metadata =
            "{\"kind\":\"weather\"}\n{\"kind\":\"trouble\",\"message\":\"m\",\"mood\":1}\n";
        for (number, (kind, content)) in
            [(77, "?"), (block::METADATA, metadata)].into_iter().enumerate()
        {
            let mut payload = Payload::default();
            payload.bytes.extend(content.as_bytes());
            let label = Label { kind, number: number as u32, ..Label::default() };
            BlockWriter::new().write(label, &mut [payload], 0, &mut log).unwrap();
        }

        let mut reader = Reader::new(log.as_slice()).unwrap();
        let expected = Metadata::Warning(crate::Warning { message: "m".into() });
        assert_eq!(reader.next_batch().unwrap().unwrap().metadata, [expected]);
        assert_eq!(reader.condition(), &Condition { unknown_records: 2, ..Condition::default() });
    }

    #[test]
    fn skipping_ranges_and_samples_leaves_the_other_records() {
        use crate::{Context, Encoder, Marker, MarkerData, Sample};
        let mut encoder = Encoder::new();
        let kept = Activity::from(Context::default());
        let skipped =
            [Marker::default().into(), MarkerData::default().into(), Sample::default().into()];
        skipped.iter().chain([&kept]).for_each(|record| encoder.push(record).unwrap());
        let log = [&FILE_HEADER[..], &encoder.cut().unwrap().bytes].concat();

        let mut reader = Reader::new(log.as_slice()).unwrap();
        reader.skip_ranges_and_samples();
        assert_eq!(reader.next_batch().unwrap().unwrap().activities, [kept]);
    }
}
