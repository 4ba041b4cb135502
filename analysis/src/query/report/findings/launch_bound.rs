//! The device finishes each operation before the host has launched the next.

use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, LARGE, reaches};
use crate::query::report::causes::IdleCause;
use crate::times::Times;

const MIN_LATE_LAUNCHES: u64 = 20;

#[derive(Default)]
pub(super) struct LaunchBound {
    durations: Times,
    graph_nodes: u64,
    /// From the start of each launch call to that of the next.
    intervals: Times,
    last_launch_ns: Option<u64>,
}

impl Detector for LaunchBound {
    fn add(&mut self, activity: &DeviceActivity) {
        let (calls, mut last_launch_ns) = (&activity.view.trace.calls[..], self.last_launch_ns);
        for timed in activity.operations.iter().filter(|it| it.is_counted) {
            self.durations.add(Some(timed.span.length_ns()));
        }
        let nodes = activity.operations_with(|it| it.graph.is_some());
        self.graph_nodes += nodes.filter(|it| it.is_counted).count() as u64;
        for call in activity.calls.iter().filter(|it| it.has_operations) {
            let start_ns = calls[call.index as usize].start_ns;
            if let Some(last_ns) = last_launch_ns.replace(start_ns) {
                self.intervals.add(Some(start_ns - last_ns));
            }
        }
        self.last_launch_ns = last_launch_ns;
    }

    fn finish(
        &mut self,
        totals @ &DeviceTotals { idle, period_ns, .. }: &DeviceTotals,
    ) -> Option<Found> {
        let ((idle_ns, location), late_launches) =
            (totals.unexplained_idle(IdleCause::Launching), idle.late_launches);
        if !reaches(idle_ns, LARGE, period_ns) || late_launches < MIN_LATE_LAUNCHES {
            return None;
        }
        self.durations.finish();
        self.intervals.finish();
        let evidence = Evidence::LaunchBound {
            operations: self.durations.count,
            graph_nodes: self.graph_nodes,
            late_launches,
            median_operation_ns: self.durations.median_ns?,
            median_interval_ns: self.intervals.median_ns?,
        };
        Some((idle_ns, evidence, location))
    }
}
