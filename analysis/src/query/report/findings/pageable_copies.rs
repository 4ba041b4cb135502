//! Copies to or from pageable memory, which run at the host's speed and block their call.

use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, NOTABLE, reaches};
use crate::query::report::causes::IdleCause;
use crate::query::report::period::Timed;
use crate::span::Union;
use foldhash::HashSet;

#[derive(Default)]
pub(super) struct PageableCopies {
    running: Union,
    /// These four are of the copies that pass the filter.
    copies: u64,
    bytes: u64,
    device_ns: u64,
    call_ns: u64,
}

impl Detector for PageableCopies {
    fn add(&mut self, activity: &DeviceActivity) {
        let (trace, mut calls) = (activity.view.trace, HashSet::default());
        for timed @ Timed { shape, .. } in activity.operations_with(|it| it.is_pageable_copy) {
            self.running.add(timed.in_period);
            if activity.is_chosen(timed) {
                let call = timed.operation.call().filter(|&call| calls.insert(call));
                let call_ns = call.map_or(0, |call| trace.calls[call].span().length_ns());
                self.copies += u64::from(shape.count);
                self.bytes = self.bytes.saturating_add(shape.bytes);
                self.device_ns = self.device_ns.saturating_add(timed.span.length_ns());
                self.call_ns = self.call_ns.saturating_add(call_ns);
            }
        }
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let Self { running, copies, bytes, device_ns, call_ns } = *self;
        let saving_ns = running.total_ns + totals.idle.causes.time_ns(IdleCause::PageableCopy);
        let evidence = Evidence::PageableCopies { copies, bytes, device_ns, call_ns };
        (copies > 0 && reaches(saving_ns, NOTABLE, totals.period_ns)).then(|| {
            (saving_ns, evidence, totals.location_of_work(|it| it.kind.is_pageable_copy()))
        })
    }
}
