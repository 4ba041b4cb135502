//! The thread that samples the Python threads. It sends no signal and never takes the GIL.

use super::python::{FrameCache, Python, PythonThread, Threads};
use super::shared::{STACKS_LEVEL, Shared};
use crate::cuda::clock;
use crate::os::leak;
use crate::os::memory::MemoryReader;
use crate::os::thread::{Blocking, blocking_of, cpu_time, lock};
use crate::os::worker::Worker;
use crate::sources::source::Poll;
use cuwake_format::{Count, Sample, Stack, ThreadId, ThreadState};
use foldhash::HashMap;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

const PERIOD: Duration = Duration::from_millis(10);
/// Between capture windows, the samples only have to show where a hung thread stands.
const RESTING_PERIOD: Duration = Duration::from_millis(200);
/// With so many threads that sampling would take more than one part in this many of a core, it slows down.
const CPU_SHARE: u32 = 20;
/// A thread that stays where it is has its samples written only this often.
const UNCHANGED_PERIOD: Duration = Duration::from_millis(900);

pub struct Sampler {
    shared: &'static Shared,
    python: &'static Python,
    worker: OnceLock<Worker>,
    /// Each thread's run, and when all were last written. The flush thread shares this lock.
    runs: Mutex<(HashMap<ThreadId, Run>, Instant)>,
}

/// The latest samples of a thread, which are all alike.
struct Run {
    window: Option<u32>,
    sample: Sample,
    unwritten: u64,
    is_in_log: bool,
}

impl Sampler {
    pub fn spawn(shared: &'static Shared, python: &'static Python) -> io::Result<&'static Self> {
        let runs = Mutex::new((HashMap::default(), Instant::now()));
        let sampler = leak(Self { shared, python, worker: OnceLock::new(), runs });
        _ = sampler.worker.set(Worker::spawn("cuwake-sampler", || sampler.run())?);
        Ok(sampler)
    }

    pub fn wake(&self) {
        self.worker.get().inspect(|worker| worker.thread.unpark());
    }

    pub fn write_open_runs(&self, reason: Poll) {
        let (runs, written_at) = &mut *lock(&self.runs);
        let writes_all = reason != Poll::Flush || written_at.elapsed() >= UNCHANGED_PERIOD;
        if writes_all {
            *written_at = Instant::now();
        }
        runs.values_mut()
            .filter(|run| writes_all || !run.is_in_log)
            .for_each(|run| self.write(run));
    }

    fn write(&self, run: &mut Run) {
        if let samples @ 1.. = mem::take(&mut run.unwritten) {
            let sample = Sample { samples: Count::new(samples), ..run.sample.clone() };
            self.shared.pipeline.push(run.window, sample);
            run.is_in_log = true;
        }
    }

    fn run(&self) {
        let pipeline = self.shared.pipeline;
        let (mut threads, mut frames, mut known) =
            (None, FrameCache::default(), HashMap::default());
        while !pipeline.is_exiting() && !pipeline.has_drain_ended() {
            let Some(window) = pipeline.window_for_monitoring(STACKS_LEVEL) else {
                // The wake-up comes just before a window opens.
                thread::park_timeout(Duration::from_millis(250));
                thread::sleep(PERIOD);
                continue;
            };
            let (started, cpu_before) = (Instant::now(), cpu_time());
            let mut memory = match MemoryReader::open() {
                Ok(memory) => memory,
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    self.shared.count_dropped_sample();
                    thread::sleep(PERIOD);
                    continue;
                }
                Err(error) => {
                    return pipeline.warn(format!(
                        "Python threads are not sampled, as /proc/self/mem cannot be read: {error}"
                    ));
                }
            };
            threads = threads.or_else(|| Threads::locate(self.python, &mut memory));
            let samples =
                threads.as_ref().map(|it| self.sample(it, &mut memory, &mut frames, &mut known));
            drop(memory);
            self.add(window, samples.unwrap_or_default());
            let pause = cpu_time().saturating_sub(cpu_before) * CPU_SHARE;
            thread::sleep(PERIOD.max(pause).saturating_sub(started.elapsed()));
            if pipeline.window.get().is_none() {
                thread::park_timeout(RESTING_PERIOD);
            }
        }
    }

    /// `known` has each thread's last stack, with the hash of the frames that it was made from.
    fn sample(
        &self,
        threads: &Threads,
        memory: &mut MemoryReader,
        frames: &mut FrameCache,
        known: &mut HashMap<ThreadId, (u64, Stack)>,
    ) -> Vec<Sample> {
        let (mut before, mut samples) = (mem::take(known), Vec::new());
        for thread in threads.list(memory) {
            let (time_ns, state) = (clock::now(), self.state_of(&thread, threads, memory));
            match self.python.sample(thread.state, memory, frames, before.remove(&thread.id)) {
                None => self.shared.count_dropped_sample(),
                // Native threads need the GIL too. PyTorch's autograd thread takes it to free a tensor.
                Some((_, stack))
                    if stack.frames().is_empty() && state != ThreadState::WAITING_FOR_GIL => {}
                Some((hash, stack)) => {
                    let (thread, stack) =
                        (thread.id, Some(stack).filter(|it| !it.frames().is_empty()));
                    known.extend(stack.clone().map(|stack| (thread, (hash, stack))));
                    samples.push(Sample {
                        start_ns: time_ns,
                        end_ns: time_ns,
                        thread,
                        state,
                        stack,
                        ..Sample::default()
                    });
                }
            }
        }
        samples
    }

    fn state_of(
        &self,
        thread: &PythonThread,
        threads: &Threads,
        memory: &mut MemoryReader,
    ) -> ThreadState {
        if thread.holds_gil && threads.is_collecting(memory) {
            return ThreadState::COLLECTING_GARBAGE;
        }
        match blocking_of(thread.id) {
            Some(Blocking::No) => ThreadState::RUNNING,
            Some(Blocking::OnFutex(address)) if self.python.is_gil(address) => {
                ThreadState::WAITING_FOR_GIL
            }
            Some(_) => ThreadState::BLOCKED,
            None if thread.holds_gil => ThreadState::RUNNING,
            None => ThreadState::default(),
        }
    }

    /// The run of a thread that has no sample this time ends too.
    fn add(&self, window: Option<u32>, samples: Vec<Sample>) {
        let runs = &mut lock(&self.runs).0;
        let mut earlier = mem::take(runs);
        for sample in samples {
            let mut run = Run { window, sample, unwritten: 1, is_in_log: false };
            if let Some(mut last) = earlier.remove(&run.sample.thread) {
                if (last.window, last.sample.state, &last.sample.stack)
                    != (window, run.sample.state, &run.sample.stack)
                {
                    self.write(&mut last);
                } else {
                    (run.unwritten, run.is_in_log) = (last.unwritten + 1, last.is_in_log);
                    if last.unwritten > 0 {
                        run.sample.start_ns = last.sample.start_ns;
                    }
                }
            }
            runs.insert(run.sample.thread, run);
        }
        earlier.values_mut().for_each(|run| self.write(run));
    }
}
