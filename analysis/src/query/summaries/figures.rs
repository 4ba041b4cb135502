//! The figures of some periods, from their summaries.

use super::step_pattern::StepPattern;
use crate::names;
use crate::read::communicates;
use crate::stacks::Location;
use crate::times::sum;
use cuwake_format::internal::{DeviceSummary, PeriodSummary, Total};
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// Of one process or of several. A share is that of the recorded time, and of each device.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Figures {
    pub recorded_ns: u64,
    pub steps: Option<u64>,
    /// The mean.
    pub step_ns: Option<u64>,
    pub operations: u64,
    pub busy: Option<f64>,
    /// In the kernels of collectives, which includes the wait for other ranks.
    pub communication: Option<f64>,
    pub collectives: u64,
    pub collective_bytes: u64,
    /// The most that any device had in use, by all processes on it.
    pub memory_used_bytes: Option<u64>,
    /// The device memory that was allocated, less what was released.
    pub memory_growth_bytes: i64,
    pub failed_allocations: u64,
    pub sm_clock_mhz: Option<u64>,
    pub power_w: Option<u64>,
    pub max_temperature_c: Option<u32>,
    pub losses: u64,
    pub lost_records: u64,
}

/// A kernel, a kind of copy, or a line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SummaryRow {
    /// One of these two is present.
    pub readable_name: Option<String>,
    pub location: Option<Location>,
    pub count: u64,
    pub device_ns: u64,
    pub host_ns: u64,
}

/// Remembers the readable name of each kernel, and whether it communicates.
#[derive(Default)]
pub(super) struct KernelNames(HashMap<String, (String, bool)>);

impl KernelNames {
    fn get(&mut self, name: &str) -> &(String, bool) {
        const MAX_NAMES: usize = 1024;
        if !self.0.contains_key(name) {
            if self.0.len() >= MAX_NAMES {
                self.0.clear();
            }
            let readable_name = names::demangled(&name.into());
            self.0.insert(name.into(), (readable_name.clone(), communicates(&readable_name)));
        }
        &self.0[name]
    }
}

/// Some summaries, added up.
#[derive(Clone, Default)]
pub(super) struct Sums {
    pub summary: PeriodSummary,
    /// The marked or counted steps, and their time.
    pub steps: f64,
    pub steps_ns: f64,
    /// The recorded time, once for each device that the process uses.
    device_time_ns: f64,
    communication_ns: f64,
}

impl Sums {
    /// Takes the summary of one process.
    pub fn of(summary: PeriodSummary, pattern: &StepPattern, names: &mut KernelNames) -> Self {
        let (steps, steps_ns) = match summary.steps {
            0 => {
                pattern.count_steps(&summary).map_or((0.0, 0), |steps| (steps, summary.recorded_ns))
            }
            marked => (marked as f64, summary.steps_ns),
        };
        let communicating = summary.operations.iter().filter(|it| names.get(&it.name).1);
        let devices =
            summary.devices.values().filter(|it| it.operations > 0 || it.busy_ns > 0).count();
        Self {
            steps,
            steps_ns: steps_ns as f64,
            device_time_ns: summary.recorded_ns as f64 * devices.max(1) as f64,
            // An empty `sum` is -0.0, which JSON would show.
            communication_ns: communicating.fold(0.0, |sum, it| sum + it.device_ns as f64),
            summary,
        }
    }

    pub fn without_rows(mut self) -> Self {
        (self.summary.operations, self.summary.lines) = Default::default();
        self
    }

    pub fn add(&mut self, more: &Self) {
        self.summary.add(&more.summary);
        self.steps += more.steps;
        self.steps_ns += more.steps_ns;
        self.device_time_ns += more.device_time_ns;
        self.communication_ns += more.communication_ns;
    }

    pub fn step_ns(&self) -> Option<f64> {
        (self.steps >= 1.0 && self.steps_ns > 0.0).then(|| self.steps_ns / self.steps)
    }

    pub fn figures(&self) -> Figures {
        let (summary, mut all) = (&self.summary, DeviceSummary::default());
        summary.devices.values().for_each(|it| all.add(it));
        let share = |time_ns: f64| {
            (self.device_time_ns > 0.0).then(|| (time_ns / self.device_time_ns).min(1.0))
        };
        let mean = |[total, count]: [u64; 2]| total.checked_div(count);
        Figures {
            recorded_ns: summary.recorded_ns,
            steps: self.step_ns().map(|_| self.steps.round() as u64),
            step_ns: self.step_ns().map(|it| it as u64),
            operations: all.operations,
            busy: share(all.busy_ns as f64),
            communication: share(self.communication_ns),
            collectives: summary.collectives,
            collective_bytes: summary.collective_bytes,
            memory_used_bytes: all.max_memory_used_mib.map(|it| u64::from(it) << 20),
            memory_growth_bytes: summary
                .allocated_bytes
                .wrapping_sub(summary.released_bytes)
                .cast_signed(),
            failed_allocations: summary.failed_allocations,
            sm_clock_mhz: mean(all.sm_clock_mhz),
            power_w: mean(all.power_w),
            max_temperature_c: all.max_temperature_c,
            losses: summary.losses,
            lost_records: summary.lost_records,
        }
    }
}

impl SummaryRow {
    pub(super) fn of_operations(total: &Total, names: &mut KernelNames) -> Self {
        let &Total { count, device_ns, host_ns, .. } = total;
        let readable_name = Some(names.get(&total.name).0.clone());
        Self { readable_name, location: None, count, device_ns, host_ns }
    }

    pub(super) fn of_line(total: &Total) -> Self {
        let &Total { count, device_ns, host_ns, line, .. } = total;
        let function = Some(names::function(&total.name.as_str().into()));
        let location = Some(Location { file: total.file.clone(), line, function, inferred: false });
        Self { readable_name: None, location, count, device_ns, host_ns }
    }

    /// Adds up the rows that read the same, and puts those with the most time first.
    pub fn merged(mut rows: Vec<Self>) -> Vec<Self> {
        rows.sort_by(|a, b| (&a.readable_name, &a.location).cmp(&(&b.readable_name, &b.location)));
        let alike = rows
            .chunk_by(|a, b| (&a.readable_name, &a.location) == (&b.readable_name, &b.location));
        let mut merged = Vec::from_iter(alike.map(|rows| {
            let total = |figure: fn(&Self) -> u64| sum(rows.iter().map(figure));
            Self {
                count: total(|it| it.count),
                device_ns: total(|it| it.device_ns),
                host_ns: total(|it| it.host_ns),
                ..rows[0].clone()
            }
        }));
        merged.sort_by_key(|it| Reverse(it.device_ns.max(it.host_ns)));
        merged
    }
}
