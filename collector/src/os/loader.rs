//! Notices when the dynamic loader unloads a library.

use super::{elf, fork};
use foldhash::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{io, mem};

/// These are static because `dlclose` has no user-data argument.
static DLCLOSE: AtomicUsize = AtomicUsize::new(0);
static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// A process must call this only once.
pub fn watch() -> io::Result<()> {
    fork::watch();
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
    unsafe { elf::redirect(&targets) }
}

/// A number that changes whenever a library has been unloaded.
#[inline]
pub fn unloads() -> u64 {
    UNLOADS.load(SeqCst)
}

unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the real function was stored before this one was installed.
    let outcome = unsafe { mem::transmute::<usize, Dlclose>(DLCLOSE.load(SeqCst))(handle) };
    // Most calls only drop a reference. The low half of our number counts the times that we could not ask.
    match fork::unless_forking(elf::unload_count) {
        Some(count) => UNLOADS.fetch_max(count << 32, SeqCst),
        None => UNLOADS.fetch_add(1, SeqCst),
    };
    outcome
}
