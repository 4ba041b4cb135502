//! Where the time went.

mod coverage;
mod devices;
mod findings;
mod idle;
mod ranges;
mod totals;
mod work;

pub use coverage::{Coverage, NoCall, NoOperation};
pub use devices::{DeviceRow, Steady};
pub use findings::{Evidence, Finding};
pub use idle::{Gap, IdleCause};
pub(crate) use ranges::RangeTotals;
pub use ranges::{RangeRow, StepRow};
pub use totals::{CallRow, CopyRow, GraphRow, KernelRow, MemsetRow, Stages, TimerRow};

use crate::{Info, View};
use cuwake_format::Level;
use serde::Serialize;
use std::cmp::Reverse;

/// A `log` in any row is a place in `logs`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub logs: Vec<Info>,
    pub operations: u64,
    /// Counted in the windows whose level records calls; absent if there is none.
    pub operations_without_call: Option<u64>,
    /// The most time at stake first. They are serialised by whoever puts them into words.
    #[serde(skip)]
    pub findings: Vec<Finding>,
    pub devices: Vec<DeviceRow>,
    /// This list and those down to `ranges` have the longest total first.
    pub kernels: Vec<KernelRow>,
    pub copies: Vec<CopyRow>,
    pub memsets: Vec<MemsetRow>,
    pub graphs: Vec<GraphRow>,
    pub calls: Vec<CallRow>,
    pub timers: Vec<TimerRow>,
    pub ranges: Vec<RangeRow>,
    /// Log by log, in order.
    pub steps: Vec<StepRow>,
    /// The 100 longest of start-up and the 100 longest after it, the longest first.
    pub gaps: Vec<Gap>,
    pub coverage: Coverage,
}

/// Builds a [`Report`] from one trace after another, so that only one has to be in memory.
pub struct Tally {
    report: Report,
    totals: totals::Totals,
    ranges: RangeTotals,
}

impl Default for Tally {
    fn default() -> Self {
        let report = Report { coverage: Coverage::new(), ..Report::default() };
        Self { report, totals: Default::default(), ranges: Default::default() }
    }
}

impl Tally {
    pub fn add(&mut self, view: &View) {
        let report = &mut self.report;
        let log = report.logs.len();
        report.logs.push(view.trace.info.clone());
        report.coverage.add(view);

        self.ranges.add(view);

        let steps = ranges::step_rows(view, log);
        report.findings.extend(findings::among_steps(&steps));
        report.steps.extend(steps);

        let host = idle::Host::of(view.trace);
        for device in devices::Device::all(view) {
            let idle @ [start_up, steady] = &device.idle(&host);
            report.devices.push(device.row(idle, log));
            report.findings.extend(findings::on_device(&device, steady, log));
            report.gaps.extend(host.longest_gaps(view, start_up, true, log));
            report.gaps.extend(host.longest_gaps(view, steady, false, log));
            report.gaps.sort_by_key(|gap| (Reverse(gap.span.length_ns()), gap.span));
            let mut counts = [0; 2];
            report.gaps.retain(|gap| {
                counts[usize::from(gap.in_start_up)] += 1;
                counts[usize::from(gap.in_start_up)] <= idle::MAX_GAPS
            });
        }
        // Last, as its durations would add to the memory that the devices take.
        self.totals.add(view, log);
    }

    pub fn finish(self) -> Report {
        let Self { mut report, totals, ranges } = self;
        totals.finish(&mut report);
        report.ranges = ranges.finish();
        report.findings = findings::ranked(report.findings);
        let Coverage { operations_without_call, levels, .. } = &report.coverage;
        let unmatched = operations_without_call.iter().filter(|(why, _)| **why != NoCall::Level);
        report.operations_without_call = Some(unmatched.map(|(_, count)| count).sum())
            .filter(|&count| count > 0 || levels.last() > Some(&Level::Gpu));
        report
    }
}
