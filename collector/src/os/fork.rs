//! Keeps the collector from holding another library's lock while the program forks. The child would inherit that
//! lock, and hang when it next uses the library.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

/// How many threads are in `fork`, and how many are in [`unless_forking`]. These are static because the handlers for
/// `fork` have no user-data argument.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static LOCKING: AtomicUsize = AtomicUsize::new(0);

/// This must have been called before [`unless_forking`].
pub fn watch() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: this library is never unloaded.
        _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
    });
}

/// Runs work that takes such a lock, as unwinding and NVML do, unless a thread is in `fork`.
pub fn unless_forking<T>(work: impl FnOnce() -> T) -> Option<T> {
    LOCKING.fetch_add(1, SeqCst);
    let result = (FORKING.load(SeqCst) == 0).then(work);
    LOCKING.fetch_sub(1, SeqCst);
    result
}

/// The wait is limited, because the thread that forks may be the one that has the lock.
extern "C" fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    for _ in (0..2000).take_while(|_| LOCKING.load(SeqCst) > 0) {
        thread::sleep(Duration::from_micros(100));
    }
}

extern "C" fn in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

/// The child records nothing, and so never needs the lock.
extern "C" fn in_child() {
    LOCKING.store(0, SeqCst);
}
