//! Plays the script: moves the clock, fires callbacks, and fills buffers with what is enabled.

use crate::script::{Action, Script, is_call};
use cupti_sys::*;
use raw_recording::{Record, Recording};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, fs, ptr, thread};

pub static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let path = env::var_os("STAND_IN_RECORDING").expect("STAND_IN_RECORDING is set");
    Script::new(Recording::read(path.as_ref()).expect("a readable recording"))
});

static UNREAD_BUFFERS: AtomicIsize = AtomicIsize::new(0);
static FLOODING: AtomicBool = AtomicBool::new(false);

pub fn option(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|value| value.parse().expect("a number"))
}

#[derive(Default)]
pub struct State {
    pub now: u64,
    pub kinds: BTreeSet<CUpti_ActivityKind>,
    pub allowed_calls: BTreeSet<(CUpti_ActivityKind, u32)>,
    pub nvtx_hooked: bool,
    pub request: CUpti_BuffersCallbackRequestFunc,
    pub complete: CUpti_BuffersCallbackCompleteFunc,
    pub dropped: usize,
    pub subscriber: CUpti_CallbackFunc,
    pub user_data: usize,
    /// An id of `None` stands for the whole domain.
    pub callbacks: BTreeSet<(CUpti_CallbackDomain, Option<u32>)>,
    buffer: Option<(&'static mut [u8], usize)>,
}

/// As in CUPTI, the buffer callbacks run under this lock.
pub fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> =
        LazyLock::new(|| Mutex::new(State { now: SCRIPT.start, ..State::default() }));
    STATE.lock().unwrap()
}

impl State {
    fn is_enabled(&self, record: &Record) -> bool {
        let (kind, on) = (record.kind(), self.kinds.contains(&record.kind()));
        match kind {
            CUPTI_ACTIVITY_KIND_MARKER
            | CUPTI_ACTIVITY_KIND_MARKER_DATA
            | CUPTI_ACTIVITY_KIND_NAME => on && self.nvtx_hooked,
            _ if is_call(kind) => on || self.allowed_calls.contains(&(kind, as_call(record).cbid)),
            _ => on,
        }
    }

    fn append(&mut self, record: &[u8]) {
        if self.buffer.as_ref().is_some_and(|(buffer, filled)| filled + record.len() > buffer.len())
        {
            self.complete_buffer();
        }
        let (buffer, filled) = self.buffer.get_or_insert_with(|| {
            let (mut start, mut size, mut max_records) = (ptr::null_mut(), 0, 0);
            // SAFETY: the callback lends `size` bytes at `start` until we complete them.
            unsafe {
                self.request.expect("registered buffer callbacks")(
                    &mut start,
                    &mut size,
                    &mut max_records,
                );
                assert!(
                    !start.is_null() && start.addr() % 8 == 0,
                    "a request is answered with an aligned buffer"
                );
                (std::slice::from_raw_parts_mut(start, size), 0)
            }
        });
        buffer[*filled..][..record.len()].copy_from_slice(record);
        *filled += record.len();
    }

    pub fn complete_buffer(&mut self) {
        if let Some((buffer, filled)) = self.buffer.take() {
            UNREAD_BUFFERS.fetch_add(1, SeqCst);
            // SAFETY: this gives back the buffer that was lent.
            unsafe {
                self.complete.unwrap()(
                    ptr::null_mut(),
                    0,
                    buffer.as_mut_ptr(),
                    buffer.len(),
                    filled,
                )
            };
        }
    }
}

fn as_call(record: &Record) -> CUpti_ActivityAPI {
    // SAFETY: any bytes make a valid record struct.
    unsafe { read_record(record.bytes()) }
}

pub extern "C" fn play() {
    FLOODING.store(option("STAND_IN_FLOOD").is_some(), SeqCst);
    let mut paced = !FLOODING.load(SeqCst);
    for round in 0..option("STAND_IN_REPEAT").unwrap_or(1) {
        for step in &SCRIPT.steps {
            let Some(record) = SCRIPT.record(step.record, round as u32) else { continue };
            let mut state = state();
            state.now = step.time + round * SCRIPT.length;
            if step.action == Action::Produce && state.is_enabled(&record) {
                state.append(record.bytes());
            }
            if is_call(record.kind()) {
                fire_callback(state, &as_call(&record), step.action);
            } else {
                drop(state);
            }
            paced = paced && wait_until_unread(8);
        }
        state().now = SCRIPT.start + (round + 1) * SCRIPT.length;
    }
    // On a busy machine, a backlog could outlast the time that the collector allows itself at exit.
    _ = paced && wait_until_unread(0);
    option("STAND_IN_NEW_CLOCK").inspect(|&time| state().now = time);
    state().dropped = option("STAND_IN_DROPPED").unwrap_or(0) as usize;
    FLOODING.store(false, SeqCst);
}

/// The subscriber runs without the lock, as it may call CUPTI.
fn fire_callback(state: MutexGuard<State>, call: &CUpti_ActivityAPI, action: Action) {
    let domain = if call.kind == CUPTI_ACTIVITY_KIND_RUNTIME {
        CUPTI_CB_DOMAIN_RUNTIME_API
    } else {
        CUPTI_CB_DOMAIN_DRIVER_API
    };
    let is_wanted =
        [None, Some(call.cbid)].iter().any(|&id| state.callbacks.contains(&(domain, id)));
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

pub fn buffer_was_read() {
    UNREAD_BUFFERS.fetch_sub(1, SeqCst);
    while FLOODING.load(SeqCst) && fs::read("/proc/thread-self/comm").unwrap() == b"cuwake-drain\n"
    {
        thread::sleep(Duration::from_millis(5));
    }
}
