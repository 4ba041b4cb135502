//! Makes a trace of each chunk.

use super::Trace;
use super::blockers::Blockers;
use super::calls_by_key::CallsByKey;
use super::carry_over::Unjoined;
use super::records::{Call, Caller, IndexSet, NO_CALL, NO_SITE, Operation, Shape};
use crate::read::chunks::Chunk;
use crate::read::operation_type::{NamedType, OperationType};
use crate::read::row_block::RowBlock;
use crate::read::samples::Samples;
use crate::read::steps::Step;
use crate::read::summary::{LogSummary, StreamKey};
use crate::span::Span;
use crate::stacks::{CallSites, Role};
use cuwake_format::internal::Row;
use cuwake_format::{self as format, Activity, CallKind, ContextId, DeviceId, ThreadId};
use foldhash::HashMap;
use std::mem;
use std::num::NonZeroU64;
use std::sync::Arc;

/// Makes the traces of one pass, and holds what lasts from each to the next.
pub(in crate::read) struct Joiner<'a> {
    summary: &'a Arc<LogSummary>,
    /// The steps that have not begun yet.
    later_steps: &'a [Step],
    types: IndexSet<OperationType>,
    named_types: Arc<Vec<NamedType>>,
    sites: CallSites,
    forward_threads: Vec<(ThreadId, u64)>,
    autograd_threads: Vec<(ThreadId, u64)>,
    devices_of_contexts: HashMap<ContextId, DeviceId>,
    blockers: Blockers,
    complete_until_ns: u64,
    calls_before: u64,
    operations_before: u64,
    pub next: Unjoined,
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
            autograd_threads: Vec::new(),
            devices_of_contexts: summary.devices_of_contexts.clone(),
            blockers: Blockers::default(),
            complete_until_ns: 0,
            calls_before: 0,
            operations_before: 0,
            next: Unjoined::default(),
        }
    }

    pub fn join(&mut self, chunk: &Chunk) -> Trace {
        let own_calls: usize = chunk.blocks.iter().map(|it| it.calls.len()).sum();
        let own_operations: usize = chunk.blocks.iter().map(|it| it.operations.len()).sum();
        let last_carried_ns = self.next.calls.iter().map(|it| it.start_ns).max();
        let carried_rows_end = self.next.operations.len();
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
        self.add_sites(&mut operations, &shapes, &calls, &callers, carried_rows_end);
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
        let sampled_until_ns = samples.iter().scan((ThreadId(0), 0), |latest, it| {
            *latest = (it.thread, it.span.end_ns).max(*latest);
            Some(*latest)
        });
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
            carried_calls_end: 0,
            carried_rows_end,
            operations,
            ids,
            shapes,
            types: Arc::clone(&self.named_types),
            calls,
            callers,
            sites: Arc::clone(&self.sites.all),
            sampled_until_ns: sampled_until_ns.collect(),
            samples,
            forward_threads: self.forward_threads.clone(),
            autograd_threads: self.autograd_threads.clone(),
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
        trace.carried_calls_end = carried_calls_end(&trace, last_carried_ns);
        by_key.join_details(chunk, &mut trace);
        self.blockers.mark(&mut trace);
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
        carried_rows_end: usize,
    ) {
        /// With more of them, it cannot be told which one works for which.
        const MAX_THREADS: usize = 16;
        if self.sites.all.is_empty() {
            return;
        }
        for operation in operations.iter_mut().filter(|it| it.row() >= carried_rows_end) {
            let (shape, caller) = (
                &shapes[operation.shape_index()],
                operation.call().map(|it| &callers[calls[it].caller_index()]),
            );
            let Some(site) = shape.site.or(caller.and_then(|it| it.site)) else {
                continue;
            };
            operation.site = self.sites.of_launch(site);
            let threads = match self.sites.role(site) {
                Role::Forward { .. } | Role::StartsBackward => &mut self.forward_threads,
                Role::Backward(_) => &mut self.autograd_threads,
                Role::Other => continue,
            };
            if let Some((&Caller { thread, .. }, call)) = caller.zip(operation.call())
                && threads.iter().all(|it| it.0 != thread)
                && threads.len() < MAX_THREADS
            {
                threads.push((thread, calls[call].start_ns));
            }
        }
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
        };
        self.next.shapes.insert_full(shape).0 as u32
    }
}

/// `last_ns` is the start of the last carried call. A carried operation that had no call can have found a later one.
fn carried_calls_end(trace: &Trace, last_ns: Option<u64>) -> usize {
    let end = trace.calls.partition_point(|it| Some(it.start_ns) <= last_ns);
    let carried = trace.operations_of_all(0..end).iter().filter(|it| trace.is_carried(it));
    if carried.count() == trace.carried_rows_end { end } else { trace.calls.len() }
}
