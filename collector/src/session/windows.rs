//! The state machine of capture windows, which every way in drives.
//!
//! A trigger asks for a *background* window. A window that the program's code opens takes its place for as long as
//! it is open, so that no flag or command can make the program's own calls fail. After that, the background continues
//! in a new window. While another profiler has CUPTI, windows open and close as usual, and that part of each is a loss.

use crate::cuda::{Cupti, clock};
use crate::error::{Error, ErrorKind, Result};
use crate::os::stderr::PrintOnce;
use crate::pipeline::{OpenWindow, Pipeline};
use crate::sources::Source;
use crate::sources::activity::ActivityKinds;
use crate::sources::other_profilers::{OtherProfiler, Sharing};
use crate::sources::ranges::Ranges;
use cuwake_format::{Loss, LossCause, Metadata, Timestamp, Trigger, Window};
use std::ops::Range;
use std::time::{Duration, Instant};

/// A kernel that never ends must not keep CUPTI enabled for ever.
const MAX_DELIVERY_TIME: Duration = Duration::from_secs(10);

pub struct Windows {
    pipeline: &'static Pipeline,
    cupti: &'static Cupti,
    sharing: &'static Sharing,
    ranges: &'static Ranges,
    sources: &'static [&'static dyn Source],
    activity: ActivityKinds,
    other_profiler: Option<OtherProfiler>,
    /// The last time at which CUPTI was seen to be ours.
    owned_at: Timestamp,
    /// The start of the loss that the other profiler is causing in the open window.
    missing_since: Timestamp,
    open: Option<Window>,
    closed_at: Instant,
    /// The window that the program's code has not closed yet, even if the recording has stopped.
    held_by_code: Option<u32>,
    /// The window that a trigger has asked for, and the index of the first window that has served it or will.
    background: Option<(Window, u32)>,
    next_index: u32,
    stopped: Option<Error>,
    loss_warning: PrintOnce,
}

impl Windows {
    pub fn new(
        pipeline: &'static Pipeline,
        cupti: &'static Cupti,
        sharing: &'static Sharing,
        ranges: &'static Ranges,
        sources: &'static [&'static dyn Source],
        activity: ActivityKinds,
        other_profiler: Option<OtherProfiler>,
    ) -> Self {
        sharing.set_active(other_profiler);
        Self {
            pipeline,
            cupti,
            sharing,
            ranges,
            sources,
            activity,
            other_profiler,
            owned_at: clock::now(),
            missing_since: None,
            open: None,
            closed_at: Instant::now(),
            held_by_code: None,
            background: None,
            next_index: 0,
            stopped: None,
            loss_warning: PrintOnce::default(),
        }
    }

    /// The open window as it would be if it closed now.
    pub fn open_as_ended(&self) -> Option<Window> {
        self.open.clone().map(|window| Window { end_ns: clock::now(), ..window })
    }

    pub fn check_none_held(&self) -> Result<()> {
        let Some(index) = self.held_by_code else { return Ok(()) };
        let label =
            self.open.as_ref().and_then(|window| window.label.as_deref()).unwrap_or_default();
        Err(ErrorKind::WindowOpen.because(format_args!(
            "window {index} ({label:?}) is still open; windows cannot nest or overlap, but ranges can"
        )))
    }

    pub fn open_for_code(&mut self, window: Window) -> Result<u32> {
        self.check_none_held()?;
        self.check_running()?;
        let index = self.next_index;
        self.switch_to(Some(Window { trigger: Trigger::Code, ..window }));
        self.held_by_code = Some(index);
        Ok(index)
    }

    /// Fails unless the program's code has this window open. Returns whether it asked for synchronised edges.
    pub fn check_held(&self, index: u32) -> Result<bool> {
        if self.held_by_code != Some(index) {
            return Err(ErrorKind::NoWindow.because(format_args!("window {index} is not open")));
        }
        Ok(self.open.as_ref().is_some_and(|window| window.synchronized_start))
    }

    pub fn close_for_code(&mut self, index: u32, synchronized_end: bool) -> Result<()> {
        self.check_held(index)?;
        self.held_by_code = None;
        if self.check_running().is_ok() {
            self.open.iter_mut().for_each(|window| window.synchronized_end = synchronized_end);
            self.switch_to(self.background.as_ref().map(|(window, _)| window.clone()));
        }
        Ok(())
    }

    pub fn start_background(&mut self, window: Window) -> Result<()> {
        self.check_running()?;
        if self.background.is_some() {
            return Err(ErrorKind::WindowOpen.because("another capture is under way"));
        }
        self.background = Some((window.clone(), self.held_by_code.unwrap_or(self.next_index)));
        if self.held_by_code.is_none() {
            self.switch_to(Some(window));
        }
        Ok(())
    }

    /// Goes on in another background window, with nothing lost in between.
    pub fn replace_background(&mut self, window: Window) -> Result<()> {
        self.background = None;
        self.start_background(window)
    }

    /// Returns the indexes of the windows that have been open since the background was started.
    pub fn end_background(&mut self) -> Range<u32> {
        let Some((_, first)) = self.background.take() else { return 0..0 };
        if self.held_by_code.is_none() && self.check_running().is_ok() {
            self.switch_to(None);
        }
        first..self.next_index
    }

    /// Closing a window leaves CUPTI enabled, so that closing costs nothing and a window that opens soon after finds it
    /// ready. The flush thread calls this after each flush.
    ///
    /// Once kernels are disabled, a graph's next replay overwrites the end times of the last one that was traced. So
    /// the records of the closed windows must have been delivered first.
    pub fn disable_if_idle(&mut self) {
        let Pipeline { totals, buffers, .. } = self.pipeline;
        let is_delivered = || {
            self.closed_at.elapsed() >= MAX_DELIVERY_TIME
                || !totals
                    .closed_and_pending()
                    .into_iter()
                    .any(|it| buffers.withholds_records_of(it))
        };
        if self.open.is_none() && self.is_ours() && is_delivered() {
            self.activity.set(None);
            if self.activity.may_rest() {
                self.activity.rest();
                self.sources.iter().for_each(|source| source.rest());
            }
        }
    }

    pub fn may_rest(&self) -> bool {
        self.activity.may_rest()
    }

    pub fn disable_all(&mut self) {
        if self.is_ours() {
            self.activity.disable_all();
        }
    }

    /// Ends the open window, and refuses new ones for this reason.
    pub fn stop(&mut self, reason: Error) {
        self.stopped = Some(reason);
        self.pipeline.window.set(None);
        self.end_open_window(clock::now());
    }

    /// Runs just before another profiler takes CUPTI. Our unfinished operations come back untimed.
    pub fn suspend(&mut self) {
        if self.other_profiler.is_some() || self.stopped.is_some() {
            return;
        }
        self.activity.disable_all();
        if !self.pipeline.buffers.force_flush_with_timeout(self.cupti) {
            self.handle_takeover(OtherProfiler::Hooked);
        }
        self.set_other_profiler(Some(OtherProfiler::Hooked), clock::now());
    }

    /// Notices that another profiler has taken CUPTI without passing our hooks, and resumes once one has stopped.
    pub fn check_for_other_profiler(&mut self) {
        if self.stopped.is_some() {
            return;
        }
        match self.other_profiler {
            None if clock::is_replaced(self.cupti) => {
                self.handle_takeover(OtherProfiler::Unhooked(None))
            }
            None => self.owned_at = clock::now(),
            Some(other) if self.sharing.has_stopped(other) => self.resume(),
            Some(_) => {}
        }
    }

    pub fn flush_for_exit(&mut self) {
        if self.other_profiler.is_some() {
            return;
        }
        // A forced flush delivers every buffer to whoever has the callbacks. A buffer that a thread is acquiring just
        // then can miss the first one.
        let sequence = self.pipeline.buffers.next_sequence();
        let flush = || {
            self.pipeline
                .buffers
                .force_flush(self.cupti)
                .map(|()| self.pipeline.buffers.oldest_acquired_before(sequence).is_none())
        };
        match flush().and_then(|all_returned| if all_returned { Ok(true) } else { flush() }) {
            Ok(true) if !clock::is_replaced(self.cupti) => {}
            Ok(_) => self.handle_takeover(OtherProfiler::Unhooked(None)),
            Err(error) => self.pipeline.warn(format!("the last records may be missing: {error}")),
        }
    }

    fn is_ours(&self) -> bool {
        self.stopped.is_none() && self.other_profiler.is_none() && !clock::is_replaced(self.cupti)
    }

    fn handle_takeover(&mut self, other: OtherProfiler) {
        self.activity.yield_to_other_profiler();
        let oldest_age =
            self.pipeline.buffers.oldest_acquired_before(u64::MAX).map(clock::elapsed_since);
        let acquired_at = oldest_age.and_then(|age| clock::before(clock::now(), age));
        self.pipeline.buffers.orphan_acquired();
        // Closed windows may have had records in those buffers. The open window's loss is logged below.
        if acquired_at.is_some() && !self.pipeline.totals.closed_and_pending().is_empty() {
            self.pipeline.totals.add_loss(None);
            let (cause, end_ns) = (LossCause::OtherProfiler, clock::now());
            self.pipeline.push_metadata(Metadata::Loss(Loss {
                cause,
                records: None,
                start_ns: acquired_at,
                end_ns,
            }));
        }
        self.set_other_profiler(Some(other), self.owned_at.into_iter().chain(acquired_at).min());
    }

    fn resume(&mut self) {
        // The kinds that we could not disable in time have gone on filling the other profiler's buffers, which it must
        // get back.
        self.activity.disable_all();
        if !self.pipeline.buffers.force_flush_with_timeout(self.cupti) {
            return;
        }
        self.pipeline.buffers.retire_orphans();
        if let Err(error) = self.sharing.reclaim() {
            return self
                .pipeline
                .warn(format!("cannot take CUPTI back from another profiler: {error}"));
        }
        if !self.cupti.can_stop_tracing_kernels() {
            // A launch may have acquired another of its buffers meanwhile, where our records would go unseen.
            self.pipeline.buffers.force_flush_with_timeout(self.cupti);
        }
        self.activity.restore_nvtx();
        self.activity.set(self.open.as_ref().map(|window| window.level));
        self.warn_of_refusals();
        self.owned_at = clock::now();
        self.set_other_profiler(None, self.owned_at);
    }

    fn set_other_profiler(&mut self, other_profiler: Option<OtherProfiler>, since: Timestamp) {
        self.sharing.set_active(other_profiler);
        self.other_profiler = other_profiler;
        self.update_loss(since);
    }

    /// Begins or ends the loss that lasts while a window is open and another profiler has CUPTI.
    fn update_loss(&mut self, time: Timestamp) {
        let loss =
            Loss { cause: LossCause::OtherProfiler, records: None, start_ns: time, end_ns: None };
        match (self.open.as_ref().filter(|_| self.other_profiler.is_some()), self.missing_since) {
            (Some(window), None) => {
                self.missing_since = time.max(window.start_ns);
                self.pipeline.totals.add_unknown_loss_to(window.index);
                self.pipeline
                    .push_metadata(Metadata::Loss(Loss { start_ns: self.missing_since, ..loss }));
                self.loss_warning.print(
                    "another profiler has CUPTI, so the log has no GPU activity until it stops",
                );
            }
            (None, Some(_)) => {
                let start_ns = self.missing_since.take();
                self.pipeline.push_metadata(Metadata::Loss(Loss {
                    start_ns,
                    end_ns: time,
                    ..loss
                }));
            }
            _ => {}
        }
    }

    fn warn_of_refusals(&mut self) {
        self.activity
            .take_refusals()
            .iter()
            .for_each(|refusal| self.pipeline.warn(refusal.to_string()));
    }

    pub fn check_running(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), Err)
    }

    fn switch_to(&mut self, next: Option<Window>) {
        self.check_for_other_profiler();
        if let Some(next) = next.as_ref().filter(|_| self.other_profiler.is_none()) {
            self.activity.set(Some(next.level));
            self.warn_of_refusals();
        }
        if let Some(next) = &next {
            self.sources.iter().for_each(|source| source.prepare_window(next.level));
        }
        let now = clock::now();
        let next = next.map(|next| Window {
            index: self.next_index,
            start_ns: now,
            step: self.ranges.current_step(),
            ..next
        });
        if let Some(next) = &next {
            tracing::info!("window {} opens, at level {}", next.index, next.level);
            self.next_index += 1;
            self.pipeline.totals.open(next.index);
            self.pipeline.push_metadata(Metadata::Window(next.clone()));
        }
        self.pipeline
            .window
            .set(next.as_ref().map(|next| OpenWindow { index: next.index, level: next.level }));
        if self.other_profiler.is_none()
            && !self.pipeline.buffers.mark_boundary(self.cupti, self.pipeline.window.get())
        {
            self.pipeline.warn("this CUPTI fills its buffers in an unknown way, so records near the edge of a window may be missing or in the wrong window");
        }
        self.end_open_window(now);
        self.open = next;
        self.update_loss(now);
    }

    fn end_open_window(&mut self, end_ns: Timestamp) {
        if let Some(window) = self.open.take() {
            let index = window.index;
            self.pipeline.push_metadata(Metadata::Window(Window { end_ns, ..window }));
            self.pipeline.totals.close(index);
            self.closed_at = Instant::now();
            self.update_loss(end_ns);
        }
    }
}
