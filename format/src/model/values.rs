//! The small types that records are made of.

use crate::model::word::Word;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};

/// Nanoseconds on the log's clock, exactly as CUPTI gave them. CUPTI's zero means "untimed".
pub type Timestamp = Option<NonZeroU64>;

/// A number of things that is 1 unless the log says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Count(pub NonZeroU32);

impl Count {
    /// Takes the nearest number that it can hold.
    pub fn new(count: u64) -> Self {
        Self::from_word(count.saturating_sub(1))
    }
}

impl Default for Count {
    fn default() -> Self {
        Self(NonZeroU32::MIN)
    }
}

impl Word for Count {
    fn to_word(&self) -> u64 {
        u64::from(self.0.get() - 1)
    }
    fn from_word(word: u64) -> Self {
        Self(NonZeroU32::MIN.saturating_add(word.try_into().unwrap_or(u32::MAX)))
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $id(pub $inner);

        impl Word for $id {
            fn to_word(&self) -> u64 {
                self.0.to_word()
            }
            fn from_word(word: u64) -> Self {
                Self(Word::from_word(word))
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

ids! {
    /// Ties a call to what it caused. It wraps, and all nodes of a graph replay share one.
    Correlation(u32);
    /// The operating system's id of a thread.
    ThreadId(u32);
    DeviceId(u32);
    ContextId(u32);
    StreamId(u32);
    EventId(u32);
    GraphId(u32);
    /// Ties the start of an NVTX range to its end and its attributes.
    MarkerId(u32);
    /// Chosen by the writer, it ties a provisional record to the one that supersedes it.
    Ticket(u64);
}

/// Declares ids that take all 64 bits. JSON has them as text, since many of its readers would round a number.
macro_rules! hashes {
    ($($(#[$doc:meta])* $id:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u64);

        impl fmt::Display for $id {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{:#x}", self.0)
            }
        }

        impl Serialize for $id {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self).map_err(serde::de::Error::custom)
            }
        }
    )*};
}

hashes! {
    /// NCCL's hash of a communicator, which is the same on all its ranks. It is 0 where NCCL did not tell it.
    CommunicatorId;
    /// Stands for one boot of one host.
    ClockId;
    /// Stands for the frames of a [`Stack`](crate::Stack).
    StackId;
}

impl Word for CommunicatorId {
    fn to_word(&self) -> u64 {
        self.0
    }
    fn from_word(word: u64) -> Self {
        Self(word)
    }
}

impl ClockId {
    /// The 64-bit FNV-1a hash of the two, with a NUL between them.
    pub fn of(host: &str, boot_id: &str) -> Self {
        let bytes = host.bytes().chain([0]).chain(boot_id.bytes());
        Self(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        }))
    }
}

/// Declares enumerations that keep NVIDIA's numbers, also those that this version has no name for.
macro_rules! codes {
    ($($(#[$doc:meta])* $code:ident { $($constant:ident = $number:expr => $label:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $code(pub u32);

        impl $code {
            $(pub const $constant: Self = Self($number);)*
        }

        impl Word for $code {
            fn to_word(&self) -> u64 {
                self.0.into()
            }
            fn from_word(word: u64) -> Self {
                Self(word as u32)
            }
        }

        impl fmt::Display for $code {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                match *self {
                    $(Self::$constant => formatter.write_str($label),)*
                    Self(number) if number == Self::default().0 => formatter.write_str("unknown"),
                    Self(number) => write!(formatter, "unknown_{number}"),
                }
            }
        }

        impl Serialize for $code {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

codes! {
    Api {
        DRIVER = 4 => "driver",
        RUNTIME = 5 => "runtime",
        INTERNAL = 48 => "internal",
    }
    Direction {
        HOST_TO_DEVICE = 1 => "host_to_device",
        DEVICE_TO_HOST = 2 => "device_to_host",
        HOST_TO_ARRAY = 3 => "host_to_array",
        ARRAY_TO_HOST = 4 => "array_to_host",
        ARRAY_TO_ARRAY = 5 => "array_to_array",
        ARRAY_TO_DEVICE = 6 => "array_to_device",
        DEVICE_TO_ARRAY = 7 => "device_to_array",
        DEVICE_TO_DEVICE = 8 => "device_to_device",
        HOST_TO_HOST = 9 => "host_to_host",
        PEER_TO_PEER = 10 => "peer_to_peer",
    }
    Memory {
        PAGEABLE = 1 => "pageable",
        PINNED = 2 => "pinned",
        DEVICE = 3 => "device",
        ARRAY = 4 => "array",
        MANAGED = 5 => "managed",
        DEVICE_STATIC = 6 => "device_static",
        MANAGED_STATIC = 7 => "managed_static",
    }
    MemoryAction {
        ALLOCATE = 1 => "allocate",
        RELEASE = 2 => "release",
        FAIL = 256 => "fail",
    }
    /// Which end of an NVTX range a marker is.
    Edge {
        INSTANT = 1 => "instant",
        START = 2 => "start",
        END = 4 => "end",
    }
    /// How to read the bits of an NVTX payload. An extended payload's content is not recorded.
    PayloadType {
        FLOAT = 0 => "float",
        UNSIGNED = 1 => "unsigned",
        SIGNED = 4 => "signed",
        EXTENDED = 6 => "extended",
    }
    /// What waited for what.
    Wait {
        HOST_FOR_EVENT = 1 => "host_for_event",
        STREAM_FOR_EVENT = 2 => "stream_for_event",
        HOST_FOR_STREAM = 3 => "host_for_stream",
        HOST_FOR_CONTEXT = 4 => "host_for_context",
    }
    /// What a stream does for a [`StreamCommand`](crate::StreamCommand). The numbers are cuwake's own.
    StreamAction {
        HOST_FUNCTION = 1 => "host_function",
        WAIT_VALUE = 2 => "wait_value",
        WRITE_VALUE = 3 => "write_value",
        EXTERNAL_WAIT = 4 => "external_wait",
        PREFETCH = 5 => "prefetch",
        DECOMPRESS = 6 => "decompress",
    }
    /// The condition of a wait for a value, as in `CUstreamWaitValue_flags`.
    Comparison {
        GEQ = 0 => "geq",
        EQ = 1 => "eq",
        AND = 2 => "and",
        NOR = 3 => "nor",
    }
    /// How a stream relates to the legacy default stream.
    StreamMode {
        BLOCKING = 1 => "blocking",
        NON_BLOCKING = 2 => "non_blocking",
        LEGACY_DEFAULT = 3 => "legacy_default",
    }
    Object {
        PROCESS = 1 => "process",
        THREAD = 2 => "thread",
        DEVICE = 3 => "device",
        CONTEXT = 4 => "context",
        STREAM = 5 => "stream",
    }
    /// What a collective does. The numbers are those of NCCL's NVTX schemas.
    Function {
        ALL_GATHER = 4 => "all_gather",
        ALL_REDUCE = 5 => "all_reduce",
        BROADCAST = 6 => "broadcast",
        REDUCE_SCATTER = 7 => "reduce_scatter",
        REDUCE = 8 => "reduce",
        ALL_TO_ALL = 16 => "all_to_all",
        GATHER = 17 => "gather",
        SCATTER = 18 => "scatter",
    }
    /// What a [`Frame`](crate::Frame) is. A range is an NVTX range that was open when a graph node was captured.
    /// An operator is one of PyTorch's, as a trace of torch.profiler names it.
    FrameKind {
        PYTHON = 1 => "python",
        NATIVE = 2 => "native",
        RANGE = 3 => "range",
        OPERATOR = 4 => "operator",
    }
    /// What a thread was doing when it was [sampled](crate::Sample).
    ThreadState {
        RUNNING = 1 => "running",
        WAITING_FOR_GIL = 2 => "waiting_for_gil",
        COLLECTING_GARBAGE = 3 => "collecting_garbage",
        BLOCKED = 4 => "blocked",
        IN_CUDA_CALL = 5 => "in_cuda_call",
    }
    OverheadCause {
        DRIVER_COMPILER = 1 => "driver_compiler",
        BUFFER_FLUSH = 1 << 16 => "buffer_flush",
        INSTRUMENTATION = 2 << 16 => "instrumentation",
        RESOURCE = 3 << 16 => "resource",
        MODULE_LOADING = 4 << 16 => "module_loading",
        FUNCTION_LOADING = 5 << 16 => "function_loading",
        COMMAND_BUFFER_FULL = 6 << 16 => "command_buffer_full",
        BUFFER_REQUEST = 7 << 16 => "buffer_request",
        UNIFIED_MEMORY_SETUP = 8 << 16 => "unified_memory_setup",
    }
}
