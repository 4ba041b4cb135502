//! What each capture window has put into the log, for the APIs and `cuwake capture` to read or wait for.

use super::load::Load;
use crate::error::{ErrorKind, Result};
use crate::os::thread::lock;
use cuwake_settings::protocol::capture::{Counts, WindowTotals};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Older windows are forgotten here, although they stay in the log.
const KEPT_WINDOWS: usize = 1 << 16;

#[derive(Default)]
struct State {
    windows: BTreeMap<u32, WindowTotals>,
    /// The windows whose records have not all been written yet.
    pending: BTreeSet<u32>,
    /// The windows before this one are closed.
    closed_before: u32,
}

#[derive(Default)]
pub struct Totals {
    state: Mutex<State>,
    completed: Condvar,
    /// What has been recorded since it was last taken. It is measured only once this has been set.
    pub load: Mutex<Option<Load>>,
}

impl Totals {
    pub fn open(&self, window: u32) {
        let mut state = lock(&self.state);
        let empty =
            WindowTotals { complete: false, counts: Counts::default(), lost_records: Some(0) };
        state.windows.insert(window, empty);
        state.pending.insert(window);
        if state.windows.len() > KEPT_WINDOWS
            && let Some((oldest, _)) = state.windows.pop_first()
        {
            state.pending.remove(&oldest);
        }
    }

    pub fn close(&self, window: u32) {
        lock(&self.state).closed_before = window + 1;
    }

    pub fn add(&self, window: u32, counts: Counts) {
        lock(&self.state).windows.entry(window).and_modify(|totals| totals.counts += counts);
    }

    /// Nobody can tell which window the lost records belonged to, so they count for every pending one. `None`
    /// stands for an unknown number.
    pub fn add_loss(&self, records: Option<u64>) {
        let State { windows, pending, .. } = &mut *lock(&self.state);
        for window in pending.iter() {
            windows.entry(*window).and_modify(|WindowTotals { lost_records, .. }| {
                *lost_records = lost_records.zip(records).map(|(before, more)| before + more);
            });
        }
    }

    pub fn add_unknown_loss_to(&self, window: u32) {
        lock(&self.state).windows.entry(window).and_modify(|totals| totals.lost_records = None);
    }

    pub fn closed_and_pending(&self) -> Vec<u32> {
        let state = lock(&self.state);
        state.pending.range(..state.closed_before).copied().collect()
    }

    pub fn complete(&self, windows: &[u32]) {
        let mut state = lock(&self.state);
        for &window in windows {
            state.pending.remove(&window);
            state.windows.entry(window).and_modify(|totals| totals.complete = true);
        }
        self.completed.notify_all();
    }

    pub fn complete_all(&self) {
        let pending = Vec::from_iter(lock(&self.state).pending.iter().copied());
        self.complete(&pending);
    }

    /// The log cannot be written, so the windows that are not complete never will be.
    pub fn fail_pending(&self) {
        lock(&self.state).pending.clear();
        self.completed.notify_all();
    }

    /// Returns as soon as the window is complete or the time is up.
    pub fn wait(&self, window: u32, timeout: Duration) -> Result<WindowTotals> {
        let is_pending = |state: &mut State| state.pending.contains(&window);
        let waited = self.completed.wait_timeout_while(lock(&self.state), timeout, is_pending);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match state.windows.get(&window) {
            Some(totals) if totals.complete || state.pending.contains(&window) => Ok(*totals),
            Some(_) => Err(ErrorKind::Output.because(format_args!(
                "the log could not be written, so part of window {window} is missing"
            ))),
            None if window >= state.closed_before => {
                Err(ErrorKind::NoWindow.because(format_args!("there is no window {window}")))
            }
            None => Err(ErrorKind::NoWindow.because(format_args!(
                "window {window} is too old; only the last {KEPT_WINDOWS} windows can be queried"
            ))),
        }
    }
}
