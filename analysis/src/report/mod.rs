//! Where the time went.

mod busy;
mod coverage;
mod devices;
mod findings;
mod idle;
mod ranges;
mod steps;
mod stretches;
mod symptoms;
mod tally;
#[cfg(test)]
mod tests;
mod totals;
mod waits;
mod work;

pub use coverage::{Coverage, NoCall, NoOperation};
pub use devices::{DeviceRow, Steady};
pub use findings::{Evidence, Finding};
pub(crate) use idle::LONG_NS;
pub use idle::{Gap, IdleCause};
pub use ranges::RangeRow;
pub(crate) use ranges::RangeTotals;
pub use steps::StepRow;
pub use tally::Tally;
pub use totals::{CallRow, CopyRow, GraphRow, KernelRow, MemsetRow, Stages, TimerRow};

use crate::Info;
use serde::Serialize;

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
