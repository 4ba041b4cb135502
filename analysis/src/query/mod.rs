//! The questions that can be asked of logs. Each query takes the traces of a log one after another, and keeps only
//! what its answer needs.
//!
//! `clocks`, `collectives` and `dependencies` are shared by several queries.

pub(crate) mod alignment;
pub(crate) mod clocks;
pub(crate) mod collectives;
pub(crate) mod dependencies;
pub(crate) mod diff;
pub(crate) mod launches;
pub(crate) mod order;
pub(crate) mod pending;
pub(crate) mod ranks;
pub(crate) mod report;
pub mod rows;
pub(crate) mod summaries;
pub(crate) mod timeline;
pub(crate) mod timers;
