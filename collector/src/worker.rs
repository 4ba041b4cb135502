//! The collector's threads, and waits that have a limit.

use crate::messages;
use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, Thread};
use std::time::Duration;

/// About five seconds.
const LOCK_ATTEMPTS: u64 = 5000;

/// A thread that takes none of the program's signals, and that nobody has to wait for without limit.
pub struct Worker {
    pub thread: Thread,
    finished: Arc<(Mutex<bool>, Condvar)>,
}

impl Worker {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let finished = Arc::new((Mutex::new(false), Condvar::new()));
        let shared = Arc::clone(&finished);
        let body = move || {
            messages::contain_panic(work);
            *shared.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
            shared.1.notify_all();
        };
        // Without a size, std would read the environment, which the program may be changing.
        let builder = thread::Builder::new().name(name.into()).stack_size(2 << 20);
        let handle = with_signals_blocked(|| builder.spawn(body))?;
        Ok(Self { thread: handle.thread().clone(), finished })
    }

    pub fn is_finished(&self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Returns whether the thread has finished.
    pub fn wait(&self, limit: Duration) -> bool {
        let (finished, changed) = &*self.finished;
        let finished = finished.lock().unwrap_or_else(PoisonError::into_inner);
        changed
            .wait_timeout_while(finished, limit, |finished| !*finished)
            .is_ok_and(|(finished, _)| *finished)
    }
}

/// Takes a lock that is held only briefly, unless its holder is stuck in CUDA, did not survive a
/// fork, or is this very thread, interrupted by a signal.
pub fn lock_in_time<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    // Counted in attempts, as the process may be suspended meanwhile.
    (0..LOCK_ATTEMPTS).find_map(|attempt| match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => {
            thread::sleep(Duration::from_micros(attempt.min(1000)));
            None
        }
    })
}

/// A new thread inherits the mask, so no signal can reach it even for a moment.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `all` and `pthread_sigmask` fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let outcome = work();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    outcome
}
