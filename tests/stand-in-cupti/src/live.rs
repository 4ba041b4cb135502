//! Records of what is launched on the stand-in driver's simulated GPU. A kernel named `without_call`
//! gets no call, one named `without_stamps` no way to its stamps, and one named `from_the_future` also
//! a record of a kind that no CUPTI has yet. After `stand_in_unload_module`, the
//! versions that have that fault name every kernel's record `unloaded`.

use crate::buffers::Running;
use crate::player::{SCRIPT, option, state};
use cupti_sys::*;
use raw_recording::Record;
use raw_recording::simulation::{Event, Kernel};
use std::ffi::CStr;
use std::mem::offset_of;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

const CU_MODULE_UNLOAD: u32 = 22;
const CU_MEM_ALLOC: u32 = 243;
const CU_LAUNCH_KERNEL: u32 = 307;
const CU_EVENT_SYNCHRONIZE: u32 = 121;
const CU_GRAPH_LAUNCH: u32 = 514;
const CU_GRAPH_INSTANTIATE: u32 = 643;
pub const FUTURE_KIND: u32 = 200;
pub const FUTURE_BYTES: usize = 72;

static HAS_STALE_NAME: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn stand_in_unload_module() {
    call_back(CU_MODULE_UNLOAD, 0, c"", || {});
    HAS_STALE_NAME.store((130_000..=130_400).contains(&SCRIPT.cupti_version), SeqCst);
}

/// The callbacks of a `cuMemAlloc` of 1 TiB that fails.
#[unsafe(no_mangle)]
extern "C" fn stand_in_fail_allocation() {
    let (mut result, arguments) = (2u32, [0u64, 1 << 40]);
    for site in [CUPTI_API_ENTER, CUPTI_API_EXIT] {
        // SAFETY: all zeros is a call's entry without arguments.
        let data = CUpti_CallbackData {
            callbackSite: site,
            correlationId: 77,
            functionParams: arguments.as_ptr().cast(),
            functionReturnValue: (&raw mut result).cast(),
            ..unsafe { std::mem::zeroed() }
        };
        notify(CUPTI_CB_DOMAIN_DRIVER_API, CU_MEM_ALLOC, &data);
    }
}

/// Makes the callbacks at the entry to a driver call and at the exit from it.
fn call_back(id: u32, correlation: u32, symbol: &CStr, work: impl FnOnce()) {
    let mut result = 0u32;
    // SAFETY: all zeros is a call's entry without arguments.
    let mut data = CUpti_CallbackData {
        correlationId: correlation,
        symbolName: symbol.as_ptr(),
        functionReturnValue: (&raw mut result).cast(),
        ..unsafe { std::mem::zeroed() }
    };
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    work();
    data.callbackSite = CUPTI_API_EXIT;
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

fn notify<Data>(domain: CUpti_CallbackDomain, id: u32, data: &Data) {
    let state = state();
    let is_wanted = state.callbacks.contains(&(domain, id));
    let Some(subscriber) = state.subscriber.filter(|_| is_wanted) else { return };
    let user_data = std::ptr::with_exposed_provenance_mut(state.user_data);
    drop(state);
    // SAFETY: the data outlives the callback.
    unsafe { subscriber(user_data, domain, id, std::ptr::from_ref(data).cast()) };
}

/// A node's handle is its id.
fn notify_of_node(id: u32, node: usize, original: usize) {
    // SAFETY: all zeros is valid for both structs.
    unsafe {
        let (node, original) =
            (std::ptr::without_provenance_mut(node), std::ptr::without_provenance_mut(original));
        let mut graph = CUpti_GraphData { node, originalNode: original, ..std::mem::zeroed() };
        let data = CUpti_ResourceData {
            resourceDescriptor: (&raw mut graph).cast(),
            ..std::mem::zeroed()
        };
        notify(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetGraphNodeId(node: usize, id: &mut u64) -> CUptiResult {
    *id = node as u64;
    CUPTI_SUCCESS
}

fn next_correlation() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    static STEP: LazyLock<u32> = LazyLock::new(|| option("STAND_IN_ID_STEP").unwrap_or(1) as u32);
    LAST.fetch_add(*STEP, SeqCst).wrapping_add(1)
}

/// Makes a call's callbacks around `work`, which gets its correlation id, and then its record if that is wanted.
fn call(id: u32, symbol: &CStr, is_recorded: bool, work: impl FnOnce(u32)) {
    let (correlation, start) = (next_correlation(), state().now());
    call_back(id, correlation, symbol, || work(correlation));
    let (mut state, mut call) =
        (state(), Record::zeroed(CUPTI_ACTIVITY_KIND_DRIVER, SCRIPT.cupti_version));
    call.set_u32(offset_of!(CUpti_ActivityAPI, cbid), id);
    call.set_u32(offset_of!(CUpti_ActivityAPI, correlationId), correlation);
    // SAFETY: `gettid` takes no arguments.
    call.set_u32(
        offset_of!(CUpti_ActivityAPI, threadId),
        unsafe { libc::syscall(libc::SYS_gettid) } as u32,
    );
    call.set_u64(offset_of!(CUpti_ActivityAPI, start), start);
    call.set_u64(offset_of!(CUpti_ActivityAPI, end), state.now());
    if is_recorded {
        state.produce(&call, None);
    }
}

fn add_kernel(kernel: &Kernel, correlation: u32) {
    let mut record = Record::zeroed(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, SCRIPT.cupti_version);
    record.set_u32(offset_of!(CUpti_ActivityKernel9, correlationId), correlation);
    record.set_u32(offset_of!(CUpti_ActivityKernel9, gridX), kernel.blocks);
    record.set_u32(offset_of!(CUpti_ActivityKernel9, streamId), kernel.stream);
    record.set_u32(offset_of!(CUpti_ActivityKernel9, graphId), (kernel.node >> 32) as u32);
    record.set_u64(offset_of!(CUpti_ActivityKernel9, graphNodeId), kernel.node as u64);
    let in_record = if HAS_STALE_NAME.load(SeqCst) { c"unloaded" } else { kernel.name };
    record.set_name(offset_of!(CUpti_ActivityKernel9, name), Some(in_record));
    let (mut state, running) = (state(), Running::new(kernel.times, kernel.resolve));
    if kernel.name != c"without_stamps" {
        record.set_u64(offset_of!(CUpti_ActivityKernel9, reserved0), running.reserved_field());
    }
    state.produce(&record, Some(running));
    if kernel.name == c"from_the_future" {
        state.buffers.append([FUTURE_KIND.to_ne_bytes(); FUTURE_BYTES / 4].as_flattened(), None);
    }
}

pub fn on_event(event: Event) {
    match event {
        Event::Launch(kernel) => {
            call(CU_LAUNCH_KERNEL, kernel.name, kernel.name != c"without_call", |correlation| {
                add_kernel(kernel, correlation)
            })
        }
        Event::Capture { name, node } => call(CU_LAUNCH_KERNEL, name, false, |_| {
            notify_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node, 0)
        }),
        Event::Instantiate(nodes) => call(CU_GRAPH_INSTANTIATE, c"", true, |_| {
            for &[node, original] in nodes {
                notify_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node, 0);
                notify_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, node, original);
            }
        }),
        Event::Replay(kernels) => call(CU_GRAPH_LAUNCH, c"", true, |correlation| {
            kernels.iter().for_each(|it| add_kernel(it, correlation))
        }),
        Event::Wait(wait) => call(CU_EVENT_SYNCHRONIZE, c"", true, |_| wait()),
    }
}
