//! Communication kernels run while nothing else does.

use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, reaches};
use crate::read::Class;
use crate::span::Union;

/// The share of the period, in per cent.
const MIN_EXPOSED: u64 = 10;

#[derive(Default)]
pub(super) struct ExposedCommunication {
    communicating: Union,
    others: Union,
    kernels: u64,
}

impl Detector for ExposedCommunication {
    fn add(&mut self, activity: &DeviceActivity) {
        activity.add_all_but(&mut self.others, |it| it.class == Class::Communication);
        for timed in activity.operations_with(|it| it.class == Class::Communication) {
            self.communicating.add(timed.in_period);
            self.kernels += u64::from(activity.is_chosen(timed));
        }
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let exposed_ns = totals.busy_ns.saturating_sub(self.others.total_ns);
        let evidence = Evidence::ExposedCommunication {
            communication_ns: self.communicating.total_ns,
            kernels: self.kernels,
        };
        (self.kernels > 0 && reaches(exposed_ns, MIN_EXPOSED, totals.period_ns)).then(|| {
            (exposed_ns, evidence, totals.location_of_work(|it| it.class == Class::Communication))
        })
    }
}
