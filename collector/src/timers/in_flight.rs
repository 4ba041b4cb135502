//! The timers whose streams have yet to reach their stops, and the thread that watches them.

use super::Started;
use super::anchor::{Anchor, Probe};
use crate::cuda::contexts::{Cuda, Stream};
use crate::error::{Result, unavailable};
use crate::messages::contain_panic;
use crate::owner::{self, FinishedTimer};
use crate::worker::{Worker, lock_in_time};
use crossbeam_queue::SegQueue;
use foldhash::HashMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

const POLL_PERIOD: Duration = Duration::from_millis(1);
const EXIT_LIMIT: Duration = Duration::from_millis(200);

pub struct Stopped {
    pub(super) started: Started,
    pub name: String,
    pub delay_name: Option<String>,
    /// The last time at which the stream is known not to have reached the stop.
    pub not_reached_at: Instant,
}

#[derive(Default)]
struct Watched {
    /// A stream reaches its stops in order, so only the first of each is asked about.
    by_stream: HashMap<(u64, Stream, Option<ThreadId>), VecDeque<Stopped>>,
    probes: HashMap<u64, Probe>,
}

/// Stopping a timer takes no lock that is held across a CUDA call.
static NEW: SegQueue<Stopped> = SegQueue::new();
static WATCHED: LazyLock<Mutex<Watched>> = LazyLock::new(Mutex::default);
static THREAD: OnceLock<Worker> = OnceLock::new();
/// The process that has the thread, or 0.
static PID: AtomicU32 = AtomicU32::new(0);
static IS_IDLE: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);

/// CUDA must have started, so that our exit handler runs before the driver shuts down.
pub fn start_collecting() -> Result<()> {
    if PID.load(SeqCst) == 0 && PID.compare_exchange(0, std::process::id(), SeqCst, SeqCst).is_ok()
    {
        let worker = Worker::spawn("cuwake-timers", watch).inspect_err(|_| PID.store(0, SeqCst));
        _ = THREAD.set(worker.map_err(unavailable)?);
        // SAFETY: the handler stays valid, as this library is never unloaded.
        unsafe { libc::atexit(on_exit) };
        owner::get().before_exit(on_exit);
        wake();
    }
    Ok(())
}

pub fn are_in_use() -> bool {
    THREAD.get().is_some()
}

pub fn add(timer: Stopped) {
    NEW.push(timer);
    if IS_IDLE.swap(false, SeqCst) {
        wake();
    }
}

/// Records the timers that have finished.
pub fn collect() {
    if let Some(mut watched) = watched().filter(|_| !EXITING.load(SeqCst)) {
        watched.collect();
    }
}

/// When this returns, no more CUDA calls are made for them.
pub fn forget_cancelled() {
    if let Some(mut watched) = watched() {
        watched.by_stream.retain(|_, timers| {
            timers.retain(|timer| !timer.started.is_cancelled());
            !timers.is_empty()
        });
    }
}

/// `None` in a forked child, which cannot use CUDA.
fn watched() -> Option<MutexGuard<'static, Watched>> {
    let mut watched =
        (PID.load(SeqCst) == std::process::id()).then(|| lock_in_time(&WATCHED))??;
    for timer in
        (0..NEW.len()).map_while(|_| NEW.pop()).filter(|timer| !timer.started.is_cancelled())
    {
        let Started { events, stream, only_on, .. } = &timer.started;
        watched
            .by_stream
            .entry((events.context_id, *stream, *only_on))
            .or_default()
            .push_back(timer);
    }
    Some(watched)
}

fn wake() {
    THREAD.get().inspect(|worker| worker.thread.unpark());
}

fn watch() {
    loop {
        let is_last = EXITING.load(SeqCst);
        let is_idle = watched().is_some_and(|mut watched| {
            watched.collect();
            // Under the lock, so that no reader takes a new timer over unseen.
            IS_IDLE.store(watched.by_stream.is_empty(), SeqCst);
            watched.by_stream.is_empty() && NEW.is_empty()
        });
        if is_last {
            return;
        }
        if is_idle { thread::park() } else { thread::park_timeout(POLL_PERIOD) }
    }
}

extern "C" fn on_exit() {
    contain_panic(|| {
        if let Some(worker) = THREAD.get().filter(|_| PID.load(SeqCst) == std::process::id()) {
            EXITING.store(true, SeqCst);
            wake();
            worker.wait(EXIT_LIMIT);
        }
    });
}

impl Watched {
    fn collect(&mut self) {
        let Self { by_stream, probes } = self;
        let Some(cuda) = (!by_stream.is_empty()).then(Cuda::get).and_then(Result::ok) else {
            return;
        };
        by_stream.retain(|_, timers| {
            let outcome = cuda.beside_captures(|| collect_stream(cuda, timers, probes)).flatten();
            if let Err(error) = outcome {
                tracing::warn!("{} timers are lost: {error}", timers.len());
                timers.drain(..).for_each(|timer| timer.started.results.add_failure(&timer.name));
            }
            !timers.is_empty()
        });
    }
}

fn collect_stream(
    cuda: &Cuda,
    timers: &mut VecDeque<Stopped>,
    probes: &mut HashMap<u64, Probe>,
) -> Result<()> {
    let Some(first) = timers.front() else { return Ok(()) };
    first.started.events.check_alive(cuda)?;
    let (context, context_id) = (first.started.events.context, first.started.events.context_id);
    cuda.within(context, || {
        let mut reached = Vec::new();
        let mut not_reached_at = None;
        for timer in timers.iter_mut() {
            let asked_at = Instant::now();
            // What had not reached one stop had not reached those behind it.
            timer.not_reached_at =
                not_reached_at.map_or(timer.not_reached_at, |time| timer.not_reached_at.max(time));
            not_reached_at = Some(timer.not_reached_at);
            if !cuda.is_reached(timer.started.events.stop)? {
                timer.not_reached_at = asked_at;
                break;
            }
            reached.push(Anchor {
                event: timer.started.events.stop,
                between: [timer.not_reached_at, Instant::now()],
            });
        }

        let wants_delay = timers.iter().take(reached.len()).any(|timer| timer.delay_name.is_some());
        let probed = match probes.entry(context_id) {
            _ if !wants_delay => None,
            Entry::Occupied(probe) => probe.get().anchor(cuda)?,
            Entry::Vacant(place) => place.insert(Probe::new(cuda)?).anchor(cuda)?,
        };
        for own in reached {
            timers.front().map_or(Ok(()), |timer| record(cuda, timer, own, probed))?;
            timers.pop_front();
        }
        Ok(())
    })
}

fn record(cuda: &Cuda, timer: &Stopped, own: Anchor, probed: Option<Anchor>) -> Result<()> {
    let Stopped { started, name, delay_name, .. } = timer;
    let elapsed = cuda.elapsed(started.events.start, started.events.stop)?;
    let [mut shortest, mut longest] = own.bounds(started.created, elapsed);
    if let Some(probed) = probed {
        let [from, to] =
            probed.bounds(started.created, cuda.elapsed(started.events.start, probed.event)?);
        (shortest, longest) = (shortest.clamp(from, to), longest.clamp(from, to));
    }
    if !started.is_cancelled() {
        started.results.add(name, elapsed);
        delay_name.as_ref().inspect(|name| started.results.add(name, (shortest + longest) / 2));
        owner::get().add_timer(FinishedTimer {
            created: started.position,
            name,
            delay_name: delay_name.as_deref(),
            elapsed_ns: elapsed.as_nanos() as u64,
            delay_bounds_ns: [shortest, longest].map(|bound| bound.as_nanos() as u64),
        });
    }
    Ok(())
}
