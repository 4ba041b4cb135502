//! The one state machine that every way in drives.
//!
//! A trigger asks for a *background* window. A window from code takes its place for as long as it is
//! open, so that no flag or command can make the program's own calls fail, and then the background
//! goes on in a new window.

use crate::capture::Switches;
use crate::cuda::cupti::Cupti;
use crate::current::{self, Open};
use crate::drain::Drain;
use crate::error::{Error, ErrorKind, Result, unavailable};
use crate::ledger::Ledger;
use crate::{buffers, clock, marks, messages};
use cuwake_format::{Note, Timestamp, Trigger, Trouble, Window};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

pub const TAKEN_OVER: &str = "another profiler, such as torch.profiler, has taken CUPTI over";

pub struct Windows {
    cupti: &'static Cupti,
    drain: Arc<Drain>,
    ledger: Arc<Ledger>,
    pub switches: Switches,
    open: Option<Window>,
    /// The window that code has yet to close, also if the recording has stopped.
    held_by_code: Option<u32>,
    /// What a trigger asks for, and the first window that has served it or will.
    background: Option<(Window, u32)>,
    next_index: u32,
    stopped: Option<Error>,
    reported: BTreeSet<String>,
}

impl Windows {
    pub fn new(
        cupti: &'static Cupti,
        drain: Arc<Drain>,
        ledger: Arc<Ledger>,
        switches: Switches,
    ) -> Self {
        Self {
            cupti,
            drain,
            ledger,
            switches,
            open: None,
            held_by_code: None,
            background: None,
            next_index: 0,
            stopped: None,
            reported: BTreeSet::new(),
        }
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
        self.turn_to(Some(Window { trigger: Trigger::Code, ..window }));
        self.held_by_code = Some(index);
        Ok(index)
    }

    /// Whether the window asked for its edges to be synchronised.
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
            self.turn_to(self.background.as_ref().map(|(window, _)| window.clone()));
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
            self.turn_to(Some(window));
        }
        Ok(())
    }

    /// Returns the windows that were open meanwhile.
    pub fn end_background(&mut self) -> Range<u32> {
        let Some((_, first)) = self.background.take() else { return 0..0 };
        if self.held_by_code.is_none() && self.check_running().is_ok() {
            self.turn_to(None);
        }
        first..self.next_index
    }

    /// Closing leaves CUPTI on, so that it costs nothing and a window soon after finds it ready.
    /// The flush thread calls this, within its period.
    pub fn rest_if_idle(&mut self) {
        if self.open.is_none() && self.check_running().is_ok() {
            self.switches.set(None);
        }
    }

    /// Ends the open window, and refuses new ones for this reason.
    pub fn stop(&mut self, reason: Error, end_ns: Timestamp) {
        self.stopped = Some(reason);
        current::set(None);
        self.note_end(end_ns);
    }

    /// Says each trouble once, on stderr and in the log.
    pub fn report(&mut self, message: String) {
        if self.reported.insert(message.clone()) {
            messages::warn(&message);
            self.drain.note(Note::Trouble(Trouble { message }));
        }
    }

    pub fn check_running(&self) -> Result<()> {
        match &self.stopped {
            Some(reason) => Err(reason.clone()),
            // Its switches are no longer ours to set. The flush thread is about to notice.
            None if clock::is_replaced(self.cupti.now()) => Err(unavailable(TAKEN_OVER)),
            None => Ok(()),
        }
    }

    fn turn_to(&mut self, next: Option<Window>) {
        if let Some(next) = &next {
            self.switches.set(Some(next.level));
            self.switches
                .take_refusals()
                .iter()
                .for_each(|refusal| self.report(refusal.to_string()));
        }
        let now = self.cupti.now();
        let next = next.map(|next| Window {
            index: self.next_index,
            start_ns: now,
            step: marks::current_step(),
            ..next
        });
        if let Some(next) = &next {
            tracing::info!("window {} opens, at level {}", next.index, next.level);
            self.next_index += 1;
            self.ledger.add_window(next.index);
            self.drain.note(Note::Window(next.clone()));
        }
        current::set(next.as_ref().map(|next| Open { index: next.index, level: next.level }));
        if !buffers::cut_all(self.cupti, current::get()) {
            self.report("this CUPTI fills its buffers in an unknown way, so records near the edge of a window may be missing or in the wrong window".into());
        }
        self.note_end(now);
        self.open = next;
    }

    fn note_end(&mut self, end_ns: Timestamp) {
        if let Some(window) = self.open.take() {
            let index = window.index;
            self.drain.note(Note::Window(Window { end_ns, ..window }));
            self.ledger.close(index);
        }
    }
}
