//! Narrows the traces of a log to what a filter selects.

mod check;
mod filter;
mod period;
mod view;

pub(crate) use check::listed;
pub use check::{FilterCheck, NoMatch};
pub use filter::{Filter, SourceLine};
pub(crate) use period::device_periods;
pub(crate) use view::{Scope, View};
