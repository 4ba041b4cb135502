//! The device seems idle during a prefetch or a decompression, for which CUPTI reports no operation.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct UnrecordedWork;

impl Detector for UnrecordedWork {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::UnrecordedWork, |waits| Evidence::UnrecordedWork { waits })
    }
}
