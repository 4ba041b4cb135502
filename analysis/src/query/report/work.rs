//! The device work that calls launched, added up over any run of them in logarithmic time.

use crate::read::{Class, Operation, Trace};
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
    pub fn of(view: &View, calls: impl Iterator<Item = usize>, holder: ThreadId) -> Self {
        let mut work = Self::default();
        calls.for_each(|call| work.add(view, call, holder));
        work
    }

    #[inline(always)]
    fn add(&mut self, view: &View, call: usize, holder: ThreadId) {
        let (trace, caller) = (view.trace, view.trace.caller(call));
        if caller.is_carried {
            return;
        }
        let is_across = caller.thread != holder;
        if caller.kind.waits() && !caller.is_nested && !is_across && view.is_in_scope(Some(call)) {
            self.waiting_ns =
                self.waiting_ns.saturating_add(trace.calls[call].duration_ns().unwrap_or(0));
        }
        let operations = trace.operations_of(call).iter().filter(|it| view.passes_at_any_time(it));
        self.add_operations(trace, operations, is_across);
    }

    #[inline(always)]
    pub fn add_operations<'a>(
        &mut self,
        trace: &Trace,
        operations: impl IntoIterator<Item = &'a Operation>,
        is_across: bool,
    ) {
        for operation in operations {
            let count = u64::from(trace.shape(operation).count);
            self.operations += count;
            self.across_threads += if is_across { count } else { 0 };
            let Some(span) = operation.span() else {
                self.untimed += count;
                continue;
            };
            let add = |sum_ns: &mut u64| *sum_ns = sum_ns.saturating_add(span.length_ns());
            add(&mut self.device_ns);
            if trace.shape(operation).class == Class::Compute {
                add(&mut self.compute_ns);
            }
            if is_across {
                add(&mut self.across_threads_ns);
            }
            span.widen(&mut self.span);
        }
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
            span: self.span.into_iter().chain(other.span).reduce(Span::hull),
        }
    }
}

const FAN_OUT: usize = 16;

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
            0 => Work::of(self.view, self.calls[places].iter().map(|&it| it as usize), self.thread),
            _ => self.tiers[tier - 1][places].iter().copied().fold(Work::default(), Work::and),
        }
    }
}
