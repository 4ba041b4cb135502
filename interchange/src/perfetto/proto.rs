//! The messages of Perfetto's `perfetto_trace.proto` that cuwake writes, with only the fields that it sets.

use prost::Message;

pub const REALTIME_CLOCK: u32 = 1;
pub const BOOTTIME_CLOCK: u32 = 6;
pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;
pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;
pub const EXPLICIT_CHILD_ORDER: u32 = 3;
pub const EXPLICIT_PROCESS_ORDER: u32 = 1;
/// A trace is this field of `Trace`, repeated.
pub const PACKET_FIELD: u32 = 1;

/// The field numbers of events, which [`Wire`](super::wire::Wire) writes directly.
pub mod field {
    /// Fields of `TracePacket`.
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE: u32 = 10;
    pub const EVENT: u32 = 11;
    pub const SEQUENCE_FLAGS: u32 = 13;
    /// Fields of `TrackEvent`.
    pub const CATEGORY: u32 = 3;
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const COUNTER_VALUE: u32 = 30;
    pub const FLOW: u32 = 47;
    pub const TERMINATING_FLOW: u32 = 48;
    /// Fields of `DebugAnnotation`.
    pub const ANNOTATION_NAME: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const UNSIGNED: u32 = 3;
    pub const SIGNED: u32 = 4;
    pub const FLOAT: u32 = 5;
    pub const INTERNED_TEXT: u32 = 17;
}

/// Any packet other than an event.
#[derive(Message)]
pub struct TracePacket {
    #[prost(message, optional, boxed, tag = 6)]
    pub clock_snapshot: Option<Box<ClockSnapshot>>,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, boxed, tag = 12)]
    pub interned_data: Option<Box<InternedData>>,
    #[prost(uint32, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = 60)]
    pub track_descriptor: Option<Box<TrackDescriptor>>,
}

#[derive(Message)]
pub struct ClockSnapshot {
    #[prost(message, repeated, tag = 1)]
    pub clocks: Vec<Clock>,
}

#[derive(Message)]
pub struct Clock {
    #[prost(uint32, tag = 1)]
    pub clock_id: u32,
    #[prost(uint64, required, tag = 2)]
    pub timestamp: u64,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = 1)]
    pub event_categories: Vec<InternedString>,
    #[prost(message, repeated, tag = 2)]
    pub event_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 3)]
    pub debug_annotation_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 29)]
    pub debug_annotation_string_values: Vec<InternedString>,
}

#[derive(Message)]
pub struct InternedString {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(string, required, tag = 2)]
    pub text: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, required, tag = 1)]
    pub uuid: u64,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
    #[prost(message, optional, tag = 3)]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = 4)]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = 5)]
    pub parent_uuid: Option<u64>,
    #[prost(message, optional, tag = 8)]
    pub counter: Option<CounterDescriptor>,
    #[prost(uint32, optional, tag = 11)]
    pub child_ordering: Option<u32>,
    #[prost(int32, optional, tag = 12)]
    pub sibling_order_rank: Option<i32>,
    #[prost(uint32, optional, tag = 19)]
    pub process_ordering: Option<u32>,
}

#[derive(Message)]
pub struct CounterDescriptor {}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(string, repeated, tag = 2)]
    pub cmdline: Vec<String>,
    #[prost(string, tag = 6)]
    pub process_name: String,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(int64, required, tag = 2)]
    pub tid: i64,
    #[prost(string, optional, tag = 5)]
    pub thread_name: Option<String>,
}
