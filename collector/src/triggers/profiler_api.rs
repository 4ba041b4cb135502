//! `--capture cuda-profiler-api`.

use super::{close, open};
use crate::cuda::calls::Calls;
use crate::error::{Result, unavailable};
use crate::messages::contain_panic;
use crate::recorder::{self, Recorder};
use crate::settings::Occurrences;
use cupti_sys::CUpti_CallbackDomain;
use cuwake_format::Trigger;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// The calls that start, and which of their occurrences count.
static ARMED: OnceLock<(Vec<(CUpti_CallbackDomain, u32)>, Occurrences)> = OnceLock::new();

pub fn arm(recorder: &Recorder, calls: &Calls, occurrences: Occurrences) -> Result<()> {
    _ = ARMED.set((calls.beginning_with("ProfilerStart"), occurrences));
    let subscribed = recorder.cupti.subscribe(Some(on_call), calls.beginning_with("Profiler"));
    subscribed.map(drop).map_err(|error| {
        unavailable(format_args!("CUPTI will not tell of cudaProfilerStart: {error}"))
    })
}

/// One cudaProfilerStart comes here up to four times, as it and the driver's call within it begin
/// and end. Only the first acts, which is an inner one if that very call started CUDA.
extern "C" fn on_call(_: *mut c_void, domain: CUpti_CallbackDomain, id: u32, _: *const c_void) {
    static IS_ON: AtomicBool = AtomicBool::new(false);
    static STARTS: AtomicU64 = AtomicU64::new(0);
    contain_panic(|| {
        let (Some((starting_calls, occurrences)), Some(Ok(recorder))) =
            (ARMED.get(), recorder::running())
        else {
            return;
        };
        let on = starting_calls.contains(&(domain, id));
        match (IS_ON.swap(on, SeqCst), on) {
            (false, true) => {
                let occurrence = STARTS.fetch_add(1, SeqCst);
                if occurrences.includes(occurrence) {
                    open(recorder, Trigger::CudaProfilerApi, None, occurrence);
                }
            }
            (true, false) => _ = close(recorder),
            _ => {}
        }
    });
}
