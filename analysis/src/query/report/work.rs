//! The device work that calls launched, added up over any run of them in logarithmic time.

use crate::read::{Class, Operation, Trace, consecutive};
use crate::scope::View;
use crate::span::{Span, Spans};
use cuwake_format::ThreadId;
use std::{hint, iter, ops};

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
            let mut more = Self::of_operations(trace, &view.new_operations_of(first..calls.start));
            if thread != holder {
                (more.across_threads, more.across_threads_ns) = (more.operations, more.device_ns);
            }
            work = work.and(more);
        }
        work
    }

    #[inline(never)]
    pub fn of_operations(trace: &Trace, operations: &[Operation]) -> Self {
        let (mut work, mut start_ns, mut end_ns) = (Self::default(), u64::MAX, 0);
        for operation in operations {
            let shape = trace.shape(operation);
            work.operations += u64::from(shape.count);
            let Some(span) = operation.span() else {
                work.untimed += u64::from(shape.count);
                continue;
            };
            let device_ns = span.length_ns();
            let compute_ns =
                hint::select_unpredictable(shape.class == Class::Compute, device_ns, 0);
            work.device_ns = work.device_ns.saturating_add(device_ns);
            work.compute_ns = work.compute_ns.saturating_add(compute_ns);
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

const FAN_OUT: usize = 16;

/// The work of the calls that one thread's ranges hold. Ranges can nest and overlap to any depth.
pub(crate) struct HeldWork {
    /// The places among those calls at which a range begins or ends, in order.
    edges: Vec<usize>,
    /// The first has the work from each edge to the next, and each further one sums up groups of the one before.
    tiers: Vec<Vec<Work>>,
}

impl HeldWork {
    pub fn of(view: &View, thread: ThreadId, mut edges: Vec<usize>) -> Self {
        edges.sort_unstable();
        edges.dedup();
        let calls = view.attribution.held_by(thread);
        let between = |edges: &[usize]| {
            total(consecutive(&calls[edges[0]..edges[1]]).map(|it| Work::of(view, it, thread)))
        };
        let tiers = iter::successors(Some(Vec::from_iter(edges.windows(2).map(between))), |tier| {
            let groups = tier.chunks_exact(FAN_OUT).map(|it| total(it.iter().copied()));
            (groups.len() > 0).then(|| groups.collect())
        });
        Self { tiers: tiers.collect(), edges }
    }

    /// Both ends must be among the edges.
    pub fn over(&self, places: ops::Range<usize>) -> Work {
        let number_of = |place| self.edges.partition_point(|&it| it < place);
        let (mut sum, mut places) =
            (Work::default(), number_of(places.start)..number_of(places.end));
        for tier in &self.tiers {
            let groups = places.start.div_ceil(FAN_OUT)..places.end / FAN_OUT;
            if groups.is_empty() {
                return sum.and(total(tier[places].iter().copied()));
            }
            let (before, after) =
                (places.start..groups.start * FAN_OUT, groups.end * FAN_OUT..places.end);
            sum = sum.and(total(tier[before].iter().chain(&tier[after]).copied()));
            places = groups;
        }
        sum
    }
}

fn total(all: impl Iterator<Item = Work>) -> Work {
    all.fold(Work::default(), Work::and)
}
