//! Memory is allocated and freed again and again between launches. A caching allocator that is still growing only
//! allocates, and so is not reported.

use super::{
    Detector, DeviceActivity, DeviceTotals, Evidence, Found, MIN_REPEATS, NOTABLE, reaches,
};
use crate::query::report::causes::IdleCause;
use crate::query::report::code::TimeBySite;
use crate::read::CallKind;
use std::mem;

#[derive(Default)]
pub(super) struct AllocationInLoop {
    allocations: u64,
    frees: u64,
    call_ns: u64,
    by_site_ns: TimeBySite,
    /// How often a free followed a launch.
    iterations: u64,
    has_launched: bool,
}

impl Detector for AllocationInLoop {
    fn add(&mut self, activity: &DeviceActivity) {
        let trace = activity.view.trace;
        for (call, kind) in activity.calls.iter().map(|it| (it.index as usize, it.kind)) {
            match kind {
                CallKind::Allocate | CallKind::AllocateManaged => self.allocations += 1,
                CallKind::Free => {
                    self.frees += 1;
                    self.iterations += u64::from(mem::take(&mut self.has_launched));
                }
                kind => {
                    self.has_launched |= kind.gives_work();
                    continue;
                }
            }
            self.call_ns = self.call_ns.saturating_add(trace.calls[call].span().length_ns());
            self.by_site_ns.add(trace.site_of_call(call), trace.calls[call].span().length_ns());
        }
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let Self { allocations, frees, call_ns, iterations, .. } = *self;
        let evidence = Evidence::AllocationInLoop { allocations, frees, call_ns };
        (iterations.min(allocations) >= MIN_REPEATS && reaches(call_ns, NOTABLE, totals.period_ns))
            .then(|| {
                (
                    totals.idle.causes.time_ns(IdleCause::Allocating),
                    evidence,
                    self.by_site_ns.top_location(totals.trace),
                )
            })
    }
}
