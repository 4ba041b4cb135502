//! What the host was doing while a device was idle.

use super::causes::{GapPart, IdleCause, Occupation};
use super::idle_code;
use super::period::Timed;
use crate::read::{Call, CallKind, LOOKBACK_NS, Operation, Trace};
use crate::scope::View;
use crate::span::{Span, Spans};
use crate::stacks::Location;
use cuwake_format::{StreamAction, ThreadId, ThreadState};
use indexmap::IndexSet;

/// A shorter pause or call is part of launching one operation after another. To recognise a long pause that began
/// before a gap, the calls must be known this far back.
const LONG_NS: u64 = LOOKBACK_NS;
/// A launch takes a few microseconds to reach an idle device. That is the launch's cost, and no queue wait.
const LAUNCH_LATENCY_NS: u64 = 20_000;
const MAX_RANGES_SHOWN: usize = 8;

/// The longest part of a gap, with the call that the host was in and the ranges that were open.
#[derive(Clone)]
pub(super) struct MainCause {
    pub cause: IdleCause,
    pub length_ns: u64,
    pub call: Option<String>,
    pub ranges: Vec<String>,
    pub location: Option<Location>,
    pub state: Option<ThreadState>,
}

/// Where to start looking back from.
#[derive(Clone, Copy)]
pub(super) enum GapEnd<'a> {
    /// The operation that ends the gap.
    Operation(&'a Operation),
    /// A call of the thread that may end the gap later.
    Call(usize),
}

/// Looks back along the threads' calls.
pub(super) struct Host<'a> {
    trace: &'a Trace,
    /// Whether each piece of idle time is wanted, and not just the totals.
    pub keeps_pieces: bool,
    /// For each call, the one before it on its thread, or itself.
    previous: Vec<u32>,
    with_losses: Spans,
}

impl<'a> Host<'a> {
    pub fn of(trace: &'a Trace, keeps_pieces: bool) -> Self {
        let threads = IndexSet::<ThreadId>::from_iter(trace.callers.iter().map(|it| it.thread));
        let places =
            Vec::from_iter(trace.callers.iter().filter_map(|it| threads.get_index_of(&it.thread)));
        let mut latest = vec![None; threads.len()];
        let previous = trace.calls.iter().zip(0..).map(|(call, index)| {
            let last = latest[places[call.caller_index()]].get_or_insert((index, 0));
            let previous = last.0;
            // A call inside another does not end that one.
            *last = if call.end_ns >= last.1 { (index, call.end_ns) } else { *last };
            previous
        });
        Self {
            trace,
            keeps_pieces,
            previous: previous.collect(),
            with_losses: trace.info.spans_with_losses(),
        }
    }

    /// Whether the host did nothing but launch. That is true of most gaps, which then need no [`split`](Self::split).
    #[inline(always)]
    pub fn only_launches_in(&self, gap: Span, next: &Timed) -> bool {
        let calls = &self.trace.calls;
        let Some(mut index) = next.operation.call() else { return false };
        let mut call = &calls[index];
        if is_queued(gap, call, self.trace.queue_ns(next.operation)) {
            return false;
        }
        loop {
            let previous = self.previous[index] as usize;
            let paused_ns = calls[previous].end_ns;
            if previous == index
                || call.start_ns.saturating_sub(paused_ns) >= LONG_NS
                || self.cause_in(index) != IdleCause::Launching
            {
                return false;
            } else if paused_ns <= gap.start_ns {
                return true;
            }
            (index, call) = (previous, &calls[previous]);
        }
    }

    fn why_queued(&self, next: &Operation, call: usize) -> IdleCause {
        // A graph's later nodes wait for its earlier ones.
        let is_first = self.trace.operations_of(call)[0].row() == next.row();
        match self.trace.caller(call).blocked_by.filter(|_| is_first) {
            None => IdleCause::Queued,
            Some(StreamAction::HOST_FUNCTION) => IdleCause::HostFunction,
            Some(StreamAction::WAIT_VALUE | StreamAction::EXTERNAL_WAIT) => IdleCause::StreamWait,
            Some(_) => IdleCause::UnrecordedWork,
        }
    }

    /// Absent if the operation's call is missing, or if the times of the two cannot be compared.
    pub fn last_call(&self, end: GapEnd) -> Option<usize> {
        match end {
            GapEnd::Operation(next) => self.trace.queue_ns(next).and(next.call()),
            GapEnd::Call(call) => Some(call),
        }
    }

    /// Goes through a gap from its end to its start.
    #[inline(never)]
    pub fn split(&self, gap: Span, end: GapEnd, mut take: impl FnMut(GapPart)) {
        let mut left = gap;
        let mut back_to = |start_ns: u64, cause, occupation| {
            let span = Span::new(start_ns.max(left.start_ns), left.end_ns);
            left.end_ns = left.end_ns.min(span.start_ns);
            if span.length_ns() > 0 {
                // What looks like a pause may be a hole in the log.
                let cause = if cause == IdleCause::HostCode && self.with_losses.overlaps(span) {
                    IdleCause::Unknown
                } else {
                    cause
                };
                take(GapPart { span, cause, occupation });
            }
            left.length_ns() > 0
        };
        let Some(mut call) = self.last_call(end) else {
            back_to(0, IdleCause::Unknown, Occupation::Launched(None));
            return;
        };
        let (cause, site) = match end {
            GapEnd::Operation(next)
                if is_queued(gap, &self.trace.calls[call], self.trace.queue_ns(next)) =>
            {
                (self.why_queued(next, call), next.site())
            }
            _ => (IdleCause::Launching, self.trace.site_of_call(call)),
        };
        let mut goes_on = back_to(self.trace.calls[call].end_ns, cause, Occupation::Launched(site));
        while goes_on {
            let span = self.trace.calls[call].span();
            back_to(span.start_ns, self.cause_in(call), Occupation::Call(call));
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
                Occupation::Pause { before: Some(previous).filter(|&it| it != call), after: call },
            );
            call = previous;
        }
    }

    #[inline(always)]
    fn cause_in(&self, index: usize) -> IdleCause {
        let call = &self.trace.calls[index];
        let is_pageable = |operation| self.trace.shape(operation).is_pageable_copy;
        match self.trace.callers[call.caller_index()].kind {
            CallKind::Allocate | CallKind::AllocateManaged | CallKind::Free => {
                IdleCause::Allocating
            }
            kind if kind.waits() => IdleCause::Synchronizing,
            CallKind::Copy if self.trace.operations_of(index).iter().any(is_pageable) => {
                IdleCause::PageableCopy
            }
            _ if call.span().length_ns() >= LONG_NS => IdleCause::SlowCall,
            _ => IdleCause::Launching,
        }
    }

    /// [Splits](Self::split) a gap, and describes its longest part.
    pub fn main_cause(
        &self,
        view: &View,
        gap: Span,
        end: GapEnd,
        mut take: impl FnMut(GapPart),
    ) -> Option<MainCause> {
        let mut longest = None::<GapPart>;
        self.split(gap, end, |part| {
            take(part);
            longest =
                longest.filter(|it| it.span.length_ns() > part.span.length_ns()).or(Some(part));
        });
        let part @ GapPart { span, cause, occupation } = longest?;
        let (location, state) = idle_code::main_location(self.trace, part);
        let last_call = match end {
            GapEnd::Operation(next) => next.call(),
            GapEnd::Call(call) => Some(call),
        };
        // What the host does after the launch has nothing to do with the wait.
        let time_ns = match (occupation, last_call) {
            (Occupation::Launched(_), Some(call)) => self.trace.calls[call].start_ns,
            _ => span.start_ns.midpoint(span.end_ns),
        };
        let begun = self.trace.ranges.iter().take_while(|range| range.span.start_ns <= time_ns);
        let open = begun.filter(|range| {
            range.span.holds(time_ns)
                && last_call
                    .is_some_and(|call| view.attribution.is_attributed_to(range.thread, call))
        });
        Some(MainCause {
            cause,
            length_ns: span.length_ns(),
            call: match occupation {
                Occupation::Call(call) => Some(self.trace.caller(call).readable_name()),
                _ => None,
            },
            location,
            state,
            ranges: open.take(MAX_RANGES_SHOWN).map(|range| range.readable_name()).collect(),
        })
    }
}

/// Whether an operation with this queue wait was in its queue during the gap. Also true if that cannot be told.
#[inline(always)]
fn is_queued(gap: Span, call: &Call, queue_ns: Option<u64>) -> bool {
    call.end_ns <= gap.start_ns || queue_ns.is_none_or(|queue_ns| queue_ns > LAUNCH_LATENCY_NS)
}
