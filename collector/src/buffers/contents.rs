//! What is known of one buffer: which part belongs to which window, and which records have been read.

use super::pool::Slot;
use super::record::Stamps;
use crate::current::Open;
use cuwake_format::{Status, Ticket};
use std::sync::atomic::Ordering::SeqCst;

/// Empty for a new loan, so that lending allocates nothing.
#[derive(Clone, Default)]
pub(super) struct Contents {
    /// In order: the offsets from which the records are of another window, or of none.
    pub cuts: Vec<(usize, Option<Open>)>,
    /// How far it was filled at the last periodic look, and when that was on the monotonic clock.
    pub seen: usize,
    pub seen_ns: u64,
    /// The records before this offset are in the log, except for the `unfinished`.
    pub read: usize,
    /// In order.
    pub unfinished: Vec<Unfinished>,
    /// The offset of an operation that CUPTI has yet to time, and its stamps.
    pub sample: Option<(usize, Stamps)>,
}

#[derive(Clone, Copy)]
pub(super) struct Unfinished {
    pub offset: u32,
    /// It is in the log as a provisional record.
    pub is_announced: bool,
    /// It existed by this time on the monotonic clock.
    pub since_ns: u64,
}

impl Contents {
    /// It frees nothing unless the buffer was read in place, as it can run under CUPTI's lock.
    pub fn clear(&mut self) {
        self.cuts.clear();
        (self.seen, self.read, self.unfinished, self.sample) = Default::default();
    }

    pub fn window_at(&self, slot: &Slot, offset: usize) -> Option<Open> {
        let passed = self.cuts.partition_point(|&(start, _)| start <= offset);
        self.cuts[..passed].last().map_or_else(|| slot.first_window(), |&(_, window)| window)
    }

    /// Where the window of the record at this offset ends.
    pub fn next_cut(&self, offset: usize) -> usize {
        let passed = self.cuts.partition_point(|&(start, _)| start <= offset);
        self.cuts.get(passed).map_or(usize::MAX, |&(start, _)| start)
    }

    /// The start, end and window of each stretch between cuts. The last has no end.
    pub fn spans(&self, slot: &Slot) -> impl Iterator<Item = (usize, usize, Option<u32>)> {
        let starts = [(0, slot.first_window())].into_iter().chain(self.cuts.iter().copied());
        let ends = self.cuts.iter().map(|&(start, _)| start).chain([usize::MAX]);
        starts.zip(ends).map(|((start, window), end)| (start, end, window.map(|open| open.index)))
    }

    /// Whether records of this window may have yet to be read.
    pub fn holds_records_of(&self, slot: &Slot, window: u32) -> bool {
        self.spans(slot).filter(|span| span.2 == Some(window)).any(|(start, end, _)| {
            let before = |limit| self.unfinished.partition_point(|it| (it.offset as usize) < limit);
            end > self.read.max(start) || before(end) > before(start)
        })
    }

    /// With which status the final version of a record goes into the log. `None` if it is there.
    pub fn status_at(&self, slot: &Slot, offset: usize) -> Option<Status> {
        if offset >= self.read {
            return Some(Status::Final);
        }
        let place = self.unfinished.binary_search_by_key(&offset, |record| record.offset as usize);
        Some(self.unfinished[place.ok()?].final_status(slot))
    }
}

impl Unfinished {
    /// No two records have one loan and offset.
    pub fn ticket(&self, slot: &Slot) -> Ticket {
        Ticket(slot.loan.load(SeqCst) << 17 | u64::from(self.offset / 8))
    }

    pub fn final_status(&self, slot: &Slot) -> Status {
        if self.is_announced { Status::Supersedes(self.ticket(slot)) } else { Status::Final }
    }
}
