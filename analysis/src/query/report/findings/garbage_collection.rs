//! The device waits while Python's cycle collector runs, in the launching thread or in one that has the GIL.

use super::gil::OtherThreads;
use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, NOTABLE, Pause, reaches};

#[derive(Default)]
pub(super) struct GarbageCollection(OtherThreads);

impl Detector for GarbageCollection {
    fn add(&mut self, activity: &DeviceActivity) {
        self.0.add(activity);
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let (own_ns, location) =
            totals.idle_where(|it| Pause::of(it) == Some(Pause::CollectingGarbage));
        let [others_ns, _] = self.0.shares_of_waiting(totals);
        let location = location
            .filter(|_| own_ns >= others_ns)
            .or_else(|| self.0.collecting.top_location(totals.trace));
        reaches(own_ns + others_ns, NOTABLE, totals.period_ns).then_some((
            own_ns + others_ns,
            Evidence::GarbageCollection,
            location,
        ))
    }
}
