//! The life of a recording: attach to CUPTI, open the window, flush on a timer, close at exit.
//!
//! No lock is held while starting. The driver and NVTX call in on any thread, perhaps inside the
//! loader's lock or inside one of our own calls to CUPTI, so waiting for one another could deadlock.

use crate::cuda::calls::Calls;
use crate::cuda::cupti::Cupti;
use crate::cuda::driver::Driver;
use crate::cuda::locate::load_cupti;
use crate::decode::Decoder;
use crate::drain::{Drain, Order};
use crate::log::Log;
use crate::settings::{self, Settings};
use crate::worker::Worker;
use crate::{buffers, capture, clock, messages, process, writer};
use cuwake_format::{Note, Timestamp, Trouble, Window};
use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

/// CUPTI's own periodic flush delivers only full buffers, so we keep the time.
const FLUSH_PERIOD: Duration = Duration::from_millis(250);
const CLOCK_PERIOD: Duration = Duration::from_secs(5);
/// The longest that the program's exit waits for us.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

struct Attachment {
    cupti: Cupti,
    since: Timestamp,
}

static EXITING: AtomicBool = AtomicBool::new(false);
/// The process that is recorded, and its flush thread.
static RUNNING: OnceLock<(u32, Worker)> = OnceLock::new();

/// Makes CUPTI ready to take NVTX calls. A program that uses NVTX may never use CUDA, so this makes
/// no thread, file or message: ranges wait in their buffers until [`start`].
pub fn prepare_for_nvtx() -> Option<&'static Cupti> {
    static ENABLED: AtomicBool = AtomicBool::new(false);
    let settings = Settings::from_environment().ok()?;
    if settings.output.is_none() || !capture::wants_nvtx(settings.level) {
        return None;
    }
    messages::enable_diagnostics(settings.log);
    let cupti = &attach(&settings, &Driver::load().ok()?).ok()?.cupti;
    if RUNNING.get().is_none() && !ENABLED.swap(true, SeqCst) {
        capture::enable_nvtx(cupti, settings.level);
    }
    Some(cupti)
}

/// Starts the recording that the environment asks for, once.
pub fn start() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if settings::recording_is_wanted()
        && !STARTED.swap(true, SeqCst)
        && let Err(error) = try_start()
    {
        messages::complain(format_args!("{error}; the program runs untraced"));
    }
}

fn try_start() -> Result<(), Box<dyn Error>> {
    let settings = Settings::from_environment()?;
    let Some(folder) = settings.output.clone() else { return Ok(()) };
    messages::enable_diagnostics(settings.log);

    let driver = Driver::load()?;
    let attachment = attach(&settings, &driver);
    let process = process::describe(
        &settings,
        &driver,
        attachment.as_ref().ok().map(|attachment| &attachment.cupti),
    );
    let (chunks, writer) = writer::spawn(folder, &process)?;
    let mut log =
        Log::new(chunks, attachment.as_ref().ok().and_then(|attachment| attachment.since));
    log.encoder.note(&Note::Process(Box::new(process)))?;

    match attachment {
        Ok(attachment) => Ok(Recording::open(attachment, &settings, log, writer)?),
        Err(error) => {
            let message = format!("{error} (`cuwake doctor` says what to do)");
            log.encoder.note(&Note::Trouble(Trouble { message: message.clone() }))?;
            log.finish()?;
            writer.wait(EXIT_LIMIT);
            Err(message.into())
        }
    }
}

/// Loads CUPTI and gives it our buffers. Threads that race here both do the work, which is harmless.
fn attach(settings: &Settings, driver: &Driver) -> Result<&'static Attachment, Box<dyn Error>> {
    static ATTACHED: OnceLock<&Attachment> = OnceLock::new();
    if let Some(attachment) = ATTACHED.get() {
        return Ok(attachment);
    }
    let (cupti, source) = load_cupti(settings.cupti.as_deref(), driver)?;
    tracing::info!("using CUPTI {} from {source}: {}", cupti.version, cupti.path.display());
    cupti.use_system_thread_ids()?;
    let attachment = &*Box::leak(Box::new(Attachment { since: cupti.now(), cupti }));
    buffers::register(&attachment.cupti)?;
    Ok(ATTACHED.get_or_init(|| attachment))
}

/// Owned by the flush thread. That is not the drain thread, because a flush can deliver buffers
/// faster than they may pile up, and can wait on CUPTI's locks.
struct Recording {
    cupti: &'static Cupti,
    calls: Arc<Calls>,
    window: Window,
    drain: Drain,
    writer: Worker,
}

impl Recording {
    fn open(
        attachment: &'static Attachment,
        settings: &Settings,
        log: Log,
        writer: Worker,
    ) -> io::Result<()> {
        let (cupti, level) = (&attachment.cupti, settings.level);
        let calls = Arc::new(Calls::known_to(cupti));
        let drain = Drain::spawn(cupti, Decoder::new(Arc::clone(&calls)), log)?;
        let window = Window { index: 0, level, start_ns: attachment.since, end_ns: None };
        let recording = Self { cupti, calls: Arc::clone(&calls), window, drain, writer };

        recording.note(Note::Window(recording.window.clone()));
        for refusal in capture::switch(cupti, &calls, level, true) {
            recording.report(&refusal);
        }
        recording.sample_clocks();
        recording.ship();
        tracing::info!("recording at level {level}");

        let flusher = Worker::spawn("cuwake-flush", move || recording.run());
        let flusher = flusher.inspect_err(|_| _ = capture::switch(cupti, &calls, level, false))?;
        _ = RUNNING.set((std::process::id(), flusher));
        // SAFETY: both handlers stay valid, as this library is never unloaded. Registered from
        // inside `cuInit`, the exit handler runs before the driver and CUPTI shut down.
        unsafe {
            libc::pthread_atfork(None, None, Some(buffers::abandon_after_fork));
            libc::atexit(on_exit);
        }
        Ok(())
    }

    fn run(self) {
        let mut last_sample = Instant::now();
        loop {
            thread::park_timeout(FLUSH_PERIOD);
            if EXITING.load(SeqCst) {
                return self.close();
            }
            if self.drain.worker.is_finished() || self.writer.is_finished() {
                capture::switch(self.cupti, &self.calls, self.window.level, false);
                return;
            }
            if let Err(error) = self.cupti.flush() {
                tracing::warn!("{error}");
            }
            if last_sample.elapsed() >= CLOCK_PERIOD {
                last_sample = Instant::now();
                self.sample_clocks();
            }
            self.ship();
        }
    }

    fn close(self) {
        if let Err(error) = self.cupti.flush_forced() {
            self.report(&format_args!("the last records may be missing: {error}"));
        }
        self.sample_clocks();
        self.ship();
        self.note(Note::Window(Window { end_ns: self.cupti.now(), ..self.window }));
        self.drain.order(Order::Finish);
        self.writer.wait(Duration::MAX);
    }

    fn note(&self, note: Note) {
        self.drain.order(Order::Note(note));
    }

    fn report(&self, trouble: &dyn std::fmt::Display) {
        messages::complain(trouble);
        self.note(Note::Trouble(Trouble { message: trouble.to_string() }));
    }

    fn sample_clocks(&self) {
        self.note(Note::Clock(clock::sample(self.cupti.now())));
    }

    fn ship(&self) {
        let dropped_by_cupti = self.cupti.take_dropped_count();
        self.drain.order(Order::Ship { now: self.cupti.now(), dropped_by_cupti });
    }
}

/// The flush thread does the closing, so that neither CUPTI nor the disk can hang the exit.
extern "C" fn on_exit() {
    messages::contain_panic(|| {
        // A forked child has none of our threads, and would hang in CUPTI.
        let Some((_, flusher)) = RUNNING.get().filter(|(pid, _)| *pid == std::process::id()) else {
            return;
        };
        EXITING.store(true, SeqCst);
        flusher.thread.unpark();
        if !flusher.wait(EXIT_LIMIT) {
            messages::complain("gave up on the end of the log, so as not to delay the exit");
        }
    });
}
