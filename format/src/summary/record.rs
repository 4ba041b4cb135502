//! What is kept of a period.

use crate::model::activity::Telemetry;
use crate::model::metadata::is_zero;
use crate::model::values::DeviceId;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The length of the periods that are stored.
pub const MINUTE_NS: u64 = 60_000_000_000;

/// One process in one period. Records that arrive late make a second summary of the same period, so summaries must
/// be [added up](Self::add).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeriodSummary {
    pub start_ns: u64,
    /// The numbers of two blocks of the log, as of when it was made: the last that had been read, and the first with
    /// records of a period that was still open. A reader that goes on from the summaries begins at the second.
    pub last_block: u32,
    pub first_open_block: u32,
    /// How long a capture window was open. All that follows is of that time, except the telemetry.
    pub recorded_ns: u64,
    /// The marked steps that ended in it, and their time on the host.
    pub steps: u64,
    pub steps_ns: u64,
    pub devices: BTreeMap<DeviceId, DeviceSummary>,
    /// These two have the rows with the most time.
    pub operations: Vec<Total>,
    pub lines: Vec<Total>,
    pub collectives: u64,
    pub collective_bytes: u64,
    /// Of device memory.
    pub allocated_bytes: u64,
    pub released_bytes: u64,
    pub failed_allocations: u64,
    pub losses: u64,
    /// In the losses whose size is known.
    pub lost_records: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceSummary {
    pub operations: u64,
    /// The sum of their durations, and how long at least one of them ran.
    pub device_ns: u64,
    pub busy_ns: u64,
    /// Each has the sum of NVML's samples, and their number.
    pub sm_clock_mhz: [u64; 2],
    pub power_w: [u64; 2],
    pub max_temperature_c: Option<u32>,
    pub max_memory_used_mib: Option<u32>,
    /// The bits that any sample had.
    pub clock_reasons: u32,
}

/// The operations of one name, or what one line of code launched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Total {
    /// That of a kernel or of a native function is mangled.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    pub count: u64,
    pub device_ns: u64,
    /// How long a launching thread was at this line.
    #[serde(skip_serializing_if = "is_zero")]
    pub host_ns: u64,
}

fn add_each<const N: usize>(pairs: [(&mut u64, u64); N]) {
    pairs.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

impl PeriodSummary {
    /// Its start and its blocks stay as they are.
    pub fn add(&mut self, more: &Self) {
        add_each([
            (&mut self.recorded_ns, more.recorded_ns),
            (&mut self.steps, more.steps),
            (&mut self.steps_ns, more.steps_ns),
            (&mut self.collectives, more.collectives),
            (&mut self.collective_bytes, more.collective_bytes),
            (&mut self.allocated_bytes, more.allocated_bytes),
            (&mut self.released_bytes, more.released_bytes),
            (&mut self.failed_allocations, more.failed_allocations),
            (&mut self.losses, more.losses),
            (&mut self.lost_records, more.lost_records),
        ]);
        more.devices.iter().for_each(|(&id, it)| self.devices.entry(id).or_default().add(it));
        Total::add_all(&mut self.operations, &more.operations);
        Total::add_all(&mut self.lines, &more.lines);
    }

    /// Keeps at most this many rows of each list.
    pub fn truncate(&mut self, rows: usize) {
        for totals in [&mut self.operations, &mut self.lines] {
            totals.sort_by_key(|it| Reverse(it.device_ns.max(it.host_ns)));
            totals.truncate(rows);
        }
    }
}

impl DeviceSummary {
    pub fn add(&mut self, more: &Self) {
        let ([clock, clocks], [power, powers]) = (&mut self.sm_clock_mhz, &mut self.power_w);
        add_each([
            (&mut self.operations, more.operations),
            (&mut self.device_ns, more.device_ns),
            (&mut self.busy_ns, more.busy_ns),
            (clock, more.sm_clock_mhz[0]),
            (clocks, more.sm_clock_mhz[1]),
            (power, more.power_w[0]),
            (powers, more.power_w[1]),
        ]);
        self.max_temperature_c = self.max_temperature_c.max(more.max_temperature_c);
        self.max_memory_used_mib = self.max_memory_used_mib.max(more.max_memory_used_mib);
        self.clock_reasons |= more.clock_reasons;
    }

    pub(super) fn of_sample(sample: &Telemetry) -> Self {
        let one = |value: Option<u32>| value.map_or([0; 2], |it| [it.into(), 1]);
        Self {
            sm_clock_mhz: one(sample.sm_clock_mhz),
            power_w: one(sample.power_w),
            max_temperature_c: sample.temperature_c,
            max_memory_used_mib: sample.memory_used_mib,
            clock_reasons: sample.clock_reasons.unwrap_or(0),
            ..Self::default()
        }
    }
}

impl Total {
    /// What tells one row from another.
    pub fn key(&self) -> (&str, Option<&str>, Option<u32>) {
        (&self.name, self.file.as_deref(), self.line)
    }

    /// Leaves `totals` sorted by their keys.
    pub fn add_all(totals: &mut Vec<Self>, more: &[Self]) {
        totals.sort_by(|a, b| a.key().cmp(&b.key()));
        for more in more {
            match totals.binary_search_by(|it| it.key().cmp(&more.key())) {
                Err(place) => totals.insert(place, more.clone()),
                Ok(place) => {
                    let Self { count, device_ns, host_ns, .. } = &mut totals[place];
                    add_each([
                        (count, more.count),
                        (device_ns, more.device_ns),
                        (host_ns, more.host_ns),
                    ]);
                }
            }
        }
    }
}
