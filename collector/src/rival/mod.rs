//! Sharing CUPTI, which serves one profiler at a time.
//!
//! Another takes it by registering its own clock and buffer callbacks. It would then get a buffer of
//! ours: torch.profiler throws that away with its first records, and others free it. So we have those
//! two calls come to us first, and step aside. Where that fails, we notice only afterwards. A subscription
//! that we hold is handed over in the same way.

mod kineto;
mod linking;

use crate::cuda::cupti::{Cupti, CuptiError};
use crate::cuda::loaded::LoadedFiles;
use crate::marks::this_thread;
use crate::{buffers, clock, messages, recorder};
use cupti_sys::*;
use cuwake_format::ThreadId;
use kineto::Kineto;
use libloading::os::unix::Library;
use std::env;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long torch.profiler may take from its first call into CUPTI until it counts as running.
const STARTING: Duration = Duration::from_secs(1);

/// Another profiler that has taken CUPTI.
pub struct Rival {
    since: Instant,
    /// The thread that started it, and so knows when that is done.
    thread: Option<ThreadId>,
    /// Only torch.profiler can be asked whether it has stopped.
    kineto: Option<&'static Kineto>,
}

/// torch.profiler is set to call `cuptiFinalize` some time after it stops. Nobody else may be in CUPTI then.
static FINALIZES: AtomicBool = AtomicBool::new(false);

impl Rival {
    /// One that was there before us. For one of the program's threads.
    pub fn present(cupti: &Cupti) -> Option<Self> {
        let kineto = Kineto::find();
        let is_running = kineto.is_some_and(|kineto| kineto.is_running() == Some(true));
        (is_running || clock::is_replaced(cupti.now())).then(|| Self::on_this_thread(kineto))
    }

    pub fn unannounced() -> Self {
        Self { since: Instant::now(), thread: None, kineto: None }
    }

    fn on_this_thread(kineto: Option<&'static Kineto>) -> Self {
        let finalizes = env::var_os("TEARDOWN_CUPTI").is_some_and(|value| value == "1");
        FINALIZES.fetch_or(finalizes, SeqCst);
        Self { since: Instant::now(), thread: Some(this_thread()), kineto }
    }

    pub fn has_left(&self) -> bool {
        let is_past_start = self.thread == Some(this_thread()) || self.since.elapsed() > STARTING;
        !FINALIZES.load(SeqCst)
            && is_past_start
            && self.kineto.is_some_and(|kineto| kineto.is_running() == Some(false))
    }
}

static CUPTI: OnceLock<&Cupti> = OnceLock::new();

/// Has other profilers tell us before they start: PyTorch if it is loaded, and all that look for those
/// functions from now on.
pub fn watch(cupti: &'static Cupti) {
    CUPTI.get_or_init(|| cupti);
    let hooks: [(&CStr, *const c_void); 2] = [
        (c"cuptiActivityRegisterTimestampCallback", on_new_clock as _),
        (c"cuptiActivityRegisterCallbacks", on_new_callbacks as _),
    ];
    hook(hooks, cupti.registering_functions(), Kineto::find().map(Kineto::handle).as_slice());
}

/// Has them tell us before they subscribe, whichever library they are in. Returns whether they will.
pub fn watch_subscribers(cupti: &'static Cupti) -> bool {
    CUPTI.get_or_init(|| cupti);
    let hooks: [(&CStr, *const c_void); 2] = [
        (c"cuptiSubscribe", on_new_subscriber as _),
        (c"cuptiSubscribe_v2", on_new_subscriber_with_options as _),
    ];
    let loaded = LoadedFiles::of_this_process();
    // SAFETY: only the program and libraries that are loaded already are opened, so none of their code runs.
    let open = |path| unsafe { Library::open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    let paths = loaded.libraries().map(Some).chain([None]);
    let handles = Vec::from_iter(paths.filter_map(open).map(Library::into_raw));
    let is_hooked = hook(hooks, cupti.subscribing_functions(), &handles);
    // SAFETY: each handle is the loader's, and is closed once.
    handles.into_iter().for_each(|handle| drop(unsafe { Library::from_raw(handle) }));
    is_hooked
}

/// In these libraries, and for all that look for the functions from now on. Returns whether that has worked.
fn hook(
    hooks: [(&CStr, *const c_void); 2],
    functions: [Option<*const c_void>; 2],
    libraries: &[*mut c_void],
) -> bool {
    let mut has_worked = true;
    for ((name, hook), function) in hooks.into_iter().zip(functions) {
        let Some(function) = function else { continue };
        // SAFETY: the handles are the loader's, each hook has its function's type, and this library is never unloaded.
        let outcome = unsafe {
            // A library may use another copy of CUPTI than we do.
            let mut users = libraries
                .iter()
                .filter(|&&it| libc::dlsym(it, name.as_ptr()).cast_const() == function);
            let imports = users.try_for_each(|&it| linking::redirect_import(it, name, hook));
            linking::redirect_export(function, hook).and(imports)
        };
        has_worked &=
            outcome.inspect_err(|error| tracing::warn!("cannot hook {name:?}: {error}")).is_ok();
    }
    has_worked
}

/// `callback` is one of the rival's functions.
fn step_aside(callback: Option<*const c_void>) {
    messages::contain_panic(|| {
        let recorder = recorder::running()?.ok()?;
        let rival = Rival::on_this_thread(callback.and_then(Kineto::holding));
        recorder.windows().ok().map(|mut windows| windows.step_aside(rival))
    });
}

extern "C" fn on_new_clock(clock: CUpti_TimestampCallbackFunc) -> CUptiResult {
    step_aside(clock.map(|clock| clock as _));
    let outcome = CUPTI.get().map(|cupti| cupti.register_clock(clock));
    outcome.map_or(CUPTI_ERROR_UNKNOWN, Cupti::code_of)
}

extern "C" fn on_new_callbacks(
    lend: CUpti_BuffersCallbackRequestFunc,
    take_back: CUpti_BuffersCallbackCompleteFunc,
) -> CUptiResult {
    step_aside(lend.map(|lend| lend as _));
    let Some(cupti) = CUPTI.get() else { return CUPTI_ERROR_UNKNOWN };
    let outcome = cupti.register_buffer_callbacks(lend, take_back);
    messages::contain_panic(|| {
        // CUPTI 12 goes on tracing kernels, so another thread may have borrowed a buffer meanwhile.
        if recorder::running()?.is_ok() && buffers::oldest_lent_before(u64::MAX).is_some() {
            buffers::orphan_lent();
            buffers::flush_in_time(cupti, buffers::force_flush);
        }
        Some(())
    });
    Cupti::code_of(outcome)
}

unsafe extern "C" fn on_new_subscriber(
    handle: *mut CUpti_SubscriberHandle,
    callback: CUpti_CallbackFunc,
    data: *mut c_void,
) -> CUptiResult {
    // SAFETY: the arguments are the caller's own.
    hand_over_subscription(|cupti| unsafe {
        cupti.pass_on_subscription(handle, callback, data, None)
    })
}

unsafe extern "C" fn on_new_subscriber_with_options(
    handle: *mut CUpti_SubscriberHandle,
    callback: CUpti_CallbackFunc,
    data: *mut c_void,
    options: *mut CUpti_SubscriberParams,
) -> CUptiResult {
    // SAFETY: the arguments are the caller's own.
    hand_over_subscription(|cupti| unsafe {
        cupti.pass_on_subscription(handle, callback, data, Some(options))
    })
}

/// Without it, torch.profiler would get no GPU events.
fn hand_over_subscription(subscribe: impl FnOnce(&Cupti) -> Result<(), CuptiError>) -> CUptiResult {
    messages::contain_panic(|| {
        recorder::running()?.ok()?.windows().ok().map(|mut it| it.give_up_subscription())
    });
    CUPTI.get().map_or(CUPTI_ERROR_UNKNOWN, |cupti| Cupti::code_of(subscribe(cupti)))
}
