//! The life of a recording: attach to CUPTI, open the window, flush on a timer, close at exit.
//!
//! No lock is held while starting. The driver and NVTX call in on any thread, perhaps inside the
//! loader's lock, so waiting for one another could deadlock.

use crate::cuda::calls::Calls;
use crate::cuda::cupti::Cupti;
use crate::cuda::driver::Driver;
use crate::cuda::loaded::LoadedFiles;
use crate::cuda::locate::load_cupti;
use crate::decode::Decoder;
use crate::drain::{Drain, Order};
use crate::log::Log;
use crate::settings::{self, Settings};
use crate::worker::Worker;
use crate::{buffers, capture, clock, messages, nvtx, process, writer};
use cuwake_format::{Level, Loss, LossCause, Note, Timestamp, Trouble, Window};
use std::error::Error;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

/// CUPTI's own periodic flush delivers only full buffers, so we keep the time.
const FLUSH_PERIOD: Duration = Duration::from_millis(250);
const CLOCK_PERIOD: Duration = Duration::from_secs(5);
/// With the message that follows it, the program's exit waits two seconds at most.
const EXIT_LIMIT: Duration = Duration::from_secs(2).saturating_sub(messages::WRITE_LIMIT);

struct Running {
    pid: u32,
    cupti: &'static Cupti,
    level: Level,
    flusher: Worker,
}

static RUNNING: OnceLock<Running> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

/// Who turns NVTX calls into records. The [`nvtx`] module says why there are two.
#[derive(Clone, Copy)]
pub enum NvtxTaker {
    Cupti(&'static Cupti),
    OwnHooks,
}

/// `None` if NVTX is not to be recorded. The first answer holds for every library in the process.
pub fn nvtx_taker() -> Option<NvtxTaker> {
    static TAKER: OnceLock<NvtxTaker> = OnceLock::new();
    let (level, taker) = match RUNNING.get() {
        Some(running) if running.pid != std::process::id() => return None,
        Some(running) => (running.level, NvtxTaker::Cupti(running.cupti)),
        None if settings::recording_is_wanted() => {
            (Settings::from_environment().ok()?.level, NvtxTaker::OwnHooks)
        }
        None => return None,
    };
    (level >= capture::NVTX_LEVEL).then(|| *TAKER.get_or_init(|| taker))
}

/// Starts the recording that the environment asks for, once.
pub fn start() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if settings::recording_is_wanted()
        && !STARTED.swap(true, SeqCst)
        && let Err(error) = try_start()
    {
        nvtx::discard();
        messages::complain(format_args!("{error}; the program runs untraced"));
    }
}

fn try_start() -> Result<(), Box<dyn Error>> {
    let settings = Settings::from_environment()?;
    let Some(folder) = settings.output.clone() else { return Ok(()) };
    messages::enable_diagnostics(settings.log);

    let driver = Driver::load()?;
    let loaded = LoadedFiles::of_this_process();
    let cupti = attach(&settings, &driver, &loaded);
    let process = process::describe(&settings, &driver, cupti.as_ref().ok().copied(), loaded);
    let (chunks, writer) = writer::spawn(folder, &process)?;
    let mut log = Log::new(chunks);
    log.encoder.note(&Note::Process(Box::new(process)))?;

    match cupti {
        Ok(cupti) => Ok(Recording::open(cupti, settings.level, log, writer)?),
        Err(error) => {
            let message = format!("{error} (`cuwake doctor` says what to do)");
            log.encoder.note(&Note::Trouble(Trouble { message: message.clone() }))?;
            log.finish()?;
            writer.wait(EXIT_LIMIT);
            Err(message.into())
        }
    }
}

/// Loads CUPTI and gives it our buffers.
fn attach(
    settings: &Settings,
    driver: &Driver,
    loaded: &LoadedFiles,
) -> Result<&'static Cupti, Box<dyn Error>> {
    let (cupti, source) = load_cupti(settings.cupti.as_deref(), driver, loaded)?;
    tracing::info!("using CUPTI {} from {source}: {}", cupti.version, cupti.path.display());
    let cupti = &*Box::leak(Box::new(cupti));
    cupti.use_system_thread_ids()?;
    buffers::register(cupti)?;
    Ok(cupti)
}

/// Owned by the flush thread. That is not the drain thread, because a flush can deliver buffers
/// faster than they may pile up, and can wait on CUPTI's locks.
struct Recording {
    cupti: &'static Cupti,
    calls: Arc<Calls>,
    window: Window,
    /// CUPTI's time at the last flush.
    now: Timestamp,
    drain: Drain,
    writer: Worker,
}

impl Recording {
    fn open(cupti: &'static Cupti, level: Level, log: Log, writer: Worker) -> io::Result<()> {
        let calls = Arc::new(Calls::known_to(cupti));
        let drain = Drain::spawn(cupti, Decoder::new(Arc::clone(&calls)), log)?;
        let now = cupti.now();
        let window = Window { index: 0, level, start_ns: now, end_ns: None };
        let recording = Self { cupti, calls: Arc::clone(&calls), window, now, drain, writer };

        recording.note(Note::Window(recording.window.clone()));
        recording.sample_clocks();
        for refusal in capture::switch(cupti, &calls, level, true) {
            recording.report(refusal);
        }
        recording.ship();
        tracing::info!("recording at level {level}");

        let flusher = Worker::spawn("cuwake-flush", move || recording.run());
        let flusher = flusher.inspect_err(|_| _ = capture::switch(cupti, &calls, level, false))?;
        _ = RUNNING.set(Running { pid: std::process::id(), cupti, level, flusher });
        // SAFETY: both handlers stay valid, as this library is never unloaded. Registered from
        // inside `cuInit`, the exit handler runs before the driver and CUPTI shut down.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_forked_child));
            libc::atexit(on_exit);
        }
        Ok(())
    }

    fn run(mut self) {
        let mut last_sample = Instant::now();
        let mut complete_until = self.now;
        loop {
            thread::park_timeout(FLUSH_PERIOD);
            if self.drain.worker.is_finished() || self.writer.is_finished() {
                capture::switch(self.cupti, &self.calls, self.window.level, false);
                return nvtx::discard();
            }
            let is_last = EXITING.load(SeqCst);
            let lent = buffers::lent_count();
            if !is_last {
                _ = self.cupti.flush().inspect_err(|error| tracing::warn!("{error}"));
            } else if let Err(error) = self.cupti.flush_forced() {
                self.report(format_args!("the last records may be missing: {error}"));
                return self.finish();
            }

            let now = self.cupti.now();
            let all_returned = buffers::returned_count() >= lent;
            // A forced flush returns every buffer, to whoever has the callbacks.
            if clock::was_replaced(self.now, now) || (is_last && !all_returned) {
                return self.give_way(complete_until);
            }
            if all_returned {
                complete_until = self.now;
            }
            self.now = now;
            if is_last || last_sample.elapsed() >= CLOCK_PERIOD {
                last_sample = Instant::now();
                self.sample_clocks();
            }
            if is_last {
                return self.finish();
            }
            self.ship();
        }
    }

    /// CUPTI serves one profiler at a time, and another has taken our place.
    fn give_way(self, since: Timestamp) {
        capture::hand_over(self.cupti);
        messages::complain("another profiler took CUPTI over; the log lacks what came after");
        self.note(Note::Loss(Loss {
            cause: LossCause::OtherProfiler,
            records: None,
            start_ns: since,
            end_ns: None,
        }));
        self.finish();
    }

    fn finish(self) {
        nvtx::discard();
        self.ship();
        self.note(Note::Window(Window { end_ns: self.now, ..self.window }));
        self.drain.order(Order::Finish);
        self.writer.wait(Duration::MAX);
    }

    fn note(&self, note: Note) {
        self.drain.order(Order::Note(note));
    }

    fn report(&self, trouble: impl Display) {
        messages::warn(&trouble);
        self.note(Note::Trouble(Trouble { message: trouble.to_string() }));
    }

    fn sample_clocks(&self) {
        self.note(Note::Clock(clock::sample(self.cupti.now())));
    }

    fn ship(&self) {
        self.drain.order(Order::Ship {
            now: self.now,
            dropped_by_cupti: self.cupti.take_dropped_count(),
        });
    }
}

extern "C" fn in_forked_child() {
    // A thread that did not survive the fork may have left a queue half changed.
    buffers::abandon();
    nvtx::discard();
}

/// The flush thread does the closing, so that neither CUPTI nor the disk can hang the exit.
extern "C" fn on_exit() {
    messages::contain_panic(|| {
        // A forked child has none of our threads, and would hang in CUPTI.
        let Some(running) = RUNNING.get().filter(|running| running.pid == std::process::id())
        else {
            return;
        };
        EXITING.store(true, SeqCst);
        running.flusher.thread.unpark();
        if !running.flusher.wait(EXIT_LIMIT) {
            // CUPTI is about to be torn down.
            buffers::abandon();
            messages::complain("gave up on the end of the log, so as not to delay the exit");
        }
    });
}
