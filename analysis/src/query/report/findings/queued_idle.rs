//! The device is idle although work has been launched.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct QueuedIdle;

impl Detector for QueuedIdle {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::Queued, |_| Evidence::QueuedIdle)
    }
}
