//! When a device had no work from the process.

use super::busy::Timed;
use super::causes::{Causes, GapPart, IdleCause, Occupation};
use super::host::{GapEnd, Host, MainCause};
use super::idle_code::{IdleCode, SHORT_PAUSE_NS};
use crate::read::{Launch, Operation, Trace};
use crate::scope::View;
use crate::span::{Span, Spans};
use crate::stacks::Location;
use cuwake_format::{DeviceId, ThreadState};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) const MAX_GAPS: usize = 100;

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
    /// The ranges that were open in the middle of that part, or at the launch if that came first. The outermost is first.
    pub ranges: Vec<String>,
    /// Where the host spent most of that part, and the state that its samples show there.
    pub location: Option<Location>,
    pub thread_state: Option<ThreadState>,
    pub ended_by: Launch,
}

impl Gap {
    pub(super) fn new(
        log: usize,
        span: Span,
        main: MainCause,
        trace: &Trace,
        next: &Operation,
    ) -> Self {
        let MainCause { cause, length_ns: cause_ns, call, ranges, location, state: thread_state } =
            main;
        let (device, ended_by) = (trace.shape(next).device, trace.describe(next));
        Self {
            log,
            device,
            span,
            in_start_up: false,
            cause,
            cause_ns,
            call,
            ranges,
            location,
            thread_state,
            ended_by,
        }
    }
}

#[derive(Default)]
pub(super) struct Idle {
    pub causes: Causes,
    pub code: IdleCode,
    /// The operations that found the device idle because they were launched too late.
    pub late_launches: u64,
    /// The longest first.
    pub longest: Vec<Gap>,
}

/// The longest first, and of equal ones the earlier.
pub(super) fn rank(gap: Span) -> (Reverse<u64>, Span) {
    (Reverse(gap.length_ns()), gap)
}

/// Keeps the longest in start-up, and the longest after it.
pub(super) fn keep_longest(gaps: &mut Vec<Gap>) {
    gaps.sort_by_key(|gap| rank(gap.span));
    let mut counts = [0; 2];
    gaps.retain(|gap| {
        counts[usize::from(gap.in_start_up)] += 1;
        counts[usize::from(gap.in_start_up)] <= MAX_GAPS
    });
}

impl Idle {
    /// Adds the gaps that the operations from `first` on end. `timed` holds one device's, sorted by start.
    pub fn add(
        &mut self,
        view: &View,
        host: &Host,
        timed: &[Timed],
        first: usize,
        period: &Spans,
        log: usize,
    ) {
        let earlier_ends_ns = timed[..first].iter().map(|it| it.span.end_ns);
        // The first operation of all ends no gap.
        let mut busy_until_ns =
            earlier_ends_ns.max().or(timed.first().map(|it| it.span.start_ns)).unwrap_or(0);
        let mut to_beat_ns = self.longest.get(MAX_GAPS - 1).map_or(0, |gap| gap.span.length_ns());
        // Most gaps are in the same part of the period as the one before.
        let (mut longest, mut part) = (BinaryHeap::new(), Span::default());
        for (place, next) in timed.iter().enumerate().skip(first) {
            let whole = Span { start_ns: busy_until_ns, end_ns: next.span.start_ns };
            busy_until_ns = busy_until_ns.max(next.span.end_ns);
            // Each turn takes a piece of the gap that is in the period.
            let mut from_ns = whole.start_ns;
            while from_ns < whole.end_ns {
                if part.end_ns <= from_ns {
                    let Some(later) = period.first_after(from_ns) else { break };
                    part = later;
                }
                let gap = Span {
                    start_ns: from_ns.max(part.start_ns),
                    end_ns: whole.end_ns.min(part.end_ns),
                };
                if gap.start_ns >= gap.end_ns {
                    break;
                }
                from_ns = gap.end_ns;
                let is_late = self.add_gap(view.trace, host, gap, next);
                self.late_launches += u64::from(is_late && gap.end_ns == whole.end_ns);
                if gap.length_ns() > to_beat_ns {
                    longest.push((rank(gap), place));
                    let dropped = (longest.len() > MAX_GAPS).then(|| longest.pop()).flatten();
                    to_beat_ns =
                        dropped.map_or(to_beat_ns, |((Reverse(length_ns), _), _)| length_ns);
                }
            }
        }
        let described = longest.iter().filter_map(|&((_, gap), place)| {
            let next = timed[place].operation;
            let main = host.main_cause(view, gap, GapEnd::Operation(next), drop)?;
            Some(Gap::new(log, gap, main, view.trace, next))
        });
        self.longest.extend(described);
        keep_longest(&mut self.longest);
    }

    /// Returns whether the next operation had not been launched yet in some part of the gap.
    #[inline(always)]
    fn add_gap(&mut self, trace: &Trace, host: &Host, gap: Span, next: &Timed) -> bool {
        let mut is_late = false;
        let mut take = |part: GapPart| {
            self.causes.add(trace, part);
            self.code.add(trace, part, host.keeps_pieces);
            is_late |= part.cause.is_late_launch();
        };
        let is_short = gap.length_ns() < SHORT_PAUSE_NS || trace.sites.is_empty();
        if is_short && host.only_launches_in(gap, next) {
            let call = next.operation.call().filter(|_| !trace.sites.is_empty());
            let occupation = Occupation::Launched(call.and_then(|it| trace.site_of_call(it)));
            take(GapPart { span: gap, cause: IdleCause::Launching, occupation });
        } else {
            host.split(gap, GapEnd::Operation(next.operation), take);
        }
        is_late
    }

    /// Adds gaps that have turned out to be part of start-up.
    pub fn add_start_up(&mut self, more: Self) {
        self.causes.append(more.causes);
        self.code.append(more.code);
        self.longest.extend(more.longest.into_iter().map(|gap| Gap { in_start_up: true, ..gap }));
        keep_longest(&mut self.longest);
    }
}
