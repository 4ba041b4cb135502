//! The records that a program makes by the million.
//!
//! The order of the fields is the order of the columns on disk: only ever append one.

use crate::model::name::Name;
use crate::model::stack::Stack;
use crate::model::values::*;
use std::num::NonZeroU64;

/// Passes the list of records to a macro. Each has its table number, its `kind` in JSON, and its fields with the
/// coding of their columns.
#[rustfmt::skip]
macro_rules! activities { ($expand:ident) => { $expand! {
    /// A kernel's run on a device.
    1 "kernel" Kernel {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = End,
        correlation: Correlation = Delta,
        device: DeviceId = Shape,
        context: ContextId = Shape,
        stream: StreamId = Shape,
        graph: Option<GraphId> = Shape,
        graph_node: Option<NonZeroU64> = Delta,
        /// Mangled, as CUPTI gave it.
        name: Option<Name> = Shape,
        grid: [u32; 3] = Shape,
        block: [u32; 3] = Shape,
        registers_per_thread: u32 = Shape,
        static_shared_bytes: u32 = Shape,
        dynamic_shared_bytes: u32 = Shape,
        /// Its times are from the device's raw timestamps, read while CUPTI held the record back.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        times_estimated: bool = Shape,
        /// The blocks in each thread block cluster, if it was launched with clusters.
        cluster: Option<[u32; 3]> = Shape,
        /// Where a graph node was captured or added to its graph.
        #[serde(skip_serializing_if = "Option::is_none")]
        stack: Option<Stack> = Shape,
    }

    /// A copy's run on a device, or that of a batch of copies.
    2 "memcpy" Memcpy {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = End,
        correlation: Correlation = Delta,
        device: DeviceId = Shape,
        context: ContextId = Shape,
        stream: StreamId = Shape,
        graph: Option<GraphId> = Shape,
        graph_node: Option<NonZeroU64> = Delta,
        bytes: u64 = Shape,
        direction: Direction = Shape,
        source: Memory = Shape,
        destination: Memory = Shape,
        /// Whether an `Async` call asked for it. Such a call can block all the same.
        async_call: bool = Shape,
        /// This and the next three are set for peer copies only.
        source_device: Option<DeviceId> = Shape,
        source_context: Option<ContextId> = Shape,
        destination_device: Option<DeviceId> = Shape,
        destination_context: Option<ContextId> = Shape,
        /// Its times are from the device's raw timestamps, read while CUPTI held the record back.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        times_estimated: bool = Shape,
        /// How many copies the driver ran as one batch. `bytes` and the times are those of them all.
        copies: Count = Shape,
        /// Where a graph node was captured or added to its graph.
        #[serde(skip_serializing_if = "Option::is_none")]
        stack: Option<Stack> = Shape,
    }

    /// A memset's run on a device.
    3 "memset" Memset {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = End,
        correlation: Correlation = Delta,
        device: DeviceId = Shape,
        context: ContextId = Shape,
        stream: StreamId = Shape,
        graph: Option<GraphId> = Shape,
        graph_node: Option<NonZeroU64> = Delta,
        bytes: u64 = Shape,
        value: u32 = Shape,
        memory: Memory = Shape,
        async_call: bool = Shape,
        /// Its times are from the device's raw timestamps, read while CUPTI held the record back.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        times_estimated: bool = Shape,
        /// Where a graph node was captured or added to its graph.
        #[serde(skip_serializing_if = "Option::is_none")]
        stack: Option<Stack> = Shape,
    }

    /// A runtime or driver call on a host thread.
    4 "call" Call {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = Duration,
        correlation: Correlation = Delta,
        thread: ThreadId = Shape,
        api: Api = Shape,
        /// As CUPTI gave it, with suffixes such as `_v7000`.
        name: Option<Name> = Shape,
        return_code: u32 = Shape,
        #[serde(skip_serializing_if = "Option::is_none")]
        stack: Option<Stack> = Shape,
    }

    /// An NVTX mark, or one end of a range.
    5 "marker" Marker {
        time_ns: Timestamp = Start,
        id: MarkerId = Delta,
        edge: Edge = Shape,
        thread: ThreadId = Shape,
        name: Option<Name> = Shape,
        domain: Option<Name> = Shape,
    }

    /// The attributes of the NVTX mark or range with the same id.
    6 "marker_data" MarkerData {
        id: MarkerId = Delta,
        category: u32 = Shape,
        /// ARGB.
        color: Option<u32> = Shape,
        /// CUPTI reports an absent payload as an unsigned 0.
        payload_type: Option<PayloadType> = Shape,
        payload_bits: u64 = Delta,
    }

    /// A CUDA event recorded into a stream.
    7 "event" Event {
        correlation: Correlation = Delta,
        context: ContextId = Shape,
        stream: StreamId = Shape,
        event: EventId = Delta,
        /// From CUPTI 12.8.
        device: Option<DeviceId> = Shape,
        /// When the device reached the event, if CUPTI timed that.
        time_ns: Timestamp = Start,
        /// Tells this recording of the event from its others. From CUPTI 12.8.
        recording: Option<NonZeroU64> = Delta,
    }

    /// A wait or a query, timed on the host.
    8 "sync" Synchronization {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = Duration,
        correlation: Correlation = Delta,
        wait: Wait = Shape,
        context: Option<ContextId> = Shape,
        stream: Option<StreamId> = Shape,
        event: Option<EventId> = Delta,
        /// Which recording of the event was waited for. From CUPTI 12.8.
        recording: Option<NonZeroU64> = Delta,
        /// From CUPTI 12.8.
        return_code: Option<u32> = Shape,
    }

    /// Memory allocated or released, or an allocation that failed for lack of memory.
    9 "allocation" Allocation {
        time_ns: Timestamp = Start,
        correlation: Correlation = Delta,
        device: Option<DeviceId> = Shape,
        context: Option<ContextId> = Shape,
        stream: Option<StreamId> = Shape,
        action: MemoryAction = Shape,
        memory: Memory = Shape,
        address: u64 = Delta,
        bytes: u64 = Shape,
        /// The variable's name, for static memory.
        name: Option<Name> = Shape,
    }

    /// Time that CUPTI or the driver spent on itself.
    10 "overhead" Overhead {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = Duration,
        correlation: Option<Correlation> = Delta,
        cause: OverheadCause = Shape,
        thread: Option<ThreadId> = Shape,
        device: Option<DeviceId> = Shape,
        context: Option<ContextId> = Shape,
        stream: Option<StreamId> = Shape,
    }

    11 "context" Context {
        context: ContextId = Delta,
        device: DeviceId = Shape,
        default_stream: StreamId = Delta,
    }

    12 "stream" Stream {
        correlation: Correlation = Delta,
        context: ContextId = Shape,
        stream: StreamId = Delta,
        priority: i32 = Shape,
        mode: StreamMode = Shape,
    }

    /// A name that the program gave to a thread, device, context or stream through NVTX.
    13 "name" ObjectName {
        object: Object = Shape,
        thread: Option<ThreadId> = Shape,
        device: Option<DeviceId> = Shape,
        context: Option<ContextId> = Shape,
        stream: Option<StreamId> = Shape,
        name: Option<Name> = Shape,
    }

    /// The end of one of the program's steps, which is the start of the next.
    14 "step" Step {
        time_ns: Timestamp = Start,
        /// Of the step that ended, counted from 0.
        step: u64 = Delta,
        thread: ThreadId = Shape,
    }

    /// A stream-ordered timer whose stream has reached its stop.
    15 "timer" Timer {
        /// When the host created it.
        time_ns: Timestamp = Start,
        thread: ThreadId = Shape,
        name: Option<Name> = Shape,
        /// From its start to its stop, on the device.
        elapsed_ns: u64 = Delta,
        delay_name: Option<Name> = Shape,
        /// Bounds on the time from its creation until the stream reached its start.
        delay_min_ns: u64 = Delta,
        delay_max_ns: u64 = Delta,
    }

    /// A call of one of NCCL's collectives. Its time lies inside the NVTX range that NCCL opens for it.
    16 "collective" Collective {
        time_ns: Timestamp = Start,
        thread: ThreadId = Shape,
        communicator: CommunicatorId = Shape,
        /// How many the process had called on this communicator before, in a window or not.
        sequence: u64 = Delta,
        function: Function = Shape,
        /// Of one rank's share, where each has one.
        bytes: u64 = Shape,
    }

    /// A graph's whole run on a device, recorded in place of its nodes.
    17 "graph" Replay {
        start_ns: Timestamp = Start,
        end_ns: Timestamp = End,
        correlation: Correlation = Delta,
        device: DeviceId = Shape,
        context: ContextId = Shape,
        stream: StreamId = Shape,
        graph: Option<GraphId> = Shape,
        /// Its times are from the device's raw timestamps, read while CUPTI held the record back.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        times_estimated: bool = Shape,
    }

    /// What a call put into a stream that is no operation and no event. CUPTI does not time these.
    18 "command" StreamCommand {
        correlation: Correlation = Delta,
        context: ContextId = Shape,
        stream: StreamId = Shape,
        action: StreamAction = Shape,
        /// This and the next are set for a write of a value, and for a wait for one.
        address: Option<NonZeroU64> = Delta,
        value: u64 = Delta,
        /// How a wait compares the memory with its value.
        comparison: Option<Comparison> = Shape,
    }

    /// Consecutive samples of one thread that found it in the same state, with the same stack.
    19 "sample" Sample {
        /// The times of the first and of the last. The others are evenly spaced between them.
        start_ns: Timestamp = Start,
        end_ns: Timestamp = Duration,
        samples: Count = Delta,
        thread: ThreadId = Shape,
        state: ThreadState = Shape,
        /// Absent for a thread without Python frames that waits for the GIL.
        stack: Option<Stack> = Shape,
        /// The CUDA call that the thread was in, if that is its state.
        call: Option<Name> = Shape,
    }

    /// What NVML says of a whole device, whichever processes use it. What it does not answer is absent.
    20 "telemetry" Telemetry {
        time_ns: Timestamp = Start,
        device: DeviceId = Shape,
        sm_clock_mhz: Option<u32> = Delta,
        max_sm_clock_mhz: Option<u32> = Shape,
        /// NVML's bits for why the clock is what it is.
        clock_reasons: Option<u32> = Shape,
        power_w: Option<u32> = Delta,
        power_limit_w: Option<u32> = Shape,
        default_power_limit_w: Option<u32> = Shape,
        temperature_c: Option<u32> = Delta,
        memory_used_mib: Option<u32> = Delta,
        /// The share of the time in which any kernel ran.
        utilization_percent: Option<u32> = Delta,
        /// How many processes have a context on it, and how many of them ran kernels lately.
        processes: Option<u32> = Shape,
        active_processes: Option<u32> = Shape,
        /// The activity of the SMs, the tensor cores and the memory since the sample before.
        sm_percent: Option<u32> = Delta,
        tensor_percent: Option<u32> = Delta,
        dram_percent: Option<u32> = Delta,
    }

    /// One Python stack has allocated more of PyTorch's live device tensors than ever before. These are lower bounds,
    /// because tensors are followed only for a while after PyTorch's cache has grown.
    21 "tensors" LiveTensors {
        time_ns: Timestamp = Start,
        stack: Option<Stack> = Shape,
        count: u64 = Delta,
        bytes: u64 = Delta,
    }
}}}
pub(crate) use activities;

/// Declares the records of [`activities`], and the enum of them all.
macro_rules! declare {
    ($(
        $(#[$doc:meta])*
        $number:literal $kind:literal $record:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $coding:ident,)*
        }
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
            pub struct $record {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl From<$record> for Activity {
                fn from(record: $record) -> Self {
                    Self::$record(record)
                }
            }
        )*

        /// One fact that CUPTI or the program reported.
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
        #[serde(tag = "kind")]
        #[non_exhaustive]
        pub enum Activity {
            $(#[serde(rename = $kind)] $record($record),)*
        }

        impl Activity {
            pub(crate) const TABLES: &[u8] = &[$($number),*];

            /// The value of `kind` in JSON.
            pub fn kind(&self) -> &'static str {
                Self::kind_of_table(self.table())
            }

            pub(crate) fn table(&self) -> u8 {
                match self {
                    $(Self::$record(_) => $number,)*
                }
            }

            pub(crate) fn kind_of_table(table: u8) -> &'static str {
                match table {
                    $($number => $kind,)*
                    _ => "unknown",
                }
            }
        }
    };
}

activities!(declare);

/// What kernels, copies, memsets and whole graph replays have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operation {
    pub start_ns: Timestamp,
    pub end_ns: Timestamp,
    pub correlation: Correlation,
    pub device: DeviceId,
    pub context: ContextId,
    pub stream: StreamId,
    pub graph: Option<GraphId>,
    pub times_estimated: bool,
}

/// `None` if either time is missing or the clock stepped back between them.
pub fn duration_ns(start_ns: Timestamp, end_ns: Timestamp) -> Option<u64> {
    end_ns?.get().checked_sub(start_ns?.get())
}

impl Call {
    /// Whether a call with this `return_code` failed. "Not ready" only answers a query.
    #[inline]
    pub fn is_failure(return_code: u32) -> bool {
        const NOT_READY: u32 = 600;
        !matches!(return_code, 0 | NOT_READY)
    }
}

impl Activity {
    #[inline]
    pub fn operation(&self) -> Option<Operation> {
        macro_rules! common {
            ($record:ident) => {
                Some(Operation {
                    start_ns: $record.start_ns,
                    end_ns: $record.end_ns,
                    correlation: $record.correlation,
                    device: $record.device,
                    context: $record.context,
                    stream: $record.stream,
                    graph: $record.graph,
                    times_estimated: $record.times_estimated,
                })
            };
        }
        match self {
            Self::Kernel(kernel) => common!(kernel),
            Self::Memcpy(copy) => common!(copy),
            Self::Memset(memset) => common!(memset),
            Self::Replay(replay) => common!(replay),
            _ => None,
        }
    }

    /// How many of its kind it stands for. That is 1, except for a batch of copies.
    #[inline]
    pub fn count(&self) -> u32 {
        if let Self::Memcpy(copy) = self { copy.copies.0.get() } else { 1 }
    }

    #[inline]
    pub fn stack(&self) -> Option<&Stack> {
        match self {
            Self::Kernel(Kernel { stack, .. })
            | Self::Memcpy(Memcpy { stack, .. })
            | Self::Memset(Memset { stack, .. })
            | Self::Call(Call { stack, .. })
            | Self::LiveTensors(LiveTensors { stack, .. })
            | Self::Sample(Sample { stack, .. }) => stack.as_ref(),
            _ => None,
        }
    }

    pub fn mark_times_as_estimated(&mut self) {
        if let Self::Kernel(Kernel { times_estimated, .. })
        | Self::Memcpy(Memcpy { times_estimated, .. })
        | Self::Memset(Memset { times_estimated, .. })
        | Self::Replay(Replay { times_estimated, .. }) = self
        {
            *times_estimated = true;
        }
    }

    /// Whether it describes a context, a stream or a thread, and so holds for every window.
    pub fn is_setup(&self) -> bool {
        matches!(self, Self::Context(_) | Self::Stream(_) | Self::ObjectName(_))
    }

    /// Roughly the memory that holding this record takes. Only the names and stacks that a program can
    /// make up as it runs count: the others are few, and shared.
    #[doc(hidden)]
    pub fn footprint(&self) -> usize {
        let length = |name: &Option<Name>| name.as_ref().map_or(0, |name| name.as_bytes().len());
        size_of::<Self>()
            + match self {
                Self::Marker(marker) => length(&marker.name) + length(&marker.domain),
                Self::ObjectName(named) => length(&named.name),
                Self::Timer(timer) => length(&timer.name) + length(&timer.delay_name),
                Self::Sample(Sample { stack: Some(stack), .. })
                | Self::LiveTensors(LiveTensors { stack: Some(stack), .. }) => {
                    size_of_val(stack.frames())
                }
                _ => 0,
            }
    }

    /// The record's start and end. They are equal for a moment, and absent where it has no time.
    #[inline]
    pub fn times(&self) -> [Timestamp; 2] {
        match *self {
            Self::Kernel(Kernel { start_ns, end_ns, .. })
            | Self::Memcpy(Memcpy { start_ns, end_ns, .. })
            | Self::Memset(Memset { start_ns, end_ns, .. })
            | Self::Replay(Replay { start_ns, end_ns, .. })
            | Self::Call(Call { start_ns, end_ns, .. })
            | Self::Synchronization(Synchronization { start_ns, end_ns, .. })
            | Self::Sample(Sample { start_ns, end_ns, .. })
            | Self::Overhead(Overhead { start_ns, end_ns, .. }) => [start_ns, end_ns],
            Self::Marker(Marker { time_ns, .. })
            | Self::Event(Event { time_ns, .. })
            | Self::Step(Step { time_ns, .. })
            | Self::Timer(Timer { time_ns, .. })
            | Self::Collective(Collective { time_ns, .. })
            | Self::Telemetry(Telemetry { time_ns, .. })
            | Self::LiveTensors(LiveTensors { time_ns, .. })
            | Self::Allocation(Allocation { time_ns, .. }) => [time_ns; 2],
            Self::MarkerData(_)
            | Self::Context(_)
            | Self::Stream(_)
            | Self::ObjectName(_)
            | Self::StreamCommand(_) => [None; 2],
        }
    }

    /// Replaces its [`times`](Self::times). A moment takes the first.
    pub fn set_times(&mut self, times: [Timestamp; 2]) {
        match self {
            Self::Kernel(Kernel { start_ns, end_ns, .. })
            | Self::Memcpy(Memcpy { start_ns, end_ns, .. })
            | Self::Memset(Memset { start_ns, end_ns, .. })
            | Self::Replay(Replay { start_ns, end_ns, .. })
            | Self::Call(Call { start_ns, end_ns, .. })
            | Self::Synchronization(Synchronization { start_ns, end_ns, .. })
            | Self::Sample(Sample { start_ns, end_ns, .. })
            | Self::Overhead(Overhead { start_ns, end_ns, .. }) => [*start_ns, *end_ns] = times,
            Self::Marker(Marker { time_ns, .. })
            | Self::Event(Event { time_ns, .. })
            | Self::Step(Step { time_ns, .. })
            | Self::Timer(Timer { time_ns, .. })
            | Self::Collective(Collective { time_ns, .. })
            | Self::Telemetry(Telemetry { time_ns, .. })
            | Self::LiveTensors(LiveTensors { time_ns, .. })
            | Self::Allocation(Allocation { time_ns, .. }) => *time_ns = times[0],
            Self::MarkerData(_)
            | Self::Context(_)
            | Self::Stream(_)
            | Self::ObjectName(_)
            | Self::StreamCommand(_) => {}
        }
    }
}

impl Telemetry {
    /// `nvmlClocksEventReasonSwPowerCap`.
    pub const POWER_CAP: u32 = 0x4;
    /// The thermal slowdowns of the driver and of the hardware.
    pub const THERMAL: u32 = 0x20 | 0x40;
    /// The hardware's slowdown for any reason, and that for the power brake.
    pub const HARDWARE_SLOWDOWN: u32 = 0x8 | 0x80;
}

/// Whether a record is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Final,
    /// Seen in a buffer that CUPTI still holds. A later record with this ticket replaces it.
    Provisional(Ticket),
    /// The final version of a provisional record.
    Supersedes(Ticket),
}

impl Status {
    /// Tickets have 62 bits, which leaves two for the variant.
    pub const MAX_TICKET: Ticket = Ticket(u64::MAX >> 2);

    pub(crate) fn to_word(self) -> u64 {
        match self {
            Self::Final => 0,
            Self::Provisional(Ticket(ticket)) => ticket << 2 | 1,
            Self::Supersedes(Ticket(ticket)) => ticket << 2 | 2,
        }
    }

    pub(crate) fn from_word(word: u64) -> Self {
        match word & 3 {
            1 => Self::Provisional(Ticket(word >> 2)),
            2 => Self::Supersedes(Ticket(word >> 2)),
            _ => Self::Final,
        }
    }
}
