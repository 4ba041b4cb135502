//! Where the time went.

mod builder;
mod causes;
mod code;
mod coverage;
mod devices;
mod earlier;
mod estimates;
mod findings;
mod host;
mod idle;
mod idle_code;
mod long_gap;
mod period;
mod profile;
mod ranges;
mod steps;
mod telemetry;
#[cfg(test)]
mod tests;
mod totals;
mod work;

pub use builder::ReportBuilder;
pub use causes::IdleCause;
pub use code::{CodeRow, CodeTotals, OperatorRow, WorkByStack};
pub use coverage::{Coverage, NoCall, NoOperation};
pub use devices::{DeviceRow, SteadyState};
pub use earlier::BegunEarlier;
pub use estimates::{Estimate, EstimatedRow, SampledRun};
pub(crate) use findings::is_long_enough_for_stall;
pub use findings::{Evidence, Finding};
pub use idle::Gap;
pub use idle_code::IdleByStack;
pub use profile::{Leaf, ProfileRow};
pub use ranges::RangeRow;
pub(crate) use ranges::RangeTotals;
pub use steps::{SlowStepCause, Slower, StepRow, UsualStep};
pub use telemetry::{Mean, TelemetryRow, ThrottleReason};
pub use totals::{CallRow, CopyRow, GraphRow, KernelRow, MemsetRow, Stages, TimerRow};

use super::timeline::Timeline;
use crate::read::Info;
use serde::Serialize;

/// A `log` in any row is an index into `logs`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub logs: Vec<Info>,
    pub operations: u64,
    /// Counted in the windows whose level records calls; absent if there is none.
    pub operations_without_call: Option<u64>,
    /// Whether each device is busy, and the findings say only where its time goes.
    pub healthy: bool,
    /// The most important first. They are serialised by the code that puts them into words.
    #[serde(skip)]
    pub findings: Vec<Finding>,
    pub devices: Vec<DeviceRow>,
    pub telemetry: Vec<TelemetryRow>,
    /// This list and those down to `ranges` have the longest total first.
    pub kernels: Vec<KernelRow>,
    pub copies: Vec<CopyRow>,
    pub memsets: Vec<MemsetRow>,
    pub graphs: Vec<GraphRow>,
    pub calls: Vec<CallRow>,
    pub timers: Vec<TimerRow>,
    pub ranges: Vec<RangeRow>,
    /// These three are empty if the logs have no stacks. The code that accounts for the most time comes first.
    pub lines: Vec<CodeRow>,
    pub functions: Vec<CodeRow>,
    pub operators: Vec<OperatorRow>,
    /// What those are made from, in no particular order. A stack can come more than once.
    #[serde(skip)]
    pub work_by_stack: Vec<WorkByStack>,
    #[serde(skip)]
    pub idle_by_stack: Vec<IdleByStack>,
    /// In order, for one log after another.
    pub steps: Vec<StepRow>,
    /// The 100 longest of start-up and the 100 longest after it, the longest first.
    pub gaps: Vec<Gap>,
    pub coverage: Coverage,
    /// Present if only samples of the run were recorded. All the other figures are those of the samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<SampledRun>,
    /// What was already running at the start of the chosen time, up to 100.
    pub begun_earlier: Vec<BegunEarlier>,
    /// These two are empty unless they were [asked for](ReportBuilder::with_timeline).
    #[serde(skip)]
    pub timeline: Timeline,
    #[serde(skip)]
    pub profile: Vec<ProfileRow>,
    /// The profile's pieces were merged up to this length.
    #[serde(skip)]
    pub profile_resolution_ns: u64,
}
