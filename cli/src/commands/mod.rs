//! One module for each subcommand: its arguments, and the calls that connect the input to the
//! rendering.

pub mod capture;
pub mod clock;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod export;
pub mod import;
pub mod info;
pub mod metrics;
pub mod order;
pub mod overhead;
pub mod pending;
pub mod ranks;
pub mod report;
pub mod run;
pub mod timers;
pub mod top;
pub mod view;
