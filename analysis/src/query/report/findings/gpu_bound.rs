//! The device is nearly always busy, so only faster kernels would help.

use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, reaches};
use crate::read::Class;
use crate::span::Union;

/// The share of the period, in per cent.
const MIN_BUSY: u64 = 85;

/// A pageable copy runs at the host's speed, and a collective waits for other hosts. This is the time of the rest.
#[derive(Default)]
pub(super) struct GpuBound(Union);

impl Detector for GpuBound {
    fn add(&mut self, activity: &DeviceActivity) {
        activity
            .add_all_but(&mut self.0, |it| it.is_pageable_copy || it.class == Class::Communication);
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let busy_ns = self.0.total_ns;
        reaches(busy_ns, MIN_BUSY, totals.period_ns).then(|| {
            let location = totals.location_of_work(|it| {
                it.class != Class::Communication && !it.kind.is_pageable_copy()
            });
            (busy_ns, Evidence::GpuBound, location)
        })
    }
}
