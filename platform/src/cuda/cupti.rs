//! Safe calls into a loaded CUPTI.

use crate::os::library::{c_text, file_holding};
use cupti_sys::*;
use cuwake_format::{ContextId, DeviceId, StreamId, Timestamp};
use std::ffi::c_void;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// What `cuptiGetVersion` gives for CUDA 12.0.
const OLDEST_VERSION: u32 = 18;
const CUDA_12_8: u32 = 26;
const CUDA_12_9: u32 = 27;
const CUDA_13: u32 = 130_000;
const CUDA_13_1: u32 = 130_100;
const CUDA_13_3: u32 = 130_300;
const CUDA_13_4: u32 = 130_400;
const CUDA_13_6: u32 = 130_600;

#[derive(Debug, thiserror::Error)]
pub enum CuptiError {
    #[error("it has no {0}")]
    Missing(&'static str),
    #[error("it has version {0}, which is older than CUDA 12.0")]
    TooOld(u32),
    #[error("{function} failed with {name} ({code})")]
    Failed { function: &'static str, code: CUptiResult, name: String },
}

/// Calls a CUPTI function that may be missing. It must stand in an `unsafe` block.
macro_rules! call {
    ($cupti:ident.$function:ident($($argument:expr),*)) => {
        match $cupti.api.$function {
            Ok(function) => $cupti.check(stringify!($function), function($($argument),*)),
            Err(_) => Err(CuptiError::Missing(stringify!($function))),
        }
    };
}

/// A subscriber's callback. A profiler that is written in C++ may throw an exception through it.
pub type RawCallback =
    unsafe extern "C-unwind" fn(*mut c_void, CUpti_CallbackDomain, u32, *const c_void);

/// CUPTI's handle of our subscription.
pub struct Subscriber(usize);

impl Subscriber {
    pub fn handle(&self) -> CUpti_SubscriberHandle {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

/// Never unloaded and never finalised: after `cuptiFinalize`, a program's graph replays can fail.
pub struct Cupti {
    api: &'static cupti_sys::Cupti,
    pub version: u32,
    pub path: PathBuf,
    /// The size of each kind of record, or 0 while it is unknown.
    record_sizes: [AtomicU16; 256],
}

impl Cupti {
    /// The driver must be loaded first: without it, CUPTI 13.2 overflows the stack.
    pub fn new(library: libloading::os::unix::Library) -> Result<Self, CuptiError> {
        // SAFETY: the symbols have the types that NVIDIA's headers give them.
        let api = unsafe { cupti_sys::Cupti::from_library(library) }
            .map_err(|_| CuptiError::Missing("symbols"))?;
        let path =
            api.cuptiGetVersion.as_ref().ok().and_then(|&function| file_holding(function as _));
        let cupti = Self {
            api: Box::leak(Box::new(api)),
            version: 0,
            path: path.unwrap_or_default(),
            record_sizes: [const { AtomicU16::new(0) }; _],
        };
        let mut version = 0;
        // SAFETY: the pointer is valid for the call.
        unsafe { call!(cupti.cuptiGetVersion(&mut version)) }?;
        if version < OLDEST_VERSION {
            Err(CuptiError::TooOld(version))
        } else {
            Ok(Self { version, ..cupti })
        }
    }

    /// What is wrong with this release, if a later one of its major version has a fix.
    pub fn known_faults(&self) -> Option<&'static str> {
        match self.version {
            CUDA_13 => Some(
                "can deadlock when a capture window closes, and leaks 32 bytes a launch once a CUDA graph has been built",
            ),
            version if (CUDA_13..CUDA_13_4).contains(&version) => {
                Some("leaks 32 bytes a launch once a CUDA graph has been built")
            }
            CUDA_13_4 => Some("can give a graph's kernels wrong names after a module is unloaded"),
            _ => None,
        }
    }

    /// Whether kernel records can have wrong names after a module unload.
    pub fn keeps_stale_names(&self) -> bool {
        (CUDA_13..=CUDA_13_4).contains(&self.version)
    }

    /// An address within the library.
    pub fn address(&self) -> usize {
        self.api.cuptiGetVersion.as_ref().map_or(0, |&function| function as usize)
    }

    /// Whether single calls can be traced, as from CUPTI 12.5.
    pub fn has_allow_list(&self) -> bool {
        self.version >= FIRST_WITH_ALLOW_LIST
    }

    pub fn always_heeds_allow_list(&self) -> bool {
        self.version >= CUDA_13_3
    }

    /// Whether this release is known to lay out a buffer that it withholds as we expect.
    /// `docs/measurements.md` lists the checks.
    pub fn can_read_in_place(&self) -> bool {
        self.version < CUDA_13_6
    }

    /// Before 13.1, kernels can lose their times once a timestamp callback is registered.
    pub fn can_take_a_clock(&self) -> bool {
        self.version >= CUDA_13_1
    }

    /// Before 12.9, CUPTI crashes if it asks for a buffer and gets none.
    pub fn can_be_declined(&self) -> bool {
        self.version >= CUDA_12_9
    }

    /// In CUPTI 12, switching kernels off holds up every launch until the running kernels have ended,
    /// and can deadlock with a thread that is launching.
    pub fn can_stop_tracing_kernels(&self) -> bool {
        self.version >= CUDA_13
    }

    /// The default is a truncated `pthread_self`, which no other tool shows.
    /// Like most calls, this attaches CUPTI to the driver, and fails if another copy is attached.
    pub fn set_thread_id_type(&self, kind: CUpti_ActivityThreadIdType) -> Result<(), CuptiError> {
        // SAFETY: takes no pointers.
        unsafe { call!(self.cuptiSetThreadIdType(kind)) }
    }

    /// With the device's timestamps in its own memory, a flush must copy them, and so blocks while a thread
    /// waits for the GPU in `cudaFree`. Confidential computing refuses this.
    pub fn keep_timestamps_on_host(&self) -> Result<(), CuptiError> {
        let (attribute, mut size, mut yes) =
            (CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, 1, 1u8);
        // SAFETY: the pointers are valid for the call.
        unsafe {
            call!(self.cuptiActivitySetAttribute(attribute, &mut size, (&raw mut yes).cast()))
        }
    }

    /// CUPTI 12 has no such switch: from 12.8 it always times events, and before that never.
    pub fn time_events(&self) -> Result<(), CuptiError> {
        if (CUDA_12_8..CUDA_13).contains(&self.version) {
            return Ok(());
        }
        // SAFETY: takes no pointers.
        unsafe { call!(self.cuptiActivityEnableCudaEventDeviceTimestamps(1)) }
    }

    pub fn register_buffer_callbacks(
        &self,
        request: CUpti_BuffersCallbackRequestFunc,
        complete: CUpti_BuffersCallbackCompleteFunc,
    ) -> Result<(), CuptiError> {
        // SAFETY: ours stay valid, as this library is never unloaded. Others are only passed on.
        unsafe { call!(self.cuptiActivityRegisterCallbacks(request, complete)) }
    }

    /// The operations that have not been flushed by then lose their times.
    pub fn register_clock(&self, clock: CUpti_TimestampCallbackFunc) -> Result<(), CuptiError> {
        // SAFETY: as for the buffer callbacks.
        unsafe { call!(self.cuptiActivityRegisterTimestampCallback(clock)) }
    }

    /// What CUPTI itself returned.
    pub fn code_of(outcome: Result<(), CuptiError>) -> CUptiResult {
        match outcome {
            Ok(()) => CUPTI_SUCCESS,
            Err(CuptiError::Failed { code, .. }) => code,
            Err(_) => CUPTI_ERROR_UNKNOWN,
        }
    }

    /// # Safety
    /// `get_export_table` must come from NVTX, and the buffer callbacks must be registered:
    /// without them CUPTI crashes.
    pub unsafe fn hook_nvtx(&self, get_export_table: *mut c_void) -> Result<(), CuptiError> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.cuptiNvtxInitialize2(get_export_table)) }
    }

    pub fn switch_kind(&self, kind: CUpti_ActivityKind, on: bool) -> Result<(), CuptiError> {
        // SAFETY: takes no pointers.
        unsafe {
            if on {
                call!(self.cuptiActivityEnable(kind))
            } else {
                call!(self.cuptiActivityDisable(kind))
            }
        }
    }

    /// Also makes a record of each device, context or stream that exists already.
    pub fn switch_on_and_list(&self, kind: CUpti_ActivityKind) -> Result<(), CuptiError> {
        // SAFETY: takes no pointers.
        unsafe { call!(self.cuptiActivityEnableAndDump(kind)) }
    }

    /// A process can have one subscriber.
    ///
    /// # Safety
    /// `user_data` must be what the callback expects, for the rest of the process.
    pub unsafe fn subscribe(
        &self,
        callback: RawCallback,
        user_data: *mut c_void,
    ) -> Result<Subscriber, CuptiError> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is valid for the call, and the callback for good. Its type differs from
        // the binding's only in that an exception may pass through it.
        unsafe {
            let callback = std::mem::transmute::<RawCallback, CUpti_CallbackFunc>(callback);
            call!(self.cuptiSubscribe(&mut handle, callback, user_data))
        }?;
        Ok(Subscriber(handle.expose_provenance()))
    }

    pub fn switch_callback(
        &self,
        subscriber: &Subscriber,
        domain: CUpti_CallbackDomain,
        id: u32,
        on: bool,
    ) -> Result<(), CuptiError> {
        // SAFETY: the handle is CUPTI's.
        unsafe { call!(self.cuptiEnableCallback(on.into(), subscriber.handle(), domain, id)) }
    }

    /// This and the next two functions take the handles of a call that has just succeeded.
    pub fn stream_id(
        &self,
        context: usize,
        stream: usize,
        is_per_thread: bool,
    ) -> Option<StreamId> {
        let (context, stream, mut id) = (
            ptr::with_exposed_provenance_mut(context),
            ptr::with_exposed_provenance_mut(stream),
            0,
        );
        // SAFETY: the pointer is valid for the call, and the handles are alive.
        unsafe { call!(self.cuptiGetStreamIdEx(context, stream, is_per_thread.into(), &mut id)) }
            .ok()
            .map(|()| StreamId(id))
    }

    pub fn context_id(&self, context: usize) -> Option<ContextId> {
        let mut id = 0;
        // SAFETY: as for a stream. CUPTI refuses a null context.
        unsafe { call!(self.cuptiGetContextId(ptr::with_exposed_provenance_mut(context), &mut id)) }
            .ok()
            .map(|()| ContextId(id))
    }

    /// The id that the records of this node's operations have.
    ///
    /// # Safety
    /// The node must be alive, as it is in a callback about it.
    pub unsafe fn graph_node_id(&self, node: CUgraphNode) -> Option<NonZeroU64> {
        let mut id = 0;
        // SAFETY: the caller's promise.
        unsafe { call!(self.cuptiGetGraphNodeId(node, &mut id)) }.ok().and(NonZeroU64::new(id))
    }

    pub fn device_id(&self, context: usize) -> Option<DeviceId> {
        let mut id = 0;
        // SAFETY: as for a stream.
        unsafe { call!(self.cuptiGetDeviceId(ptr::with_exposed_provenance_mut(context), &mut id)) }
            .ok()
            .map(|()| DeviceId(id))
    }

    pub fn allow_call(&self, domain: CUpti_CallbackDomain, id: u32) -> Result<(), CuptiError> {
        // SAFETY: takes no pointers.
        unsafe {
            match domain {
                CUPTI_CB_DOMAIN_RUNTIME_API => {
                    call!(self.cuptiActivityEnableRuntimeApi(id, 1))
                }
                _ => call!(self.cuptiActivityEnableDriverApi(id, 1)),
            }
        }
    }

    /// Delivers the buffers in which every operation has finished.
    pub fn flush(&self) -> Result<(), CuptiError> {
        // SAFETY: takes no pointers.
        unsafe { call!(self.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_NONE)) }
    }

    /// Delivers everything. Unfinished operations come untimed, and never again.
    pub fn flush_forced(&self) -> Result<(), CuptiError> {
        // SAFETY: takes no pointers.
        unsafe { call!(self.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)) }
    }

    /// How many records CUPTI had no room for since the last call.
    pub fn take_dropped_count(&self) -> u64 {
        let mut dropped = 0;
        // SAFETY: the pointer is valid for the call, and a null context means the whole process.
        _ = unsafe {
            call!(self.cuptiActivityGetNumDroppedRecords(ptr::null_mut(), 0, &mut dropped))
        };
        dropped as u64
    }

    pub fn now(&self) -> Timestamp {
        let mut time = 0;
        // SAFETY: the pointer is valid for the call.
        unsafe { call!(self.cuptiGetTimestamp(&mut time)) }.ok()?;
        time.try_into().ok()
    }

    pub fn call_name(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&'static [u8]> {
        let mut name = ptr::null();
        // SAFETY: CUPTI checks the id, and gives a string in its own static data.
        unsafe {
            call!(self.cuptiGetCallbackName(domain, id, &mut name)).ok().and_then(|()| c_text(name))
        }
    }

    /// The records of a buffer that this CUPTI filled. Records carry no length, so CUPTI is asked
    /// where each starts. If it cannot tell, the rest of the buffer comes as an `Err`.
    pub fn records<'a>(
        &self,
        buffer: &'a [u8],
    ) -> impl Iterator<Item = Result<&'a [u8], CUptiResult>> {
        let next_record = self.api.cuptiActivityGetNextRecord.as_ref().ok().copied();
        let mut record = ptr::null_mut();
        let mut next_start = move || {
            // SAFETY: CUPTI only reads the buffer, and `record` is null or its own last answer.
            let code =
                unsafe { next_record?(buffer.as_ptr().cast_mut(), buffer.len(), &mut record) };
            match code {
                CUPTI_SUCCESS => Some(Ok(record.addr().wrapping_sub(buffer.as_ptr().addr()))),
                CUPTI_ERROR_MAX_LIMIT_REACHED => None,
                _ => Some(Err(code)),
            }
        };
        let mut upcoming = if buffer.is_empty() { None } else { next_start() };
        std::iter::from_fn(move || {
            Some(upcoming.take()?.and_then(|start| {
                let following = next_start();
                let end = following.and_then(Result::ok).unwrap_or(buffer.len());
                let record = buffer
                    .get(start..end)
                    .filter(|record| !record.is_empty())
                    .ok_or(CUPTI_ERROR_UNKNOWN)?;
                upcoming = following;
                Ok(record)
            }))
        })
    }

    /// The size is learned by having CUPTI step over a made-up record of that kind.
    pub fn record_size(&self, kind: CUpti_ActivityKind) -> Option<usize> {
        let size = self.record_sizes.get(kind as usize)?;
        if size.load(Relaxed) == 0 {
            let mut made_up = [u64::from(kind); 256];
            let start = made_up.as_mut_ptr().cast::<u8>();
            let mut next = start.cast();
            // SAFETY: CUPTI reads only the kinds, which it finds wherever a record can begin.
            unsafe {
                call!(self.cuptiActivityGetNextRecord(start, size_of_val(&made_up), &mut next))
            }
            .ok()?;
            size.store(next.addr().checked_sub(start.addr())?.try_into().ok()?, Relaxed);
        }
        Some(size.load(Relaxed).into()).filter(|&size| size > 0)
    }

    fn check(&self, function: &'static str, code: CUptiResult) -> Result<(), CuptiError> {
        if code == CUPTI_SUCCESS {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: CUPTI leaves the pointer null, or gives a string in its own static data.
        let name = unsafe {
            _ = self.api.cuptiGetResultString.as_ref().map(|describe| describe(code, &mut name));
            c_text(name)
        };
        Err(CuptiError::Failed {
            function,
            code,
            name: String::from_utf8_lossy(name.unwrap_or(b"an error")).into(),
        })
    }
}
