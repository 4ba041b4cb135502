//! The device is idle during long calls, such as launches that load their kernel.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct SlowCalls;

impl Detector for SlowCalls {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::SlowCall, |calls| Evidence::SlowCalls { calls })
    }
}
