//! What each level switches on in CUPTI.

use crate::cuda::calls::Calls;
use crate::cuda::cupti::{Cupti, CuptiError};
use cupti_sys::*;
use cuwake_format::Level;

pub const NVTX_LEVEL: Level = Level::Standard;

/// One thing that CUPTI can record, with the lowest level that wants it and its name for messages.
struct Kind(CUpti_ActivityKind, Level, &'static str);

const KINDS: &[Kind] = &[
    Kind(CUPTI_ACTIVITY_KIND_DEVICE, Level::Gpu, "devices"),
    Kind(CUPTI_ACTIVITY_KIND_CONTEXT, Level::Gpu, "contexts"),
    Kind(CUPTI_ACTIVITY_KIND_STREAM, Level::Gpu, "streams"),
    // Plain KERNEL would make the GPU run one kernel at a time.
    Kind(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, Level::Gpu, "kernels"),
    Kind(CUPTI_ACTIVITY_KIND_MEMCPY, Level::Gpu, "copies"),
    Kind(CUPTI_ACTIVITY_KIND_MEMCPY2, Level::Gpu, "peer copies"),
    Kind(CUPTI_ACTIVITY_KIND_MEMSET, Level::Gpu, "memsets"),
    Kind(CUPTI_ACTIVITY_KIND_OVERHEAD, Level::Gpu, "its own overhead"),
    Kind(CUPTI_ACTIVITY_KIND_MARKER, NVTX_LEVEL, "NVTX ranges"),
    Kind(CUPTI_ACTIVITY_KIND_MARKER_DATA, NVTX_LEVEL, "NVTX payloads"),
    Kind(CUPTI_ACTIVITY_KIND_NAME, NVTX_LEVEL, "NVTX names"),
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

/// Switches all of a level on or off. What CUPTI refuses does not stop the rest.
pub fn switch(cupti: &Cupti, calls: &Calls, level: Level, on: bool) -> Vec<Refusal> {
    let kinds = KINDS
        .iter()
        .filter(|kind| kind.1 <= level)
        .map(|&Kind(kind, _, what)| (what, cupti.switch_kind(kind, on)));
    let apis = APIS.map(|(kind, domain, what)| match level {
        Level::Gpu => (what, Ok(())),
        // Leaving out the other calls is what makes these levels cheap.
        Level::Standard | Level::Full if cupti.has_allow_list() => {
            // A CUPTI that is newer than the driver refuses the calls that the driver lacks.
            let outcomes = calls.that_matter(domain).map(|id| cupti.switch_call(domain, id, on));
            (
                what,
                outcomes.reduce(Result::or).unwrap_or(Err(CuptiError::Missing("names of calls"))),
            )
        }
        _ => (what, cupti.switch_kind(kind, on)),
    });
    kinds
        .chain(apis)
        .filter_map(|(what, outcome)| Some(Refusal { what, error: outcome.err()? }))
        .collect()
}

/// Switches off what torch.profiler does not use. It would never switch these off, and their records
/// would pile up in its buffers. The rest is its own to switch now.
pub fn hand_over(cupti: &Cupti) {
    for kind in [
        CUPTI_ACTIVITY_KIND_MARKER,
        CUPTI_ACTIVITY_KIND_MARKER_DATA,
        CUPTI_ACTIVITY_KIND_NAME,
        CUPTI_ACTIVITY_KIND_STREAM,
        CUPTI_ACTIVITY_KIND_MEMORY2,
    ] {
        _ = cupti.switch_kind(kind, false);
    }
}
