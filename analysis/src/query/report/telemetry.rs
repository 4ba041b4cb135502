//! Sums up what NVML said of each device.

use crate::scope::View;
use cuwake_format::{DeviceId, Telemetry};
use serde::Serialize;
use std::collections::BTreeMap;

/// An idle device lowers its clock and its power, so most figures are of the samples from this utilisation on.
const MIN_BUSY_PERCENT: u32 = 50;

/// It is about the whole device, and so includes other processes.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TelemetryRow {
    pub log: usize,
    pub device: DeviceId,
    pub samples: u64,
    /// Those in which the device was busy for at least half of the time. The means are of these.
    pub busy_samples: u64,
    pub sm_clock_mhz: Mean,
    pub power_w: Mean,
    pub sm_percent: Mean,
    pub tensor_percent: Mean,
    pub dram_percent: Mean,
    /// These are the highest values of all samples.
    pub max_sm_clock_mhz: Option<u32>,
    pub power_limit_w: Option<u32>,
    pub default_power_limit_w: Option<u32>,
    pub max_temperature_c: Option<u32>,
    pub max_memory_used_mib: Option<u32>,
    pub max_processes: Option<u32>,
    /// The clock in the busy samples in which it was lowered.
    #[serde(skip)]
    pub(super) lowered_mhz: BTreeMap<ThrottleReason, Mean>,
    /// For each number of active processes, how many samples had it between start-up and the last operation.
    #[serde(skip)]
    pub(super) active: BTreeMap<u32, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ThrottleReason {
    Thermal,
    /// The hardware's own slowdown, as for the power brake.
    Hardware,
    Power,
}

/// It appears in JSON as a number, or as null if it has no values.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(into = "Option<u64>")]
pub struct Mean {
    sum: u64,
    pub count: u64,
}

impl Mean {
    fn add(&mut self, value: Option<u32>) {
        value.inspect(|&it| *self = Self { sum: self.sum + u64::from(it), count: self.count + 1 });
    }

    pub fn get(self) -> Option<u64> {
        (self.sum + self.count / 2).checked_div(self.count)
    }
}

impl From<Mean> for Option<u64> {
    fn from(mean: Mean) -> Self {
        mean.get()
    }
}

/// The rows of one log.
#[derive(Default)]
pub(super) struct TelemetryTotals(pub BTreeMap<DeviceId, TelemetryRow>);

impl TelemetryTotals {
    pub fn add(&mut self, view: &View, log: usize) {
        for sample in view.trace.telemetry.iter().filter(|it| view.keeps_telemetry(it)) {
            let device = sample.device;
            let (summary, time_ns) = (&view.trace.summary, sample.time_ns.map(u64::from));
            let spans = summary.devices.get(&device).into_iter().flat_map(|it| it.spans.values());
            let is_steady =
                time_ns >= summary.steady_from_ns() && time_ns <= spans.map(|it| it.end_ns).max();
            self.0
                .entry(device)
                .or_insert_with(|| TelemetryRow { log, device, ..TelemetryRow::default() })
                .add(sample, is_steady);
        }
    }
}

impl TelemetryRow {
    fn add(&mut self, sample: &Telemetry, is_steady: bool) {
        self.samples += 1;
        for (highest, value) in [
            (&mut self.max_sm_clock_mhz, sample.max_sm_clock_mhz),
            (&mut self.power_limit_w, sample.power_limit_w),
            (&mut self.default_power_limit_w, sample.default_power_limit_w),
            (&mut self.max_temperature_c, sample.temperature_c),
            (&mut self.max_memory_used_mib, sample.memory_used_mib),
            (&mut self.max_processes, sample.processes),
        ] {
            *highest = value.max(*highest);
        }
        if let Some(count) = sample.active_processes.filter(|_| is_steady) {
            *self.active.entry(count).or_default() += 1;
        }
        if sample.utilization_percent.is_some_and(|it| it < MIN_BUSY_PERCENT) {
            return;
        }
        self.busy_samples += 1;
        for (mean, value) in [
            (&mut self.sm_clock_mhz, sample.sm_clock_mhz),
            (&mut self.power_w, sample.power_w),
            (&mut self.sm_percent, sample.sm_percent),
            (&mut self.tensor_percent, sample.tensor_percent),
            (&mut self.dram_percent, sample.dram_percent),
        ] {
            mean.add(value);
        }
        let has = |bits| sample.clock_reasons.is_some_and(|it| it & bits != 0);
        let reasons = [
            (Telemetry::THERMAL, ThrottleReason::Thermal),
            (Telemetry::HARDWARE_SLOWDOWN, ThrottleReason::Hardware),
            (Telemetry::POWER_CAP, ThrottleReason::Power),
        ];
        if let Some((_, reason)) = reasons.into_iter().find(|it| has(it.0)) {
            self.lowered_mhz.entry(reason).or_default().add(sample.sm_clock_mhz);
        }
    }
}
