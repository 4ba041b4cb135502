//! The ways into the collector: the Rust API, the C API that is built on it, and the entry points for a preload, the
//! CUDA driver and NVTX. All of them reach the session through the [`primary`] copy of this code.

mod c;
mod flush;
mod injection;
mod primary;
mod ranges;
mod record;
mod timers;
mod window;

pub use flush::flush;
pub use ranges::{Range, range, step};
pub use record::record;
pub use timers::{Statistic, Statistics, Timer};
pub use window::{Capture, Summary, Value, Window, WindowBuilder};
