//! Thread ids and states, signal masks and locks.

use cuwake_format::ThreadId;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::time::ClockId;
use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;
use std::{io, thread};

/// With a millisecond between attempts, this is about five seconds.
const LOCK_ATTEMPTS: u64 = 5000;

thread_local! {
    /// Every range needs the id, and asking the kernel for it takes a system call.
    static ID: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

/// The kernel's id of the calling thread.
pub fn current_id() -> ThreadId {
    let id = ID.get().unwrap_or_else(|| ThreadId(nix::unistd::gettid().as_raw().cast_unsigned()));
    ID.set(Some(id));
    id
}

/// Whether a thread sleeps in the kernel.
pub enum Blocking {
    No,
    OnFutex(usize),
    Otherwise,
}

/// `None` if the thread has ended, or if the kernel does not tell, as gVisor does not.
pub fn blocking_of(thread: ThreadId) -> Option<Blocking> {
    let mut bytes = [0; 256];
    let length =
        File::open(format!("/proc/self/task/{thread}/syscall")).ok()?.read(&mut bytes).ok()?;
    let mut words = str::from_utf8(&bytes[..length]).ok()?.split_whitespace();
    Some(match words.next()? {
        "running" => Blocking::No,
        number if number.parse() == Ok(libc::SYS_futex) => {
            Blocking::OnFutex(usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?)
        }
        _ => Blocking::Otherwise,
    })
}

/// How long the calling thread has run.
pub fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Into::into).unwrap_or_default()
}

/// A forked child must call this, because its thread has a new id.
pub fn forget_id() {
    ID.set(None);
}

/// Starts a thread that receives none of the program's signals. A new thread inherits the signal mask, so no
/// signal can reach it even for a moment.
pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    // Without a size, std would read the environment, which the program may be changing.
    let builder = thread::Builder::new().name(name.into()).stack_size(2 << 20);
    let previous = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let handle = builder.spawn(body);
    _ = previous.thread_set_mask();
    handle
}

/// Whether the calling thread has any signal blocked. It is safe to call in a signal handler.
pub fn has_blocked_signals() -> bool {
    // `SigSet` cannot be asked about real-time signals.
    SigSet::thread_get_mask().is_ok_and(|blocked| {
        // SAFETY: the set is initialised, and is only read.
        (1..libc::SIGRTMAX()).any(|it| unsafe { libc::sigismember(blocked.as_ref(), it) } == 1)
    })
}

/// Ignores poisoning, since the panic that caused it has been reported and must not lead to another.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes a lock that is normally held only briefly. It gives up if the holder is stuck in CUDA, did not survive
/// a fork, or is this very thread, interrupted by a signal.
pub fn lock_with_timeout<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    // The timeout is counted in attempts, because the process may be suspended in between.
    (0..LOCK_ATTEMPTS).find_map(|attempt| match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => {
            thread::sleep(Duration::from_micros(attempt.min(1000)));
            None
        }
    })
}

/// Lets threads wait, with a timeout, until something has happened.
///
/// This is not a channel because the program's threads wait on it while they exit or report a panic, and a
/// blocking channel operation needs thread-local state that may be gone by then.
#[derive(Default)]
pub struct Latch {
    is_set: Mutex<bool>,
    changed: std::sync::Condvar,
}

impl Latch {
    pub fn set(&self) {
        *lock(&self.is_set) = true;
        self.changed.notify_all();
    }

    /// Returns whether it was set in time.
    pub fn wait(&self, timeout: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.is_set), timeout, |it| !*it);
        waited.is_ok_and(|(is_set, _)| *is_set)
    }
}
