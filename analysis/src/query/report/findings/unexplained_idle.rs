//! The device is idle, and the log has no calls that say why.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct UnexplainedIdle;

impl Detector for UnexplainedIdle {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::Unknown, |_| Evidence::UnexplainedIdle)
    }
}
