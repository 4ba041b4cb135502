//! Converts the traces of torch.profiler to logs. `docs/traces.md` says what is kept.
//!
//! A trace has its events in any order, and its base time may come last. So `json` and `event` first read all of it
//! into the small rows of a `trace`, which `log` then writes in the order of time.

mod error;
mod event;
mod frames;
mod json;
mod log;
mod metadata;
mod names;
mod shape;
mod trace;

pub use error::ImportError;

use std::io::{Read, Write};

/// Reads Chrome trace JSON as Kineto writes it, and writes a log. It takes about 24 bytes of memory for each event.
pub fn import_kineto(source: impl Read, out: impl Write) -> Result<(), ImportError> {
    Ok(log::write(trace::Trace::read(source)?, out)?)
}
