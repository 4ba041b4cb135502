//! Which part of a buffer belongs to which window.
//!
//! CUPTI writes an operation's record during its launch and fills in the times later. So the place
//! of a record tells when it was launched, and a window's edge is a *cut* at the end of what each
//! lent buffer holds at that moment. That needs no flush, which on CUPTI 12 would not end a buffer
//! with unfinished operations anyway. Reading a lent buffer is not documented; `docs/internals.md`
//! lists the versions on which it was checked.

use super::pool::{self, Buffer, Slot};
use crate::cuda::cupti::Cupti;
use cupti_sys::*;
use std::ops::Range;

/// Set in a record's kind until a flush finds the operation finished.
const UNFINISHED: u32 = 1 << 31;

/// The offsets at which the window changes, in order, each with the window from there on.
pub(super) type Cuts = Vec<(usize, Option<u32>)>;

/// Gives all records that come from now on to `window`, which must already be the current one.
pub fn cut_all(cupti: &Cupti, window: Option<u32>) {
    for slot in pool::slots().filter(|slot| slot.is_lent()) {
        let mut cuts = slot.cuts();
        if slot.is_in_use() {
            let from = cuts.last().map_or(0, |&(offset, _)| offset);
            let end = records_in_place(cupti, slot, from).last().map_or(from, |(_, end)| end);
            cuts.pop_if(|(offset, _)| *offset == end);
            cuts.push((end, window));
        }
    }
}

/// Whether records of this window have yet to pass the drain thread.
pub fn hold_records_of(window: u32) -> bool {
    let mut in_use = pool::slots().filter(|slot| slot.is_in_use());
    in_use.any(|slot| spans(slot, &slot.cuts()).any(|(_, owner)| owner == Some(window)))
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
        let cuts = slot.cuts();
        let records =
            spans(slot, &cuts).filter(|&(_, owner)| owner == Some(window)).flat_map(|(span, _)| {
                records_in_place(cupti, slot, span.start)
                    .take_while(move |&(_, end)| end <= span.end)
            });
        records.filter(|&(kind, _)| is_unfinished_operation(kind)).count() as u64
    };
    pool::slots().filter(|slot| slot.is_lent()).map(in_buffer).sum()
}

impl Buffer {
    /// The offset at which each window's part ends, in order. The last part has no end.
    pub fn window_ends(&self) -> Vec<(usize, Option<u32>)> {
        spans(self.slot, &self.slot.cuts()).map(|(span, window)| (span.end, window)).collect()
    }
}

fn spans(slot: &Slot, cuts: &Cuts) -> impl Iterator<Item = (Range<usize>, Option<u32>)> {
    let starts = [(0, slot.first_window())].into_iter().chain(cuts.iter().copied());
    let ends = cuts.iter().map(|&(offset, _)| offset).chain([usize::MAX]);
    let spans = starts.zip(ends).map(|((start, window), end)| (start..end, window));
    spans.filter(|(span, _)| !span.is_empty())
}

/// The kind and the end of each record from `offset` on.
fn records_in_place(
    cupti: &Cupti,
    slot: &Slot,
    mut offset: usize,
) -> impl Iterator<Item = (u32, usize)> {
    std::iter::from_fn(move || {
        let kind = slot.word_at(offset).filter(|&kind| kind != 0)?;
        offset += cupti.record_size(kind & !UNFINISHED)?;
        Some((kind, offset))
    })
}
