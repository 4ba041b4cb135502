//! A stand-in for libcupti that delivers a raw recording through CUPTI's own interface. It aborts
//! the process where the real one is known to crash.
//!
//! | Variable | Effect |
//! |---|---|
//! | `STAND_IN_RECORDING` | the recording |
//! | `STAND_IN_REPEAT` | play it this many times, each later and with new ids |
//! | `STAND_IN_SLOWER_FROM` | from this round on, make everything take a quarter longer |
//! | `STAND_IN_REAL_TIME` | play it no faster than it was recorded |
//! | `STAND_IN_LIVE` | keep the wall clock, for programs that launch on the driver's simulated GPU |
//! | `STAND_IN_ID_STEP` | count the correlation ids of those launches in such steps |
//! | `STAND_IN_ARGUMENTS` | allow callbacks on streams and modules, and make those on events and waits with arguments |
//! | `STAND_IN_REFUSE` | refuse to enable this kind |
//! | `STAND_IN_NO_CALLBACKS` | refuse a subscription |
//! | `STAND_IN_DROPPED` | claim to have dropped this many records |
//! | `STAND_IN_WITHHOLD` | give up a buffer that is not full only to a forced flush |
//! | `STAND_IN_SLOW_READER` | make each buffer take 400 ms to read |
//! | `STAND_IN_FLOOD` | stall the collector's drain thread until the play has ended |

mod arguments;
mod buffers;
mod live;
mod player;
mod script;

use cupti_sys::*;
use player::{SCRIPT, option, state};
use std::collections::HashMap;
use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

type Table = HashMap<u32, CString>;

static DRIVER_CALLS: LazyLock<Table> = LazyLock::new(|| table(include_str!("driver-calls.txt")));
static RUNTIME_CALLS: LazyLock<Table> = LazyLock::new(|| table(include_str!("runtime-calls.txt")));

static WITHHOLDS: LazyLock<bool> = LazyLock::new(|| option("STAND_IN_WITHHOLD").is_some());

static BLOCKS: AtomicBool = AtomicBool::new(false);
static THREAD_ID_TYPE: AtomicU32 = AtomicU32::new(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);

fn table(lines: &str) -> Table {
    let entries = lines.lines().filter_map(|line| line.split_once(' '));
    entries.map(|(id, name)| (id.parse().unwrap(), CString::new(name).unwrap())).collect()
}

fn call_name(domain: CUpti_CallbackDomain, id: u32) -> Option<&'static CString> {
    match domain {
        CUPTI_CB_DOMAIN_DRIVER_API => DRIVER_CALLS.get(&id),
        CUPTI_CB_DOMAIN_RUNTIME_API => RUNTIME_CALLS.get(&id),
        _ => None,
    }
}

fn switch<T: Ord>(set: &mut std::collections::BTreeSet<T>, item: T, on: bool) -> CUptiResult {
    _ = if on { set.insert(item) } else { set.remove(&item) };
    CUPTI_SUCCESS
}

/// # Safety
/// The stand-in driver must have this function, with this type.
unsafe fn of_driver<Function: Copy>(name: &str) -> Function {
    // SAFETY: the caller's promise.
    unsafe {
        let driver = libloading::os::unix::Library::open(
            Some("libcuda.so.1"),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        );
        *driver.expect("the driver is loaded before CUPTI is used").get(name).unwrap()
    }
}

/// Returns false if another copy of CUPTI has the driver.
fn is_attached() -> bool {
    // SAFETY: it takes two functions.
    let attach: extern "C" fn(*const (), *const ()) -> bool =
        unsafe { of_driver("stand_in_attach") };
    attach(player::play as _, live::on_event as _)
}

/// Most functions begin with this.
macro_rules! attach_to_driver {
    () => {
        if !$crate::is_attached() {
            return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
        }
    };
}

mod v2;

fn cuda_has_started() -> bool {
    // SAFETY: the type is that of cuda.h.
    let count_devices: extern "C" fn(&mut i32) -> i32 = unsafe { of_driver("cuDeviceGetCount") };
    count_devices(&mut 0) == 0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetVersion(version: &mut u32) -> CUptiResult {
    let mut file = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: the address is in this library, so the loader gives its name.
    let path = unsafe {
        libc::dladdr((&raw const BLOCKS).cast(), file.as_mut_ptr());
        std::ffi::CStr::from_ptr(file.assume_init().dli_fname).to_string_lossy()
    };
    // Where cuwake's package has its copy, it passes for a release without known faults.
    *version = if path.contains("/cuwake-cupti/") { 130_501 } else { SCRIPT.cupti_version };
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetResultString(code: CUptiResult, name: &mut *const c_char) -> CUptiResult {
    *name = if code == CUPTI_ERROR_INVALID_KIND {
        c"CUPTI_ERROR_INVALID_KIND"
    } else {
        c"CUPTI_ERROR_UNKNOWN"
    }
    .as_ptr();
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetTimestamp(time: &mut u64) -> CUptiResult {
    let state = state();
    // SAFETY: the callback takes no arguments.
    *time = state.clock.map_or_else(|| state.now(), |clock| unsafe { clock() });
    CUPTI_SUCCESS
}

/// The records keep the wall clock.
#[unsafe(no_mangle)]
extern "C" fn cuptiActivityRegisterTimestampCallback(
    clock: CUpti_TimestampCallbackFunc,
) -> CUptiResult {
    let mut state = state();
    if SCRIPT.cupti_version >= 130_400 && !state.kinds.is_empty() {
        return CUPTI_ERROR_NOT_COMPATIBLE;
    }
    state.clock = clock;
    CUPTI_SUCCESS
}

/// Plain flushes block from now on, as they can while a thread waits for the GPU inside the driver.
#[unsafe(no_mangle)]
extern "C" fn stand_in_block_flushes() {
    BLOCKS.store(true, SeqCst);
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetCallbackName(
    domain: CUpti_CallbackDomain,
    id: u32,
    name: &mut *const c_char,
) -> CUptiResult {
    call_name(domain, id).map_or(CUPTI_ERROR_INVALID_PARAMETER, |found| {
        *name = found.as_ptr();
        CUPTI_SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuptiSetThreadIdType(kind: CUpti_ActivityThreadIdType) -> CUptiResult {
    attach_to_driver!();
    THREAD_ID_TYPE.store(kind, SeqCst);
    CUPTI_SUCCESS
}

/// Records have system thread ids either way.
#[unsafe(no_mangle)]
extern "C" fn cuptiGetThreadIdType(kind: &mut CUpti_ActivityThreadIdType) -> CUptiResult {
    *kind = THREAD_ID_TYPE.load(SeqCst);
    CUPTI_SUCCESS
}

/// It says so, since a program's graph replays can fail after the real one.
#[unsafe(no_mangle)]
extern "C" fn cuptiFinalize() -> CUptiResult {
    println!("finalized");
    cuptiUnsubscribe(1);
    let mut state = state();
    state.kinds.clear();
    (state.clock, state.buffers) = Default::default();
    CUPTI_SUCCESS
}

/// For a profiler that no hook can see, as if it had CUPTI's code inside it.
#[unsafe(no_mangle)]
extern "C" fn stand_in_take_over(
    clock: CUpti_TimestampCallbackFunc,
    request: CUpti_BuffersCallbackRequestFunc,
    complete: CUpti_BuffersCallbackCompleteFunc,
) {
    let mut state = state();
    (state.clock, state.buffers.request, state.buffers.complete) = (clock, request, complete);
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityRegisterCallbacks(
    request: CUpti_BuffersCallbackRequestFunc,
    complete: CUpti_BuffersCallbackCompleteFunc,
) -> CUptiResult {
    attach_to_driver!();
    let buffers = &mut state().buffers;
    (buffers.request, buffers.complete) = (request, complete);
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiNvtxInitialize2(_get_export_table: *mut c_void) -> CUptiResult {
    let mut state = state();
    assert!(
        state.buffers.request.is_some(),
        "the buffer callbacks are registered before NVTX is hooked"
    );
    state.nvtx_hooked = true;
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnable(kind: CUpti_ActivityKind) -> CUptiResult {
    attach_to_driver!();
    if option("STAND_IN_REFUSE") == Some(kind.into()) {
        return CUPTI_ERROR_INVALID_KIND;
    }
    switch(&mut state().kinds, kind, true)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnableAndDump(kind: CUpti_ActivityKind) -> CUptiResult {
    let outcome = cuptiActivityEnable(kind);
    SCRIPT.of_kind(kind).for_each(|record| state().produce(record, None));
    outcome
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityDisable(kind: CUpti_ActivityKind) -> CUptiResult {
    let can_deadlock =
        kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && SCRIPT.cupti_version < 130_000;
    assert!(!can_deadlock, "kernels are never switched off in CUPTI 12");
    let mut state = state();
    if script::is_call(kind) {
        state.heeds_allow_list = false;
        state.allowed_calls.retain(|call| call.0 != kind);
    }
    switch(&mut state.kinds, kind, false)
}

/// Events keep the times that they were recorded with, either way.
#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnableCudaEventDeviceTimestamps(on: u8) -> CUptiResult {
    assert!(SCRIPT.cupti_version >= 130_000, "this version has no such switch");
    state().times_events = on != 0;
    CUPTI_SUCCESS
}

fn allow_call(kind: CUpti_ActivityKind, id: u32, on: u8) -> CUptiResult {
    assert!(SCRIPT.cupti_version >= FIRST_WITH_ALLOW_LIST, "this version has no allow-list");
    assert!(on != 0, "a single call is never switched off, as a thread may be inside it");
    let is_heeded = SCRIPT.cupti_version >= 130_300 || !cuda_has_started();
    let mut state = state();
    state.heeds_allow_list |= is_heeded;
    switch(&mut state.allowed_calls, (kind, id), true)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnableRuntimeApi(id: u32, on: u8) -> CUptiResult {
    allow_call(CUPTI_ACTIVITY_KIND_RUNTIME, id, on)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnableDriverApi(id: u32, on: u8) -> CUptiResult {
    allow_call(CUPTI_ACTIVITY_KIND_DRIVER, id, on)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityFlushAll(flags: u32) -> CUptiResult {
    let is_forced = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED != 0;
    while !is_forced && BLOCKS.load(SeqCst) {
        std::thread::park();
    }
    if is_forced || !*WITHHOLDS {
        let mut state = state();
        let now = state.now();
        state.buffers.flush(now, is_forced);
    }
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityGetNumDroppedRecords(
    _: CUcontext,
    _stream: u32,
    dropped: &mut usize,
) -> CUptiResult {
    *dropped = std::mem::take(&mut state().buffers.dropped);
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuptiActivityGetNextRecord(
    buffer: *mut u8,
    filled: usize,
    record: &mut *mut u8,
) -> CUptiResult {
    // By kind. A search would count as the collector's time in the benchmarks.
    static SIZES: LazyLock<[Option<usize>; 256]> = LazyLock::new(|| {
        std::array::from_fn(|kind| raw_recording::layout::size(kind as u32, SCRIPT.cupti_version))
    });
    // SAFETY: the caller passes a buffer that we filled, and null or our last answer.
    unsafe {
        let size_of_record = |record: *mut u8| match *record.cast() {
            live::FUTURE_KIND => live::FUTURE_BYTES,
            kind => SIZES[kind as usize].unwrap(),
        };
        let next = if record.is_null() { buffer } else { record.add(size_of_record(*record)) };
        if next >= buffer.add(filled) {
            player::buffer_was_read();
            return CUPTI_ERROR_MAX_LIMIT_REACHED;
        }
        *record = next;
    }
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiSubscribe(
    handle: &mut usize,
    callback: CUpti_CallbackFunc,
    user_data: *mut c_void,
) -> CUptiResult {
    attach_to_driver!();
    let mut state = state();
    if state.subscriber.is_some() || option("STAND_IN_NO_CALLBACKS").is_some() {
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    }
    (*handle, state.subscriber, state.user_data) = (1, callback, user_data.expose_provenance());
    CUPTI_SUCCESS
}

/// Prints how many kinds and calls are switched on, other than the kinds that describe devices and streams,
/// and `cudaLaunch` and `cuLaunch`, which no program calls.
#[unsafe(no_mangle)]
extern "C" fn stand_in_print_switches() {
    let state = state();
    let unused = [(CUPTI_ACTIVITY_KIND_RUNTIME, 13), (CUPTI_ACTIVITY_KIND_DRIVER, 115)];
    let kinds = state.kinds.iter().filter(|&&kind| !script::is_setup(kind)).count();
    let calls = state.allowed_calls.iter().filter(|call| !unused.contains(call)).count();
    let events = if state.times_events { ", event times" } else { "" };
    println!("{kinds} kinds, {calls} calls{events}");
}

#[unsafe(no_mangle)]
extern "C" fn cuptiUnsubscribe(_handle: usize) -> CUptiResult {
    let mut state = state();
    state.subscriber = None;
    state.callbacks.clear();
    CUPTI_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiEnableCallback(
    on: u32,
    _handle: usize,
    domain: CUpti_CallbackDomain,
    id: u32,
) -> CUptiResult {
    let is_of_streams = id < CUPTI_CBID_RESOURCE_GRAPH_CREATED;
    if domain == CUPTI_CB_DOMAIN_RESOURCE && is_of_streams && option("STAND_IN_ARGUMENTS").is_none()
    {
        return CUPTI_ERROR_NOT_SUPPORTED;
    }
    switch(&mut state().callbacks, (domain, id), on != 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiEnableDomain(
    on: u32,
    _handle: usize,
    domain: CUpti_CallbackDomain,
) -> CUptiResult {
    (0..1024).for_each(|id| _ = switch(&mut state().callbacks, (domain, id), on != 0));
    CUPTI_SUCCESS
}
