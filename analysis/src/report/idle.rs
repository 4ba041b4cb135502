//! When a device had nothing of the process to run, and what the host was doing meanwhile.

use crate::spans::Spans;
use crate::trace::{CallKind, Operation, Trace};
use crate::{Launch, Span, View};
use cuwake_format::{DeviceId, ThreadId};
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// A pause or a call that is shorter is part of launching one thing after another.
pub(super) const LONG_NS: u64 = 1_000_000;
/// A launch takes a few microseconds to reach an idle device. That is the launch's cost, and no queue wait.
const LAUNCH_LATENCY_NS: u64 = 20_000;
pub(super) const MAX_GAPS: usize = 100;
const MAX_RANGES_SHOWN: usize = 8;

/// Why a device was idle. All but the last two say what the thread that launched the next operation was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IdleCause {
    /// In calls and pauses shorter than 1 ms.
    Launching,
    /// Outside every recorded call for 1 ms or more.
    HostCode,
    /// In a call of 1 ms or more that is none of the below, such as a launch that loads its kernel.
    SlowCall,
    Allocating,
    PageableCopy,
    Synchronizing,
    /// The next operation had been launched, and had not started.
    Queued,
    /// The next operation's call is not in the log, or other records of that time may be lost.
    Unknown,
}

const CAUSES: [IdleCause; 8] = {
    use IdleCause::*;
    [Launching, HostCode, SlowCall, Allocating, PageableCopy, Synchronizing, Queued, Unknown]
};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gap {
    pub log: usize,
    pub device: DeviceId,
    #[serde(flatten)]
    pub span: Span,
    pub in_start_up: bool,
    /// That of its longest part.
    pub cause: IdleCause,
    pub cause_ns: u64,
    /// The call that the host was in during that part.
    pub call: Option<String>,
    /// The ranges that were open in the middle of that part, outermost first.
    pub ranges: Vec<String>,
    pub ended_by: Launch,
}

/// A part of a gap that has one cause.
#[derive(Clone, Copy)]
struct Part {
    span: Span,
    cause: IdleCause,
    call: Option<usize>,
}

#[derive(Default)]
pub(super) struct Idle {
    /// By cause, the time and the number of parts.
    causes: [(u64, u64); CAUSES.len()],
    /// The operations that found the device idle because they were launched too late.
    pub late_launches: u64,
    /// Each with the place of the operation that ended it.
    longest: BinaryHeap<Reverse<(u64, Span, usize)>>,
}

impl Idle {
    pub fn time_ns(&self, cause: IdleCause) -> u64 {
        self.causes[cause as usize].0
    }

    pub fn count(&self, cause: IdleCause) -> u64 {
        self.causes[cause as usize].1
    }

    pub fn by_cause(&self) -> BTreeMap<IdleCause, u64> {
        CAUSES.map(|cause| (cause, self.time_ns(cause))).into()
    }
}

/// Looks back along the threads' calls.
pub(super) struct Host<'a> {
    trace: &'a Trace,
    /// For each call, the one before it on its thread, or itself.
    previous: Vec<u32>,
    in_doubt: Spans,
}

impl<'a> Host<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let mut latest = HashMap::<ThreadId, u32>::default();
        let previous = (0..trace.calls.len() as u32)
            .map(|call| latest.insert(trace.caller(call as usize).thread, call).unwrap_or(call));
        Self { trace, previous: previous.collect(), in_doubt: trace.info.spans_in_doubt() }
    }

    /// `timed` has all of the device's operations that have times, by their start.
    pub fn idle(&self, timed: &[(Span, usize)], period: &Spans) -> Idle {
        let (mut idle, mut busy_until_ns) = (Idle::default(), u64::MAX);
        for (count, &(span, place)) in timed.iter().enumerate() {
            let whole = Span::new(busy_until_ns, span.start_ns);
            busy_until_ns = if count == 0 { span.end_ns } else { busy_until_ns.max(span.end_ns) };
            for gap in period.pieces_within(whole).filter(|gap| gap.length_ns() > 0) {
                let mut is_late = false;
                self.split(gap, &self.trace.operations[place], |Part { span, cause, .. }| {
                    let (time_ns, count) = &mut idle.causes[cause as usize];
                    (*time_ns, *count) = (*time_ns + span.length_ns(), *count + 1);
                    is_late |= cause < IdleCause::Queued;
                });
                idle.late_launches += u64::from(is_late && gap.end_ns == whole.end_ns);
                if idle.longest.len() < MAX_GAPS {
                    idle.longest.push(Reverse((gap.length_ns(), gap, place)));
                } else if let Some(mut shortest) =
                    idle.longest.peek_mut().filter(|it| it.0.0 < gap.length_ns())
                {
                    shortest.0 = (gap.length_ns(), gap, place);
                }
            }
        }
        idle
    }

    /// Goes through a gap from its end to its start.
    fn split(&self, gap: Span, next: &Operation, mut take: impl FnMut(Part)) {
        let mut left = gap;
        let mut back_to = |start_ns: u64, cause, call| {
            let span = Span::new(start_ns.max(left.start_ns), left.end_ns);
            left.end_ns = left.end_ns.min(span.start_ns);
            if span.length_ns() > 0 {
                // What looks like a pause may be a hole in the log.
                let cause = if cause == IdleCause::HostCode && self.in_doubt.overlaps(span) {
                    IdleCause::Unknown
                } else {
                    cause
                };
                take(Part { span, cause, call });
            }
            left.length_ns() > 0
        };
        let Some((mut call, queue_ns)) = next.call().zip(self.trace.queue_ns(next)) else {
            back_to(0, IdleCause::Unknown, None);
            return;
        };
        let launched_ns = self.trace.calls[call].end_ns;
        let is_queued = launched_ns <= gap.start_ns || queue_ns > LAUNCH_LATENCY_NS;
        let mut goes_on = back_to(
            launched_ns,
            if is_queued { IdleCause::Queued } else { IdleCause::Launching },
            None,
        );
        while goes_on {
            let span = self.trace.calls[call].span();
            back_to(span.start_ns, self.cause_in(call), Some(call));
            let previous = self.previous[call] as usize;
            let paused_ns = if previous == call { 0 } else { self.trace.calls[previous].end_ns };
            // The device may have been busy for most of a long pause.
            let is_long =
                Span::new(paused_ns.max(gap.start_ns.saturating_sub(LONG_NS)), span.start_ns)
                    .length_ns()
                    >= LONG_NS;
            goes_on = back_to(
                paused_ns,
                if is_long { IdleCause::HostCode } else { IdleCause::Launching },
                None,
            );
            call = previous;
        }
    }

    fn cause_in(&self, call: usize) -> IdleCause {
        let is_pageable = |operation| self.trace.job(operation).job.is_pageable_copy();
        match self.trace.caller(call).kind {
            CallKind::Allocate | CallKind::Free => IdleCause::Allocating,
            kind if kind.waits() => IdleCause::Synchronizing,
            CallKind::Copy if self.trace.operations_of(call).iter().any(is_pageable) => {
                IdleCause::PageableCopy
            }
            _ if self.trace.calls[call].span().length_ns() >= LONG_NS => IdleCause::SlowCall,
            _ => IdleCause::Launching,
        }
    }

    pub fn longest_gaps(
        &self,
        view: &View,
        idle: &Idle,
        in_start_up: bool,
        log: usize,
    ) -> Vec<Gap> {
        let describe = |&Reverse((_, span, place)): &Reverse<(u64, Span, usize)>| {
            let next = &self.trace.operations[place];
            let mut parts = Vec::new();
            self.split(span, next, |part| parts.push(part));
            let longest = parts.into_iter().max_by_key(|part| part.span.length_ns())?;
            let middle_ns = longest.span.start_ns.midpoint(longest.span.end_ns);
            let begun =
                self.trace.ranges.iter().take_while(|range| range.span.start_ns <= middle_ns);
            let open = begun.filter(|range| {
                range.span.holds(middle_ns)
                    && next
                        .call()
                        .is_some_and(|call| view.attribution.answers_for(range.thread, call))
            });
            Some(Gap {
                log,
                device: self.trace.shape(next).device,
                span,
                in_start_up,
                cause: longest.cause,
                cause_ns: longest.span.length_ns(),
                call: longest.call.map(|call| self.trace.caller(call).readable_name()),
                ranges: open.take(MAX_RANGES_SHOWN).map(|range| range.readable_name()).collect(),
                ended_by: self.trace.describe(next),
            })
        };
        idle.longest.iter().filter_map(describe).collect()
    }
}
