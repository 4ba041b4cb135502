//! The thread that flushes CUPTI on a timer and ends the recording. It is not the drain thread,
//! because a flush can deliver buffers faster than they may pile up, and can wait on CUPTI's locks.

use crate::drain::Order;
use crate::error::{Error, ErrorKind, unavailable};
use crate::recorder::Recorder;
use crate::windows::TAKEN_OVER;
use crate::worker::Worker;
use crate::{buffers, clock, messages, nvtx, queue};
use cuwake_format::{Loss, LossCause, Note, Timestamp};
use std::thread;
use std::time::{Duration, Instant};

/// CUPTI's own periodic flush delivers only full buffers, so we keep the time.
pub const PERIOD: Duration = Duration::from_millis(250);
const CLOCK_PERIOD: Duration = Duration::from_secs(5);

pub struct Flusher {
    recorder: &'static Recorder,
    writer: Worker,
    /// CUPTI's time at the last flush.
    now: Timestamp,
}

impl Flusher {
    pub fn new(recorder: &'static Recorder, writer: Worker) -> Self {
        Self { recorder, writer, now: recorder.cupti.now() }
    }

    pub fn run(mut self) {
        let Recorder { cupti, drain, ledger, .. } = self.recorder;
        let mut last_sample = Instant::now();
        let mut complete_until = self.now;
        let mut has_checked_nvtx = false;
        loop {
            thread::park_timeout(PERIOD);
            if drain.worker.is_finished() || self.writer.is_finished() {
                return self.give_up();
            }
            let is_last = self.recorder.is_exiting();
            let (closed, to_confirm) =
                (ledger.closed_and_unsettled(), self.recorder.take_confirmations());
            let lent = buffers::lent_count();
            if !is_last {
                _ = cupti.flush().inspect_err(|error| tracing::warn!("{error}"));
            } else if let Err(error) = cupti.flush_forced() {
                self.report(format!("the last records may be missing: {error}"));
                return self.finish(exiting());
            }

            let now = cupti.now();
            let all_returned = buffers::returned_count() >= lent;
            // A forced flush returns every buffer, to whoever has the callbacks.
            if clock::is_replaced(now) || (is_last && !all_returned) {
                return self.give_way(complete_until);
            }
            if all_returned {
                complete_until = self.now;
            }
            self.now = now;
            if is_last || last_sample.elapsed() >= CLOCK_PERIOD {
                last_sample = Instant::now();
                drain.note(Note::Clock(clock::sample(cupti.now())));
            }
            if !has_checked_nvtx && (is_last || !closed.is_empty())
                || is_last && !nvtx::late::can_hook()
            {
                has_checked_nvtx = true;
                nvtx::late::missing_ranges().into_iter().for_each(|message| self.report(message));
            }
            if is_last {
                return self.finish(exiting());
            }
            self.ship(closed);
            to_confirm.into_iter().for_each(|answer| drain.order(Order::Confirm(answer)));
            _ = self.recorder.windows().map(|mut windows| windows.rest_if_idle());
        }
    }

    /// The thread that failed has said why.
    fn give_up(self) {
        if let Ok(mut windows) = self.recorder.windows() {
            if windows.check_running().is_ok() {
                windows.switches.shut_down();
            }
            windows.stop(
                ErrorKind::Output.because("recording has stopped, as the log cannot be written"),
                self.now,
            );
        }
        queue::discard();
        buffers::abandon();
        self.recorder.ledger.give_up();
    }

    /// CUPTI serves one profiler at a time, and another has taken our place.
    fn give_way(self, since: Timestamp) {
        _ = self.recorder.windows().map(|mut windows| windows.switches.hand_over());
        messages::complain("another profiler took CUPTI over; the log lacks what came after");
        self.recorder.ledger.lose(None);
        self.recorder.drain.note(Note::Loss(Loss {
            cause: LossCause::OtherProfiler,
            records: None,
            start_ns: since,
            end_ns: None,
        }));
        self.finish(unavailable(TAKEN_OVER));
    }

    fn finish(self, reason: Error) {
        _ = self.recorder.windows().map(|mut windows| windows.stop(reason, self.now));
        queue::discard();
        self.ship(Vec::new());
        self.recorder.drain.order(Order::Finish);
        self.writer.wait(Duration::MAX);
        self.recorder.ledger.complete_all();
    }

    fn report(&self, message: String) {
        _ = self.recorder.windows().map(|mut windows| windows.report(message));
    }

    fn ship(&self, closed: Vec<u32>) {
        let dropped_by_cupti = self.recorder.cupti.take_dropped_count();
        self.recorder.drain.order(Order::Ship { now: self.now, dropped_by_cupti, closed });
    }
}

fn exiting() -> Error {
    unavailable("the process is exiting")
}
