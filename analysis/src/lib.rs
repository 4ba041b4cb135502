//! The questions that can be asked of cuwake logs. It needs no CUDA and prints nothing.
//!
//! [`find_logs`] finds the logs, and [`find_runs`] tells their runs apart. An [`IndexedLog`] is then read chunk by
//! chunk, in memory that does not grow with its records, by any of these queries:
//!
//! | Question | Ask | Answer |
//! |---|---|---|
//! | Where did the time go? | [`ReportBuilder`] | [`Report`], with a [`Timeline`] |
//! | Did this finish before that began? | [`OrderQuery`] | [`Order`] |
//! | What does the program's own timing measure? | [`TimerReportBuilder`] | [`TimerReport`] and [`EventPair`]s |
//! | Which rank do the others wait for, and how do their clocks differ? | [`RankLog::read`], [`Ranks::of`] | [`Ranks`] |
//! | What changed between two runs? | [`Diff::of`] | [`Diff`] |
//! | When did the run get slower? | [`Minutes`], [`HistoryBuilder`] | [`History`] |
//! | How is a process doing now? | [`LiveProcess`] | [`ProcessStatus`] |
//! | What should an export hold? | [`rows::RowReader`] | [`rows::Rows`] |
//!
//! A [`Log`] gives the records as they are stored, one [`Block`] at a time. [`Pending`] works on those, because it has
//! to follow the provisional records too.
//!
//! ```
//! use cuwake_analysis::{Filter, FilterCheck, IndexedLog, ReadOptions, ReportBuilder, find_logs};
//!
//! let (logs, _errors) = find_logs(&["../tests/frozen/format-1".into()]);
//! let (mut builder, mut check) = (ReportBuilder::default(), FilterCheck::default());
//! for files in &logs {
//!     let log = IndexedLog::open(files, &ReadOptions::default())?;
//!     builder.add(&log, &Filter::default(), &mut check)?;
//! }
//! let report = builder.finish();
//! for finding in &report.findings {
//!     println!("up to {} ns could be saved: {:?}", finding.saving_ns, finding.evidence);
//! }
//! assert!(!report.logs.is_empty());
//! # Ok::<(), cuwake_analysis::Error>(())
//! ```

#![forbid(unsafe_code)]

pub mod names;
mod query;
mod read;
mod scope;
mod span;
mod stacks;
#[cfg(test)]
mod test_programs;
mod times;

pub use query::alignment::{Alignment, Bounded, Placement};
pub use query::clocks::{Bounds, Contradiction, Interval, Offset, Source, Sources, Tolerance};
pub use query::collectives::{Ambiguity, MatchFailure, Matching, Method, Participant};
pub use query::dependencies::{Caveat, Reason};
pub use query::diff::{Change, CodeChange, Diff, Difference, IdleChange, Measure, Presence, Topic};
pub use query::launches::for_each_launch;
pub use query::order::{
    Basis, Edge, Limitation, Node, Operand, Order, OrderError, OrderQuery, Subject, Verdict,
};
pub use query::pending::{
    Described, OpenRanges, Pending, Progress, RankProgress, RankState, StackGroup, StreamState,
    Stuck, Suspect, ThreadPosition,
};
pub use query::ranks::{
    Cause, ClockRow, DeviceTime, ExtraTime, Membership, Property, RankLog, RankRow, RankStep,
    Ranks, Straggler, Variant,
};
pub use query::report::{
    BegunEarlier, CallRow, CodeRow, CodeTotals, CopyRow, Coverage, DeviceRow, Estimate,
    EstimatedRow, Evidence, Finding, Gap, GraphRow, IdleByStack, IdleCause, KernelRow, Leaf, Mean,
    MemsetRow, NoCall, NoOperation, OperatorRow, ProfileRow, RangeRow, Report, ReportBuilder,
    SampledRun, SlowStepCause, Slower, Stages, SteadyState, StepRow, TelemetryRow, ThrottleReason,
    TimerRow, UsualStep, WorkByStack,
};
pub use query::rows;
pub use query::summaries::{
    Comparison, Figures, History, HistoryBuilder, HistoryPeriod, LiveProcess, Minutes,
    ProcessState, ProcessStatus, RowChange, Slowdown, SummaryRow,
};
pub use query::timeline::{Label, MemoryTrack, Place, Slice, Timeline, Track};
pub use query::timers::{
    EventPair, OperationTotals, PairGroup, PairSummary, TimerReport, TimerReportBuilder,
};
pub use read::steps::StepSource;
pub use read::{
    Block, CallMatcher, Choice, Class, ClockStep, Content, Error, Fault, IndexedLog, Info, Launch,
    LaunchConfig, Log, LogFiles, MAX_DETECTED_STEPS, Nvtx, Payload, Range, RangeJoiner,
    ReadOptions, Run, Selection, WindowInfo, find_logs, find_logs_or_json, find_runs, operation_id,
};
pub use scope::{Filter, FilterCheck, NoMatch, SourceLine};
pub use span::Span;
pub use stacks::{CallSite, HostActivity, Location};
pub use times::Times;
