//! A thread waits for the device again and again, and the device is idle after each wait.

use super::{
    Detector, DeviceActivity, DeviceTotals, Evidence, Found, MIN_REPEATS, NOTABLE, reaches,
};
use crate::names;
use crate::query::report::code::TimeBySite;
use crate::span::Span;
use crate::stacks::SiteIndex;
use cuwake_format::{Name, ThreadId};
use foldhash::HashMap;
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Synchronization(BTreeMap<ThreadId, Waits>);

/// The waits of one thread. Only the time in which the device was busy counts as waiting.
#[derive(Default)]
struct Waits {
    count: u64,
    waiting_ns: u64,
    by_call_ns: HashMap<Option<Name>, u64>,
    by_site_ns: TimeBySite,
    /// Those that have begun and are not counted yet.
    open: Vec<Wait>,
    /// The saving from all waits but the last.
    saving_ns: u64,
    /// The device's idle time up to the start of the last wait, and the length of that wait.
    last_ns: [u64; 2],
}

struct Wait {
    call: Option<Name>,
    site: Option<SiteIndex>,
    end_ns: u64,
    /// The device's busy and idle time up to its start.
    busy_ns: u64,
    idle_ns: u64,
    waited_ns: Option<u64>,
}

impl Detector for Synchronization {
    fn add(&mut self, activity: &DeviceActivity) {
        let trace = activity.view.trace;
        for call in
            activity.calls.iter().filter(|it| !it.launches_kernel()).map(|it| it.index as usize)
        {
            let Some(Span { start_ns, end_ns }) = trace.waiting_span(call) else { continue };
            let (caller, busy_ns) = (trace.caller(call), activity.busy_before_ns(start_ns));
            let idle_ns = activity.period.at(start_ns).saturating_sub(busy_ns);
            let wait = Wait {
                call: caller.name.clone(),
                site: trace.site_of_call(call),
                end_ns,
                busy_ns,
                idle_ns,
                waited_ns: None,
            };
            self.0.entry(caller.thread).or_default().open.push(wait);
        }
        self.0.values_mut().for_each(|waits| waits.count_ended(activity));
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let waits = self.0.values().max_by_key(|waits| waits.waiting_ns)?;
        let by_call = waits.by_call_ns.iter();
        let (call, _) =
            by_call.max_by_key(|&(call, time_ns)| (time_ns, call.as_ref().map(Name::as_bytes)))?;
        // The period's clock also runs through start-up.
        let saving_ns = waits.saving_until(totals.whole_period_ns - totals.busy_ns);
        let matters = reaches(saving_ns, NOTABLE, totals.period_ns);
        let most_in = call.as_ref().map_or(names::UNNAMED.into(), names::call);
        (matters && waits.count >= MIN_REPEATS).then_some((
            saving_ns,
            Evidence::Synchronization { waits: waits.count, waiting_ns: waits.waiting_ns, most_in },
            waits.by_site_ns.top_location(totals.trace),
        ))
    }
}

impl Waits {
    fn count_ended(&mut self, activity: &DeviceActivity) {
        for wait in self.open.iter_mut().filter(|it| it.end_ns <= activity.time.end_ns) {
            let waited_ns = || activity.busy_before_ns(wait.end_ns).saturating_sub(wait.busy_ns);
            wait.waited_ns.get_or_insert_with(waited_ns);
        }
        let ended = self.open.iter().take_while(|wait| wait.waited_ns.is_some()).count();
        for Wait { call, site, idle_ns, waited_ns, .. } in Vec::from_iter(self.open.drain(..ended))
        {
            let Some(waited_ns @ 1..) = waited_ns else { continue };
            self.count += 1;
            self.by_site_ns.add(site, waited_ns);
            self.waiting_ns = self.waiting_ns.saturating_add(waited_ns);
            let in_call_ns = self.by_call_ns.entry(call).or_default();
            *in_call_ns = in_call_ns.saturating_add(waited_ns);
            (self.saving_ns, self.last_ns) = (self.saving_until(idle_ns), [idle_ns, waited_ns]);
        }
    }

    /// Sums the idle time from the start of each wait to that of the next, but no more than the length of the wait.
    /// For the last wait, the sum runs until the device's total idle time is `idle_ns`.
    fn saving_until(&self, idle_ns: u64) -> u64 {
        let [idle_then_ns, waited_ns] = self.last_ns;
        self.saving_ns.saturating_add(idle_ns.saturating_sub(idle_then_ns).min(waited_ns))
    }
}
