//! The device lowered its clock while it was busy.

use super::{Evidence, Found, MIN_REPEATS, NOTABLE, reaches};
use crate::query::report::devices::DeviceRow;
use crate::query::report::telemetry::{TelemetryRow, ThrottleReason};

pub(super) fn find(row: &TelemetryRow, device: &DeviceRow) -> Option<Found> {
    let (max_sm_clock_mhz, (period_ns, busy_ns, _)) =
        (u64::from(row.max_sm_clock_mhz?), device.steady());
    let lowered = row.lowered_mhz.iter().filter(|it| it.1.count >= MIN_REPEATS);
    let losses = lowered.filter_map(|(&reason, mean)| {
        let share = (1.0 - mean.get()? as f64 / max_sm_clock_mhz as f64) * mean.count as f64
            / row.busy_samples as f64;
        Some(((busy_ns as f64 * share) as u64, reason, mean.count, mean.get()?))
    });
    let (saving_ns, reason, samples, sm_clock_mhz) =
        losses.max().filter(|it| reaches(it.0, NOTABLE, period_ns))?;
    let evidence = Evidence::Throttled {
        reason,
        samples,
        busy_samples: row.busy_samples,
        sm_clock_mhz,
        max_sm_clock_mhz,
        power_limit_w: row.power_limit_w,
        is_at_default_limit: reason == ThrottleReason::Power
            && row.power_limit_w >= row.default_power_limit_w,
    };
    Some((saving_ns, evidence, None))
}
