//! Reads a log block by block, whole or damaged, finished or still growing.

use crate::activity::{Activity, Status};
use crate::block::{self, BlockReader, FILE_HEADER, FORMAT_VERSION, Label, MAGIC};
use crate::bytes::{Cursor, Malformed};
use crate::name::NameList;
use crate::note::Note;
use crate::table::read_tables;
use crate::values::Ticket;
use std::collections::BTreeMap;
use std::io::{self, Read};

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
        "the log has format {0}, and this cuwake reads format {FORMAT_VERSION}; upgrade cuwake"
    )]
    Version(u32),
}

/// The records of one block, in no particular order.
#[derive(Debug, Default)]
pub struct Batch {
    pub notes: Vec<Note>,
    pub activities: Vec<Activity>,
    /// The index of the window that the activities belong to.
    pub window: Option<u32>,
    /// True for the last batches of a log in which some provisional records were never superseded.
    pub provisional: bool,
}

/// The state of the log as far as it has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Condition {
    /// False if the process is still running, or ended without running its exit handlers.
    pub ended_cleanly: bool,
    /// Bytes inside the log that could not be read.
    pub damaged_bytes: u64,
    /// Bytes at its end that make no whole block.
    pub cut_bytes: u64,
    /// Blocks that the numbering shows to be absent, through damage or because the writer dropped them.
    pub missing_blocks: u64,
    /// Records and blocks that only a later cuwake can read.
    pub unknown_records: u64,
}

pub struct Reader<R> {
    blocks: BlockReader<R>,
    last: Option<Label>,
    /// Blocks are missing, so what the next segment restates is news.
    behind: bool,
    names: NameList,
    /// By window, which a record keeps in all its versions.
    provisional: BTreeMap<Option<u32>, BTreeMap<Ticket, Activity>>,
    batch: Batch,
    condition: Condition,
}

impl<R: Read> Reader<R> {
    pub fn new(mut source: R) -> Result<Self, ReadError> {
        let mut header = Vec::new();
        source.by_ref().take(FILE_HEADER.len() as u64).read_to_end(&mut header)?;
        match header.strip_prefix(MAGIC).map(|version| Cursor(version).u32()) {
            Some(Ok(FORMAT_VERSION)) => {}
            Some(Ok(version)) => return Err(ReadError::Version(version)),
            _ if header.is_empty() => return Err(ReadError::Empty),
            _ if FILE_HEADER.starts_with(&header) => return Err(ReadError::CutInHeader),
            _ => return Err(ReadError::NotALog),
        }
        Ok(Self {
            blocks: BlockReader::new(source)?,
            last: None,
            behind: false,
            names: NameList::default(),
            provisional: BTreeMap::new(),
            batch: Batch::default(),
            condition: Condition::default(),
        })
    }

    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    /// The next records, or `None` at the end. Each record comes once, except that a device, a
    /// stream or the like can come again after missing blocks.
    pub fn next_batch(&mut self) -> io::Result<Option<&Batch>> {
        while let Some(label) = self.blocks.next()? {
            self.condition.damaged_bytes += self.blocks.skipped_bytes;
            self.batch.notes.clear();
            self.batch.activities.clear();
            self.batch.window = label.window;
            let is_news = self.follow(label);
            match self.read_block(label.kind) {
                Err(Malformed) => {
                    self.condition.damaged_bytes += self.blocks.block_bytes;
                    self.behind = true;
                }
                Ok(()) if is_news && self.batch.notes.len() + self.batch.activities.len() > 0 => {
                    return Ok(Some(&self.batch));
                }
                Ok(()) => {}
            }
        }
        self.condition.cut_bytes += self.blocks.skipped_bytes;

        self.provisional.retain(|_, left| !left.is_empty());
        let Some((window, left)) = self.provisional.pop_first() else { return Ok(None) };
        let activities = left.into_values().collect();
        self.batch = Batch { notes: Vec::new(), activities, window, provisional: true };
        Ok(Some(&self.batch))
    }

    /// Moves on to a block, and tells whether it says anything that the caller has not been given.
    fn follow(&mut self, label: Label) -> bool {
        let last = self.last.replace(label);
        if last.is_some_and(|last| last.segment != label.segment) {
            self.names = NameList::default();
        }
        let expected = last.map_or(0, |last| last.number.wrapping_add(1));
        if label.number != expected {
            self.condition.missing_blocks += u64::from(label.number.saturating_sub(expected));
            self.behind = true;
        } else if last.is_some_and(|last| last.restates) && !label.restates {
            self.behind = false;
        }
        self.behind || !label.restates
    }

    fn read_block(&mut self, kind: u8) -> Result<(), Malformed> {
        let Self { blocks, names, provisional, batch, condition, .. } = self;
        match kind {
            block::NOTES => {
                for line in blocks.payload.split_inclusive(|&byte| byte == b'\n') {
                    match serde_json::from_slice(line) {
                        Ok(note) => batch.notes.push(note),
                        Err(error) if error.is_data() => condition.unknown_records += 1,
                        Err(_) => return Err(Malformed),
                    }
                }
            }
            block::ACTIVITIES => {
                let mut input = Cursor(&blocks.payload);
                names.read_new(&mut input)?;
                condition.unknown_records +=
                    read_tables(&mut input, names, |activity, status| match status {
                        Status::Final => batch.activities.push(activity),
                        Status::Provisional(ticket) => {
                            provisional.entry(batch.window).or_default().insert(ticket, activity);
                        }
                        Status::Supersedes(ticket) => {
                            provisional.entry(batch.window).or_default().remove(&ticket);
                            batch.activities.push(activity);
                        }
                    })?;
            }
            block::END => condition.ended_cleanly = true,
            _ => condition.unknown_records += 1,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block::{BlockWriter, Payload};

    #[test]
    fn unknown_blocks_notes_and_fields_are_skipped() {
        let mut log = FILE_HEADER.to_vec();
        let notes = "{\"kind\":\"weather\"}\n{\"kind\":\"trouble\",\"message\":\"m\",\"mood\":1}\n";
        for (number, (kind, content)) in [(77, "?"), (block::NOTES, notes)].into_iter().enumerate()
        {
            let mut payload = Payload::default();
            payload.bytes.extend(content.as_bytes());
            let label = Label { kind, number: number as u32, ..Label::default() };
            BlockWriter::new().write(label, &mut payload, &mut log).unwrap();
        }

        let mut reader = Reader::new(log.as_slice()).unwrap();
        let expected = Note::Trouble(crate::Trouble { message: "m".into() });
        assert_eq!(reader.next_batch().unwrap().unwrap().notes, [expected]);
        assert_eq!(reader.condition(), &Condition { unknown_records: 2, ..Condition::default() });
    }
}
