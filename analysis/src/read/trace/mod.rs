//! One chunk of a log, with each operation joined to its call.

mod blockers;
mod calls_by_key;
mod carry_over;
mod join;
mod records;

pub(super) use join::Joiner;
pub use records::{Call, Caller, LaunchConfig};
pub(crate) use records::{Operation, Shape};

use super::info::Info;
use super::nvtx::HostRange;
use super::operation_type::{NamedType, OperationType};
use super::samples::Samples;
use super::steps::Step;
use super::summary::LogSummary;
use crate::span::Span;
use crate::stacks::{CallSite, Location, SiteIndex};
use cuwake_format::{
    Allocation, CallKind, Collective, ContextId, DeviceId, Event, LiveTensors, StreamCommand,
    StreamId, Synchronization, Telemetry, ThreadId, Timer, Timestamp,
};
use foldhash::HashMap;
use serde::Serialize;
use std::sync::Arc;
use std::{mem, ops};

/// The joined records of one chunk, which is what the queries work on. A call is referred to by its index in
/// `calls`.
pub(crate) struct Trace {
    pub summary: Arc<LogSummary>,
    pub info: Arc<Info>,
    /// The trace's own calls, ranges and steps start in this span. Those of consecutive traces adjoin.
    pub host_span: Span,
    /// All operations that start in this span are in this trace or an earlier one. With
    /// [carry-over](crate::read::Pass::carries_over) they are all in this one.
    pub device_span: Span,
    /// Set if an open idle gap has too many calls to carry over. Of those that end before this time, the next trace
    /// then gets only the last of each thread.
    pub drops_calls_before_ns: Option<u64>,
    /// How many calls and operations the earlier traces of the pass had of their own.
    pub calls_before: u64,
    pub operations_before: u64,
    /// From this index on, neither a call nor one of its operations was carried over.
    pub carried_calls_end: usize,
    /// The operations before this [row](Operation::row) were carried over.
    pub carried_rows_end: usize,
    /// In the order of their calls, and those of one call by their start. Those without a call come last.
    pub operations: Vec<Operation>,
    /// The [id](crate::operation_id) of each operation, by its row.
    ids: Vec<u64>,
    pub shapes: Vec<Shape>,
    /// All types seen so far in the pass. Each keeps its index from trace to trace.
    pub types: Arc<Vec<NamedType>>,
    /// Sorted by their start.
    pub calls: Vec<Call>,
    pub callers: Vec<Caller>,
    /// All call sites seen so far in the pass. Each keeps its index from trace to trace.
    pub sites: Arc<Vec<Arc<CallSite>>>,
    /// Those that start in this trace or reach into it, sorted by thread and time.
    pub samples: Vec<Samples>,
    /// For each of those, its thread and the latest end up to it. They can overlap if the clock was set back.
    sampled_until_ns: Vec<(ThreadId, u64)>,
    /// The threads that have run PyTorch's forward code so far in the pass, each with the time when it began to.
    pub forward_threads: Vec<(ThreadId, u64)>,
    /// The same for the threads of its autograd engine.
    pub autograd_threads: Vec<(ThreadId, u64)>,
    /// The ranges and steps that start in this trace, and earlier ones that reach into it. They are sorted by their
    /// start, with the outer one first.
    pub ranges: Vec<HostRange>,
    pub steps: Vec<Step>,
    /// Each with its capture window.
    pub timers: Vec<(Timer, Option<u32>)>,
    /// Each with its call, and sorted by that.
    pub events: Vec<(usize, Event)>,
    pub waits: Vec<(usize, Synchronization)>,
    pub commands: Vec<(usize, StreamCommand)>,
    /// The successful waits and queries that have no call. Queries have none below level `all`.
    pub polls: Vec<Span>,
    pub collectives: Vec<Collective>,
    /// Each with its call, and sorted by that.
    pub allocations: Vec<(usize, Allocation)>,
    pub telemetry: Vec<Telemetry>,
    pub tensors: Vec<LiveTensors>,
    pub devices_of_contexts: HashMap<ContextId, DeviceId>,
    /// The most by which an operation of the pass so far seemed to start before its call.
    pub device_error_ns: u64,
}

/// An operation, as the answers refer to it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Launch {
    pub id: u64,
    pub readable_name: String,
    pub device: DeviceId,
    pub stream: StreamId,
    pub start_ns: Timestamp,
    pub end_ns: Timestamp,
    pub call: Option<String>,
    pub thread: Option<ThreadId>,
    /// The call's time on the host. All nodes of a graph replay share it.
    pub call_ns: Option<u64>,
    /// From the end of the call to the start of the operation, or zero if it started earlier.
    pub queue_ns: Option<u64>,
    pub device_ns: Option<u64>,
    pub location: Option<Location>,
}

impl Trace {
    /// Whether the pass ends with this trace.
    pub fn is_last(&self) -> bool {
        self.host_span.end_ns == u64::MAX
    }

    pub fn id_of(&self, operation: &Operation) -> u64 {
        self.ids[operation.row()]
    }

    #[inline]
    pub fn shape(&self, operation: &Operation) -> &Shape {
        &self.shapes[operation.shape_index()]
    }

    #[inline]
    pub fn type_of(&self, operation: &Operation) -> &NamedType {
        &self.types[self.shape(operation).type_index as usize]
    }

    /// Whether it is a node of a graph replay, rather than a whole replay or a plain launch.
    pub fn is_graph_node(&self, operation: &Operation) -> bool {
        self.shape(operation).graph.is_some()
            && !matches!(self.type_of(operation).kind, OperationType::Graph(_))
    }

    #[inline]
    pub fn caller(&self, call: usize) -> &Caller {
        &self.callers[self.calls[call].caller_index()]
    }

    /// A launch counts for the same code as its operation, unless that is a graph's.
    #[inline(always)]
    pub fn site_of_call(&self, call: usize) -> Option<SiteIndex> {
        let own = self.caller(call).site?;
        let launched = self.operations_of(call).first().filter(|it| self.shape(it).site.is_none());
        Some(launched.and_then(Operation::site).unwrap_or(own))
    }

    pub fn location(&self, site: Option<SiteIndex>) -> Option<Location> {
        self.sites[site? as usize].location.clone()
    }

    /// A thread without frames is sampled only while it waits for the GIL, so such samples say nothing of its other time.
    pub fn has_frames(&self, samples: &Samples) -> bool {
        !self.sites[samples.site as usize].stack.frames().is_empty()
    }

    /// A thread's samples that may have been taken in this span.
    pub fn samples_in(&self, thread: ThreadId, span: Span) -> &[Samples] {
        let begun = self
            .samples
            .partition_point(|it| (it.thread, it.span.start_ns) < (thread, span.end_ns));
        let ended =
            self.sampled_until_ns[..begun].partition_point(|&it| it < (thread, span.start_ns));
        &self.samples[ended..begun]
    }

    /// When a call waited for earlier work. A copy that blocks its call waits until it starts.
    #[inline(always)]
    pub fn waiting_span(&self, call: usize) -> Option<Span> {
        let span = self.calls[call].span();
        match self.caller(call).kind {
            kind if kind.waits() => return Some(span),
            CallKind::Launch | CallKind::ExtendedLaunch => return None,
            _ => {}
        }
        let [copy] = self.operations_of(call) else { return None };
        let (ran, shape) = (copy.span()?, self.shape(copy));
        let may_block = shape.is_pageable_copy
            || self.type_of(copy).kind.is_copy_to_host() && !shape.async_call;
        Some(Span::new(span.start_ns, ran.start_ns))
            .filter(|_| may_block && ran.start_ns <= span.end_ns)
    }

    /// If the trace [drops calls](Self::drops_calls_before_ns), those that it does, without the nested ones.
    pub fn dropped_calls(&self) -> impl Iterator<Item = usize> {
        let until_ns = self.drops_calls_before_ns.unwrap_or(0);
        self.calls_in(Span::new(0, until_ns)).filter(|&call| !self.caller(call).is_nested)
    }

    /// Numbers the calls of the whole log from 0. It needs a pass without carry-over.
    pub fn number_of(&self, call: usize) -> u64 {
        self.calls_before + call as u64
    }

    /// The indexes of a call's operations.
    #[inline]
    pub fn indexes_of(&self, call: usize) -> ops::Range<usize> {
        self.first_operation_from(call)..self.calls[call].operations_end as usize
    }

    #[inline]
    pub fn operations_of(&self, call: usize) -> &[Operation] {
        &self.operations[self.indexes_of(call)]
    }

    /// Each call with its index and its operations.
    #[inline(always)]
    pub fn calls_with_operations(
        &self,
        calls: ops::Range<usize>,
    ) -> impl Iterator<Item = (usize, &Call, &[Operation])> {
        let mut start = self.first_operation_from(calls.start);
        calls.clone().zip(&self.calls[calls]).map(move |(index, call)| {
            let end = call.operations_end as usize;
            (index, call, &self.operations[mem::replace(&mut start, end)..end])
        })
    }

    /// Those of consecutive calls.
    pub fn operations_of_all(&self, calls: ops::Range<usize>) -> &[Operation] {
        &self.operations
            [self.first_operation_from(calls.start)..self.first_operation_from(calls.end)]
    }

    #[inline]
    fn first_operation_from(&self, call: usize) -> usize {
        self.calls[..call].last().map_or(0, |earlier| earlier.operations_end as usize)
    }

    pub fn commands_of(&self, call: usize) -> &[(usize, StreamCommand)] {
        let before = |call| self.commands.partition_point(|&(other, _)| other < call);
        &self.commands[before(call)..before(call + 1)]
    }

    /// The calls of all threads that start in this span.
    pub fn calls_in(&self, span: Span) -> ops::Range<usize> {
        let before = |time_ns| self.calls.partition_point(|call| call.start_ns < time_ns);
        before(span.start_ns)..before(span.end_ns)
    }

    /// The operation's times, unless its start is only an estimate.
    #[inline]
    pub fn exact_span(&self, operation: &Operation) -> Option<Span> {
        operation.span().filter(|_| !self.shape(operation).times_estimated)
    }

    /// From the end of its call to its start, or zero if that came earlier.
    #[inline(always)]
    pub fn queue_ns(&self, operation: &Operation) -> Option<u64> {
        let call = &self.calls[operation.call()?];
        call.duration_ns()?;
        Some(self.exact_span(operation)?.start_ns.saturating_sub(call.end_ns))
    }

    /// Whether it was carried over from an earlier trace, which has counted it.
    #[inline(always)]
    pub fn is_carried(&self, operation: &Operation) -> bool {
        operation.row() < self.carried_rows_end
    }

    pub fn describe(&self, operation: &Operation) -> Launch {
        let (shape, call) = (self.shape(operation), operation.call());
        Launch {
            id: self.id_of(operation),
            readable_name: self.type_of(operation).readable_name.clone(),
            device: shape.device,
            stream: shape.stream.id,
            start_ns: operation.start_ns,
            end_ns: operation.end_ns,
            call: call.map(|call| self.caller(call).readable_name()),
            thread: call.map(|call| self.caller(call).thread),
            call_ns: call.and_then(|call| self.calls[call].duration_ns()),
            queue_ns: self.queue_ns(operation),
            device_ns: operation.duration_ns(),
            location: self.location(operation.site()),
        }
    }

    /// The most by which one of its operations seems to start before its call.
    pub(super) fn own_device_error_ns(&self) -> u64 {
        let calls = &self.calls[..];
        let lead_ns = |operation: &Operation| {
            let called_ns = calls.get(operation.call as usize)?.start_ns;
            let lead_ns = called_ns.checked_sub(operation.start_ns.map_or(0, Into::into))?;
            self.exact_span(operation).filter(|&it| !self.info.was_clock_set(it)).map(|_| lead_ns)
        };
        self.operations.iter().filter_map(lead_ns).fold(0, u64::max)
    }

    /// The start of the oldest idle gap that is open at the end of the trace, among the devices that have more work
    /// to come.
    pub(super) fn first_open_gap_ns(&self) -> u64 {
        let (now_ns, mut by_shape_ns) = (self.device_span.end_ns, vec![0; self.shapes.len()]);
        for operation in &self.operations {
            let end_ns =
                operation.span().filter(|it| it.start_ns < now_ns).map_or(0, |it| it.end_ns);
            by_shape_ns[operation.shape_index()] = end_ns.max(by_shape_ns[operation.shape_index()]);
        }
        let has_more = self.summary.devices.iter().filter(|(_, used)| used.last_start_ns >= now_ns);
        let busy_until_ns = has_more.filter_map(|(id, _)| {
            let on_it = self.shapes.iter().zip(&by_shape_ns).filter(|(it, _)| it.device == *id);
            on_it.map(|(_, &end_ns)| end_ns).max().filter(|&it| it > 0)
        });
        busy_until_ns.fold(now_ns, u64::min)
    }
}
