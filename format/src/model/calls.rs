//! The one table that classifies CUDA's runtime and driver calls.

use crate::model::name::Name;

/// The return code of a call that found no memory, in both APIs.
pub const OUT_OF_MEMORY: u32 = 2;

/// What a call does, as far as its name tells. Level `standard` records every kind but `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    Launch,
    /// Its attributes, which are not recorded, may let it overlap the kernel before it.
    ExtendedLaunch,
    GraphLaunch,
    Copy,
    Memset,
    /// The stream runs a function on the host, and waits for it to return.
    HostFunction,
    /// Migrates, discards or attaches unified memory in stream order. CUPTI reports no operation for it.
    Prefetch,
    /// Work for the decompression engine, which is not recorded as an operation either.
    Decompress,
    /// The host waits for a whole context.
    DeviceWait,
    /// The host waits for a stream or an event.
    HostWait,
    EventRecord,
    /// A stream waits for an event.
    EventWait,
    /// Records an event for all the streams of a context, or makes them all wait for one.
    ContextEvent,
    /// A stream waits for a value in memory.
    WaitValue,
    /// A stream writes a value to memory.
    WriteValue,
    /// Any number of those two.
    BatchMemOp,
    /// A stream waits for an external semaphore, or for a graphics API.
    ExternalWait,
    /// A stream signals one of those.
    ExternalSignal,
    /// It tells the events that the program times with from those that only order its streams.
    ElapsedTime,
    Allocate,
    /// Allocates unified memory, whose page faults and migrations are not recorded.
    AllocateManaged,
    Free,
    BeginCapture,
    EndCapture,
    /// Instantiates, updates or uploads a graph.
    GraphSetup,
    ProfilerStart,
    ProfilerStop,
    /// Unloads a module or a library.
    Unload,
    Other,
}

/// How calls begin, after `cu` or `cuda`. The first that fits counts. Going by the beginning covers the
/// variants that later versions of CUDA add.
#[rustfmt::skip]
const PREFIXES: &[(CallKind, &[&str])] = &[
    (CallKind::HostFunction, &["LaunchHostFunc", "StreamAddCallback"]),
    (CallKind::ExtendedLaunch, &["LaunchKernelEx"]),
    (CallKind::Launch, &["Launch"]),
    (CallKind::GraphLaunch, &["GraphLaunch"]),
    (CallKind::Copy, &["Memcpy"]),
    (CallKind::Memset, &["Memset"]),
    (CallKind::Prefetch, &["MemPrefetch", "MemDiscard", "StreamAttachMem"]),
    (CallKind::Decompress, &["MemBatchDecompress"]),
    (CallKind::DeviceWait, &["DeviceSynchronize", "ThreadSynchronize", "CtxSynchronize"]),
    (CallKind::HostWait, &["StreamSynchronize", "EventSynchronize", "ExecutionCtxSynchronize"]),
    (CallKind::EventRecord, &["EventRecord"]),
    (CallKind::EventWait, &["StreamWaitEvent"]),
    (CallKind::ContextEvent, &[
        "CtxRecordEvent", "CtxWaitEvent", "GreenCtxRecordEvent", "GreenCtxWaitEvent",
        "ExecutionCtxRecordEvent", "ExecutionCtxWaitEvent",
    ]),
    (CallKind::WaitValue, &["StreamWaitValue"]),
    (CallKind::WriteValue, &["StreamWriteValue"]),
    (CallKind::BatchMemOp, &["StreamBatchMemOp"]),
    (CallKind::ExternalWait, &[
        "WaitExternalSemaphores", "GraphicsMapResources", "GLMapBufferObject",
        "EGLStreamConsumerAcquireFrame", "EGLStreamProducerReturnFrame",
    ]),
    (CallKind::ExternalSignal, &[
        "SignalExternalSemaphores", "GraphicsUnmapResources", "GLUnmapBufferObject",
        "EGLStreamConsumerReleaseFrame", "EGLStreamProducerPresentFrame",
    ]),
    (CallKind::ElapsedTime, &["EventElapsedTime"]),
    (CallKind::AllocateManaged, &["MallocManaged", "MemAllocManaged"]),
    (CallKind::Allocate, &[
        "Malloc", "HostAlloc", "HostRegister", "MemAlloc", "MemHostAlloc", "MemHostRegister", "MemCreate",
        "MemMap", "MemSetAccess", "ArrayCreate", "Array3DCreate", "MipmappedArrayCreate",
    ]),
    (CallKind::Free, &[
        "Free", "HostUnregister", "MemFree", "MemHostUnregister", "MemRelease", "MemUnmap", "ArrayDestroy",
        "MipmappedArrayDestroy",
    ]),
    (CallKind::BeginCapture, &["StreamBeginCapture", "StreamBeginRecapture"]),
    (CallKind::EndCapture, &["StreamEndCapture"]),
    (CallKind::GraphSetup, &["GraphInstantiate", "GraphExecUpdate", "GraphUpload"]),
    (CallKind::ProfilerStart, &["ProfilerStart"]),
    (CallKind::ProfilerStop, &["ProfilerStop"]),
    (CallKind::Unload, &["ModuleUnload", "LibraryUnload"]),
];

impl CallKind {
    /// Takes the name as CUPTI gives it, with any suffixes.
    pub fn of(name: Option<&Name>) -> Self {
        let name = name.map(Name::to_text).unwrap_or_default();
        let action = name.trim_start_matches(|letter: char| !letter.is_ascii_uppercase());
        let fits = |(_, prefixes): &&(_, &[&str])| prefixes.iter().any(|it| action.starts_with(it));
        PREFIXES.iter().find(fits).map_or(Self::Other, |&(kind, _)| kind)
    }

    /// Whether it launches an operation.
    pub fn gives_work(self) -> bool {
        matches!(
            self,
            Self::Launch | Self::ExtendedLaunch | Self::GraphLaunch | Self::Copy | Self::Memset
        )
    }

    /// Whether it launches a kernel or a graph.
    pub fn is_launch(self) -> bool {
        matches!(self, Self::Launch | Self::ExtendedLaunch | Self::GraphLaunch)
    }

    /// Whether the host waits in it for a device.
    pub fn waits(self) -> bool {
        matches!(self, Self::DeviceWait | Self::HostWait)
    }
}

#[cfg(test)]
mod tests {
    use super::CallKind::{self, *};

    #[test]
    fn runtime_and_driver_calls_have_their_kind() {
        for (name, kind) in [
            ("__cudaLaunchKernel_ptsz_v13000", Launch),
            ("cuLaunchCooperativeKernel", Launch),
            ("cuLaunchKernelEx", ExtendedLaunch),
            ("cudaLaunchKernelExC_v11060", ExtendedLaunch),
            ("cudaLaunchHostFunc_v10000", HostFunction),
            ("cu64MemcpyHtoD", Copy),
            ("cuGraphAddMemcpyNode", Other),
            ("cudaMallocManaged_v6000", AllocateManaged),
            ("cuMemFree_v2", Free),
            ("cudaStreamQuery_v3020", Other),
            ("cudaStreamIsCapturing_v10000", Other),
            ("cuCtxSynchronize", DeviceWait),
            ("cudaStreamBeginRecaptureToGraph_v13030", BeginCapture),
        ] {
            assert_eq!(CallKind::of(Some(&name.into())), kind, "{name}");
        }
    }
}
