//! Which part of a buffer belongs to which window.
//!
//! CUPTI writes an operation's record during its launch and fills in the times later. So the place
//! of a record tells when it was launched, and a window's edge is a *cut* at the end of what each
//! lent buffer holds at that moment. That needs no flush, which on CUPTI 12 would not end a buffer
//! with unfinished operations anyway. Reading a lent buffer is not documented; `docs/measurements.md`
//! lists the versions on which it was checked.

use super::pool::{self, Buffer, Slot};
use crate::cuda::cupti::Cupti;
use crate::current::Open;
use cupti_sys::*;

/// Set in a record's kind until a flush finds the operation finished.
const UNFINISHED: u32 = 1 << 31;

/// A part of a buffer whose records are all of one window, or of none.
#[derive(Clone, Copy)]
pub struct Span {
    start: usize,
    /// The last span of a buffer has no end.
    pub end: usize,
    pub window: Option<Open>,
    /// Its records were read before CUPTI gave the buffer back.
    pub is_taken: bool,
}

/// In order. A buffer that was never cut has none here, so that lending allocates nothing.
pub(super) type Spans = Vec<Span>;

/// Records that were copied out of a lent buffer.
pub struct Taken {
    words: Vec<u64>,
    pub window: Option<Open>,
}

impl Taken {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: any words are valid bytes.
        unsafe { self.words.align_to().1 }
    }
}

/// Gives all records that come from now on to `window`, which must already be the current one.
/// Returns false if some buffer could not be followed to its end.
pub fn cut_all(cupti: &Cupti, window: Option<Open>) -> bool {
    let mut is_exact = true;
    for slot in pool::slots().filter(|slot| slot.is_lent()) {
        let mut spans = slot.spans();
        if slot.is_in_use() {
            let last = spans.pop().unwrap_or_else(|| whole(slot));
            let end = records_in_place(cupti, slot, last).last().map_or(last.start, |(_, end)| end);
            is_exact &= slot
                .word_at(end)
                .is_none_or(|kind| kind == 0 || cupti.record_size(kind & !UNFINISHED).is_some());
            spans.extend((end > last.start).then_some(Span { end, ..last }));
            spans.push(Span { start: end, end: usize::MAX, window, is_taken: false });
        }
    }
    is_exact
}

/// Whether records of this window have yet to pass the drain thread.
pub fn hold_records_of(window: u32) -> bool {
    let is_pending = |span: Span| span.is_of(window) && !span.is_taken;
    let mut in_use = pool::slots().filter(|slot| slot.is_in_use());
    in_use.any(|slot| spans_of(slot, &slot.spans()).any(is_pending))
}

/// Copies out the spans that have ended and hold nothing unfinished. CUPTI would withhold them for as
/// long as any other operation in their buffer runs, which on a busy GPU can be minutes.
pub fn take_finished(cupti: &Cupti) -> Vec<Taken> {
    let mut taken = Vec::new();
    for slot in pool::slots().filter(|slot| slot.is_lent() && cupti.finishes_records_in_place()) {
        let mut spans = slot.spans();
        for span in spans.iter_mut().filter(|span| span.end != usize::MAX && !span.is_taken) {
            let finished =
                records_in_place(cupti, slot, *span).take_while(|(kind, _)| kind & UNFINISHED == 0);
            if finished.last().is_some_and(|(_, end)| end == span.end) {
                span.is_taken = true;
                taken.push(Taken { words: slot.copy(span.start..span.end), window: span.window });
            }
        }
    }
    taken
}

/// As of CUPTI's last flush.
pub fn unfinished_operations(cupti: &Cupti, window: u32) -> u64 {
    let is_unfinished_operation = |kind: u32| {
        matches!(
            kind ^ UNFINISHED,
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                | CUPTI_ACTIVITY_KIND_MEMCPY
                | CUPTI_ACTIVITY_KIND_MEMCPY2
                | CUPTI_ACTIVITY_KIND_MEMSET
        )
    };
    let in_buffer = |slot: &Slot| {
        let spans = slot.spans();
        let records = spans_of(slot, &spans)
            .filter(|span| span.is_of(window))
            .flat_map(|span| records_in_place(cupti, slot, span));
        records.filter(|&(kind, _)| is_unfinished_operation(kind)).count() as u64
    };
    pool::slots().filter(|slot| slot.is_lent()).map(in_buffer).sum()
}

impl Buffer {
    pub fn spans(&self) -> Vec<Span> {
        spans_of(self.slot, &self.slot.spans()).collect()
    }
}

impl Span {
    fn is_of(&self, window: u32) -> bool {
        self.window.is_some_and(|open| open.index == window)
    }

    pub fn all_of(window: Option<Open>) -> Self {
        Self { start: 0, end: usize::MAX, window, is_taken: false }
    }
}

/// Those that cuts have made, or else the whole buffer.
fn spans_of(slot: &Slot, cut: &Spans) -> impl Iterator<Item = Span> {
    cut.iter().copied().chain(cut.is_empty().then(|| whole(slot)))
}

fn whole(slot: &Slot) -> Span {
    Span::all_of(slot.first_window())
}

/// The kind and the end of each record in a span.
fn records_in_place(cupti: &Cupti, slot: &Slot, span: Span) -> impl Iterator<Item = (u32, usize)> {
    let mut offset = span.start;
    std::iter::from_fn(move || {
        let kind = slot.word_at(offset).filter(|&kind| kind != 0 && offset < span.end)?;
        offset += cupti.record_size(kind & !UNFINISHED)?;
        Some((kind, offset))
    })
}
