//! Chooses the records of one trace that the next needs too.

use super::Trace;
use super::records::{Call, Caller, IndexSet, NO_CALL, Operation, Shape};
use crate::read::nvtx::HostRange;
use crate::read::samples::Samples;
use crate::read::steps::Step;
use crate::span::Span;
use cuwake_format::ThreadId;
use foldhash::{HashMap, HashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// A thread can pause for ever while others go on, so only this much of its pause keeps its samples.
const MAX_PAUSE_SAMPLED_NS: u64 = 300_000_000_000;

/// The records of the next trace. Between two chunks it holds those that are carried over.
#[derive(Default)]
pub(in crate::read) struct Unjoined {
    pub(super) operations: Vec<Operation>,
    pub(super) ids: Vec<u64>,
    pub(super) shapes: IndexSet<Shape>,
    pub(super) calls: Vec<Call>,
    /// Their kinds are filled in by the join.
    pub(super) callers: IndexSet<Caller>,
    pub(super) ranges: Vec<HostRange>,
    pub(super) steps: Vec<Step>,
    pub(super) samples: Vec<Samples>,
}

impl Unjoined {
    pub fn records(&self) -> usize {
        self.calls.len() + self.operations.len() + self.ranges.len() + self.samples.len()
    }

    /// Carries over each call or operation of the last trace that has not ended before `from_ns`, together with the
    /// rest of its launch.
    pub fn carry(&mut self, trace: &Trace, from_ns: u64) {
        let (mut last_calls, last_operations) = last_ones(trace);
        // The pause after a thread's last call goes on, and is explained by its ranges and samples.
        let ends_ns = last_calls
            .iter()
            .map(|&call| (trace.caller(call).thread, trace.calls[call].span().end_ns));
        let ends_ns = HashMap::from_iter(ends_ns);
        let paused_ns =
            |thread| ends_ns.get(&thread).map_or(from_ns, |&end_ns| from_ns.min(end_ns));
        last_calls.extend(calls_before_pauses(trace, from_ns));
        let lasts = |operation: &Operation| {
            operation.end_ns.is_some_and(|it| it.get() >= from_ns)
                || !last_operations.is_empty() && last_operations.contains(&operation.row)
        };
        let mut carry = |operation: &Operation| {
            let shape = self.shapes.insert_full(*trace.shape(operation)).0 as u32;
            let row = self.ids.len() as u32;
            self.operations.push(Operation { row, shape, call: NO_CALL, ..*operation });
            self.ids.push(trace.id_of(operation));
        };
        // Usually only the last few qualify, and these two searches are far quicker than the loop.
        let by_work = trace.operations.iter().find(|it| lasts(it)).and_then(Operation::call);
        let earlier = &trace.calls[..by_work.unwrap_or(trace.calls.len())];
        let first = earlier.iter().take_while(|call| call.span().end_ns < from_ns).count();
        let before_first = BTreeSet::from_iter(last_calls.iter().copied().filter(|&it| it < first));
        for index in before_first.into_iter().chain(first..trace.calls.len()) {
            let (call, launched) = (&trace.calls[index], trace.operations_of(index));
            if call.span().end_ns >= from_ns
                || last_calls.contains(&index)
                || launched.iter().any(lasts)
            {
                let caller = Caller { is_carried: true, ..trace.caller(index).clone() };
                let caller = self.callers.insert_full(caller).0 as u32;
                self.calls.push(Call { caller, operations_end: 0, ..*call });
                launched.iter().for_each(&mut carry);
            }
        }
        let with_call = trace.operations.partition_point(|it| it.call().is_some());
        trace.operations[with_call..].iter().filter(|it| lasts(it)).for_each(carry);
        // The samples of the forward thread and of the autograd threads also explain each other's pauses.
        let any_paused_ns = ends_ns.values().copied().fold(from_ns, u64::min);
        let is_needed = |it: &&Samples| {
            let mut shared = trace.forward_threads.iter().take(1).chain(&trace.autograd_threads);
            let is_shared = shared.any(|&(thread, _)| thread == it.thread);
            let paused_ns = if is_shared { any_paused_ns } else { paused_ns(it.thread) };
            it.span.end_ns >= paused_ns.max(from_ns.saturating_sub(MAX_PAUSE_SAMPLED_NS))
        };
        self.samples.extend(trace.samples.iter().filter(is_needed).cloned());
        self.carry_open_ranges(trace, paused_ns);
    }

    /// Carries over the ranges and steps that have not ended before their thread's `from_ns`, or that hold a carried call.
    pub fn carry_open_ranges(&mut self, trace: &Trace, from_ns: impl Fn(ThreadId) -> u64) {
        let Unjoined { calls, ranges, steps, .. } = self;
        let is_needed = |span: Span, thread| {
            let first = || calls.get(calls.partition_point(|call| call.start_ns < span.start_ns));
            span.end_ns >= from_ns(thread) || first().is_some_and(|call| span.holds(call.start_ns))
        };
        ranges.extend(
            trace.ranges.iter().filter(|range| is_needed(range.span, range.thread)).cloned(),
        );
        steps.extend(trace.steps.iter().filter(|step| is_needed(step.span, step.thread)));
    }
}

/// If the trace drops the calls of an open gap: each thread's last call before that, and the row of the operation that
/// each device finished last. The gap is followed on from those.
fn last_ones(trace: &Trace) -> (HashSet<usize>, HashSet<u32>) {
    let Some(until_ns) = trace.drops_calls_before_ns else { return Default::default() };
    let calls =
        HashMap::from_iter(trace.dropped_calls().map(|call| (trace.caller(call).thread, call)));
    let mut operations = HashMap::<_, (u64, u32)>::default();
    for operation in &trace.operations {
        if let Some(span) = operation.span().filter(|it| it.end_ns < until_ns) {
            let last = operations.entry(trace.shape(operation).device).or_default();
            *last = (span.end_ns, operation.row).max(*last);
        }
    }
    (calls.into_values().collect(), operations.into_values().map(|(_, row)| row).collect())
}

/// The last call that each thread ended before `from_ns`, if its stack may be needed to explain the pause after it.
fn calls_before_pauses(trace: &Trace, from_ns: u64) -> impl Iterator<Item = usize> {
    const MAX_THREADS: usize = 1024;
    let calls = if trace.sites.is_empty() { &[] } else { &trace.calls[..] };
    let mut of_callers = vec![None; trace.callers.len()];
    for (index, call) in calls.iter().enumerate().filter(|it| it.1.end_ns < from_ns) {
        of_callers[call.caller_index()] = Some((call.end_ns, index));
    }
    let mut latest = Vec::from_iter(of_callers.into_iter().flatten());
    latest.sort_by_key(|&it| Reverse(it));
    let mut threads = HashSet::default();
    latest.retain(|&(_, index)| threads.insert(trace.caller(index).thread));
    latest.into_iter().take(MAX_THREADS).map(|it| it.1)
}
