//! Reading the buffers that CUPTI still holds.
//!
//! CUPTI writes an operation's record during its launch, flagged as unfinished, and withholds the
//! whole buffer until a flush has filled in the times of all its operations. Reading it meanwhile
//! gives the edges of windows, keeps the log current on a GPU that is never idle, and describes a hang.
//! None of that is documented, so it is done only where [`Cupti::can_read_in_place`].

use super::contents::{Contents, Unfinished};
use super::pool::{self, Slot, State};
use super::record::{Record, UNFINISHED, filled_end};
use super::stamps::{DeviceClocks, Progress};
use crate::clock;
use crate::cuda::cupti::Cupti;
use crate::current::Open;
use crate::flusher::PERIOD;
use crate::memory::Memory;
use cuwake_format::{Backlog, DeviceId, Status, StreamId};

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

/// For each stream and buffer. The others are only counted, as a queue of graphs can hold millions.
const ANNOUNCED: u64 = 64;

/// How a record goes into the log.
#[derive(Clone, Copy)]
pub struct Placing {
    pub window: Option<Open>,
    pub status: Status,
    pub times_estimated: bool,
}

impl Placing {
    /// Its window, if a record needs no more said of it than that.
    pub fn plain_window(self) -> Option<u32> {
        self.window
            .filter(|_| self.status == Status::Final && !self.times_estimated)
            .map(|open| open.index)
    }
}

/// Records that were copied out of a lent buffer.
#[derive(Default)]
pub struct Excerpt {
    words: Vec<u64>,
    records: Vec<(Range<usize>, Placing)>,
}

impl Excerpt {
    pub fn records(&self) -> impl Iterator<Item = (&[u8], Placing)> {
        self.records.iter().map(|(range, placing)| {
            // SAFETY: any words are valid bytes.
            (unsafe { self.words[range.clone()].align_to().1 }, *placing)
        })
    }

    /// `times` replace an operation's own. Zeros leave it untimed.
    fn add(
        &mut self,
        record: &Record,
        contents: &Contents,
        status: Status,
        times: Option<[u64; 2]>,
    ) {
        let start = self.words.len();
        self.words.extend(record.slot.words(record.start..record.end));
        self.words[start] &= !u64::from(UNFINISHED);
        if let Some((fields, times)) = record.operation().zip(times) {
            self.words[start + fields.times / 8..][..2].copy_from_slice(&times);
        }
        let window = contents.window_at(record.slot, record.start);
        let times_estimated = times.is_some_and(|times| times != UNTIMED);
        self.records.push((start..self.words.len(), Placing { window, status, times_estimated }));
    }
}

const UNTIMED: [u64; 2] = [0; 2];

/// One look into every lent buffer, after a flush.
pub struct Look<'a> {
    cupti: &'a Cupti,
    /// The windows that have closed. Their records are read without delay.
    closed: &'a [u32],
    /// A periodic look reads what the one before it saw. So it meets no half-written record, and
    /// spends nothing on the buffers that come back by themselves.
    is_periodic: bool,
    /// No flush came before this look, so the stamps are old.
    pub is_stale: bool,
    now_ns: u64,
    clocks: &'a mut DeviceClocks,
    /// Opened when it is first needed.
    memory: Option<Memory>,
    /// Of the withheld buffers, the room that is empty or has records that are in the log.
    spent_bytes: usize,
    backlogs: BTreeMap<(DeviceId, StreamId), Backlog>,
    slots: std::vec::IntoIter<&'static Slot>,
    /// On the monotonic clock: the oldest loan of a buffer that could not be read.
    pub unread_since_ns: Option<u64>,
}

impl<'a> Look<'a> {
    pub fn new(
        cupti: &'a Cupti,
        clocks: &'a mut DeviceClocks,
        closed: &'a [u32],
        is_periodic: bool,
    ) -> Self {
        Self {
            cupti,
            closed,
            is_periodic,
            is_stale: false,
            now_ns: clock::monotonic_ns(),
            clocks,
            memory: None,
            spent_bytes: 0,
            backlogs: BTreeMap::new(),
            slots: pool::slots_that_are(State::Lent).into_iter(),
            unread_since_ns: None,
        }
    }

    /// What is new in the next buffer.
    pub fn next_excerpt(&mut self) -> Option<Excerpt> {
        let (slot, mut excerpt) =
            (self.slots.next().filter(|_| !super::is_abandoned())?, Excerpt::default());
        let mut contents = slot.contents();
        if !slot.is_in_use() {
            return Some(excerpt);
        }
        if super::is_orphan(slot) && slot.change(State::Lent, State::Orphaned) {
            self.write_off(slot, &mut contents, &mut excerpt);
        } else if !self.cupti.can_read_in_place() || !self.read(slot, &mut contents, &mut excerpt) {
            let lent_ns = slot.lent_ns.load(SeqCst);
            self.spent_bytes +=
                if clock::elapsed_since(lent_ns) > 2 * PERIOD { slot.room().1 } else { 0 };
            self.unread_since_ns = self.unread_since_ns.into_iter().chain([lent_ns]).min();
        }
        Some(excerpt)
    }

    /// Of a periodic look that has seen every buffer.
    pub fn backlogs(self) -> Vec<Backlog> {
        let is_clogged =
            pool::eighths_used() >= 5 && self.spent_bytes > pool::BUDGET_BYTES.load(SeqCst) / 3;
        tracing::trace!(took = ?clock::elapsed_since(self.now_ns), self.spent_bytes, "looked into the lent buffers");
        super::IS_CLOGGED.store(is_clogged, SeqCst);
        self.backlogs.into_values().collect()
    }

    /// Returns false if the buffer could not be followed to its end.
    fn read(&mut self, slot: &Slot, contents: &mut Contents, excerpt: &mut Excerpt) -> bool {
        self.clocks.learn(self.cupti, slot, contents);
        self.memory.iter_mut().for_each(Memory::forget);
        let is_closed = |window: Option<u32>| window.is_some_and(|it| self.closed.contains(&it));
        let closed = contents.spans(slot).filter(|span| span.1 != usize::MAX && is_closed(span.2));
        let seen = if self.is_periodic { contents.seen } else { 0 };
        let limit = closed.map(|(_, end, _)| end).fold(seen, usize::max);

        let mut unfinished = mem::take(&mut contents.unfinished);
        for record in
            Record::all_from(self.cupti, slot, contents.read).take_while(|it| it.start < limit)
        {
            if record.is_finished {
                excerpt.add(&record, contents, Status::Final, None);
            } else if contents.window_at(slot, record.start).is_some() {
                let since_ns = if record.start < seen { contents.seen_ns } else { self.now_ns };
                let offset = record.start as u32;
                unfinished.push(Unfinished { offset, is_announced: false, since_ns });
            }
            contents.read = record.end;
        }

        let (mut in_buffer, mut unfinished_bytes) = (BTreeMap::new(), 0);
        unfinished.retain_mut(|waiting| {
            let Some(record) = Record::at(self.cupti, slot, waiting.offset as usize) else {
                return true;
            };
            let found = match record.is_finished {
                true => Some((waiting.final_status(slot), None)),
                false if record.start < seen => self.follow(&record, waiting, &mut in_buffer),
                false => None,
            };
            found.inspect(|&(status, times)| excerpt.add(&record, contents, status, times));
            let stays = found.is_none_or(|(status, _)| matches!(status, Status::Provisional(_)));
            unfinished_bytes += if stays { record.end - record.start } else { 0 };
            stays
        });
        contents.unfinished = unfinished;
        in_buffer.into_values().for_each(|(backlog, _)| self.add_backlog(backlog));
        if !self.is_periodic {
            return true;
        }
        let (end, is_followed) = filled_end(self.cupti, slot, contents.read);
        (contents.seen, contents.seen_ns) = (end, clock::monotonic_ns());
        if seen > 0 {
            self.spent_bytes += slot.room().1 - unfinished_bytes - (end - contents.read);
        }
        is_followed
    }

    /// For an operation that has stayed unfinished since the last look. Gives the status and the times
    /// with which it goes into the log, if it does now. The flag beside a backlog says that one of its
    /// operations is known to be unfinished.
    fn follow(
        &mut self,
        record: &Record,
        waiting: &mut Unfinished,
        in_buffer: &mut BTreeMap<(DeviceId, StreamId), (Backlog, bool)>,
    ) -> Option<(Status, Option<[u64; 2]>)> {
        let place @ (device, stream) = record.stream()?;
        // A stream keeps its order, so those behind an unfinished one need no asking.
        let progress = match in_buffer.get(&place) {
            Some((_, true)) => None,
            _ => {
                self.memory = self.memory.take().or_else(|| Memory::open().ok());
                self.memory
                    .as_mut()
                    .and_then(|it| self.clocks.progress_of(record, waiting.since_ns, it))
            }
        };
        if let Some(Progress::Finished(times)) = progress {
            return Some((waiting.final_status(record.slot), Some(times)));
        }
        let has_started =
            progress.filter(|_| !self.is_stale).map(|it| matches!(it, Progress::Started));
        let waited_ns = self.now_ns.saturating_sub(waiting.since_ns);
        let first = Backlog { device, stream, operations: 0, waited_ns, has_started };
        let (backlog, is_known) = in_buffer.entry(place).or_insert((first, false));
        *is_known |= progress.is_some();
        backlog.operations += 1;
        let is_news =
            backlog.operations <= ANNOUNCED && !mem::replace(&mut waiting.is_announced, true);
        is_news.then(|| (Status::Provisional(waiting.ticket(record.slot)), Some(UNTIMED)))
    }

    fn add_backlog(&mut self, more: Backlog) {
        let backlog = self
            .backlogs
            .entry((more.device, more.stream))
            .or_insert(Backlog { operations: 0, ..more });
        backlog.operations += more.operations;
        backlog.waited_ns = backlog.waited_ns.max(more.waited_ns);
        // Another thread's buffer can have the stream's first.
        backlog.has_started = backlog.has_started.map(|it| it || more.has_started == Some(true));
    }

    /// The other profiler's clock may be in its records, so the provisional ones end untimed.
    fn write_off(&self, slot: &Slot, contents: &mut Contents, excerpt: &mut Excerpt) {
        for waiting in contents.unfinished.iter().filter(|waiting| waiting.is_announced) {
            if let Some(record) = Record::at(self.cupti, slot, waiting.offset as usize) {
                excerpt.add(&record, contents, waiting.final_status(slot), Some(UNTIMED));
            }
        }
        contents.clear();
    }
}

/// Gives all records that come from now on to `window`, which must already be the current one.
/// Returns false if some buffer could not be followed to its end.
pub fn cut_all(cupti: &'static Cupti, window: Option<Open>) -> bool {
    if !cupti.can_read_in_place() {
        // CUPTI 13 takes new buffers after a flush, and each is of the window in which it was lent.
        return super::flush_in_time(cupti, Cupti::flush);
    }
    let mut is_exact = true;
    for slot in pool::slots().filter(|slot| slot.is(State::Lent) && !super::is_orphan(slot)) {
        let mut contents = slot.contents();
        if slot.is_in_use() {
            let last_cut = contents.cuts.last().map_or(0, |&(start, _)| start);
            let (end, is_followed) = filled_end(cupti, slot, last_cut.max(contents.seen));
            is_exact &= is_followed;
            contents.cuts.pop_if(|&mut (start, _)| start == end);
            contents.cuts.push((end, window));
        }
    }
    is_exact
}

/// As of CUPTI's last flush.
pub fn unfinished_operations(cupti: &Cupti, window: u32) -> u64 {
    let in_buffer = |slot: &Slot| {
        let contents = slot.contents();
        let spans = contents.spans(slot).filter(|span| span.2 == Some(window));
        let of_window = spans.flat_map(|(start, end, _)| {
            Record::all_from(cupti, slot, start).take_while(move |record| record.start < end)
        });
        let operations =
            of_window.filter(|record| !record.is_finished && record.operation().is_some());
        operations.filter(|record| contents.status_at(slot, record.start).is_some()).count() as u64
    };
    let is_readable = |slot: &&Slot| slot.is(State::Lent) && !super::is_orphan(slot);
    pool::slots().filter(is_readable).filter(|_| cupti.can_read_in_place()).map(in_buffer).sum()
}
