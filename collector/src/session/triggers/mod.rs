//! What opens capture windows without the program's help.

mod background;
pub mod budget;
mod manual;
mod profiler_api;
mod range;
mod timed;

pub use manual::CaptureSocket;

use super::recording::{Recording, RecordingSlot};
use crate::cuda::calls::Calls;
use crate::cuda::subscription::Subscription;
use crate::error::Result;
use crate::sources::ranges::Ranges;
use cuwake_format::{Trigger, Window};
use cuwake_settings::{Occurrences, Plan};
use range::RangeTrigger;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

pub struct Triggers {
    recording: &'static RecordingSlot,
    ranges: &'static Ranges,
    range: OnceLock<RangeTrigger>,
    /// The descriptor on which we wait for `cuwake capture`, or -1.
    capture_socket: AtomicI32,
}

impl Triggers {
    pub fn new(recording: &'static RecordingSlot, ranges: &'static Ranges) -> Self {
        Self { recording, ranges, range: OnceLock::new(), capture_socket: (-1).into() }
    }

    pub fn arm(
        &'static self,
        recording: &'static Recording,
        plan: &Plan,
        subscription: &'static Subscription,
        calls: &'static Calls,
        socket: Option<CaptureSocket>,
    ) -> Result<()> {
        match plan {
            Plan::WholeRun => recording
                .windows()?
                .start_background(Window { level: recording.level, ..Window::default() }),
            Plan::Budget(share) => budget::arm(recording, *share, Trigger::Run),
            Plan::Timed(times) => timed::arm(recording, *times),
            Plan::ProfilerApi(occurrences) => {
                profiler_api::arm(self.recording, subscription, calls, *occurrences)
            }
            Plan::Range(name, occurrences) => {
                self.watch_range(name, *occurrences);
                Ok(())
            }
            Plan::Manual | Plan::Code => socket.map_or(Ok(()), |socket| {
                self.capture_socket.store(socket.descriptor(), SeqCst);
                socket.serve(recording)
            }),
        }
    }

    /// This trigger is armed before the recording starts, because its range can begin before CUDA does.
    pub fn watch_range(&'static self, name: &str, occurrences: Occurrences) {
        let new = || RangeTrigger::new(self.recording, name, occurrences);
        self.ranges.observe(self.range.get_or_init(new));
    }

    pub fn on_recording_started(&self) {
        self.range.get().inspect(|trigger| trigger.open_if_due());
    }

    pub fn reset_in_forked_child(&self) {
        manual::close_in_forked_child(self.capture_socket.swap(-1, SeqCst));
    }
}
