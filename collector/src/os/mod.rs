//! The operating system: threads, signals, stderr, the environment, this process's memory and the dynamic loader.

pub mod elf;
pub mod environment;
pub mod fork;
pub mod loader;
pub mod memory;
pub mod panic;
pub mod stderr;
pub mod thread;
pub mod trampoline;
pub mod worker;

pub use cuwake_platform::os::library::{c_text, file_holding, pin_library_holding};

/// Keeps a value for the rest of the process. CUPTI, NVTX and exit handlers can call us on any thread at any
/// time, so nothing that their callbacks use can ever be freed.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A slice of default values, in a `Box` or an `Arc`.
pub fn table<T: Default, Table: FromIterator<T>>(length: usize) -> Table {
    std::iter::repeat_with(T::default).take(length).collect()
}
