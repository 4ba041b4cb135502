//! What the collector says on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use tracing::level_filters::LevelFilter;

/// Tells the user of the first trouble. Later ones go to the diagnostics only.
pub fn complain(trouble: impl Display) {
    static COMPLAINED: AtomicBool = AtomicBool::new(false);
    if COMPLAINED.swap(true, Ordering::Relaxed) {
        tracing::warn!("{trouble}");
    } else {
        // One write, so that the lines of several ranks do not mix. A closed stderr is not our affair.
        _ = io::stderr().write_all(format!("cuwake[{}]: {trouble}\n", process::id()).as_bytes());
    }
}

/// Keeps a panic from unwinding into the program.
pub fn contain_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    outcome.inspect_err(|_| complain("the collector hit a bug; the program runs on untraced")).ok()
}

pub fn enable_diagnostics(detail: LevelFilter) {
    if detail != LevelFilter::OFF {
        let subscriber = tracing_subscriber::fmt::Subscriber::builder();
        let subscriber =
            subscriber.with_max_level(detail).with_writer(io::stderr).log_internal_errors(false);
        // It fails only if a subscriber is in place, and then that one gets the diagnostics.
        _ = tracing::subscriber::set_global_default(subscriber.finish());
    }
}
