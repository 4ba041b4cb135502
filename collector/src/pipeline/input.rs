//! The pipeline as the program's threads, the sources and the session see it.

use super::budget::Budget;
use super::buffers::Pool;
use super::queue::Queue;
use super::totals::Totals;
use super::window::CurrentWindow;
use crate::os::thread::lock_with_timeout;
use crate::os::worker::Worker;
use crate::os::{leak, stderr};
use crossbeam_channel::Sender;
use cuwake_format::{Activity, Level, Metadata, Timestamp, Warning, Window};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::{io, process};

/// With more than this in the queue, the drain thread is woken instead of waiting for the next flush.
const WAKE_BYTES: usize = 1 << 20;

/// The drain thread carries out each command after the buffers that were complete when it was sent.
pub enum Command {
    /// CUPTI has been flushed, so write out everything.
    Write(Flushed),
    /// Reply when everything that was written out is on the disk.
    Sync(Sender<io::Result<()>>),
    /// Mark a clean end that holds until more is written, and call the function once that is in the file. The
    /// window is the one that is open, as it would be if it closed now.
    MarkEnd(Option<Window>, Box<dyn FnOnce() + Send>),
    /// Write out everything and end the log.
    Finish,
    /// Write out everything and stop, without marking a clean end, because the process lives on.
    Abort,
}

/// A flush of CUPTI's buffers.
#[derive(Default)]
pub struct Flushed {
    pub now: Timestamp,
    /// When it started, on the monotonic clock.
    pub started_ns: u64,
    pub is_periodic: bool,
    /// It has not returned, and the drain thread goes on without it.
    pub is_overdue: bool,
    pub dropped_by_cupti: u64,
    /// The windows that had closed before the flush, and may be complete now.
    pub closed: Vec<u32>,
}

pub(super) struct DrainHandle {
    pub commands: Sender<Command>,
    pub metadata: Sender<Metadata>,
    pub worker: Worker,
}

/// It exists from the first call into the collector, which can be long before the drain thread starts.
pub struct Pipeline {
    pub window: CurrentWindow,
    pub buffers: Pool,
    pub totals: Totals,
    pub(super) queue: Queue,
    pub(super) drain: OnceLock<DrainHandle>,
    pub budget: &'static Budget,
    warnings: Mutex<BTreeSet<String>>,
    /// The process in which the recording has started, or 0.
    recording_pid: AtomicU32,
    owns_cupti: AtomicBool,
    has_budget: AtomicBool,
    is_exiting: AtomicBool,
}

impl Default for Pipeline {
    fn default() -> Self {
        let budget = leak(Budget::default());
        Self {
            window: CurrentWindow::default(),
            buffers: Pool::new(budget),
            totals: Totals::default(),
            queue: Queue::new(budget),
            drain: OnceLock::new(),
            budget,
            warnings: Mutex::default(),
            recording_pid: 0.into(),
            owns_cupti: false.into(),
            has_budget: false.into(),
            is_exiting: false.into(),
        }
    }
}

/// What sources use.
impl Pipeline {
    /// Sends a record to the log, under the window with this index. It never waits for the drain thread: at the
    /// memory cap, the record is dropped and counted.
    pub fn push(&self, window: Option<u32>, record: impl Into<Activity>) {
        if self.queue.push(window, record.into()) > WAKE_BYTES {
            self.wake_drain();
        }
    }

    /// The metadata reaches the log ahead of any record that is made after this call. It is not counted against
    /// the memory cap, so it must be rare.
    pub fn push_metadata(&self, metadata: Metadata) {
        _ = self.drain.get().map(|drain| drain.metadata.send(metadata));
    }

    /// Gives each distinct warning once, on stderr and in the log.
    pub fn warn(&self, message: impl Into<String>) {
        let message = message.into();
        if lock_with_timeout(&self.warnings).is_some_and(|mut it| it.insert(message.clone())) {
            stderr::print(&message);
            self.push_metadata(Metadata::Warning(Warning { message }));
        }
    }

    /// A channel would wake the drain thread under a lock. CUPTI's callbacks must not wait for that, and a signal
    /// handler that calls `_exit` would leave it held.
    pub fn wake_drain(&self) {
        self.drain.get().inspect(|drain| drain.worker.thread.unpark());
    }

    /// Whether the recording has started, and this process is not a forked child.
    pub fn is_recording(&self) -> bool {
        self.recording_pid.load(SeqCst) == process::id()
    }

    /// Whether this process was forked from one that was recording. It then has none of our threads, and would
    /// hang in CUPTI.
    pub fn is_forked_child(&self) -> bool {
        let pid = self.recording_pid.load(SeqCst);
        pid != 0 && pid != process::id()
    }

    /// Whether CUPTI's activity records come to us, and not to another profiler.
    pub fn owns_cupti(&self) -> bool {
        self.owns_cupti.load(SeqCst)
    }

    /// Whether recording is kept within an overhead budget. What costs next to nothing then goes on between capture
    /// windows, so that a hang can be described at any time.
    pub fn has_overhead_budget(&self) -> bool {
        self.has_budget.load(SeqCst)
    }

    /// The window for the records of such a source, or `None` if it should not record now.
    pub fn window_for_monitoring(&self, level: Level) -> Option<Option<u32>> {
        match self.window.get() {
            Some(window) => (window.level >= level).then_some(Some(window.index)),
            None => self.has_overhead_budget().then_some(None),
        }
    }

    pub fn is_exiting(&self) -> bool {
        self.is_exiting.load(SeqCst)
    }

    pub fn has_drain_ended(&self) -> bool {
        self.drain.get().is_some_and(|drain| drain.worker.is_finished())
    }
}

/// What the session uses.
impl Pipeline {
    /// A command is dropped if the drain thread has ended, in which case that thread has reported why.
    pub fn send(&self, command: Command) {
        self.drain.get().inspect(|drain| _ = drain.commands.send(command));
        self.wake_drain();
    }

    pub fn set_memory_limit(&self, bytes: usize) {
        self.budget.set_limit(bytes);
    }

    pub fn set_recording(&self) {
        self.recording_pid.store(process::id(), SeqCst);
    }

    /// Returns whether this is the first call.
    pub fn set_overhead_budget(&self) -> bool {
        !self.has_budget.swap(true, SeqCst)
    }

    pub fn set_owns_cupti(&self, owns_cupti: bool) {
        self.owns_cupti.store(owns_cupti, SeqCst);
    }

    /// Returns whether this is the first call. It is safe in a signal handler.
    pub fn set_exiting(&self) -> bool {
        !self.is_exiting.swap(true, SeqCst)
    }

    /// Discards all the records that sources push from now on.
    pub fn close_queue(&self) {
        self.queue.close();
    }

    /// A child that is forked before the recording starts can make its own. Any other child records nothing.
    pub fn reset_in_forked_child(&self) {
        self.queue.reset_in_forked_child();
        if self.drain.get().is_some() {
            self.buffers.abandon();
            self.queue.close();
            self.window.set(None);
        }
    }
}
