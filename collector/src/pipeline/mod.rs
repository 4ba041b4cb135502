//! The way of a record from the program's threads to the log's file.
//!
//! ```text
//! CUPTI's buffers (`buffers`) ---.
//!                                 +--> drain thread (`drain`, `decode`, `log`) --> writer thread (`writer`)
//! sources' records (`queue`) ----'
//! ```
//!
//! Sources see only [`Pipeline`], and this layer knows no source.

pub mod annotators;
mod budget;
mod buffers;
mod decode;
pub mod drain;
mod handover;
mod input;
mod load;
pub mod log;
mod queue;
mod totals;
mod window;
pub mod writer;

pub use buffers::FLUSH_PERIOD;
pub use input::{Command, Flushed, Pipeline};
pub use load::Load;
pub use window::OpenWindow;

// `handover` gets its atomics from here, so that `tests/loom` can compile it with loom's.
use std::sync::atomic;
