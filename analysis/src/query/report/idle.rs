//! When a device had no work from the process.

use super::causes::{Causes, GapPart, IdleCause, Occupation};
use super::host::{GapEnd, Host, MainCause};
use super::idle_code::{IdleCode, belongs_to_call};
use super::period::Timed;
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

/// The longest gaps of one trace, each with the place of the operation that ends it.
struct Longest {
    gaps: BinaryHeap<((Reverse<u64>, Span), usize)>,
    to_beat_ns: u64,
}

impl Longest {
    #[inline(always)]
    fn add(&mut self, gap: Span, place: usize) {
        if gap.length_ns() > self.to_beat_ns {
            self.gaps.push((rank(gap), place));
            let dropped = (self.gaps.len() > MAX_GAPS).then(|| self.gaps.pop()).flatten();
            self.to_beat_ns =
                dropped.map_or(self.to_beat_ns, |((Reverse(length_ns), _), _)| length_ns);
        }
    }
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
        let end_of = |it: &Timed| (it.span.end_ns, it.in_period.end_ns);
        // The first operation of all ends no gap.
        let start = timed.first().map(|it| (it.span.start_ns, it.in_period.start_ns));
        let (mut busy_until_ns, mut busy_in_period_ns) =
            timed[..first].iter().map(end_of).max().or(start).unwrap_or_default();
        let to_beat_ns = self.longest.get(MAX_GAPS - 1).map_or(0, |gap| gap.span.length_ns());
        let (trace, mut longest) = (view.trace, Longest { to_beat_ns, gaps: BinaryHeap::new() });
        for (next, place) in timed[first..].iter().zip(first..) {
            let gap = Span { start_ns: busy_until_ns, end_ns: next.span.start_ns };
            match next.in_period.start_ns.saturating_sub(busy_in_period_ns) {
                0 => {}
                // Most gaps lie in the period whole, and need no search.
                in_period_ns if in_period_ns == gap.length_ns() => {
                    self.add_gap(trace, host, gap, next);
                    longest.add(gap, place);
                }
                _ => period.pieces_within(gap).for_each(|piece| {
                    self.add_gap(trace, host, piece, next);
                    longest.add(piece, place);
                }),
            }
            busy_until_ns = busy_until_ns.max(next.span.end_ns);
            busy_in_period_ns = busy_in_period_ns.max(next.in_period.end_ns);
        }
        let described = longest.gaps.iter().filter_map(|&((_, gap), place)| {
            let next = timed[place].operation;
            let main = host.main_cause(view, gap, GapEnd::Operation(next), drop)?;
            Some(Gap::new(log, gap, main, view.trace, next))
        });
        self.longest.extend(described);
        keep_longest(&mut self.longest);
    }

    #[inline(always)]
    fn add_gap(&mut self, trace: &Trace, host: &Host, gap: Span, next: &Timed) {
        let call = next.operation.call().filter(|_| !trace.sites.is_empty());
        let is_one_part = call.is_none_or(|it| belongs_to_call(trace, gap, it));
        let is_late = if is_one_part && host.only_launches_in(gap, next) {
            let occupation = Occupation::Launched(call.and_then(|it| trace.site_of_call(it)));
            let whole = GapPart { span: gap, cause: IdleCause::Launching, occupation };
            self.add_part(trace, host, whole);
            true
        } else {
            let mut is_late = false;
            host.split(gap, GapEnd::Operation(next.operation), |part| {
                self.add_part(trace, host, part);
                is_late |= part.cause.is_late_launch();
            });
            is_late
        };
        self.late_launches += u64::from(is_late && gap.end_ns == next.span.start_ns);
    }

    #[inline(always)]
    fn add_part(&mut self, trace: &Trace, host: &Host, part: GapPart) {
        self.causes.add(trace, part);
        if !trace.sites.is_empty() || host.keeps_pieces {
            self.code.add(trace, part, host.keeps_pieces);
        }
    }

    /// Adds gaps that have turned out to be part of start-up.
    pub fn add_start_up(&mut self, more: Self) {
        self.causes.append(more.causes);
        self.code.append(more.code);
        self.longest.extend(more.longest.into_iter().map(|gap| Gap { in_start_up: true, ..gap }));
        keep_longest(&mut self.longest);
    }
}
