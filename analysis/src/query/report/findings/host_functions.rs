//! The device is idle while launched work waits in its stream for a host function.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct HostFunctions;

impl Detector for HostFunctions {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::HostFunction, |waits| Evidence::HostFunctions { waits })
    }
}
