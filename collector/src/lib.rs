//! A flight recorder for CUDA. This crate records from within a program: it opens [`Window`]s, marks
//! [`range`]s and [`step`]s, and has stream-ordered [`Timer`]s. The `cuwake` command reads the logs.
//!
//! ```no_run
//! let window = cuwake::Window::builder("decode").value("batch", 8).open()?;
//! for _ in 0..10 {
//!     let _range = cuwake::range("token");
//!     // Launch work, with any CUDA binding.
//!     cuwake::step();
//! }
//! let summary = window.close()?.wait(std::time::Duration::from_secs(10))?;
//! println!("{} kernels in {}", summary.kernels, summary.path.display());
//! # Ok::<(), cuwake::Error>(())
//! ```
//!
//! It needs no CUDA to build, and loads the driver and CUPTI when the first window opens. Built as
//! `libcuwake.so`, it is also the C library, and the collector that `cuwake run` injects.

// Each layer imports only those before it. `docs/internals.md` describes them, the threads and CUPTI's traps.
mod error;

mod os;

mod cuda;

mod pipeline;

mod sources;

mod session;

mod api;

pub use api::{
    Capture, Range, Statistic, Statistics, Summary, Timer, Value, Window, WindowBuilder, flush,
    range, record, step,
};
pub use cuwake_format::Level;
pub use error::{Error, ErrorKind};
