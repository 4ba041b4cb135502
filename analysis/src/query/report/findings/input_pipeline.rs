//! The device waits for its input. The host is in a data loader, or in pauses that each end with a copy to the device.

use super::{Detector, DeviceTotals, Evidence, Found, NOTABLE, Pause, reaches};

pub(super) struct InputPipeline;

impl Detector for InputPipeline {
    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let (before_input_ns, copies) = totals.idle.causes.before_input();
        let is_input = |row: &_| Pause::of(row) == Some(Pause::Input);
        let (idle_ns, location) = match totals.idle_by_stack {
            [] => (before_input_ns, None),
            _ => totals.idle_where(is_input),
        };
        let (in_loader_ns, _) = totals.idle_where(|it| is_input(it) && it.site.activity.is_some());
        reaches(idle_ns, NOTABLE, totals.period_ns).then_some((
            idle_ns,
            Evidence::InputPipeline { copies, in_loader_ns },
            location,
        ))
    }
}
