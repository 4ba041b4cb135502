//! The device is idle during long pauses between the host's calls.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct HostCode;

impl Detector for HostCode {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::HostCode, |pauses| Evidence::HostCode { pauses })
    }
}
