//! Turns CUPTI's structs, of any version from 12.0, into the log's records.

mod repeats;

pub use repeats::RepeatCache;

use crate::cuda::calls::Calls;
use crate::os::c_text;
use cupti_sys::*;
use cuwake_format::*;
use foldhash::HashMap;
use std::ffi::c_char;
use std::mem::offset_of;
use std::num::NonZeroU64;

/// CUPTI's "none" for an id.
const INVALID: u32 = u32::MAX;
/// These records are kept outside windows too, because later windows need them.
const SETUP: [CUpti_ActivityKind; 4] = [
    CUPTI_ACTIVITY_KIND_DEVICE,
    CUPTI_ACTIVITY_KIND_CONTEXT,
    CUPTI_ACTIVITY_KIND_STREAM,
    CUPTI_ACTIVITY_KIND_NAME,
];
const NAME_CACHE_BYTES: usize = 4 << 20;

pub enum Decoded {
    Activity(Activity),
    Device(Device),
    /// CUPTI records more than a level wants, and goes on for a while after a window has closed.
    Unwanted,
    Unknown,
}

pub struct Decoder {
    calls: &'static Calls,
    /// The key is the address. The text is compared each time too, because CUPTI may reuse an address.
    names: HashMap<usize, Name>,
    name_bytes: usize,
}

impl Decoder {
    pub fn new(calls: &'static Calls) -> Self {
        Self { calls, names: HashMap::default(), name_bytes: 0 }
    }

    /// `level` is that of the record's window.
    ///
    /// # Safety
    /// `record` must be one whole record from CUPTI, whose name pointers are null or alive.
    pub unsafe fn decode(&mut self, record: &[u8], level: Option<Level>) -> Decoded {
        // SAFETY: each struct is the one that its kind stands for, and the caller vouches for the names.
        unsafe {
            Decoded::Activity(match read_record::<CUpti_ActivityKind>(record) {
                kind if level.is_none() && !SETUP.contains(&kind) => return Decoded::Unwanted,
                CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | CUPTI_ACTIVITY_KIND_KERNEL => {
                    let raw: CUpti_ActivityKernel9 = read_record(record);
                    kernel(&raw, self.name(raw.name))
                }
                CUPTI_ACTIVITY_KIND_RUNTIME
                | CUPTI_ACTIVITY_KIND_DRIVER
                | CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API => {
                    let raw = read_record(record);
                    if !is_wanted(&raw, level, self.calls) {
                        return Decoded::Unwanted;
                    }
                    call(&raw, self.calls)
                }
                CUPTI_ACTIVITY_KIND_MEMCPY => memcpy(&read_record(record)),
                CUPTI_ACTIVITY_KIND_MEMCPY2 => peer_memcpy(&read_record(record)),
                CUPTI_ACTIVITY_KIND_MEMSET => memset(&read_record(record)),
                CUPTI_ACTIVITY_KIND_GRAPH_TRACE => replay(&read_record(record)),
                CUPTI_ACTIVITY_KIND_MARKER => {
                    let raw: CUpti_ActivityMarker2 = read_record(record);
                    marker(&raw, self.name(raw.name), self.name(raw.domain))
                }
                CUPTI_ACTIVITY_KIND_MARKER_DATA => marker_data(&read_record(record)),
                CUPTI_ACTIVITY_KIND_NAME => {
                    let raw: CUpti_ActivityName = read_record(record);
                    let ObjectIds { thread, device, context, stream } =
                        object_ids(raw.objectKind, raw.objectId);
                    let (object, name) = (Object(raw.objectKind), self.name(raw.name));
                    ObjectName { object, thread, device, context, stream, name }.into()
                }
                CUPTI_ACTIVITY_KIND_CUDA_EVENT => event(&read_record(record), record.len()),
                CUPTI_ACTIVITY_KIND_SYNCHRONIZATION => {
                    synchronization(&read_record(record), record.len())
                }
                CUPTI_ACTIVITY_KIND_MEMORY2 => {
                    let raw: CUpti_ActivityMemory3 = read_record(record);
                    allocation(&raw, self.name(raw.name))
                }
                CUPTI_ACTIVITY_KIND_OVERHEAD => overhead(&read_record(record)),
                CUPTI_ACTIVITY_KIND_CONTEXT => context(&read_record(record)),
                CUPTI_ACTIVITY_KIND_STREAM => stream(&read_record(record)),
                CUPTI_ACTIVITY_KIND_DEVICE => {
                    let raw: CUpti_ActivityDevice4 = read_record(record);
                    return Decoded::Device(device(&raw, self.name(raw.name)));
                }
                _ => return Decoded::Unknown,
            })
        }
    }

    /// # Safety
    /// `pointer` must be null or a C string.
    unsafe fn name(&mut self, pointer: *const c_char) -> Option<Name> {
        // SAFETY: the caller's promise.
        let text = unsafe { c_text(pointer) }?;
        if let Some(name) = self.names.get(&pointer.addr()).filter(|name| name.as_bytes() == text) {
            return Some(name.clone());
        }
        if self.name_bytes > NAME_CACHE_BYTES {
            (self.names, self.name_bytes) = Default::default();
        }
        const BOOKKEEPING_BYTES: usize = 96;
        self.name_bytes += text.len() + BOOKKEEPING_BYTES;
        Some(self.names.entry(pointer.addr()).insert_entry(Name::new(text)).get().clone())
    }
}

fn valid(id: u32) -> Option<u32> {
    (id != INVALID).then_some(id)
}

/// For ids that start at 1, so that 0 also means none.
fn assigned(id: u32) -> Option<u32> {
    valid(id).filter(|&id| id != 0)
}

/// Builds an operation from the fields that CUPTI's structs and ours all name alike, and the rest.
macro_rules! operation {
    ($raw:ident, $record:ident { $($rest:tt)* }) => {
        $record {
            start_ns: NonZeroU64::new($raw.start),
            end_ns: NonZeroU64::new($raw.end),
            correlation: Correlation($raw.correlationId),
            device: DeviceId($raw.deviceId),
            context: ContextId($raw.contextId),
            stream: StreamId($raw.streamId),
            graph: assigned($raw.graphId).map(GraphId),
            graph_node: NonZeroU64::new($raw.graphNodeId),
            stack: None,
            times_estimated: false,
            $($rest)*
        }
    };
}

fn kernel(raw: &CUpti_ActivityKernel9, name: Option<Name>) -> Activity {
    Activity::Kernel(operation!(
        raw,
        Kernel {
            name,
            grid: [raw.gridX, raw.gridY, raw.gridZ].map(i32::cast_unsigned),
            block: [raw.blockX, raw.blockY, raw.blockZ].map(i32::cast_unsigned),
            registers_per_thread: raw.registersPerThread.into(),
            static_shared_bytes: raw.staticSharedMemory.cast_unsigned(),
            dynamic_shared_bytes: raw.dynamicSharedMemory.cast_unsigned(),
            cluster: Some([raw.clusterX, raw.clusterY, raw.clusterZ]).filter(|&it| it != [0; 3]),
        }
    ))
}

/// A graph that begins with a host node is given the device on which it ends, which CUPTI reports from 12.3.
fn replay(raw: &CUpti_ActivityGraphTrace2) -> Activity {
    const ON_HOST: u32 = i32::MAX.cast_unsigned();
    let on_device = |ids: [u32; 2]| ids.into_iter().find(|&id| id != ON_HOST).unwrap_or(0);
    Activity::Replay(Replay {
        start_ns: NonZeroU64::new(raw.start),
        end_ns: NonZeroU64::new(raw.end),
        correlation: Correlation(raw.correlationId),
        device: DeviceId(on_device([raw.deviceId, raw.endDeviceId])),
        context: ContextId(on_device([raw.contextId, raw.endContextId])),
        stream: StreamId(raw.streamId),
        graph: assigned(raw.graphId).map(GraphId),
        times_estimated: false,
    })
}

/// The two copy structs name these fields alike.
macro_rules! copy_of {
    ($raw:ident) => {
        operation!(
            $raw,
            Memcpy {
                bytes: $raw.bytes,
                direction: Direction($raw.copyKind.into()),
                source: Memory($raw.srcKind.into()),
                destination: Memory($raw.dstKind.into()),
                async_call: u32::from($raw.flags) & CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC != 0,
                ..Memcpy::default()
            }
        )
    };
}

/// Before 12.8 the record ends ahead of `copyCount`, which then reads as 0.
fn memcpy(raw: &CUpti_ActivityMemcpy6) -> Activity {
    Activity::Memcpy(Memcpy { copies: Count::new(raw.copyCount), ..copy_of!(raw) })
}

fn peer_memcpy(raw: &CUpti_ActivityMemcpyPtoP4) -> Activity {
    Activity::Memcpy(Memcpy {
        source_device: Some(DeviceId(raw.srcDeviceId)),
        source_context: Some(ContextId(raw.srcContextId)),
        destination_device: Some(DeviceId(raw.dstDeviceId)),
        destination_context: Some(ContextId(raw.dstContextId)),
        ..copy_of!(raw)
    })
}

fn memset(raw: &CUpti_ActivityMemset4) -> Activity {
    Activity::Memset(operation!(
        raw,
        Memset {
            bytes: raw.bytes,
            value: raw.value,
            memory: Memory(raw.memoryKind.into()),
            async_call: u32::from(raw.flags) & CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC != 0,
        }
    ))
}

fn domain_of(raw: &CUpti_ActivityAPI) -> Option<CUpti_CallbackDomain> {
    match raw.kind {
        CUPTI_ACTIVITY_KIND_RUNTIME => Some(CUPTI_CB_DOMAIN_RUNTIME_API),
        CUPTI_ACTIVITY_KIND_DRIVER => Some(CUPTI_CB_DOMAIN_DRIVER_API),
        _ => None,
    }
}

fn is_wanted(raw: &CUpti_ActivityAPI, level: Option<Level>, calls: &Calls) -> bool {
    let is_allowed = |domain| calls.kind(domain, raw.cbid) != CallKind::Other;
    level == Some(Level::All) || level > Some(Level::Gpu) && domain_of(raw).is_some_and(is_allowed)
}

fn call(raw: &CUpti_ActivityAPI, calls: &Calls) -> Activity {
    let name = domain_of(raw).and_then(|domain| calls.name(domain, raw.cbid));
    Activity::Call(Call {
        start_ns: NonZeroU64::new(raw.start),
        end_ns: NonZeroU64::new(raw.end),
        correlation: Correlation(raw.correlationId),
        thread: ThreadId(raw.threadId),
        api: Api(raw.kind),
        name: name.cloned(),
        return_code: raw.returnValue,
        stack: None,
    })
}

fn marker(raw: &CUpti_ActivityMarker2, name: Option<Name>, domain: Option<Name>) -> Activity {
    let edges = CUPTI_ACTIVITY_FLAG_MARKER_INSTANTANEOUS
        | CUPTI_ACTIVITY_FLAG_MARKER_START
        | CUPTI_ACTIVITY_FLAG_MARKER_END;
    Activity::Marker(Marker {
        time_ns: NonZeroU64::new(raw.timestamp),
        id: MarkerId(raw.id),
        edge: Edge(raw.flags & edges),
        thread: object_ids(raw.objectKind, raw.objectId).thread.unwrap_or_default(),
        name,
        domain,
    })
}

fn marker_data(raw: &CUpti_ActivityMarkerData) -> Activity {
    // SAFETY: any eight bytes are a `u64`.
    let payload_bits = unsafe { raw.payload.metricValueUint64 };
    Activity::MarkerData(MarkerData {
        id: MarkerId(raw.id),
        category: raw.category,
        color: (raw.flags & CUPTI_ACTIVITY_FLAG_MARKER_COLOR_ARGB != 0).then_some(raw.color),
        payload_type: Some(PayloadType(raw.payloadKind)),
        payload_bits,
    })
}

fn event(raw: &CUpti_ActivityCudaEvent2, length: usize) -> Activity {
    let has_device = length > offset_of!(CUpti_ActivityCudaEvent2, deviceId);
    Activity::Event(Event {
        correlation: Correlation(raw.correlationId),
        context: ContextId(raw.contextId),
        stream: StreamId(raw.streamId),
        event: EventId(raw.eventId),
        device: has_device.then_some(DeviceId(raw.deviceId)),
        time_ns: NonZeroU64::new(raw.deviceTimestamp),
        recording: event_recording(raw.cudaEventSyncId),
    })
}

fn event_recording(sync_id: u64) -> Option<NonZeroU64> {
    NonZeroU64::new(sync_id).filter(|_| sync_id != u64::from(INVALID) && sync_id != u64::MAX)
}

fn synchronization(raw: &CUpti_ActivitySynchronization2, length: usize) -> Activity {
    let has_return_code = length > offset_of!(CUpti_ActivitySynchronization2, returnValue);
    Activity::Synchronization(Synchronization {
        start_ns: NonZeroU64::new(raw.start),
        end_ns: NonZeroU64::new(raw.end),
        correlation: Correlation(raw.correlationId),
        wait: Wait(raw.type_),
        context: valid(raw.contextId).map(ContextId),
        stream: valid(raw.streamId).map(StreamId),
        event: valid(raw.cudaEventId).map(EventId),
        recording: event_recording(raw.cudaEventSyncId),
        return_code: has_return_code.then_some(raw.returnValue),
    })
}

fn allocation(raw: &CUpti_ActivityMemory3, name: Option<Name>) -> Activity {
    Activity::Allocation(Allocation {
        time_ns: NonZeroU64::new(raw.timestamp),
        correlation: Correlation(raw.correlationId),
        device: valid(raw.deviceId).map(DeviceId),
        context: assigned(raw.contextId).map(ContextId),
        stream: assigned(raw.streamId).map(StreamId),
        action: MemoryAction(raw.memoryOperationType),
        memory: Memory(raw.memoryKind),
        address: raw.address,
        bytes: raw.bytes,
        name,
    })
}

fn overhead(raw: &CUpti_ActivityOverhead2) -> Activity {
    let ObjectIds { thread, device, context, stream } = object_ids(raw.objectKind, raw.objectId);
    Activity::Overhead(Overhead {
        start_ns: NonZeroU64::new(raw.start),
        end_ns: NonZeroU64::new(raw.end),
        correlation: assigned(raw.correlationId).map(Correlation),
        cause: OverheadCause(raw.overheadKind),
        thread,
        device,
        context,
        stream,
    })
}

fn context(raw: &CUpti_ActivityContext) -> Activity {
    Activity::Context(Context {
        context: ContextId(raw.contextId),
        device: DeviceId(raw.deviceId),
        default_stream: StreamId(raw.nullStreamId.into()),
    })
}

fn stream(raw: &CUpti_ActivityStream) -> Activity {
    Activity::Stream(Stream {
        correlation: Correlation(raw.correlationId),
        context: ContextId(raw.contextId),
        stream: StreamId(raw.streamId),
        priority: raw.priority.cast_signed(),
        mode: StreamMode(raw.flag),
    })
}

fn device(raw: &CUpti_ActivityDevice4, name: Option<Name>) -> Device {
    let digits =
        format!("{:032x}", u128::from_be_bytes(raw.uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    Device {
        device: DeviceId(raw.id),
        name: name.map(|name| name.to_text().into()).unwrap_or_default(),
        uuid: format!("GPU-{}", groups.join("-")),
        compute_capability: [raw.computeCapabilityMajor, raw.computeCapabilityMinor],
        multiprocessors: raw.numMultiprocessors,
        memory_bytes: raw.globalMemorySize,
    }
}

struct ObjectIds {
    thread: Option<ThreadId>,
    device: Option<DeviceId>,
    context: Option<ContextId>,
    stream: Option<StreamId>,
}

fn object_ids(kind: CUpti_ActivityObjectKind, id: CUpti_ActivityObjectKindId) -> ObjectIds {
    // SAFETY: both sides of the union are plain integers.
    let (host, gpu) = unsafe { (id.pt, id.dcs) };
    let reaches = |depth| (depth..=CUPTI_ACTIVITY_OBJECT_STREAM).contains(&kind);
    ObjectIds {
        thread: (kind == CUPTI_ACTIVITY_OBJECT_THREAD).then_some(ThreadId(host.threadId)),
        device: reaches(CUPTI_ACTIVITY_OBJECT_DEVICE).then_some(DeviceId(gpu.deviceId)),
        context: reaches(CUPTI_ACTIVITY_OBJECT_CONTEXT).then_some(ContextId(gpu.contextId)),
        stream: reaches(CUPTI_ACTIVITY_OBJECT_STREAM).then_some(StreamId(gpu.streamId)),
    }
}
