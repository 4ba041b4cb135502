//! Records of what is launched on the stand-in driver's simulated GPU.

use crate::buffers::Running;
use crate::player::{SCRIPT, state};
use cupti_sys::*;
use raw_recording::Record;
use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

const CU_LAUNCH_KERNEL: u32 = 307;

pub extern "C" fn launched(
    name: *const c_char,
    blocks: u32,
    stream: u32,
    start: u64,
    end: u64,
    resolve: extern "C" fn(u64) -> u64,
) {
    static LAST_CORRELATION: AtomicU32 = AtomicU32::new(0);
    let correlation = LAST_CORRELATION.fetch_add(1, SeqCst) + 1;

    let mut kernel = Record::zeroed(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, SCRIPT.cupti_version);
    kernel.set_u32(offset_of!(CUpti_ActivityKernel9, correlationId), correlation);
    kernel.set_u32(offset_of!(CUpti_ActivityKernel9, gridX), blocks);
    kernel.set_u32(offset_of!(CUpti_ActivityKernel9, streamId), stream);
    // SAFETY: the driver never frees a kernel's name.
    kernel.set_name(offset_of!(CUpti_ActivityKernel9, name), Some(unsafe { CStr::from_ptr(name) }));

    let mut state = state();
    let mut call = Record::zeroed(CUPTI_ACTIVITY_KIND_DRIVER, SCRIPT.cupti_version);
    call.set_u32(offset_of!(CUpti_ActivityAPI, cbid), CU_LAUNCH_KERNEL);
    call.set_u32(offset_of!(CUpti_ActivityAPI, correlationId), correlation);
    call.set_u64(offset_of!(CUpti_ActivityAPI, start), state.now());
    call.set_u64(offset_of!(CUpti_ActivityAPI, end), state.now());

    state.produce(&kernel, Some(Running { times: [start, end], resolve }));
    state.produce(&call, None);
}
