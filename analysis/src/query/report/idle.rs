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
use std::slice;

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
        let mut busy_until_ns = timed[..first].iter().map(|it| it.span.end_ns).max();
        let mut to_beat_ns = self.longest.get(MAX_GAPS - 1).map_or(0, |gap| gap.span.length_ns());
        // Most gaps are in the same part of the period as the one before.
        let (mut longest, mut part) = (BinaryHeap::new(), Span::default());
        for (place, &Timed { span, operation, .. }) in timed.iter().enumerate().skip(first) {
            let whole = Span::new(busy_until_ns.unwrap_or(u64::MAX), span.start_ns);
            busy_until_ns = busy_until_ns.max(Some(span.end_ns));
            if whole.length_ns() == 0 {
                continue;
            }
            if whole.start_ns < part.start_ns || part.end_ns < whole.end_ns {
                part = period.around(whole.start_ns).unwrap_or_default();
            }
            let is_inside = part.start_ns <= whole.start_ns && whole.end_ns <= part.end_ns;
            let mut add = |gap: Span| {
                let mut is_late = false;
                let mut take = |part: GapPart| {
                    self.causes.add(view.trace, part);
                    self.code.add(view.trace, part, host.keeps_pieces);
                    is_late |= part.cause.is_late_launch();
                };
                let is_short = gap.length_ns() < SHORT_PAUSE_NS || view.trace.sites.is_empty();
                if is_short && host.only_launches_in(gap, operation) {
                    let call = operation.call().filter(|_| !view.trace.sites.is_empty());
                    let occupation =
                        Occupation::Launched(call.and_then(|it| view.trace.site_of_call(it)));
                    take(GapPart { span: gap, cause: IdleCause::Launching, occupation });
                } else {
                    host.split(gap, GapEnd::Operation(operation), take);
                }
                self.late_launches += u64::from(is_late && gap.end_ns == whole.end_ns);
                if gap.length_ns() > to_beat_ns {
                    longest.push((rank(gap), place));
                    let dropped = (longest.len() > MAX_GAPS).then(|| longest.pop()).flatten();
                    to_beat_ns =
                        dropped.map_or(to_beat_ns, |((Reverse(length_ns), _), _)| length_ns);
                }
            };
            // With only one call, the closure is inlined.
            let pieces = if is_inside { Vec::new() } else { period.pieces_within(whole).collect() };
            for &gap in if is_inside { slice::from_ref(&whole) } else { &pieces } {
                add(gap);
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

    /// Adds gaps that have turned out to be part of start-up.
    pub fn add_start_up(&mut self, more: Self) {
        self.causes.append(more.causes);
        self.code.append(more.code);
        self.longest.extend(more.longest.into_iter().map(|gap| Gap { in_start_up: true, ..gap }));
        keep_longest(&mut self.longest);
    }
}
