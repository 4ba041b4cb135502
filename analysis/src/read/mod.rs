//! Finds logs, reads them, and joins each operation to its call, ranges and step.
//!
//! [`Log`] decodes a log block by block. [`IndexedLog`] is built on it, and is what the queries read: it yields
//! the log as a sequence of [`Trace`]s, each of which holds one chunk of joined records.

mod attribution;
mod call_kinds;
mod chunks;
mod content;
mod corrections;
mod correlation;
mod detected_steps;
mod error;
mod excerpt;
mod fault;
mod files;
mod find;
mod indexed;
mod info;
mod log;
mod main_loop;
mod nvtx;
mod operation_type;
mod row_block;
mod runs;
mod samples;
mod selection;
mod sources;
pub(crate) mod steps;
mod summary;
#[cfg(test)]
mod tests;
mod trace;
mod unloads;
mod unmatched;

pub(crate) use attribution::{Attribution, Outermost, ThreadHistory, consecutive, outermost};
pub(crate) use call_kinds::CallKinds;
pub use chunks::Detail;
pub(crate) use chunks::{Chunk, LOOKBACK_NS};
pub use content::Content;
pub(crate) use correlation::{Key, Unwrapper};
pub(crate) use cuwake_format::CallKind;
pub use detected_steps::MAX_DETECTED_STEPS;
pub use error::Error;
pub(crate) use error::at;
pub use fault::Fault;
pub use files::LogFiles;
pub use find::{find_logs, find_logs_or_json};
pub use indexed::{IndexedLog, ReadOptions};
pub(crate) use indexed::{Pass, TraceReader};
pub use info::{ClockStep, Info, WindowInfo};
pub use log::{Block, Log};
pub(crate) use main_loop::MIN_STEPS;
pub use nvtx::{HostRange, Nvtx, NvtxEvent, Payload, Range, RangeJoiner};
pub(crate) use operation_type::communicates;
pub use operation_type::{Class, NamedType, OperationType};
pub use row_block::operation_id;
pub(crate) use row_block::{IDS_PER_LOG, RowBlock};
pub use runs::{Run, find_runs};
pub(crate) use samples::Samples;
pub use selection::{Choice, Selection};
pub use summary::LogSummary;
pub(crate) use summary::StreamKey;
pub use trace::{Call, Caller, Launch, LaunchConfig};
pub(crate) use trace::{Operation, Shape, Trace};
pub use unmatched::CallMatcher;
