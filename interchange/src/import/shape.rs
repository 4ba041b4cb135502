//! What an event is, apart from its times and its correlation id. A trace has few of these.

use super::event::{Args, Event};
use super::{frames, names};
use cuwake_format::*;
use std::num::NonZeroU64;
use std::sync::Arc;

/// In the order in which events of the same span are nested.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Category {
    Annotation,
    Python,
    Operator,
    Call,
    Mark,
    Kernel,
    Memcpy,
    Memset,
    Overhead,
    Wait,
    EventRecord,
}

impl Category {
    /// The names with capitals are those of older versions.
    pub fn of(event: &Event) -> Option<Self> {
        let name = &*event.name.0;
        Some(match &*event.category.0 {
            b"python_function" => Self::Python,
            b"cpu_op" | b"Operator" if !name.starts_with(b"ProfilerStep#") => Self::Operator,
            b"cpu_op" | b"Operator" | b"user_annotation" => Self::Annotation,
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" => Self::Call,
            b"kernel" | b"Kernel" => Self::Kernel,
            b"gpu_memcpy" | b"Memcpy" => Self::Memcpy,
            b"gpu_memset" | b"Memset" => Self::Memset,
            b"cuda_sync" => Self::Wait,
            b"cuda_event" => Self::EventRecord,
            b"overhead" => Self::Overhead,
            b"cpu_instant_event" if name != b"[memory]" => Self::Mark,
            // cuwake's export has these for operations without times.
            b"untimed" | b"unfinished" if name.starts_with(b"Memcpy ") => Self::Memcpy,
            b"untimed" | b"unfinished" if name.starts_with(b"Memset ") => Self::Memset,
            b"untimed" | b"unfinished" => Self::Kernel,
            _ => return None,
        })
    }

    pub fn is_operation(self) -> bool {
        matches!(self, Self::Kernel | Self::Memcpy | Self::Memset)
    }
}

/// The arguments of an operation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Launch {
    is_timed: bool,
    times_estimated: bool,
    device: DeviceId,
    context: ContextId,
    stream: StreamId,
    graph: Option<GraphId>,
    graph_node: Option<NonZeroU64>,
    dimensions: [Option<[u32; 3]>; 3],
    registers: u32,
    shared_bytes: u32,
    bytes: u64,
    copies: u64,
    peers: [Option<u32>; 2],
}

/// Events with the same key have the same shape.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    category: Category,
    name: usize,
    thread: ThreadId,
    return_code: u32,
    launch: Option<Launch>,
}

pub(super) enum Shape {
    /// It lacks its times, its correlation id and its stack.
    Record(Activity),
    Untimed(Activity),
    Range(ThreadId, Name),
    Mark(ThreadId, Name),
    Frame(ThreadId, Arc<Frame>),
}

impl Key {
    /// `name` is the number of the event's name.
    pub fn of(category: Category, name: usize, event: &Event) -> Self {
        let return_code = event.args.return_code.number().unwrap_or(0);
        let launch = category.is_operation().then(|| Launch::of(event));
        Self { category, name, thread: ThreadId(event.tid.id()), return_code, launch }
    }

    pub fn shape(&self, name: &Name) -> Option<Shape> {
        let (&Self { category, thread, return_code, .. }, text) = (self, name.to_text());
        Some(match category {
            Category::Annotation => Shape::Range(thread, name.clone()),
            Category::Mark => Shape::Mark(thread, name.clone()),
            Category::Python => Shape::Frame(thread, frames::of_python(&text)?.into()),
            Category::Operator => Shape::Frame(thread, frames::of_operator(&text).into()),
            Category::Call => {
                // Some versions have the driver's calls in the runtime's category.
                let is_driver = text.starts_with("cu") && !text.starts_with("cuda");
                let (api, name) =
                    (if is_driver { Api::DRIVER } else { Api::RUNTIME }, Some(name.clone()));
                Shape::Record(Call { thread, api, name, return_code, ..Call::default() }.into())
            }
            Category::Overhead => Shape::Record(
                Overhead { cause: names::overhead(&text), ..Overhead::default() }.into(),
            ),
            _ if self.launch?.is_timed => Shape::Record(self.launch?.record(category, &text)),
            _ => Shape::Untimed(self.launch?.record(category, &text)),
        })
    }
}

impl Launch {
    fn of(Event { args, pid, tid, duration, .. }: &Event) -> Self {
        let device = args.device.number().or(args.running_device.number());
        Self {
            is_timed: duration.nanoseconds().is_some_and(|it| it >= 0),
            times_estimated: args.times_estimated.text() == "true",
            device: DeviceId(device.unwrap_or_else(|| pid.id())),
            context: ContextId(args.context.number().unwrap_or(0)),
            stream: StreamId(args.stream.number().unwrap_or_else(|| tid.id())),
            graph: args.graph.number().filter(|&it| it != 0).map(GraphId),
            graph_node: args.graph_node.number(),
            dimensions: [args.grid, args.block, args.cluster]
                .map(|it| Some(it.parse::<[f64; 3]>()?.map(|size| size as u32))),
            registers: args.registers.number().unwrap_or(0),
            shared_bytes: args.shared_bytes.number().unwrap_or(0),
            bytes: args.bytes.number().unwrap_or(0),
            copies: args.copies.number().unwrap_or(1),
            peers: [args.source_device, args.destination_device].map(|it| it.number()),
        }
    }

    fn record(self, category: Category, name: &str) -> Activity {
        let Self { device, context, stream, graph, graph_node, bytes, times_estimated, .. } = self;
        let ([grid, block, cluster], [source, destination]) =
            (self.dimensions, names::memories(name));
        macro_rules! record {
            ($kind:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
                $kind { device, context, stream, graph, times_estimated, $($field $(: $value)?,)* ..$kind::default() }.into()
            };
        }
        match category {
            Category::Memcpy => record!(Memcpy {
                graph_node,
                bytes,
                direction: names::direction(name),
                source,
                destination,
                source_device: self.peers[0].map(DeviceId),
                destination_device: self.peers[1].map(DeviceId),
                copies: Count::new(self.copies),
            }),
            Category::Memset => record!(Memset { graph_node, bytes, memory: source }),
            // cuwake's export has a whole replay as a kernel.
            _ if grid.is_none() && name.split(' ').next() == Some("graph") => record!(Replay {}),
            _ => record!(Kernel {
                graph_node,
                name: Some(names::of_kernel(name).as_str().into()),
                grid: grid.unwrap_or_default(),
                block: block.unwrap_or_default(),
                cluster,
                registers_per_thread: self.registers,
                // A trace has only the sum.
                dynamic_shared_bytes: self.shared_bytes,
            }),
        }
    }
}

/// The record of a wait or of a CUDA event. These name an event, so each is a shape of its own.
pub(super) fn of_synchronization(category: Category, Event { name, args, .. }: &Event) -> Activity {
    let stream = args.stream.number().filter(|&it| it != u32::MAX).map(StreamId);
    let (context, event) = (args.context.number().map(ContextId), args.event.number().map(EventId));
    if category == Category::EventRecord {
        let (context, stream, event) =
            (context.unwrap_or_default(), stream.unwrap_or_default(), event.unwrap_or_default());
        let recording = args.correlation.number();
        return cuwake_format::Event { context, stream, event, recording, ..Default::default() }
            .into();
    }
    let (wait, recording) = (names::wait(&String::from_utf8_lossy(&name.0)), recording_of(args));
    Synchronization { wait, context, stream, event, recording, ..Synchronization::default() }.into()
}

/// The correlation id of the call that recorded an event serves as the number of that recording.
fn recording_of(args: &Args) -> Option<NonZeroU64> {
    args.event_correlation.number().filter(|&it| Some(it) < args.correlation.number())
}

/// The recording of the event that a wait is for. Most versions have no event of its own for that.
pub(super) fn awaited_event(args: &Args) -> Option<cuwake_format::Event> {
    let recording = recording_of(args)?;
    Some(cuwake_format::Event {
        correlation: Correlation(recording.get() as u32),
        context: ContextId(args.context.number()?),
        stream: StreamId(args.event_stream.number()?),
        event: EventId(args.event.number()?),
        recording: Some(recording),
        ..Default::default()
    })
}

/// A collective, as the arguments of its kernel describe it.
#[derive(Clone, Copy)]
pub(super) struct Called {
    pub communicator: CommunicatorId,
    pub size: Option<u32>,
    pub function: Function,
    pub function_name: &'static str,
    pub bytes: u64,
}

impl Called {
    pub fn of(args: &Args) -> Option<Self> {
        let name = Some(args.collective.text()).filter(|it| !it.is_empty())?;
        let group = Some(args.group_name.text()).filter(|it| !it.is_empty())?;
        let (function, function_name) = names::collective(name)?;
        let elements = args.elements_in.number::<u64>()?.min(args.elements_out.number()?);
        Some(Self {
            communicator: CommunicatorId(ClockId::of(group, args.group_ranks.text()).0),
            size: args.group_size.number(),
            function,
            function_name,
            bytes: elements.saturating_mul(names::element_bytes(args.element_type.text())),
        })
    }
}
