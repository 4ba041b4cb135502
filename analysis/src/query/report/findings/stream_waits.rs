//! The device is idle while a stream waits for a value in memory, an external semaphore or a graphics API.

use super::{Detector, DeviceTotals, Evidence, Found};
use crate::query::report::causes::IdleCause;

pub(super) struct StreamWaits;

impl Detector for StreamWaits {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        totals.idle_because(IdleCause::StreamWait, |waits| Evidence::StreamWaits { waits })
    }
}
