//! Stream-ordered timers.
//!
//! A timer is two CUDA events, which hold a stream up far less than host functions would. They
//! belong to the copy of this code that made them; only their results go to the process's collector.

mod anchor;
mod events;
mod in_flight;
mod statistics;

pub use in_flight::{are_in_use, collect};
pub use statistics::{Statistic, Statistics};

use crate::cuda::contexts::{Cuda, Stream};
use crate::error::{Result, invalid};
use crate::owner::{self, Position};
use events::Pair;
use in_flight::Stopped;
use statistics::Results;
use std::ffi::c_void;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Instant;

const MAX_NAME_BYTES: usize = 1024;

/// Times the work that is put into a stream between its start and its stop, on the device. Neither
/// waits for the stream. Dropping it before the stop cancels it.
///
/// ```no_run
/// # let stream = std::ptr::null_mut();
/// let statistics = cuwake::Statistics::new();
/// // SAFETY: the stream outlives the timer.
/// let timer = unsafe { cuwake::Timer::start(&statistics, stream) }?;
/// // Launch work into the stream.
/// timer.stop_and_record("attention", Some("attention delay"))?;
/// # Ok::<(), cuwake::Error>(())
/// ```
#[must_use = "a timer that is dropped records nothing"]
pub struct Timer(Option<Started>);

struct Started {
    results: Arc<Results>,
    /// How often the statistics' timers had been cancelled when this one started.
    cancellations: u64,
    events: Pair,
    stream: Stream,
    /// For the per-thread default stream, whose handle means another stream on another thread.
    only_on: Option<ThreadId>,
    created: Instant,
    position: Position,
}

impl Timer {
    /// Marks the start in `stream`. With disabled statistics it makes no CUDA call.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` or `cudaStream_t` that stays valid until the stop is marked. Null
    /// is the legacy default stream of the current context.
    pub unsafe fn start(statistics: &Statistics, stream: *mut c_void) -> Result<Self> {
        let Some(results) = statistics.results() else { return Ok(Self(None)) };
        // SAFETY: the caller's promise.
        let stream = unsafe { Stream::new(stream.expose_provenance()) };
        let cuda = Cuda::get()?;
        let context = cuda.context_of(stream)?;
        in_flight::start_collecting()?;
        cuda.within(context, || {
            let started = Started {
                results: Arc::clone(results),
                cancellations: results.cancellations(),
                events: Pair::take(cuda, context)?,
                stream,
                only_on: stream.is_per_thread().then(|| thread::current().id()),
                position: owner::get().position(),
                created: Instant::now(),
            };
            cuda.record(started.events.start, stream).map(|()| Self(Some(started)))
        })
    }

    /// Marks the stop. When the stream reaches it, the elapsed time goes into the statistics under
    /// `name`, and into the log if there is one. The *stream delay*, from the timer's creation until the
    /// stream reached its start, goes in under `delay_name`. After an error nothing is recorded.
    pub fn stop_and_record(self, name: &str, delay_name: Option<&str>) -> Result<()> {
        let Some(started) = self.0.filter(|started| !started.is_cancelled()) else { return Ok(()) };
        if [Some(name), delay_name]
            .into_iter()
            .flatten()
            .any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len()))
        {
            return Err(invalid(format_args!(
                "a timer's name must have 1 to {MAX_NAME_BYTES} bytes"
            )));
        }
        if delay_name == Some(name) {
            return Err(invalid(format_args!(
                "the time and the delay cannot share the name {name:?}"
            )));
        }
        if started.only_on.is_some_and(|thread| thread != thread::current().id()) {
            return Err(invalid(
                "a timer in the per-thread default stream must stop on the thread that started it",
            ));
        }
        let (cuda, not_reached_at) = (Cuda::get()?, Instant::now());
        started.events.check_alive(cuda)?;
        cuda.within(started.events.context, || {
            cuda.refuse_capture(started.stream)?;
            cuda.record(started.events.stop, started.stream)
        })?;
        in_flight::add(Stopped {
            started,
            name: name.into(),
            delay_name: delay_name.map(Into::into),
            not_reached_at,
        });
        Ok(())
    }
}

impl Started {
    fn is_cancelled(&self) -> bool {
        self.cancellations != self.results.cancellations()
    }
}
