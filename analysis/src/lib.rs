//! The questions that can be asked of cuwake logs. It needs no CUDA and prints nothing.
//!
//! [`Log`] reads one file [`Part`] by part and ends with its [`Info`]. The analyses, such as
//! [`Tally`] and [`RangeJoiner`], are fed those parts.

#![forbid(unsafe_code)]

mod calls;
mod correlations;
mod fault;
mod info;
mod logs;
pub mod names;
mod pending;
mod ranges;
mod report;
mod selection;
mod unloads;

pub use calls::CallMatcher;
pub use fault::Fault;
pub use info::{ClockStep, Info, WindowInfo};
pub use logs::{Error, Log, LogFiles, Part, find_logs};
pub use pending::{Described, OpenRanges, Pending, Progress, StreamState, Suspect};
pub use ranges::{Nvtx, Payload, Range, RangeJoiner};
pub use report::{CallRow, CopyRow, KernelRow, MemsetRow, Report, Tally, TimerRow, Times};
pub use selection::{Choice, Selection};
