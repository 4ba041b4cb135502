//! The device work that calls launched, added up over any run of them in logarithmic time.

use crate::read::{Class, Operation, Trace, consecutive};
use crate::scope::View;
use crate::span::{Span, Spans};
use cuwake_format::ThreadId;
use std::ops;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub operations: u64,
    pub untimed: u64,
    pub device_ns: u64,
    pub compute_ns: u64,
    /// Of those, what another thread than the holder launched.
    pub across_threads: u64,
    pub across_threads_ns: u64,
    /// How long the holder was in calls that wait for a device.
    pub waiting_ns: u64,
    /// From the first operation's start to the last one's end.
    pub span: Option<Span>,
}

impl Work {
    /// Takes consecutive calls.
    pub fn of(view: &View, mut calls: ops::Range<usize>, holder: ThreadId) -> Self {
        let (trace, mut work) = (view.trace, Self::default());
        // Each turn takes the calls up to the next change of thread.
        while !calls.is_empty() {
            let (first, thread) = (calls.start, trace.caller(calls.start).thread);
            for call in &trace.calls[calls.clone()] {
                let caller = &trace.callers[call.caller_index()];
                if caller.thread != thread {
                    break;
                }
                if caller.kind.waits()
                    && thread == holder
                    && !caller.is_nested
                    && !caller.is_carried
                    && view.is_in_scope(Some(calls.start))
                {
                    work.waiting_ns =
                        work.waiting_ns.saturating_add(call.duration_ns().unwrap_or(0));
                }
                calls.start += 1;
            }
            let mut more = Self::of_operations(trace, view.new_operations_of(first..calls.start));
            if thread != holder {
                (more.across_threads, more.across_threads_ns) = (more.operations, more.device_ns);
            }
            work = work.and(more);
        }
        work
    }

    #[inline(never)]
    pub fn of_operations<'a>(
        trace: &Trace,
        operations: impl IntoIterator<Item = &'a Operation>,
    ) -> Self {
        let (mut work, mut start_ns, mut end_ns) = (Self::default(), u64::MAX, 0);
        for operation in operations {
            let shape = trace.shape(operation);
            work.operations += u64::from(shape.count);
            let Some(span) = operation.span() else {
                work.untimed += u64::from(shape.count);
                continue;
            };
            work.device_ns = work.device_ns.saturating_add(span.length_ns());
            if shape.class == Class::Compute {
                work.compute_ns = work.compute_ns.saturating_add(span.length_ns());
            }
            (start_ns, end_ns) = (span.start_ns.min(start_ns), span.end_ns.max(end_ns));
        }
        Self { span: (end_ns > 0).then_some(Span { start_ns, end_ns }), ..work }
    }

    /// Whether it includes everything that was launched in this span, and all of that is timed.
    pub fn is_known(&self, on_host: Span, incomplete: &Spans) -> bool {
        self.untimed == 0 && !incomplete.overlaps(on_host)
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            untimed: self.untimed + other.untimed,
            device_ns: self.device_ns.saturating_add(other.device_ns),
            compute_ns: self.compute_ns.saturating_add(other.compute_ns),
            across_threads: self.across_threads + other.across_threads,
            across_threads_ns: self.across_threads_ns.saturating_add(other.across_threads_ns),
            waiting_ns: self.waiting_ns.saturating_add(other.waiting_ns),
            span: self.span.zip(other.span).map(|(a, b)| a.hull(b)).or(self.span).or(other.span),
        }
    }
}

const FAN_OUT: usize = 32;

/// The work of the calls that one thread's ranges hold. Ranges can nest and overlap to any depth.
pub(crate) struct HeldWork<'a> {
    view: &'a View<'a>,
    thread: ThreadId,
    calls: &'a [u32],
    /// The first sums up groups of calls, and each further one groups of those.
    tiers: Vec<Vec<Work>>,
}

impl<'a> HeldWork<'a> {
    pub fn of(view: &'a View<'a>, thread: ThreadId) -> Self {
        let mut held =
            Self { view, thread, calls: view.attribution.held_by(thread), tiers: Vec::new() };
        let mut count = held.calls.len() / FAN_OUT;
        while count > 0 {
            let group =
                |group| held.one_by_one(held.tiers.len(), group * FAN_OUT..(group + 1) * FAN_OUT);
            held.tiers.push((0..count).map(group).collect());
            count /= FAN_OUT;
        }
        held
    }

    pub fn over(&self, mut places: ops::Range<usize>) -> Work {
        let (mut sum, mut tier) = (Work::default(), 0);
        loop {
            let groups = places.start.div_ceil(FAN_OUT)..places.end / FAN_OUT;
            if groups.is_empty() {
                return sum.and(self.one_by_one(tier, places));
            }
            sum = sum.and(self.one_by_one(tier, places.start..groups.start * FAN_OUT));
            sum = sum.and(self.one_by_one(tier, groups.end * FAN_OUT..places.end));
            (places, tier) = (groups, tier + 1);
        }
    }

    fn one_by_one(&self, tier: usize, places: ops::Range<usize>) -> Work {
        match tier {
            0 => consecutive(&self.calls[places])
                .map(|it| Work::of(self.view, it, self.thread))
                .fold(Work::default(), Work::and),
            _ => self.tiers[tier - 1][places].iter().copied().fold(Work::default(), Work::and),
        }
    }
}
