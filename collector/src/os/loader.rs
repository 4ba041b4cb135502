//! Follows the dynamic loader: when it unloads a library, and when its lock must not be taken.

use super::elf;
use foldhash::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{io, mem, thread};

/// These are static because neither `dlclose` nor the handlers for `fork` have a user-data argument.
static DLCLOSE: AtomicUsize = AtomicUsize::new(0);
static UNLOADS: AtomicU64 = AtomicU64::new(0);
/// How many threads are in `fork`, and how many are in [`unless_forking`].
static FORKING: AtomicUsize = AtomicUsize::new(0);
static LOCKING: AtomicUsize = AtomicUsize::new(0);

/// A process must call this only once.
pub fn watch() -> io::Result<()> {
    let mut targets = HashMap::default();
    elf::for_each_object(|object| {
        if object.is_c_library()
            && targets.is_empty()
            && let Some(export) = object.exports().find(|it| it.name == b"dlclose")
        {
            DLCLOSE.store(export.address, SeqCst);
            targets.insert(export.address, dlclose as *const () as usize);
        }
    });
    // SAFETY: our `dlclose` has the type of the real one, and this library is never unloaded.
    unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        elf::redirect(&targets)
    }
}

/// A number that changes whenever a library has been unloaded.
#[inline]
pub fn unloads() -> u64 {
    UNLOADS.load(SeqCst)
}

/// Runs work that takes the lock of `dl_iterate_phdr`, as unwinding does. A child that was forked meanwhile would
/// inherit that lock, and hang when it next loads a library.
pub fn unless_forking<T>(work: impl FnOnce() -> T) -> Option<T> {
    LOCKING.fetch_add(1, SeqCst);
    let result = (FORKING.load(SeqCst) == 0).then(work);
    LOCKING.fetch_sub(1, SeqCst);
    result
}

unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the real function was stored before this one was installed.
    let outcome = unsafe { mem::transmute::<usize, Dlclose>(DLCLOSE.load(SeqCst))(handle) };
    // Most calls only drop a reference. The low half of our number counts the times that we could not ask.
    match unless_forking(elf::unload_count) {
        Some(count) => UNLOADS.fetch_max(count << 32, SeqCst),
        None => UNLOADS.fetch_add(1, SeqCst),
    };
    outcome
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
