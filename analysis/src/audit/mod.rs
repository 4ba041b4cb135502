//! What a program's own timing measures, and what it misses.

mod candidates;
mod contents;
mod lanes;

use crate::report::RangeTotals;
use crate::trace::CallKind;
use crate::{Info, RangeRow, View};
use contents::Examiner;
use cuwake_format::{DeviceId, EventId, Name, StreamId};
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Audit {
    pub logs: Vec<Info>,
    /// Those that an elapsed-time call follows come first, and otherwise they are in order.
    pub pairs: Vec<EventPair>,
    /// Calls that record an event, but that the log has no event for, as below level `full`.
    pub records_without_event: u64,
    pub elapsed_time_calls: u64,
    /// How far a device's times may be from the host's.
    pub uncertainty_ns: u64,
    /// Those of which some ended before the work that they launched.
    pub ranges: Vec<RangeRow>,
}

/// Two CUDA events that were recorded in turn in one stream. The log does not say which events an
/// elapsed-time call was given, so this is only a candidate.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EventPair {
    pub log: usize,
    pub device: Option<DeviceId>,
    pub stream: StreamId,
    pub events: [EventId; 2],
    /// When the host recorded each.
    pub recorded_ns: [u64; 2],
    pub followed_by_elapsed_time: bool,
    /// A lower bound, unless `span_is_exact`. It is zero if nothing is known.
    pub span_ns: u64,
    /// Whether the device timed both events.
    pub span_is_exact: bool,
    /// If not, the search was cut short, and work that was launched before the pair may have delayed it unseen.
    pub is_fully_checked: bool,
    /// How long at least one of the covered operations ran.
    pub busy_ns: u64,
    /// What had to run after the first event and before the second.
    pub covered: Vec<Share>,
    /// What the second event had to wait for, though it may have begun before the first.
    pub delayed_by: Vec<Share>,
    /// What else ran on the device during the span, and may have slowed the covered work.
    pub overlapped: Vec<Share>,
    /// What was launched between the events, or ran during the span, and was not waited for.
    pub not_covered: Vec<Share>,
}

/// The operations of one name and stream. Lists of these have the longest first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Share {
    pub readable_name: Name,
    pub stream: StreamId,
    pub count: u64,
    /// Those of them that are in neither time.
    pub untimed: u64,
    pub device_ns: u64,
    /// The part of that inside the span; at least this, if the span is a lower bound.
    pub inside_ns: u64,
}

/// Builds an [`Audit`] from one trace after another.
#[derive(Default)]
pub struct Auditor {
    audit: Audit,
    ranges: RangeTotals,
}

impl Auditor {
    /// Of the filter, only the time applies to pairs.
    pub fn add(&mut self, view: &View) {
        let (audit, trace) = (&mut self.audit, view.trace);
        let mut examiner = Examiner::of(trace, audit.logs.len());
        let is_in_time =
            |call: usize| view.filter.time.is_none_or(|it| it.holds(trace.calls[call].start_ns));
        let candidates = candidates::find(trace, &examiner.schedule);
        audit.pairs.extend(
            candidates.iter().filter(|it| is_in_time(it.start.call)).map(|it| examiner.examine(it)),
        );
        for call in
            (0..trace.calls.len()).filter(|&call| is_in_time(call) && !trace.caller(call).is_nested)
        {
            match trace.caller(call).kind {
                CallKind::EventRecord => {
                    audit.records_without_event += u64::from(examiner.schedule.deed(call).is_none())
                }
                CallKind::ElapsedTime => audit.elapsed_time_calls += 1,
                _ => {}
            }
        }
        audit.uncertainty_ns =
            audit.uncertainty_ns.max(trace.clock_uncertainty_ns(Default::default()));
        audit.logs.push(trace.info().clone());
        self.ranges.add(view);
    }

    pub fn finish(self) -> Audit {
        let Self { mut audit, ranges } = self;
        audit
            .pairs
            .sort_by_key(|pair| (!pair.followed_by_elapsed_time, pair.log, pair.recorded_ns));
        audit.ranges = ranges.finish();
        audit.ranges.retain(|row| row.ended_early.count > 0);
        audit.ranges.sort_by_key(|row| std::cmp::Reverse(row.ended_early.total_ns));
        audit
    }
}
