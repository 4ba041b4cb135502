//! Child processes, signals, temporary files and time limits. This is the lowest layer.

pub mod child;
pub mod staging;
pub mod timeout;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// If that fails, opening a file too many reports it.
pub fn raise_file_limit() {
    let limits = getrlimit(Resource::RLIMIT_NOFILE);
    _ = limits.and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}
