//! The Rust API, on which the C API is built.

mod window;

pub use window::{Capture, Summary, Value, Window, WindowBuilder};

use crate::error::Result;
use crate::owner::{self, Request};
use std::time::Duration;

/// A named stretch of the host's time, which ends when this is dropped, on any thread.
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct Range(u64);

impl Drop for Range {
    fn drop(&mut self) {
        owner::get().end_range(self.0);
    }
}

/// Starts a range. It is recorded if a window is open now, at any level and without NVTX.
pub fn range(name: &str) -> Range {
    Range(owner::get().start_range(name.as_bytes()))
}

/// Marks the end of a step, and returns the number of the one that begins. The first step is 0.
pub fn step() -> u64 {
    owner::get().step()
}

/// Returns when all that CUPTI has released is on the disk. It does not wait for the GPU, and CUPTI
/// keeps back the records around an unfinished operation.
pub fn flush(timeout: Duration) -> Result<()> {
    crate::timers::collect();
    owner::get().request(&Request::Flush { within: timeout })
}
