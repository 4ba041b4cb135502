//! Native frames: unwinding them on the program's threads, and naming them afterwards.

mod symbols;
mod unwind;

pub use symbols::SymbolFile;
pub use unwind::{Modules, NativeFrame, Slot, first_difference, unwind};
