//! Records the size of each allocation that fails for lack of device memory. CUPTI records only those that succeed.

use super::source::{Context, Source};
use crate::cuda::callback::Callback;
use crate::cuda::calls::API_DOMAINS;
use crate::cuda::clock;
use crate::cuda::subscription::Listener;
use crate::os::leak;
use cuwake_format::{Allocation, CallKind, Level, Memory, MemoryAction, OUT_OF_MEMORY};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The calls whose second argument is the size, without their `_ptsz`.
const CALLS: [&str; 9] = [
    "cuMemAlloc_v2",
    "cuMemAllocManaged",
    "cuMemAllocAsync",
    "cuMemAllocFromPoolAsync",
    "cuMemCreate",
    "cudaMalloc_v3020",
    "cudaMallocManaged_v6000",
    "cudaMallocAsync_v11020",
    "cudaMallocFromPoolAsync_v11020",
];

pub struct FailedAllocations {
    context: Context,
    /// A runtime call and the driver call inside it have one correlation id, and get one record.
    last_correlation: AtomicU64,
}

impl FailedAllocations {
    pub fn new(context @ Context { subscription, calls, .. }: Context) -> &'static Self {
        let source = leak(Self { context, last_correlation: u64::MAX.into() });
        if let Some(registration) = subscription.add_listener(source) {
            for domain in API_DOMAINS {
                let has_size = |&id: &u32| {
                    calls
                        .name(domain, id)
                        .is_some_and(|name| CALLS.contains(&&*name.to_text().replace("_ptsz", "")))
                };
                let ids = calls.ids(domain, |kind| {
                    matches!(kind, CallKind::Allocate | CallKind::AllocateManaged)
                });
                ids.filter(has_size).for_each(|id| _ = registration.enable(domain, id));
            }
        }
        source
    }
}

impl Source for FailedAllocations {}

impl Listener for FailedAllocations {
    fn on_callback(&self, callback: &Callback) {
        let Context { pipeline, calls, .. } = self.context;
        let Some(call) = callback.api_call().filter(|it| it.return_code() == Some(OUT_OF_MEMORY))
        else {
            return;
        };
        let (correlation, window) = (call.correlation(), pipeline.window.index_at(Level::Standard));
        if window.is_none()
            || !pipeline.owns_cupti()
            || self.last_correlation.swap(correlation.0.into(), Relaxed) == u64::from(correlation.0)
        {
            return;
        }
        let is_managed = calls.kind(callback.domain, callback.id) == CallKind::AllocateManaged;
        let allocation = Allocation {
            time_ns: clock::now(),
            correlation,
            action: MemoryAction::FAIL,
            memory: if is_managed { Memory::MANAGED } else { Memory::DEVICE },
            // SAFETY: see `CALLS`.
            bytes: unsafe { call.arguments(false).get(1) },
            ..Allocation::default()
        };
        pipeline.push(window, allocation);
    }
}
