//! The device waits while the launching thread waits for the GIL, which another thread holds.

use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, NOTABLE, Pause, reaches};
use crate::query::report::code::TimeBySite;
use crate::span::Span;
use cuwake_format::ThreadState;

#[derive(Default)]
pub(super) struct Gil(OtherThreads);

/// The samples of the threads that have launched nothing on the device, by what they were doing.
#[derive(Default)]
pub(super) struct OtherThreads {
    running: TimeBySite,
    pub collecting: TimeBySite,
    /// How many samples each of those two has, the latter first.
    counts: [u64; 2],
}

impl OtherThreads {
    pub fn add(&mut self, activity: &DeviceActivity) {
        for samples in &activity.view.trace.samples {
            let (by_site, count) = match samples.state {
                ThreadState::COLLECTING_GARBAGE => (&mut self.collecting, &mut self.counts[0]),
                ThreadState::RUNNING => (&mut self.running, &mut self.counts[1]),
                _ => continue,
            };
            let until_ns = activity.launchers_ns.get(&samples.thread).map_or(u64::MAX, |&it| it);
            let time = activity.time.intersection(Span::new(0, until_ns));
            let pieces = activity.period.0.pieces_within(time);
            if let taken @ 1.. = pieces.map(|it| samples.count_within(it)).sum() {
                by_site.add(Some(samples.site), taken);
                *count += taken;
            }
        }
    }

    /// Divides the idle time in waits for the GIL into that behind a collection and the rest.
    pub fn shares_of_waiting(&self, totals: &DeviceTotals) -> [u64; 2] {
        let (idle_ns, _) = totals.idle_where(|it| Pause::of(it) == Some(Pause::WaitingForGil));
        let [collecting, running] = self.counts.map(u128::from);
        let collecting_ns = (u128::from(idle_ns) * collecting)
            .checked_div(collecting + running)
            .unwrap_or(0) as u64;
        [collecting_ns, idle_ns - collecting_ns]
    }
}

impl Detector for Gil {
    fn add(&mut self, activity: &DeviceActivity) {
        self.0.add(activity);
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let (_, waiting_at) = totals.idle_where(|it| Pause::of(it) == Some(Pause::WaitingForGil));
        let [_, idle_ns] = self.0.shares_of_waiting(totals);
        let location = self.0.running.top_location(totals.trace).or(waiting_at.clone());
        reaches(idle_ns, NOTABLE, totals.period_ns).then_some((
            idle_ns,
            Evidence::Gil { waiting_at },
            location,
        ))
    }
}
