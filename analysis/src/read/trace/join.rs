//! Joins the records of each chunk by their correlation ids.

use super::Trace;
use super::blockers::Blockers;
use super::records::{Call, Caller, NO_CALL, NO_SITE, Operation, Shape};
use crate::read::chunks::Chunk;
use crate::read::nvtx::HostRange;
use crate::read::operation_type::{NamedType, OperationType};
use crate::read::row_block::RowBlock;
use crate::read::samples::Samples;
use crate::read::steps::Step;
use crate::read::summary::{LogSummary, StreamKey};
use crate::span::Span;
use crate::stacks::CallSites;
use cuwake_format::internal::Row;
use cuwake_format::{self as format, Activity, CallKind, ContextId, DeviceId, ThreadId};
use foldhash::{HashMap, HashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroU64;
use std::sync::Arc;

type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// A thread can pause for ever while others go on, so only this much of its pause keeps its samples.
const MAX_PAUSE_SAMPLED_NS: u64 = 300_000_000_000;

/// Makes the traces of one pass, and holds what lasts from each to the next.
pub(in crate::read) struct Joiner<'a> {
    summary: &'a Arc<LogSummary>,
    /// The steps that have not begun yet.
    later_steps: &'a [Step],
    types: IndexSet<OperationType>,
    named_types: Arc<Vec<NamedType>>,
    sites: CallSites,
    forward_threads: Vec<(ThreadId, u64)>,
    devices_of_contexts: HashMap<ContextId, DeviceId>,
    blockers: Blockers,
    complete_until_ns: u64,
    calls_before: u64,
    operations_before: u64,
    device_error_ns: u64,
    next: Unjoined,
}

/// The records of the next trace. Between two chunks it holds those that are carried over.
#[derive(Default)]
struct Unjoined {
    operations: Vec<Operation>,
    ids: Vec<u64>,
    shapes: IndexSet<Shape>,
    calls: Vec<Call>,
    /// Their kinds are filled in by the join.
    callers: IndexSet<Caller>,
    ranges: Vec<HostRange>,
    steps: Vec<Step>,
    samples: Vec<Samples>,
}

impl<'a> Joiner<'a> {
    pub fn new(summary: &'a Arc<LogSummary>) -> Self {
        Self {
            summary,
            later_steps: &summary.steps,
            types: IndexSet::default(),
            named_types: Arc::default(),
            sites: CallSites::default(),
            forward_threads: Vec::new(),
            devices_of_contexts: summary.devices_of_contexts.clone(),
            blockers: Blockers::default(),
            complete_until_ns: 0,
            calls_before: 0,
            operations_before: 0,
            device_error_ns: 0,
            next: Unjoined::default(),
        }
    }

    /// How many records are carried over into the next trace.
    pub fn carried(&self) -> usize {
        self.next.calls.len()
            + self.next.operations.len()
            + self.next.ranges.len()
            + self.next.samples.len()
    }

    pub fn join(&mut self, chunk: &Chunk) -> Trace {
        let own_calls: usize = chunk.blocks.iter().map(|it| it.calls.len()).sum();
        let own_operations: usize = chunk.blocks.iter().map(|it| it.operations.len()).sum();
        self.next.calls.reserve(own_calls);
        self.next.operations.reserve(own_operations);
        self.next.ids.reserve(own_operations);
        chunk.blocks.iter().for_each(|block| self.add_block(block));

        let Unjoined {
            mut operations,
            ids,
            shapes,
            mut calls,
            callers,
            mut ranges,
            mut steps,
            mut samples,
        } = mem::take(&mut self.next);
        let shapes = Vec::from_iter(shapes);
        let with_kind = |it: Caller| Caller { kind: CallKind::of(it.name.as_ref()), ..it };
        let mut callers = callers.into_iter().map(with_kind).collect();
        let by_key = CallsByKey::of(&mut calls, &mut callers);
        by_key.join(&mut operations, &shapes, &mut calls);

        let mut callers = Vec::from_iter(callers);
        self.add_sites(&mut operations, &shapes, &calls, &callers);
        for caller in callers.iter_mut().filter(|it| !it.kind.gives_work()) {
            caller.site = caller.site.map(|site| self.sites.of_other(site));
        }
        samples.extend(chunk.samples.iter().map(
            |&Samples { thread, span, count, state, ref site }| Samples {
                thread,
                span,
                count,
                state,
                site: {
                    let site = self.sites.index_of(site);
                    self.sites.of_other(site)
                },
            },
        ));
        samples.sort_by_key(|it| (it.thread, it.span));
        ranges.extend(chunk.nvtx.iter().filter(|it| !it.is_mark).map(|it| it.host.clone()));
        let begun = self.later_steps.partition_point(|it| chunk.span.has_reached(it.span.start_ns));
        steps.extend(self.later_steps.split_off(..begun).unwrap_or_default());
        self.devices_of_contexts.extend(shapes.iter().map(|it| (it.stream.context, it.device)));
        let mut trace = Trace {
            summary: Arc::clone(self.summary),
            info: Arc::clone(&self.summary.info),
            host_span: chunk.span,
            device_span: Span::new(self.complete_until_ns, chunk.complete_until_ns),
            drops_calls_before_ns: None,
            calls_before: self.calls_before,
            operations_before: self.operations_before,
            operations,
            ids,
            shapes,
            types: Arc::clone(&self.named_types),
            calls,
            callers,
            sites: Arc::clone(&self.sites.all),
            samples,
            forward_threads: self.forward_threads.clone(),
            ranges,
            steps,
            timers: Vec::new(),
            events: Vec::new(),
            waits: Vec::new(),
            commands: Vec::new(),
            polls: Vec::new(),
            collectives: Vec::new(),
            allocations: Vec::new(),
            telemetry: Vec::new(),
            tensors: Vec::new(),
            devices_of_contexts: self.devices_of_contexts.clone(),
            device_error_ns: 0,
        };
        by_key.join_details(chunk, &mut trace);
        self.blockers.mark(&mut trace);
        self.device_error_ns = device_error_ns(&trace).max(self.device_error_ns);
        trace.device_error_ns = self.device_error_ns;
        self.complete_until_ns = trace.device_span.end_ns;
        self.calls_before += own_calls as u64;
        self.operations_before += own_operations as u64;
        trace
    }

    /// The operations must be in the order of their calls.
    fn add_sites(
        &mut self,
        operations: &mut [Operation],
        shapes: &[Shape],
        calls: &[Call],
        callers: &[Caller],
    ) {
        /// With more of them, it cannot be told which one an autograd thread works for.
        const MAX_FORWARD_THREADS: usize = 16;
        if self.sites.all.is_empty() {
            return;
        }
        for operation in operations {
            let (shape, caller) = (
                &shapes[operation.shape_index()],
                operation.call().map(|it| &callers[calls[it].caller_index()]),
            );
            let Some(site) =
                shape.site.or(caller.and_then(|it| it.site)).filter(|_| !shape.is_carried)
            else {
                continue;
            };
            operation.site = self.sites.of_launch(site);
            if let Some((&Caller { thread, .. }, call)) = caller.zip(operation.call())
                && self.forward_threads.iter().all(|it| it.0 != thread)
                && self.forward_threads.len() < MAX_FORWARD_THREADS
                && self.sites.is_forward(site)
            {
                self.forward_threads.push((thread, calls[call].start_ns));
            }
        }
    }

    /// Carries over each call or operation of the last trace that has not ended before `from_ns`, together with the
    /// rest of its launch.
    pub fn carry(&mut self, trace: &Trace, from_ns: u64) {
        let next = &mut self.next;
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
            let shape = Shape { is_carried: true, ..*trace.shape(operation) };
            let (shape, row) = (next.shapes.insert_full(shape).0 as u32, next.ids.len() as u32);
            next.operations.push(Operation { row, shape, call: NO_CALL, ..*operation });
            next.ids.push(trace.id_of(operation));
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
                let caller = next.callers.insert_full(caller).0 as u32;
                next.calls.push(Call { caller, operations_end: 0, ..*call });
                launched.iter().for_each(&mut carry);
            }
        }
        let with_call = trace.operations.partition_point(|it| it.call().is_some());
        trace.operations[with_call..].iter().filter(|it| lasts(it)).for_each(carry);
        // The forward thread's samples also explain the pauses of the autograd threads.
        let any_paused_ns = ends_ns.values().copied().fold(from_ns, u64::min);
        let is_needed = |it: &&Samples| {
            let is_forward =
                trace.forward_threads.first().is_some_and(|first| first.0 == it.thread);
            let paused_ns = if is_forward { any_paused_ns } else { paused_ns(it.thread) };
            it.span.end_ns >= paused_ns.max(from_ns.saturating_sub(MAX_PAUSE_SAMPLED_NS))
        };
        self.next.samples.extend(trace.samples.iter().filter(is_needed).cloned());
        self.carry_open_ranges(trace, paused_ns);
    }

    /// Carries over the ranges and steps that have not ended before their thread's `from_ns`, or that hold a carried call.
    pub fn carry_open_ranges(&mut self, trace: &Trace, from_ns: impl Fn(ThreadId) -> u64) {
        let Unjoined { calls, ranges, steps, .. } = &mut self.next;
        let is_needed = |span: Span, thread| {
            let first = || calls.get(calls.partition_point(|call| call.start_ns < span.start_ns));
            span.end_ns >= from_ns(thread) || first().is_some_and(|call| span.holds(call.start_ns))
        };
        ranges.extend(
            trace.ranges.iter().filter(|range| is_needed(range.span, range.thread)).cloned(),
        );
        steps.extend(trace.steps.iter().filter(|step| is_needed(step.span, step.thread)));
    }

    fn add_block(&mut self, block: &RowBlock) {
        let mut indexes = vec![None; block.shapes.len()];
        let (mut calls, mut operations) =
            (mem::take(&mut self.next.calls), mem::take(&mut self.next.operations));
        let rows = operations.len() as u32..;
        let mut intern = |row: &Row| {
            let shape = row.shape as usize;
            *indexes[shape].get_or_insert_with(|| self.intern(&block.shapes[shape], block.window))
        };
        calls.extend(block.calls.iter().map(|it| Call {
            start_ns: it.start_ns,
            end_ns: it.end_ns,
            correlation: block.key_of(it).1,
            caller: intern(it),
            operations_end: 0,
        }));
        operations.extend(block.operations.iter().zip(rows).map(|(it, row)| Operation {
            start_ns: NonZeroU64::new(it.start_ns),
            end_ns: NonZeroU64::new(it.end_ns),
            correlation: block.key_of(it).1,
            row,
            shape: intern(it),
            call: NO_CALL,
            site: NO_SITE,
        }));
        self.next.ids.extend(&block.ids);
        (self.next.calls, self.next.operations) = (calls, operations);
    }

    /// Returns the index of a call's [`Caller`] or of an operation's [`Shape`].
    #[inline(never)]
    fn intern(&mut self, activity: &Activity, window: Option<u32>) -> u32 {
        let site = activity.stack().map(|stack| self.sites.index_of(stack));
        let (kind, bytes, async_call) = match *activity {
            Activity::Call(format::Call { ref name, api, thread, return_code, .. }) => {
                let caller = Caller {
                    name: name.clone(),
                    kind: CallKind::Other,
                    api,
                    thread,
                    return_code,
                    window,
                    site,
                    is_nested: false,
                    blocked_by: None,
                    is_carried: false,
                };
                return self.next.callers.insert_full(caller).0 as u32;
            }
            Activity::Kernel(ref kernel) => (OperationType::Kernel(kernel.name.clone()), 0, true),
            Activity::Memcpy(ref copy @ format::Memcpy { direction, source, destination, .. }) => (
                OperationType::Copy { direction, source, destination },
                copy.bytes,
                copy.async_call,
            ),
            Activity::Memset(ref it) => (OperationType::Memset(it.memory), it.bytes, it.async_call),
            Activity::Replay(ref replay) => (OperationType::Graph(replay.graph), 0, true),
            _ => unreachable!("a row is a call or an operation"),
        };
        let format::Operation { device, context, stream, graph, times_estimated, .. } =
            activity.operation().expect("calls have been handled above");
        let is_pageable_copy = kind.is_pageable_copy();
        let (type_index, is_new) = self.types.insert_full(kind);
        if is_new {
            Arc::make_mut(&mut self.named_types)
                .push(NamedType::of(self.types[type_index].clone()));
        }
        let shape = Shape {
            type_index: type_index as u32,
            class: self.named_types[type_index].class,
            is_pageable_copy,
            device,
            stream: StreamKey { context, id: stream },
            graph,
            bytes,
            config: super::LaunchConfig::of(activity),
            count: activity.count(),
            window,
            async_call,
            times_estimated,
            site,
            is_carried: false,
        };
        self.next.shapes.insert_full(shape).0 as u32
    }
}

/// The calls that are not nested, in the order of their keys.
struct CallsByKey {
    indexes: Vec<u32>,
    /// The [`window_key`] of each caller that there was before the nested calls got their own.
    windows: Vec<u64>,
}

impl CallsByKey {
    /// Sorts the calls by their start, and marks the nested ones.
    fn of(calls: &mut [Call], callers: &mut IndexSet<Caller>) -> Self {
        let windows = Vec::from_iter(callers.iter().map(|caller| window_key(caller.window)));
        let key_of = |call: &Call| sort_key(windows[call.caller_index()], call.correlation);
        let mut indexes = Vec::from_iter(0..calls.len() as u32);
        if calls.is_sorted_by(|a, b| a.start_ns <= b.start_ns && key_of(a) < key_of(b)) {
            return Self { indexes, windows };
        }
        sort(calls, |call| call.start_ns);
        sort(&mut indexes, |&index| key_of(&calls[index as usize]));

        // Of the calls that share an id, the outermost began first.
        indexes.dedup_by(|&mut inner, &mut outer| {
            let is_nested = key_of(&calls[inner as usize]) == key_of(&calls[outer as usize]);
            if is_nested {
                let call = &mut calls[inner as usize];
                let nested = Caller { is_nested: true, ..callers[call.caller_index()].clone() };
                call.caller = callers.insert_full(nested).0 as u32;
            }
            is_nested
        });
        Self { indexes, windows }
    }

    fn key_of(&self, call: &Call) -> SortKey {
        sort_key(self.windows[call.caller_index()], call.correlation)
    }

    /// A merge join, which leaves the operations in the order of their calls.
    fn join(&self, operations: &mut [Operation], shapes: &[Shape], calls: &mut [Call]) {
        let windows = Vec::from_iter(shapes.iter().map(|shape| window_key(shape.window)));
        let key_of = |it: &Operation| sort_key(windows[it.shape_index()], it.correlation);
        sort(operations, |operation| (key_of(operation), operation.start_ns));
        let (mut later, mut last_call, mut are_in_order) = (&self.indexes[..], 0, true);
        for operation in &mut *operations {
            let key = key_of(operation);
            while let [index, rest @ ..] = later
                && let call = &mut calls[*index as usize]
                && self.key_of(call) <= key
            {
                if self.key_of(call) == key {
                    operation.call = *index;
                    call.operations_end += 1;
                    break;
                }
                later = rest;
            }
            are_in_order &= mem::replace(&mut last_call, operation.call) <= operation.call;
        }
        if !are_in_order {
            operations.sort_by_key(|operation| operation.call);
        }
        let mut total = 0;
        for call in calls {
            total += call.operations_end;
            call.operations_end = total;
        }
    }

    /// An event, a wait or a command without its call is left out, as nothing tells when it entered its stream. So is
    /// the allocation of a module's variable.
    fn join_details(&self, chunk: &Chunk, trace: &mut Trace) {
        for detail in &chunk.details {
            let key = detail.key.map(|(window, id)| sort_key(window_key(window), id));
            let key_of = |&index: &u32| Some(self.key_of(&trace.calls[index as usize]));
            let found = self.indexes.binary_search_by_key(&key, key_of);
            match (&detail.activity, found.ok().map(|place| self.indexes[place] as usize)) {
                (Activity::Event(it), Some(call)) => trace.events.push((call, it.clone())),
                (Activity::StreamCommand(it), Some(call)) => {
                    trace.commands.push((call, it.clone()))
                }
                (Activity::Synchronization(it), Some(call)) => trace.waits.push((call, it.clone())),
                (Activity::Synchronization(it), None) if it.return_code == Some(0) => {
                    trace.polls.extend(Span::between(it.start_ns, it.end_ns));
                }
                (Activity::Allocation(it), Some(call)) => {
                    trace.allocations.push((call, it.clone()))
                }
                (Activity::LiveTensors(it), _) => trace.tensors.push(it.clone()),
                (Activity::Telemetry(it), _) => trace.telemetry.push(it.clone()),
                (Activity::Timer(it), _) => trace.timers.push((it.clone(), detail.window)),
                (Activity::Collective(it), _) => trace.collectives.push(it.clone()),
                _ => {}
            }
        }
        sort(&mut trace.events, |it| it.0);
        sort(&mut trace.waits, |it| it.0);
        sort(&mut trace.allocations, |it| it.0);
        sort(&mut trace.commands, |it| it.0);
    }
}

/// A [`Key`](crate::read::correlation::Key) as one number, which compares more quickly.
type SortKey = u128;

fn sort_key(window_key: u64, id: u64) -> SortKey {
    u128::from(window_key) << 64 | u128::from(id)
}

fn window_key(window: Option<u32>) -> u64 {
    window.map_or(0, |index| u64::from(index) + 1)
}

/// A stable sort. Most input is sorted already, and then needs no scratch memory.
fn sort<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if !items.is_sorted_by_key(&key) {
        items.sort_by_key(key);
    }
}

/// The most by which an operation seems to start before its call.
fn device_error_ns(trace: &Trace) -> u64 {
    let lead_ns = |operation: &Operation| {
        let called_ns = trace.calls[operation.call()?].start_ns;
        let lead_ns = called_ns.checked_sub(operation.start_ns?.get())?;
        trace.exact_span(operation).filter(|&span| !trace.info.was_clock_set(span)).map(|_| lead_ns)
    };
    trace.operations.iter().filter_map(lead_ns).max().unwrap_or(0)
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
