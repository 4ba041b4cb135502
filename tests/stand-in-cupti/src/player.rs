//! Plays the script: moves the clock, fires callbacks, and fills buffers with what is enabled.

use crate::arguments::{self, DriverCall};
use crate::buffers::{Buffers, Running};
use crate::script::{Action, Script, is_call};
use cupti_sys::*;
use raw_recording::{Record, Recording};
use std::collections::BTreeSet;
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, fs, ptr, thread};

pub static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let path = env::var_os("STAND_IN_RECORDING").expect("STAND_IN_RECORDING is set");
    Script::new(
        Recording::read(path.as_ref()).expect("a readable recording"),
        option("STAND_IN_SLOWER_FROM"),
    )
});

static UNREAD_BUFFERS: AtomicIsize = AtomicIsize::new(0);
static IS_READER_SLOW: LazyLock<bool> = LazyLock::new(|| option("STAND_IN_SLOW_READER").is_some());
static FLOODING: AtomicBool = AtomicBool::new(false);

pub fn option(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|value| value.parse().expect("a number"))
}

#[derive(Default)]
pub struct State {
    /// On the recording's clock.
    pub time: u64,
    pub kinds: BTreeSet<CUpti_ActivityKind>,
    pub allowed_calls: BTreeSet<(CUpti_ActivityKind, u32)>,
    /// Before 13.3, only if it was begun before CUDA started, and the calls' kinds were never switched off.
    pub heeds_allow_list: bool,
    pub nvtx_hooked: bool,
    pub times_events: bool,
    pub buffers: Buffers,
    pub clock: CUpti_TimestampCallbackFunc,
    pub subscriber: CUpti_CallbackFunc,
    pub user_data: usize,
    pub callbacks: BTreeSet<(CUpti_CallbackDomain, u32)>,
}

/// As in CUPTI, the buffer callbacks run under this lock.
pub fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> =
        LazyLock::new(|| Mutex::new(State { time: SCRIPT.start, ..State::default() }));
    STATE.lock().unwrap()
}

impl State {
    fn is_enabled(&self, record: &Record) -> bool {
        let (kind, on) = (record.kind(), self.kinds.contains(&record.kind()));
        match kind {
            CUPTI_ACTIVITY_KIND_MARKER
            | CUPTI_ACTIVITY_KIND_MARKER_DATA
            | CUPTI_ACTIVITY_KIND_NAME => on && self.nvtx_hooked,
            _ if is_call(kind) => {
                on || self.heeds_allow_list
                    && self.allowed_calls.contains(&(kind, as_call(record).cbid))
            }
            _ => on,
        }
    }

    pub fn produce(&mut self, record: &Record, running: Option<Running>) {
        if self.is_enabled(record) {
            self.buffers.append(record.bytes(), running);
        }
    }

    pub fn now(&self) -> u64 {
        static IS_LIVE: LazyLock<bool> = LazyLock::new(|| option("STAND_IN_LIVE").is_some());
        if *IS_LIVE { UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64 } else { self.time }
    }
}

fn as_call(record: &Record) -> CUpti_ActivityAPI {
    // SAFETY: any bytes make a valid record struct.
    unsafe { read_record(record.bytes()) }
}

/// Each play goes on where the last one ended. Unless CUPTI takes NVTX itself, the recording's markers
/// are handed to `annotate`, which makes NVTX calls of them.
pub extern "C" fn play(annotate: Option<extern "C" fn(u32, u32, *const c_char, *const c_char)>) {
    static ROUNDS: AtomicU64 = AtomicU64::new(0);
    FLOODING.store(option("STAND_IN_FLOOD").is_some(), SeqCst);
    let mut paced = !FLOODING.load(SeqCst) && !*IS_READER_SLOW;
    let in_real_time = option("STAND_IN_REAL_TIME").map(|_| Instant::now());
    for _ in 0..option("STAND_IN_REPEAT").unwrap_or(1) {
        let round = ROUNDS.fetch_add(1, SeqCst);
        for step in &SCRIPT.steps {
            let Some(record) = SCRIPT.record(step.record, round as u32) else { continue };
            if let Some(since) = in_real_time {
                let due = Duration::from_nanos(
                    step.time.saturating_sub(SCRIPT.start) + round * SCRIPT.length,
                );
                std::thread::sleep(due.saturating_sub(since.elapsed()));
            }
            let mut state = state();
            state.time = SCRIPT.time(step.time, round);
            if step.action == Action::Produce {
                state.produce(&record, None);
            }
            if is_call(record.kind()) {
                fire_callback(state, &as_call(&record), step.action);
            } else if let Some(call) = arguments::call_behind(&record) {
                fire_with_arguments(state, call);
            } else {
                let annotate = annotate
                    .filter(|_| record.kind() == CUPTI_ACTIVITY_KIND_MARKER && !state.nvtx_hooked);
                drop(state);
                if let Some(annotate) = annotate {
                    // SAFETY: any bytes make a valid record struct.
                    let marker: CUpti_ActivityMarker2 = unsafe { read_record(record.bytes()) };
                    annotate(marker.flags, marker.id, marker.name, marker.domain);
                }
            }
            paced = paced && wait_until_unread(8);
        }
        state().time = SCRIPT.time(SCRIPT.start, round + 1);
    }
    // On a busy machine, a backlog could outlast the time that the collector allows itself at exit.
    _ = paced && wait_until_unread(0);

    state().buffers.dropped += option("STAND_IN_DROPPED").unwrap_or(0) as usize;
    FLOODING.store(false, SeqCst);
}

/// The subscriber runs without the lock, as it may call CUPTI.
fn fire_callback(state: MutexGuard<State>, call: &CUpti_ActivityAPI, action: Action) {
    let domain = if call.kind == CUPTI_ACTIVITY_KIND_RUNTIME {
        CUPTI_CB_DOMAIN_RUNTIME_API
    } else {
        CUPTI_CB_DOMAIN_DRIVER_API
    };
    let is_wanted = state.callbacks.contains(&(domain, call.cbid));
    let Some(subscriber) = state.subscriber.filter(|_| is_wanted) else { return };
    let user_data = ptr::with_exposed_provenance_mut(state.user_data);
    drop(state);

    let (mut return_value, mut correlation_data) = (call.returnValue, 0);
    let data = CUpti_CallbackData {
        callbackSite: if action == Action::EnterCall { CUPTI_API_ENTER } else { CUPTI_API_EXIT },
        functionName: crate::call_name(domain, call.cbid).map_or(ptr::null(), |name| name.as_ptr()),
        // Recordings hold no arguments.
        functionParams: ptr::null(),
        functionReturnValue: (&raw mut return_value).cast(),
        symbolName: ptr::null(),
        context: ptr::null_mut(),
        contextUid: 0,
        correlationData: &mut correlation_data,
        correlationId: call.correlationId,
    };
    // SAFETY: the data outlives the callback.
    unsafe { subscriber(user_data, domain, call.cbid, (&raw const data).cast()) };
}

fn fire_with_arguments(state: MutexGuard<State>, mut call: DriverCall) {
    let is_named = |id: &u32| {
        crate::call_name(CUPTI_CB_DOMAIN_DRIVER_API, *id)
            .is_some_and(|it| it.as_bytes() == call.name.as_bytes())
    };
    let wanted = state
        .callbacks
        .iter()
        .filter(|it| it.0 == CUPTI_CB_DOMAIN_DRIVER_API)
        .map(|it| it.1)
        .find(is_named);
    let Some((subscriber, id)) = state.subscriber.zip(wanted) else { return };
    let user_data = ptr::with_exposed_provenance_mut(state.user_data);
    drop(state);
    for site in [CUPTI_API_ENTER, CUPTI_API_EXIT] {
        let data = call.data(site);
        // SAFETY: the data outlives the callback.
        unsafe { subscriber(user_data, CUPTI_CB_DOMAIN_DRIVER_API, id, (&raw const data).cast()) };
    }
}

/// A replay is far faster than the program was, so it lets the collector keep up. Returns false if
/// nobody reads the buffers any more.
fn wait_until_unread(buffers: isize) -> bool {
    let mut since = None;
    while UNREAD_BUFFERS.load(SeqCst) > buffers {
        if since.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(10) {
            return false;
        }
        thread::sleep(Duration::from_micros(200));
    }
    true
}

pub fn buffer_was_completed() {
    UNREAD_BUFFERS.fetch_add(1, SeqCst);
}

pub fn buffer_was_read() {
    UNREAD_BUFFERS.fetch_sub(1, SeqCst);
    if *IS_READER_SLOW {
        thread::sleep(Duration::from_millis(400));
    }
    while FLOODING.load(SeqCst) && fs::read("/proc/thread-self/comm").unwrap() == b"cuwake-drain\n"
    {
        thread::sleep(Duration::from_millis(5));
    }
}
