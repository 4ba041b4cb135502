//! Summaries of a log by period, which outlast its detail.
//!
//! The collector and the readers make them with the same code: the collector from each file before it is removed, and
//! the readers from the files that are still there.

mod busy;
pub mod file;
mod lines;
pub mod record;
pub mod summarizer;
