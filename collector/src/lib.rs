//! The part of cuwake that runs inside the recorded process, built as `libcuwake.so`.
//!
//! ```text
//! CUDA threads -> CUPTI -> buffers -> drain thread -> writer thread -> log
//!                   ^-- flush thread
//! ```
//!
//! It is a guest: it never crashes, hangs or synchronises the program, changes its exit status or
//! writes to its stdout. `docs/internals.md` lists the rules and CUPTI's traps.

mod buffers;
mod capture;
mod clock;
mod cuda;
mod decode;
mod drain;
mod entry;
mod log;
mod messages;
mod nvtx;
mod process;
mod recorder;
mod settings;
mod worker;
mod writer;

/// What the `cuwake` command shares with the collector. No part of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::cuda::cupti::Cupti;
    pub use crate::cuda::driver::{Driver, DriverError};
    pub use crate::cuda::loaded::LoadedFiles;
    pub use crate::cuda::locate::{Candidate, CuptiNotFound, candidates, load_cupti};
    pub use crate::entry::{CUDA_INJECTION, NVTX_INJECTION};
    pub use crate::settings::*;
}
