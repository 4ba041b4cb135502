//! More processes ran kernels on the device than the job has there. They are counted and not identified, because in a
//! container NVML gives the host's pids.

use super::{Evidence, Found, NOTABLE, reaches};
use crate::query::report::Report;
use crate::query::report::causes::IdleCause;
use crate::query::report::devices::DeviceRow;
use crate::query::report::telemetry::TelemetryRow;

/// A single sample can be of a process that was just ending.
const MIN_SAMPLES: u64 = 2;

pub(super) fn find(row: &TelemetryRow, device: &DeviceRow, report: &Report) -> Option<Found> {
    let uuid_of = |row: &DeviceRow| {
        report.logs[row.log].devices.iter().find(|it| it.device == row.device).map(|it| &it.uuid)
    };
    let recorded = report.logs[row.log].recorded();
    let is_beside = |other: &&DeviceRow| {
        uuid_of(other) == uuid_of(device)
            && report.logs[other.log].recorded().intersection(recorded).length_ns() > 0
    };
    let own = report.devices.iter().filter(is_beside).count().max(1) as u32;
    let (samples, shared) = (row.active.values().sum::<u64>(), row.active.range(own + 1..));
    let (shared_samples, (&most, _)) =
        (shared.clone().map(|it| it.1).sum(), shared.clone().next_back()?);
    let lost =
        shared.map(|(&active, &count)| count as f64 * f64::from(active - own) / f64::from(active));
    // While another process has its turn, ours has a kernel that is suspended or one that cannot start.
    let (period_ns, busy_ns, idle_causes_ns) = device.steady();
    let saving_ns = ((busy_ns + idle_causes_ns[&IdleCause::Queued]) as f64 * lost.sum::<f64>()
        / samples as f64) as u64;
    let evidence =
        Evidence::SharedGpu { other_processes: (most - own).into(), shared_samples, samples };
    (shared_samples >= MIN_SAMPLES && reaches(saving_ns, NOTABLE, period_ns))
        .then_some((saving_ns, evidence, None))
}
