//! Reading the buffers that CUPTI still holds.
//!
//! CUPTI writes an operation's record during its launch, flagged as unfinished, and withholds the
//! whole buffer until a flush has filled in the times of all its operations. Reading it meanwhile
//! gives the edges of windows, keeps the log current on a GPU that is never idle, and describes a hang.
//! None of that is documented, so it is done only where [`Cupti::can_read_in_place`].

use super::contents::{Contents, Unfinished};
use super::pool::{self, Slot, State};
use crate::clock;
use crate::cuda::cupti::Cupti;
use crate::current::Open;
use cupti_sys::*;
use cuwake_format::{Backlog, DeviceId, Status, StreamId};
use std::collections::BTreeMap;
use std::mem::{self, offset_of};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

/// Set in a record's kind until a flush finds the operation finished.
const UNFINISHED: u32 = 1 << 31;
/// For each stream and buffer. The others are only counted, as a queue of graphs can hold millions.
const ANNOUNCED: u64 = 64;

/// Records that were copied out of a lent buffer.
#[derive(Default)]
pub struct Excerpt {
    words: Vec<u64>,
    records: Vec<(Range<usize>, Option<Open>, Status)>,
}

impl Excerpt {
    pub fn records(&self) -> impl Iterator<Item = (&[u8], Option<Open>, Status)> {
        self.records.iter().map(|(range, window, status)| {
            // SAFETY: any words are valid bytes.
            (unsafe { self.words[range.clone()].align_to().1 }, *window, *status)
        })
    }

    fn add(&mut self, record: &Record, window: Option<Open>, status: Status) {
        let start = self.words.len();
        self.words.extend(record.slot.words(record.start..record.end));
        self.words[start] &= !u64::from(UNFINISHED);
        if let Some(fields) = record.operation().filter(|_| !record.is_finished) {
            self.words[start + fields.times / 8..][..2].fill(0);
        }
        self.records.push((start..self.words.len(), window, status));
    }
}

/// One look into every lent buffer, after a flush.
pub struct Look<'a> {
    cupti: &'a Cupti,
    /// The windows that have closed. Their records are read without delay.
    closed: &'a [u32],
    /// A periodic look reads what the one before it saw. So it meets no half-written record, and
    /// spends nothing on the buffers that come back by themselves.
    is_periodic: bool,
    now_ns: u64,
    backlogs: BTreeMap<(DeviceId, StreamId), Backlog>,
    slots: std::vec::IntoIter<&'static Slot>,
    /// On the monotonic clock: the oldest loan of a buffer that could not be read.
    pub unread_since_ns: Option<u64>,
}

impl<'a> Look<'a> {
    pub fn new(cupti: &'a Cupti, closed: &'a [u32], is_periodic: bool) -> Self {
        let (slots, now_ns) =
            (pool::slots_that_are(State::Lent).into_iter(), clock::monotonic_ns());
        let backlogs = BTreeMap::new();
        Self { cupti, closed, is_periodic, now_ns, backlogs, slots, unread_since_ns: None }
    }

    /// What is new in the next buffer.
    pub fn next_excerpt(&mut self) -> Option<Excerpt> {
        let (slot, mut excerpt) = (self.slots.next()?, Excerpt::default());
        let mut contents = slot.contents();
        if !slot.is_in_use() {
            return Some(excerpt);
        }
        if super::is_orphan(slot) && slot.change(State::Lent, State::Orphaned) {
            self.write_off(slot, &mut contents, &mut excerpt);
        } else if !self.cupti.can_read_in_place() || !self.read(slot, &mut contents, &mut excerpt) {
            let lent_ns = slot.lent_ns.load(SeqCst);
            self.unread_since_ns = self.unread_since_ns.into_iter().chain([lent_ns]).min();
        }
        Some(excerpt)
    }

    /// Of a periodic look that has seen every buffer.
    pub fn backlogs(self) -> Vec<Backlog> {
        self.backlogs.into_values().collect()
    }

    /// Returns false if the buffer could not be followed to its end.
    fn read(&mut self, slot: &Slot, contents: &mut Contents, excerpt: &mut Excerpt) -> bool {
        let mut unfinished = mem::take(&mut contents.unfinished);
        unfinished.retain(|waiting| {
            let record = Record::at(self.cupti, slot, waiting.offset as usize);
            let Some(record) = record.filter(|record| record.is_finished) else { return true };
            excerpt.add(
                &record,
                contents.window_at(slot, record.start),
                waiting.final_status(slot),
            );
            false
        });

        let is_closed = |window: Option<u32>| window.is_some_and(|it| self.closed.contains(&it));
        let closed = contents.spans(slot).filter(|span| span.1 != usize::MAX && is_closed(span.2));
        let seen = if self.is_periodic { contents.seen } else { 0 };
        let limit = closed.map(|(_, end, _)| end).fold(seen, usize::max);
        for record in records(self.cupti, slot, contents.read).take_while(|it| it.start < limit) {
            let window = contents.window_at(slot, record.start);
            if record.is_finished {
                excerpt.add(&record, window, Status::Final);
            } else if window.is_some() {
                let since_ns = if record.start < seen { contents.seen_ns } else { self.now_ns };
                let offset = record.start as u32;
                unfinished.push(Unfinished { offset, is_announced: false, since_ns });
            }
            contents.read = record.end;
        }

        let aged = unfinished.iter_mut().take_while(|waiting| (waiting.offset as usize) < seen);
        self.announce(slot, contents, aged, excerpt);
        contents.unfinished = unfinished;
        if !self.is_periodic {
            return true;
        }
        let (end, is_followed) = filled_end(self.cupti, slot, contents.read);
        (contents.seen, contents.seen_ns) = (end, clock::monotonic_ns());
        is_followed
    }

    fn announce<'b>(
        &mut self,
        slot: &Slot,
        contents: &Contents,
        aged: impl Iterator<Item = &'b mut Unfinished>,
        excerpt: &mut Excerpt,
    ) {
        let mut in_buffer = BTreeMap::<_, Backlog>::new();
        for waiting in aged {
            let Some(record) = Record::at(self.cupti, slot, waiting.offset as usize) else {
                continue;
            };
            let Some((device, stream)) = record.stream() else { continue };
            let waited_ns = self.now_ns.saturating_sub(waiting.since_ns);
            let first = Backlog { device, stream, operations: 0, waited_ns };
            let backlog = in_buffer.entry((device, stream)).or_insert(first);
            backlog.operations += 1;
            if backlog.operations <= ANNOUNCED && !mem::replace(&mut waiting.is_announced, true) {
                let window = contents.window_at(slot, record.start);
                excerpt.add(&record, window, Status::Provisional(waiting.ticket(slot)));
            }
        }
        for (stream, more) in in_buffer {
            let backlog = self.backlogs.entry(stream).or_insert(Backlog { operations: 0, ..more });
            backlog.operations += more.operations;
            backlog.waited_ns = backlog.waited_ns.max(more.waited_ns);
        }
    }

    /// The other profiler's clock may be in its records, so the provisional ones end untimed.
    fn write_off(&self, slot: &Slot, contents: &mut Contents, excerpt: &mut Excerpt) {
        for waiting in contents.unfinished.iter().filter(|waiting| waiting.is_announced) {
            if let Some(record) = Record::at(self.cupti, slot, waiting.offset as usize) {
                let window = contents.window_at(slot, record.start);
                excerpt.add(
                    &Record { is_finished: false, ..record },
                    window,
                    waiting.final_status(slot),
                );
            }
        }
        contents.clear();
    }
}

/// Gives all records that come from now on to `window`, which must already be the current one.
/// Returns false if some buffer could not be followed to its end.
pub fn cut_all(cupti: &Cupti, window: Option<Open>) -> bool {
    if !cupti.can_read_in_place() {
        // CUPTI 13 takes new buffers after a flush, and each is of the window in which it was lent.
        return cupti.flush().is_ok();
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
            records(cupti, slot, start).take_while(move |record| record.start < end)
        });
        of_window.filter(|record| !record.is_finished && record.operation().is_some()).count()
            as u64
    };
    let is_readable = |slot: &&Slot| slot.is(State::Lent) && !super::is_orphan(slot);
    pool::slots().filter(is_readable).filter(|_| cupti.can_read_in_place()).map(in_buffer).sum()
}

struct Record<'a> {
    slot: &'a Slot,
    kind: CUpti_ActivityKind,
    start: usize,
    end: usize,
    is_finished: bool,
}

/// The offsets of an operation's fields. The end time follows the start.
struct Fields {
    times: usize,
    device: usize,
    stream: usize,
}

macro_rules! fields {
    ($record:ident) => {
        Some(Fields {
            times: offset_of!($record, start),
            device: offset_of!($record, deviceId),
            stream: offset_of!($record, streamId),
        })
    };
}

impl<'a> Record<'a> {
    fn at(cupti: &Cupti, slot: &'a Slot, start: usize) -> Option<Self> {
        let flagged = slot.field_at(start).filter(|&kind| kind != 0)?;
        let kind = flagged & !UNFINISHED;
        let end = Some(start + cupti.record_size(kind)?).filter(|&end| end <= slot.room().1)?;
        let mut record = Self { slot, kind, start, end, is_finished: flagged == kind };
        // A flush on another thread may be half way through it.
        if let Some(Fields { times, .. }) = record.operation().filter(|_| record.is_finished) {
            record.is_finished = slot.words(start + times..start + times + 16).all(|it| it != 0);
        }
        Some(record)
    }

    fn operation(&self) -> Option<Fields> {
        match self.kind {
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => fields!(CUpti_ActivityKernel9),
            CUPTI_ACTIVITY_KIND_MEMCPY => fields!(CUpti_ActivityMemcpy6),
            CUPTI_ACTIVITY_KIND_MEMCPY2 => fields!(CUpti_ActivityMemcpyPtoP4),
            CUPTI_ACTIVITY_KIND_MEMSET => fields!(CUpti_ActivityMemset4),
            _ => None,
        }
    }

    fn stream(&self) -> Option<(DeviceId, StreamId)> {
        let Fields { device, stream, .. } = self.operation()?;
        let field = |offset| self.slot.field_at(self.start + offset);
        Some((DeviceId(field(device)?), StreamId(field(stream)?)))
    }
}

fn records<'a>(cupti: &Cupti, slot: &'a Slot, from: usize) -> impl Iterator<Item = Record<'a>> {
    std::iter::successors(Record::at(cupti, slot, from), |last| Record::at(cupti, slot, last.end))
}

/// Where the records end, and whether that is not just at one of an unknown size.
fn filled_end(cupti: &Cupti, slot: &Slot, from: usize) -> (usize, bool) {
    let end = records(cupti, slot, from).last().map_or(from, |record| record.end);
    let is_known = |kind| kind == 0 || cupti.record_size(kind & !UNFINISHED).is_some();
    (end, slot.field_at(end).is_none_or(is_known))
}
