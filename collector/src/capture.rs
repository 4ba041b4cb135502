//! What each level switches on in CUPTI.

use crate::cuda::calls::Calls;
use crate::cuda::cupti::{Cupti, CuptiError};
use cupti_sys::*;
use cuwake_format::Level;

/// One thing that CUPTI can record, with the lowest level that wants it and its name for messages.
struct Kind(CUpti_ActivityKind, Level, &'static str);

const NVTX_KINDS: &[Kind] = &[
    Kind(CUPTI_ACTIVITY_KIND_MARKER, Level::Standard, "NVTX ranges"),
    Kind(CUPTI_ACTIVITY_KIND_MARKER_DATA, Level::Standard, "NVTX payloads"),
    Kind(CUPTI_ACTIVITY_KIND_NAME, Level::Standard, "NVTX names"),
];

const CUDA_KINDS: &[Kind] = &[
    Kind(CUPTI_ACTIVITY_KIND_DEVICE, Level::Gpu, "devices"),
    Kind(CUPTI_ACTIVITY_KIND_CONTEXT, Level::Gpu, "contexts"),
    Kind(CUPTI_ACTIVITY_KIND_STREAM, Level::Gpu, "streams"),
    // Plain KERNEL would make the GPU run one kernel at a time.
    Kind(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, Level::Gpu, "kernels"),
    Kind(CUPTI_ACTIVITY_KIND_MEMCPY, Level::Gpu, "copies"),
    Kind(CUPTI_ACTIVITY_KIND_MEMCPY2, Level::Gpu, "peer copies"),
    Kind(CUPTI_ACTIVITY_KIND_MEMSET, Level::Gpu, "memsets"),
    Kind(CUPTI_ACTIVITY_KIND_OVERHEAD, Level::Gpu, "its own overhead"),
    Kind(CUPTI_ACTIVITY_KIND_CUDA_EVENT, Level::Full, "CUDA events"),
    Kind(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, Level::Full, "synchronisation"),
    Kind(CUPTI_ACTIVITY_KIND_MEMORY2, Level::Full, "allocations"),
    Kind(CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API, Level::All, "the driver's own launches"),
];

const APIS: [(CUpti_ActivityKind, CUpti_CallbackDomain, &str); 2] = [
    (CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_CB_DOMAIN_RUNTIME_API, "runtime calls"),
    (CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API, "driver calls"),
];

#[derive(Debug, thiserror::Error)]
#[error("CUPTI refused to record {what}: {error}")]
pub struct Refusal {
    what: &'static str,
    error: CuptiError,
}

pub fn wants_nvtx(level: Level) -> bool {
    NVTX_KINDS.iter().any(|kind| kind.1 <= level)
}

/// Switches on the part that can precede CUDA. [`switch`] repeats it, and reports any refusal.
pub fn enable_nvtx(cupti: &Cupti, level: Level) {
    switch_kinds(cupti, NVTX_KINDS, level, true);
}

/// Switches all of a level on or off. What CUPTI refuses does not stop the rest.
pub fn switch(cupti: &Cupti, calls: &Calls, level: Level, on: bool) -> Vec<Refusal> {
    let mut refusals = switch_kinds(cupti, NVTX_KINDS, level, on);
    refusals.extend(switch_kinds(cupti, CUDA_KINDS, level, on));
    for (kind, domain, what) in APIS {
        let outcome = match level {
            Level::Gpu => Ok(()),
            // Leaving out the other calls is what makes these levels cheap.
            Level::Standard | Level::Full if cupti.has_allow_list() => {
                let outcomes: Vec<_> =
                    calls.that_matter(domain).map(|id| cupti.switch_call(domain, id, on)).collect();
                outcomes.into_iter().collect()
            }
            _ => cupti.switch_kind(kind, on),
        };
        refusals.extend(outcome.err().map(|error| Refusal { what, error }));
    }
    refusals
}

fn switch_kinds(cupti: &Cupti, kinds: &[Kind], level: Level, on: bool) -> Vec<Refusal> {
    let wanted = kinds.iter().filter(|kind| kind.1 <= level);
    wanted
        .filter_map(|&Kind(kind, _, what)| {
            Some(Refusal { what, error: cupti.switch_kind(kind, on).err()? })
        })
        .collect()
}
