//! Turns the results of the analysis into text for a terminal, JSON or an HTML page. It reads no
//! logs and no flags.

pub mod clocks;
mod code;
pub mod diff;
pub mod document;
pub mod escape;
pub mod history;
pub mod info;
pub mod metrics;
pub mod order;
pub mod page;
pub mod pending;
pub mod ranks;
pub mod report;
pub mod spool;
pub mod stuck_collective;
pub mod style;
pub mod text;
mod threads;
pub mod timers;
pub mod top;
pub mod warnings;
pub mod windows;
