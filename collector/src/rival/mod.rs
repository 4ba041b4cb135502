//! Sharing CUPTI, which serves one profiler at a time.
//!
//! torch.profiler takes it by registering its own clock and buffer callbacks. Its first records would
//! then land in a buffer of ours, which it throws away. So we have those two calls of its come to us
//! first, and step aside. Any other profiler is noticed only afterwards.

mod imports;
mod kineto;

use crate::cuda::cupti::Cupti;
use crate::marks::this_thread;
use crate::worker::Worker;
use crate::{buffers, clock, messages, recorder};
use cupti_sys::*;
use cuwake_format::ThreadId;
use kineto::Kineto;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

/// How long torch.profiler may take from its first call into CUPTI until it counts as running.
const STARTING: Duration = Duration::from_millis(500);

/// Another profiler that has taken CUPTI.
pub struct Rival {
    since: Instant,
    thread: ThreadId,
}

/// torch.profiler is set to call `cuptiFinalize` some time after it stops. Nobody else may be in CUPTI then.
static FINALIZES: AtomicBool = AtomicBool::new(false);

impl Rival {
    pub fn from_now() -> Self {
        Self { since: Instant::now(), thread: this_thread() }
    }

    /// One that was there before us. For one of the program's threads.
    pub fn present(cupti: &Cupti) -> Option<Self> {
        read_environment();
        let is_running = Kineto::find().is_some_and(|kineto| kineto.is_running() == Some(true));
        (is_running || clock::is_replaced(cupti.now())).then(Self::from_now)
    }

    /// Only torch.profiler can be asked.
    pub fn has_left(&self) -> bool {
        let is_past_start = self.thread == this_thread() || self.since.elapsed() > STARTING;
        !FINALIZES.load(SeqCst)
            && is_past_start
            && Kineto::found().is_some_and(|kineto| kineto.is_running() == Some(false))
    }
}

fn read_environment() {
    let finalizes = env::var_os("TEARDOWN_CUPTI").is_some_and(|value| value == "1");
    FINALIZES.fetch_or(finalizes, SeqCst);
}

static CUPTI: OnceLock<&Cupti> = OnceLock::new();

/// Has torch.profiler tell us before it starts. A Python program may import PyTorch at any time, and
/// looking for it can wait on the loader, so that has a thread of its own.
pub fn watch(cupti: &'static Cupti) {
    CUPTI.get_or_init(|| cupti);
    let hook = move || {
        Kineto::find().map(|kineto| {
            kineto.redirect(cupti, c"cuptiActivityRegisterTimestampCallback", on_new_clock as _);
            kineto.redirect(cupti, c"cuptiActivityRegisterCallbacks", on_new_callbacks as _);
        })
    };
    // SAFETY: the symbol is only looked up.
    let is_python =
        || !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"Py_IsInitialized".as_ptr()) }.is_null();
    if hook().is_none() && is_python() {
        _ = Worker::spawn("cuwake-watch", move || {
            thread::sleep(Duration::from_secs(1));
            while hook().is_none() {
                thread::sleep(Duration::from_secs(1));
            }
        });
    }
}

fn step_aside() {
    messages::contain_panic(|| {
        read_environment();
        recorder::running()?.ok()?.windows().ok().map(|mut windows| windows.step_aside())
    });
}

extern "C" fn on_new_clock(clock: CUpti_TimestampCallbackFunc) -> CUptiResult {
    step_aside();
    let outcome = CUPTI.get().map(|cupti| cupti.register_clock(clock));
    outcome.map_or(CUPTI_ERROR_UNKNOWN, Cupti::code_of)
}

extern "C" fn on_new_callbacks(
    lend: CUpti_BuffersCallbackRequestFunc,
    take_back: CUpti_BuffersCallbackCompleteFunc,
) -> CUptiResult {
    step_aside();
    let Some(cupti) = CUPTI.get() else { return CUPTI_ERROR_UNKNOWN };
    let outcome = cupti.register_buffer_callbacks(lend, take_back);
    messages::contain_panic(|| {
        // CUPTI 12 goes on tracing kernels, so another thread may have borrowed a buffer meanwhile.
        if recorder::running()?.is_ok() && buffers::oldest_lent_before(u64::MAX).is_some() {
            buffers::orphan_lent();
            _ = cupti.flush_forced();
        }
        Some(())
    });
    Cupti::code_of(outcome)
}
