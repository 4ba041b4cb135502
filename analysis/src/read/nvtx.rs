//! Joins the start, the end and the attributes of each NVTX range, which CUPTI reports apart and
//! in any order.

use super::info::Info;
use crate::names;
use crate::span::Span;
use cuwake_format::*;
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::mem;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Nvtx {
    Range(Range),
    /// A moment: its start and end are equal.
    Mark(Range),
    /// Attributes whose mark or range is not in the log.
    MarkerData(Range),
}

impl Nvtx {
    pub fn window(&self) -> Option<u32> {
        let (Self::Range(range) | Self::Mark(range) | Self::MarkerData(range)) = self;
        range.window
    }
}

/// A field is absent if it is not in the log. For example, a range that was still open has no end.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Range {
    pub start_ns: Timestamp,
    pub end_ns: Timestamp,
    pub id: MarkerId,
    pub name: Option<Name>,
    pub domain: Option<Name>,
    pub thread: Option<ThreadId>,
    pub end_thread: Option<ThreadId>,
    pub category: Option<u32>,
    pub color: Option<u32>,
    pub payload_type: Option<PayloadType>,
    pub payload: Option<Payload>,
    /// The capture window in which it started.
    pub window: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// It ended in a file that was removed.
    #[serde(skip)]
    pub(crate) end_was_removed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Payload {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
}

impl Payload {
    fn of(data: &MarkerData) -> Option<Self> {
        match data.payload_type? {
            PayloadType::UNSIGNED => Some(Self::Unsigned(data.payload_bits)),
            PayloadType::SIGNED => Some(Self::Signed(data.payload_bits.cast_signed())),
            PayloadType::FLOAT => Some(Self::Float(f64::from_bits(data.payload_bits))),
            _ => None,
        }
    }
}

/// The fields that the queries need of a range whose start is in the log.
#[derive(Clone)]
pub struct HostRange {
    /// A range that never closed ends with its capture window or the log. It is empty instead if its end was more
    /// likely lost, or if a library leaked it.
    pub span: Span,
    pub is_closed: bool,
    pub name: Option<Name>,
    pub domain: Option<Name>,
    pub thread: ThreadId,
}

impl HostRange {
    /// Gives a range that never closed its end. `info` must describe the whole log.
    pub(super) fn ended(mut self, range: &Range, info: &Info) -> Self {
        let is_leaked_or_lost = range.end_was_removed
            || info.condition.ended_cleanly && (self.domain.is_some() || info.lacks_records());
        if !self.is_closed && !is_leaked_or_lost {
            let closed_ns = range.window.and_then(|index| info.window(index)?.window.end_ns);
            self.span =
                Span::new(self.span.start_ns, closed_ns.or(info.last_ns).map_or(0, Into::into));
        }
        self
    }

    /// Sorts ranges by their start, with the outer one first.
    pub fn order(&self) -> impl Ord + use<> {
        (self.span.start_ns, Reverse(self.span.end_ns))
    }

    pub fn readable_name(&self) -> String {
        self.name.as_ref().map_or(names::UNNAMED.into(), |name| name.to_text().into())
    }
}

/// An NVTX range or mark whose start is in the log.
#[derive(Clone)]
pub struct NvtxEvent {
    pub range: Range,
    pub host: HostRange,
    pub is_mark: bool,
}

impl NvtxEvent {
    /// Keeps those of the selected capture windows. A range that never closed is empty until it is
    /// [ended](HostRange::ended).
    pub(super) fn selected(joined: Vec<Nvtx>, info: &Info) -> impl Iterator<Item = Self> {
        joined.into_iter().filter(|nvtx| info.selects(nvtx.window())).filter_map(|nvtx| {
            let is_mark = matches!(nvtx, Nvtx::Mark(_));
            let (Nvtx::Range(range) | Nvtx::Mark(range)) = nvtx else { return None };
            let span = Span::between(range.start_ns, range.end_ns);
            let host = HostRange {
                span: span.unwrap_or(Span::new(range.start_ns?.get(), 0)),
                is_closed: span.is_some(),
                name: range.name.clone(),
                domain: range.domain.clone(),
                thread: range.thread?,
            };
            Some(Self { host, range, is_mark })
        })
    }

    /// Sorts them by their start, with the outer one first.
    pub fn order(&self) -> impl Ord + use<> {
        (self.host.order(), self.range.id)
    }
}

#[derive(Default)]
struct Partial {
    range: Range,
    is_mark: bool,
}

impl From<Partial> for Nvtx {
    fn from(Partial { range, is_mark }: Partial) -> Self {
        match range.thread.or(range.end_thread) {
            None => Self::MarkerData(range),
            Some(_) if is_mark => Self::Mark(range),
            Some(_) => Self::Range(range),
        }
    }
}

/// Joins the markers of one log, holding only those that are still open.
#[derive(Default)]
pub struct RangeJoiner {
    partial: HashMap<MarkerId, Partial>,
    /// Held for one more batch, as a block can end between a mark and its attributes.
    complete: Vec<MarkerId>,
}

impl RangeJoiner {
    /// Takes a batch and returns what the one before it completed.
    pub fn add(&mut self, batch: &Batch) -> Vec<Nvtx> {
        if batch.follows_removed_files {
            // Those that are still open are restated next.
            self.partial.values_mut().for_each(|it| it.range.end_was_removed = true);
        }
        if batch.activities.is_empty() && batch.index.is_empty() {
            return Vec::new();
        }
        let due = mem::take(&mut self.complete);
        for activity in batch.unindexed() {
            match activity {
                Activity::Marker(marker) => self.add_marker(marker, batch),
                Activity::MarkerData(data) => {
                    let range = &mut self.entry(data.id).range;
                    range.category = Some(data.category).filter(|&category| category != 0);
                    range.color = data.color;
                    range.window = range.window.or(batch.window);
                    (range.payload_type, range.payload) = (data.payload_type, Payload::of(data));
                }
                _ => {}
            }
        }
        due.iter().filter_map(|id| self.partial.remove(id)).map(Into::into).collect()
    }

    /// Everything that is left, complete or not.
    pub fn finish(self) -> Vec<Nvtx> {
        let mut left: Vec<_> = self.partial.into_values().collect();
        left.sort_by_key(|partial| partial.range.id);
        left.into_iter().map(Into::into).collect()
    }

    fn add_marker(&mut self, marker: &Marker, batch: &Batch) {
        let Partial { range, is_mark } = self.entry(marker.id);
        *is_mark = marker.edge == Edge::INSTANT;
        range.provisional |= batch.provisional;
        range.end_was_removed = false;
        range.window = range.window.filter(|_| marker.edge == Edge::END).or(batch.window);
        range.domain = range.domain.take().or_else(|| marker.domain.clone());
        if marker.edge != Edge::END {
            (range.start_ns, range.thread, range.name) =
                (marker.time_ns, Some(marker.thread), marker.name.clone());
        }
        if marker.edge != Edge::START {
            (range.end_ns, range.end_thread) = (marker.time_ns, Some(marker.thread));
        }
        if range.thread.is_some() && range.end_thread.is_some() {
            self.complete.push(marker.id);
        }
    }

    fn entry(&mut self, id: MarkerId) -> &mut Partial {
        self.partial
            .entry(id)
            .or_insert_with(|| Partial { range: Range { id, ..Range::default() }, is_mark: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marker(edge: Edge, id: u32, time: u64, thread: u32) -> Activity {
        let name = (edge != Edge::END).then(|| "name".into());
        Marker {
            edge,
            id: MarkerId(id),
            time_ns: time.try_into().ok(),
            thread: ThreadId(thread),
            name,
            domain: None,
        }
        .into()
    }

    fn join<const N: usize>(batches: [Vec<Activity>; N]) -> Vec<Nvtx> {
        let mut joiner = RangeJoiner::default();
        let mut batch = Batch::default();
        let early = batches.map(|activities| {
            batch.activities = activities;
            joiner.add(&batch)
        });
        [early.concat(), joiner.finish()].concat()
    }

    fn range(id: u32, [start, end]: [u64; 2], [thread, end_thread]: [Option<u32>; 2]) -> Range {
        Range {
            id: MarkerId(id),
            start_ns: start.try_into().ok(),
            end_ns: end.try_into().ok(),
            name: thread.map(|_| "name".into()),
            thread: thread.map(ThreadId),
            end_thread: end_thread.map(ThreadId),
            ..Range::default()
        }
    }

    #[test]
    fn an_end_can_come_first_and_from_another_thread() {
        let joined = join([vec![marker(Edge::END, 1, 20, 8)], vec![marker(Edge::START, 1, 10, 7)]]);
        assert_eq!(joined, [Nvtx::Range(range(1, [10, 20], [Some(7), Some(8)]))]);
    }

    #[test]
    fn a_missing_end_or_start_stays_missing() {
        let joined = join([vec![marker(Edge::START, 1, 10, 7), marker(Edge::END, 2, 20, 7)]]);
        assert_eq!(
            joined,
            [range(1, [10, 0], [Some(7), None]), range(2, [0, 20], [None, Some(7)])]
                .map(Nvtx::Range)
        );
    }

    #[test]
    fn attributes_in_the_next_block_still_reach_their_mark() {
        let payload_type = Some(PayloadType::SIGNED);
        let data = MarkerData {
            id: MarkerId(1),
            payload_type,
            payload_bits: -5i64 as u64,
            ..MarkerData::default()
        };
        let joined = join([vec![marker(Edge::INSTANT, 1, 10, 7)], vec![], vec![data.into()]]);
        let mark = Range {
            payload_type,
            payload: Some(Payload::Signed(-5)),
            ..range(1, [10, 10], [Some(7); 2])
        };
        assert_eq!(joined, [Nvtx::Mark(mark)]);
    }
}
