//! One process's NCCL kernels, and the collectives that each of them runs.

use crate::read::{Error, HostRange, IndexedLog, Info, Pass, Trace};
use crate::span::{Span, Spans};
use cuwake_format::{Collective, CommunicatorId, DeviceId, Function, Name, StreamId, ThreadId};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// CUPTI maps a device's times onto the host's clock once in a flush or so. A step of that clock spoils them all.
const NEAR_A_STEP_NS: u64 = 1_000_000_000;

/// What is kept of one log to match its collectives and to relate its clock.
pub struct Participant {
    pub(crate) info: Info,
    pub(crate) collectives: Collectives,
    /// How far its devices' times were seen to be off.
    pub(crate) device_error_ns: u64,
    pub(crate) used_devices: BTreeSet<DeviceId>,
}

pub(crate) struct Kernel {
    /// Taken from its name. It is absent for a kernel that sends and receives.
    pub function: Option<Function>,
    /// How many operations were launched before it.
    pub position: u64,
    /// The [number](Trace::number_of) of its call.
    pub call: Option<u64>,
    pub stream: (DeviceId, StreamId),
    /// Absent where the times cannot be trusted.
    pub span: Option<Span>,
    pub is_in_graph: bool,
}

pub(crate) struct Called {
    pub communicator: CommunicatorId,
    pub sequence: u64,
    pub function: Function,
    pub bytes: u64,
    /// It ran in one of these kernels. There are several only for a group, and none if they are not known.
    pub kernels: Range<u32>,
}

/// The signs of how many communicators a process uses. With only one, its collectives can be matched by their order.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommunicatorUse {
    /// How many communicators it was seen to make.
    pub creations: usize,
    /// The first two streams in which collectives ran.
    pub streams: BTreeSet<(DeviceId, StreamId)>,
}

pub(crate) struct Collectives {
    /// In the order of their launches.
    pub kernels: Vec<Kernel>,
    pub calls: Vec<Called>,
    pub communicator_use: CommunicatorUse,
    /// The communicators of which the process holds several ranks. Each of those counts the collectives, so their
    /// numbers mean nothing.
    pub shared: BTreeSet<CommunicatorId>,
}

pub(crate) fn is_nccl_domain(domain: &Option<Name>) -> bool {
    domain.as_ref().is_some_and(|domain| domain.as_bytes() == b"NCCL")
}

/// Takes a mangled name too.
fn is_nccl_kernel(name: &str) -> bool {
    name.trim_start_matches(|it: char| "_Z".contains(it) || it.is_ascii_digit()).starts_with("nccl")
}

/// From a name such as `ncclDevKernel_AllReduce_Sum_f32_RING_LL`. In a group, the kernel may run others too.
pub(crate) fn function_of_kernel(name: &str) -> Option<Function> {
    let (_, rest) = Some(name).filter(|name| is_nccl_kernel(name))?.split_once("Kernel_")?;
    match rest.split('_').next()? {
        "AllGather" => Some(Function::ALL_GATHER),
        "AllReduce" => Some(Function::ALL_REDUCE),
        "Broadcast" => Some(Function::BROADCAST),
        "ReduceScatter" => Some(Function::REDUCE_SCATTER),
        "Reduce" => Some(Function::REDUCE),
        _ => None,
    }
}

/// Whether it cannot end on one rank before it has begun on all.
pub(crate) fn is_barrier(function: Function) -> bool {
    [Function::ALL_REDUCE, Function::ALL_GATHER, Function::REDUCE_SCATTER].contains(&function)
}

impl CommunicatorUse {
    pub fn add_range(&mut self, name: &Option<Name>, domain: &Option<Name>) {
        let name = name.as_ref().filter(|_| is_nccl_domain(domain)).map_or(&[][..], Name::as_bytes);
        let makers = ["ncclCommInit", "ncclCommSplit", "ncclCommShrink", "ncclCommGrow"];
        self.creations += usize::from(makers.iter().any(|it| name.starts_with(it.as_bytes())));
    }

    pub fn add_stream(&mut self, device: DeviceId, stream: StreamId) {
        if self.streams.len() < 2 {
            self.streams.insert((device, stream));
        }
    }
}

impl Participant {
    /// Makes one pass over the log.
    pub fn read(log: &IndexedLog) -> Result<Self, Error> {
        let mut builder = CollectivesBuilder::new(log.info());
        log.for_each_trace(Pass::default(), |trace| builder.add(&trace))?;
        Ok(builder.finish(log.info()))
    }
}

/// Collects the collectives of one pass without carry-over.
#[derive(Default)]
pub(crate) struct CollectivesBuilder {
    near_clock_steps: Spans,
    /// For each type of operation: whether it is an NCCL kernel, and if so its function.
    functions: Vec<Option<Option<Function>>>,
    pub kernels: Vec<Kernel>,
    threads: BTreeMap<ThreadId, Thread>,
    communicator_use: CommunicatorUse,
    device_error_ns: u64,
    used_devices: BTreeSet<DeviceId>,
}

impl CollectivesBuilder {
    pub fn new(info: &Info) -> Self {
        let near = info.clock_steps.iter().map(|step| {
            let Span { start_ns, end_ns } = step.span();
            Span::new(
                start_ns.saturating_sub(NEAR_A_STEP_NS),
                end_ns.saturating_add(NEAR_A_STEP_NS),
            )
        });
        Self { near_clock_steps: near.collect(), ..Self::default() }
    }

    pub fn add(&mut self, trace: &Trace) {
        self.device_error_ns = trace.device_error_ns;
        self.used_devices.extend(trace.shapes.iter().map(|shape| shape.device));
        let names = trace.types[self.functions.len()..].iter().map(|it| &it.readable_name);
        self.functions
            .extend(names.map(|name| is_nccl_kernel(name).then(|| function_of_kernel(name))));
        for (operation, position) in trace.operations.iter().zip(trace.operations_before..) {
            let shape = trace.shape(operation);
            let Some(function) = self.functions[shape.type_index as usize] else { continue };
            // A trace can begin with kernels that were launched before it, and more of them on one rank than on another.
            let function =
                function.filter(|_| operation.call().is_some() || !trace.info.is_imported());
            function.inspect(|_| self.communicator_use.add_stream(shape.device, shape.stream.id));
            if let Some(call) = operation.call() {
                let thread = self.threads.entry(trace.caller(call).thread).or_default();
                thread.launches.push((trace.calls[call].start_ns, self.kernels.len() as u32));
            }
            self.kernels.push(Kernel {
                function,
                position,
                call: operation.call().map(|call| trace.number_of(call)),
                stream: (shape.device, shape.stream.id),
                span: trace.exact_span(operation).filter(|&it| !self.near_clock_steps.overlaps(it)),
                is_in_graph: shape.graph.is_some(),
            });
        }
        for collective in &trace.collectives {
            self.threads.entry(collective.thread).or_default().collectives.push(collective.clone());
        }
        let new = trace.ranges.iter().filter(|it| it.span.start_ns >= trace.host_span.start_ns);
        for range in new.filter(|range| is_nccl_domain(&range.domain)) {
            self.communicator_use.add_range(&range.name, &range.domain);
            if range.is_closed {
                let ranges = &mut self.threads.entry(range.thread).or_default().ranges;
                ranges.push((range.span, RangeKind::of(range)));
            }
        }
    }

    pub fn finish(self, info: &Info) -> Participant {
        let Self { mut kernels, threads, communicator_use, device_error_ns, used_devices, .. } =
            self;
        let incomplete = info.spans_incomplete();
        let mut calls =
            Vec::from_iter(threads.into_values().flat_map(|it| it.link(info, &incomplete)));
        let shared = info.communicators.iter().filter(|it| it.ranks_here > 1);
        let (mut shared, mut devices) =
            (BTreeSet::from_iter(shared.map(|it| it.id)), HashMap::default());
        for call in calls.iter().filter(|call| call.kernels.len() == 1) {
            let (device, _) = kernels[call.kernels.start as usize].stream;
            if *devices.entry(call.communicator).or_insert(device) != device {
                shared.insert(call.communicator);
            }
        }
        // A job can have thousands of logs, whose results are all kept.
        kernels.shrink_to_fit();
        calls.shrink_to_fit();
        let collectives = Collectives { kernels, calls, communicator_use, shared };
        Participant { info: info.clone(), collectives, device_error_ns, used_devices }
    }
}

impl Collectives {
    /// The function and the index of each kernel that has one.
    pub fn sequence(&self) -> Vec<(Function, u32)> {
        self.kernels.iter().zip(0..).filter_map(|(it, index)| Some((it.function?, index))).collect()
    }

    /// From the first start to the last end.
    pub fn span_of(&self, kernels: &Range<u32>) -> Option<Span> {
        let kernels = &self.kernels[kernels.start as usize..kernels.end as usize];
        kernels.iter().map(|kernel| kernel.span).reduce(|a, b| Some(a?.hull(b?)))?
    }
}

/// What one thread did in NCCL, in order.
#[derive(Default)]
struct Thread {
    ranges: Vec<(Span, RangeKind)>,
    collectives: Vec<Collective>,
    /// The start of each launch call, and the index of its kernel.
    launches: Vec<(u64, u32)>,
}

#[derive(Clone, Copy)]
enum RangeKind {
    GroupStart,
    GroupEnd,
    Other,
}

impl RangeKind {
    fn of(range: &HostRange) -> Self {
        match range.name.as_ref().map(Name::as_bytes) {
            Some(b"ncclGroupStart") => Self::GroupStart,
            Some(b"ncclGroupEnd") => Self::GroupEnd,
            _ => Self::Other,
        }
    }
}

impl Thread {
    /// A collective is launched inside its own range, or else inside the `ncclGroupEnd` of its outermost group.
    fn link(mut self, info: &Info, incomplete: &Spans) -> Vec<Called> {
        self.collectives.sort_by_key(|it| (it.time_ns, it.sequence));
        let called = |&Collective { communicator, sequence, function, bytes, .. }: &Collective| {
            Called { communicator, sequence, function, bytes, kernels: 0..0 }
        };
        let mut calls = Vec::from_iter(self.collectives.iter().map(called));
        let (mut depth, mut opened_ns) = (0usize, 0);
        for &(span, kind) in &self.ranges {
            let kernels = self.launched_in(span);
            let served = match kind {
                RangeKind::GroupStart => {
                    opened_ns = if depth == 0 { span.start_ns } else { opened_ns };
                    depth += 1;
                    None
                }
                RangeKind::GroupEnd => {
                    let group = (depth > 0).then_some(Span::new(opened_ns, span.end_ns));
                    depth = depth.saturating_sub(1);
                    // It takes all of a group's records to know what its kernels ran.
                    let is_in_one_window =
                        |it: &Span| info.window_at(it.start_ns) == info.window_at(it.end_ns);
                    group.filter(|it| !incomplete.overlaps(*it) && is_in_one_window(it))
                }
                RangeKind::Other => Some(span),
            };
            if let Some(kernels) = kernels {
                depth = 0;
                let within = served.map_or(0..0, |span| self.called_in(span));
                calls[within].iter_mut().for_each(|call| call.kernels = kernels.clone());
            }
        }
        calls
    }

    fn called_in(&self, span: Span) -> Range<usize> {
        let time_of = |it: &Collective| it.time_ns.map_or(0, u64::from);
        let first = self.collectives.partition_point(|it| time_of(it) < span.start_ns);
        first..self.collectives.partition_point(|it| time_of(it) <= span.end_ns)
    }

    /// Empty if another thread launched between them.
    fn launched_in(&self, span: Span) -> Option<Range<u32>> {
        let before = |time_ns| self.launches.partition_point(|&(start_ns, _)| start_ns < time_ns);
        let launches = &self.launches[before(span.start_ns)..before(span.end_ns)];
        let all = launches.first()?.1..launches.last()?.1 + 1;
        Some(if all.len() == launches.len() { all } else { 0..0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_known_by_its_name_mangled_or_not() {
        for (name, function) in [
            (
                "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE",
                Some(Function::ALL_REDUCE),
            ),
            ("ncclKernel_ReduceScatter_RING_LL_Sum_float", Some(Function::REDUCE_SCATTER)),
            ("ncclDevKernel_Reduce_Sum_f32_RING_LL", Some(Function::REDUCE)),
            ("ncclDevKernel_SendRecv", None),
            ("myKernel_AllReduce_", None),
        ] {
            assert_eq!(function_of_kernel(name), function, "{name}");
        }
    }
}
