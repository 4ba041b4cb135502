//! The host reads small results back and waits for each, as `.item()` does.
//!
//! A host that did not wait would run ahead, and hide as much idle time as the wait is long. Readbacks that follow each
//! other closely are a loop that exists only for them, so all idle time between those counts.
//!
//! JAX waits outside CUDA, for a copy that another thread makes. There the samples tell the idle time and the line.

use super::{
    Detector, DeviceActivity, DeviceTotals, Evidence, Found, MIN_REPEATS, NOTABLE, reaches,
};
use crate::query::report::code::TimeBySite;
use crate::stacks::{HostActivity, SiteIndex};
use cuwake_format::ThreadId;

const MAX_BYTES: u64 = 4096;
/// Close readbacks have at most so many launches, and so much idle time, between them.
const CLOSE_LAUNCHES: u64 = 8;
const CLOSE_IDLE_NS: u64 = 500_000;

#[derive(Default)]
pub(super) struct Readback {
    count: u64,
    bytes: u64,
    waiting_ns: u64,
    saving_ns: u64,
    by_site_ns: TimeBySite,
    /// An asynchronous copy, which is a readback if its thread waits next.
    unconfirmed: Option<SmallCopy>,
    last: Option<SmallCopy>,
    launches_since: u64,
    /// The number and the bytes of all small copies to the host, waited for or not.
    all: [u64; 2],
}

#[derive(Clone, Copy)]
struct SmallCopy {
    thread: ThreadId,
    site: Option<SiteIndex>,
    bytes: u64,
    start_ns: u64,
    /// When it or the wait after it returned.
    end_ns: u64,
    /// The device's idle time up to its start.
    idle_ns: u64,
}

impl Detector for Readback {
    fn add(&mut self, activity: &DeviceActivity) {
        let trace = activity.view.trace;
        if self.last.is_none() && !trace.types.iter().any(|it| it.kind.is_copy_to_host()) {
            return;
        }
        for call in activity.calls {
            if call.launches_kernel() && self.unconfirmed.is_none() {
                self.launches_since += 1;
                continue;
            }
            let call = call.index as usize;
            let (caller, span) = (trace.caller(call), trace.calls[call].span());
            let copy = self.unconfirmed.take_if(|it| {
                it.thread == caller.thread && (caller.kind.waits() || caller.kind.gives_work())
            });
            match trace.operations_of(call) {
                [] => {
                    _ = copy
                        .filter(|_| caller.kind.waits())
                        .map(|it| self.confirm(SmallCopy { end_ns: span.end_ns, ..it }))
                }
                [only]
                    if trace.shape(only).bytes <= MAX_BYTES
                        && trace.type_of(only).kind.is_copy_to_host()
                        && activity.view.passes_at_any_time(only) =>
                {
                    let copy = SmallCopy {
                        thread: caller.thread,
                        site: trace.site_of_call(call),
                        bytes: trace.shape(only).bytes,
                        start_ns: span.start_ns,
                        end_ns: span.end_ns,
                        idle_ns: activity
                            .period
                            .at(span.start_ns)
                            .saturating_sub(activity.busy_before_ns(span.start_ns)),
                    };
                    self.all = [self.all[0] + 1, self.all[1] + copy.bytes];
                    match trace.waiting_span(call) {
                        Some(_) => self.confirm(copy),
                        None => self.unconfirmed = Some(copy),
                    }
                }
                _ => self.launches_since += 1,
            }
        }
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let sampled = totals.idle_where(|it| it.site.activity == Some(HostActivity::ReadingBack));
        let ([count, bytes], waiting_ns, (saving_ns, location)) = if sampled.0 > self.saving_ns {
            (self.all, sampled.0, sampled)
        } else {
            let location = self.by_site_ns.top_location(totals.trace);
            ([self.count, self.bytes], self.waiting_ns, (self.saving_ns, location))
        };
        let per_step =
            totals.steady_steps().map(|steps| (count + steps / 2) / steps).filter(|&it| it > 0);
        let evidence = Evidence::Readback { readbacks: count, per_step, bytes, waiting_ns };
        (count >= MIN_REPEATS && reaches(saving_ns, NOTABLE, totals.period_ns))
            .then_some((saving_ns, evidence, location))
    }
}

impl Readback {
    fn confirm(&mut self, copy: SmallCopy) {
        let waited_ns = |it: SmallCopy| it.end_ns.saturating_sub(it.start_ns);
        (self.count, self.bytes) = (self.count + 1, self.bytes + copy.bytes);
        self.waiting_ns = self.waiting_ns.saturating_add(waited_ns(copy));
        let is_close = std::mem::take(&mut self.launches_since) <= CLOSE_LAUNCHES;
        if let Some(last) = self.last.replace(copy) {
            let idle_ns = copy.idle_ns.saturating_sub(last.idle_ns);
            let saving_ns = if is_close && idle_ns <= CLOSE_IDLE_NS {
                idle_ns
            } else {
                idle_ns.min(waited_ns(last))
            };
            self.saving_ns = self.saving_ns.saturating_add(saving_ns);
            self.by_site_ns.add(last.site, saving_ns);
        }
    }
}
