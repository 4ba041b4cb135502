//! Reads CPython's frames from its memory, without the GIL and without running any of its code but a few getters.

mod code;
mod frames;
mod interpreter;
mod layout;
mod memory;
mod stacks;
mod threads;

pub use code::FrameCache;
pub use interpreter::Python;
pub use stacks::CodeVersion;
pub use threads::{PythonThread, Threads};
