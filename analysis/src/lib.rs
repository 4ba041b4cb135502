//! The questions that can be asked of cuwake logs. It needs no CUDA and prints nothing.
//!
//! [`Log`] reads one file batch by batch and ends with its [`Info`]. The analyses, such as
//! [`Tally`] and [`RangeJoiner`], are fed those batches.

#![forbid(unsafe_code)]

mod info;
mod logs;
pub mod names;
mod ranges;
mod report;
mod unloads;

pub use info::Info;
pub use logs::{Error, Log, find_logs};
pub use ranges::{Nvtx, Payload, Range, RangeJoiner};
pub use report::{CallRow, CopyRow, KernelRow, MemsetRow, Report, Tally, Times};
