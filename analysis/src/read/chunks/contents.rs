//! What every pass takes from a block of a log.

use crate::read::correlation::{Key, Unwrappers, correlation_of};
use crate::read::error::Error;
use crate::read::log::{Block, Log};
use crate::read::row_block::RowBlock;
use cuwake_format::Activity;
use cuwake_format::internal::IndexEntry;
use std::mem;

/// A record of one of the rarer kinds, such as an event, a wait, an allocation or telemetry.
#[derive(Clone)]
pub struct Detail<Record = Activity> {
    pub activity: Record,
    /// That of the call that it belongs to.
    pub key: Option<Key>,
    pub window: Option<u32>,
}

impl<Record> Detail<Record> {
    pub(super) fn is_below(&self, limit: Key) -> bool {
        self.key.is_some_and(|key| key < limit)
    }
}

impl Detail<&Activity> {
    pub(super) fn cloned(self) -> Detail {
        Detail { activity: self.activity.clone(), key: self.key, window: self.window }
    }
}

/// The calls and operations of a block.
pub(in crate::read) struct Contents {
    /// The second holds the packed records, once they are unpacked.
    pub(super) blocks: Vec<RowBlock>,
    /// The index of the packed records, until they are unpacked.
    index: Vec<IndexEntry>,
    /// How many records of any kind the block has.
    pub(super) records: usize,
    pub(super) position: u64,
    /// The latest time of a marker or a sample.
    pub(super) last_marker_ns: u64,
}

impl Contents {
    pub fn of(block: &Block, unwrappers: &mut Unwrappers, log: usize) -> Self {
        let packed: usize = block.index().iter().map(|it| it.rows as usize).sum();
        let markers_ns = block.batch.activities.iter().filter_map(|activity| match activity {
            Activity::Marker(marker) => marker.time_ns,
            Activity::Sample(sample) => sample.end_ns,
            _ => None,
        });
        Self {
            position: block.batch.position,
            last_marker_ns: markers_ns.max().map_or(0, u64::from),
            blocks: vec![RowBlock::of(block, unwrappers, log)],
            index: block.index().into(),
            records: block.activities().count() + packed,
        }
    }

    /// The details of the same block.
    pub fn details<'a>(&self, block: &Block<'a>) -> impl Iterator<Item = Detail<&'a Activity>> {
        use Activity::*;
        let rows = &self.blocks[0];
        let details = block.activities().filter(|it| {
            matches!(
                it,
                Event(_)
                    | Synchronization(_)
                    | StreamCommand(_)
                    | Allocation(_)
                    | Overhead(_)
                    | Timer(_)
                    | Collective(_)
                    | Telemetry(_)
                    | LiveTensors(_)
            )
        });
        details.map(|activity| Detail {
            activity,
            key: correlation_of(activity).map(|id| rows.key(id)),
            window: rows.window,
        })
    }

    /// Each index entry with its lowest and its highest key.
    pub(super) fn index(&self) -> impl Iterator<Item = (&IndexEntry, [Key; 2])> {
        self.index.iter().map(|it| (it, self.blocks[0].keys_of_entry(it)))
    }

    pub(super) fn last_operation(&self) -> Option<Key> {
        let packed = self.index().filter(|(it, _)| it.device().is_some()).map(|(_, keys)| keys[1]);
        let unpacked =
            self.blocks.iter().flat_map(|it| it.operations.iter().map(|row| it.key_of(row)));
        packed.chain(unpacked).max()
    }

    pub fn unpack(&mut self, log: &mut Log) -> Result<(), Error> {
        let index = mem::take(&mut self.index);
        if !index.is_empty() {
            self.blocks.push(self.blocks[0].followed_by(log.take_packed()?, &index));
        }
        Ok(())
    }
}
