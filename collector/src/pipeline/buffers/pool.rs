//! The pool from which CUPTI gets its buffers. CUPTI calls in on the program's threads, under a lock of its own,
//! so [`Pool::acquire`] and [`Pool::complete`] wait for no lock and allocate nothing.

use super::buffer::Buffer;
use super::contents::{Contents, Placement};
use crate::cuda::{Cupti, CuptiError};
use crate::os::worker::Worker;
use crate::pipeline::budget::Budget;
use crate::pipeline::handover::{List, State};
use crate::pipeline::window::CurrentWindow;
use std::ptr;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// How often we flush CUPTI. Its own periodic flush delivers only full buffers.
pub const FLUSH_PERIOD: Duration = Duration::from_millis(250);

const LARGE: usize = 1 << 20;
/// Small buffers are used once half of the budget is taken, because one unfinished operation pins a whole buffer.
/// Threads that fill their buffers still get large ones, as CUPTI makes a pass of its own for each full buffer,
/// which would starve our flushes.
const SMALL: usize = 64 << 10;
const MAX_FREE_BYTES: usize = 16 * LARGE;

pub struct Pool {
    pub(super) budget: &'static Budget,
    buffers: List<Buffer>,
    counters: Counters,
}

#[derive(Default)]
struct Counters {
    last_acquired: AtomicPtr<Buffer>,
    next_sequence: AtomicU64,
    /// The buffers with a lower sequence number will be delivered to another profiler.
    orphaned_before: AtomicU64,
    /// The buffers with a lower sequence number may have been completed by a forced flush.
    forced_before: AtomicU64,
    free_bytes: AtomicUsize,
    completed_bytes: AtomicUsize,
    dropped_records: AtomicU64,
    flushes_in_progress: AtomicUsize,
    has_declined: AtomicBool,
    needs_forced_flush: AtomicBool,
    is_abandoned: AtomicBool,
}

/// A buffer that CUPTI has given back.
pub struct CompletedBuffer {
    pub(super) buffer: &'static Buffer,
    pub(super) contents: Contents,
}

impl CompletedBuffer {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it is completed, and only `Pool::release`, which consumes it, ends that.
        unsafe { self.buffer.bytes() }
    }

    /// Returns `None` if the record at this offset has been read in place already.
    pub fn placement_at(&self, offset: usize) -> Option<Placement> {
        let status = self.contents.status_at(self.buffer.sequence(), offset)?;
        let window = self.contents.window_at(self.buffer.first_window(), offset);
        Some(Placement { window, status, times_estimated: false })
    }

    /// The records from this offset up to the returned one have the same placement.
    pub fn end_of_placement(&self, offset: usize) -> usize {
        if offset < self.contents.read { offset + 1 } else { self.contents.next_boundary(offset) }
    }
}

/// CUPTI's side.
impl Pool {
    /// Returns the start and size of a zeroed buffer, or `None` if there is no memory for one.
    pub fn acquire(&self, cupti: &Cupti, window: &CurrentWindow) -> Option<(*mut u8, usize)> {
        let Counters { last_acquired, next_sequence, free_bytes, has_declined, .. } =
            &self.counters;
        if self.budget.eighths_used() >= 7 && cupti.can_be_declined() {
            has_declined.store(true, SeqCst);
            return None;
        }
        // SAFETY: it is null or a buffer, and buffers are never freed.
        let was_filled =
            || unsafe { last_acquired.load(SeqCst).as_ref() }.is_some_and(Buffer::is_full);
        let size = if self.budget.eighths_used() < 4 || was_filled() { LARGE } else { SMALL };
        let claim = |state| {
            self.all()
                .find(|it| it.mapped_bytes == size && it.status.change(state, State::Acquired))
        };
        let buffer = claim(State::Free)
            .inspect(|_| _ = free_bytes.fetch_sub(size, SeqCst))
            .or_else(|| claim(State::Released))
            .or_else(|| Buffer::map(size).inspect(|new| self.buffers.push(new)))?;
        self.budget.buffer_bytes.fetch_add(size, SeqCst);
        buffer.status.start_in(&window.0);
        buffer.set_acquired(next_sequence);
        last_acquired.store(ptr::from_ref(buffer).cast_mut(), SeqCst);
        Some((buffer.start(), buffer.capacity()))
    }

    /// Passes a buffer on to the drain thread, or drops and counts its records if that thread is too far behind.
    /// Returns false if the buffer is not one of ours.
    ///
    /// # Safety
    /// CUPTI must be done with the buffer.
    pub unsafe fn complete(&self, cupti: &Cupti, start: *mut u8, filled: usize) -> bool {
        let Some(buffer) = self.all().find(|buffer| buffer.start() == start) else { return false };
        let Counters { completed_bytes, dropped_records, .. } = &self.counters;
        buffer.set_filled(filled);
        let is_abandoned = self.is_abandoned();
        let is_drain_behind = self.budget.eighths_used() >= 6
            && completed_bytes.load(SeqCst) > self.budget.limit() / 4;
        let to_drop = (is_abandoned || is_drain_behind).then(|| buffer.try_contents()).flatten();
        // A buffer that was read in place is kept, as its records may have to supersede provisional ones.
        match to_drop.filter(|it| buffer.is(State::Acquired) && (is_abandoned || it.read == 0)) {
            // SAFETY: the caller's promise, and the drain thread takes only buffers that are marked as completed.
            Some(contents) => unsafe {
                if !is_abandoned {
                    dropped_records.fetch_add(cupti.records(buffer.bytes()).count() as u64, SeqCst);
                }
                self.recycle(buffer, contents);
            },
            None => {
                completed_bytes.fetch_add(buffer.capacity(), SeqCst);
                if !buffer.status.change(State::Acquired, State::Completed) {
                    completed_bytes.fetch_sub(buffer.capacity(), SeqCst);
                }
            }
        }
        true
    }
}

/// The drain thread's side.
impl Pool {
    /// The buffers that are complete now, and none that complete later, so that the caller is never kept busy
    /// for ever.
    pub(in crate::pipeline) fn completed(&self) -> impl Iterator<Item = CompletedBuffer> {
        let buffers = self.in_state(State::Completed).into_iter();
        let buffers = buffers.take_while(|_| !self.is_abandoned());
        buffers.map(|buffer| CompletedBuffer { buffer, contents: buffer.contents().clone() })
    }

    /// A forced flush may have taken a buffer with untimed records from a thread in the middle of a launch, which
    /// may still write to it. Such a buffer is never used again.
    pub(in crate::pipeline) fn release(&self, completed: CompletedBuffer, is_all_timed: bool) {
        let buffer = completed.buffer;
        self.counters.completed_bytes.fetch_sub(buffer.capacity(), SeqCst);
        if !is_all_timed && buffer.sequence() < self.counters.forced_before.load(SeqCst) {
            buffer.contents().clear();
            return self.release_pages(buffer, State::Retired);
        }
        // SAFETY: it is completed.
        unsafe { self.recycle(buffer, buffer.contents()) };
    }

    /// Whether some records of this window have not passed the drain thread yet.
    pub fn has_records_of(&self, window: u32) -> bool {
        let mut in_use = self.all().filter(|buffer| buffer.is_in_use());
        in_use.any(|buffer| buffer.contents().has_records_of(buffer.first_window(), window))
    }

    /// The same for the buffers that CUPTI has not given back.
    pub fn withholds_records_of(&self, window: u32) -> bool {
        self.held_by_cupti().any(|it| it.contents().has_records_of(it.first_window(), window))
    }

    /// How many records were dropped for lack of memory since the last call.
    pub fn take_dropped_count(&self) -> u64 {
        self.counters.dropped_records.swap(0, SeqCst)
    }

    /// Whether CUPTI was refused a buffer since the last call. CUPTI counts what it drops in that case.
    pub fn take_has_declined(&self) -> bool {
        self.counters.has_declined.swap(false, SeqCst)
    }

    pub(super) fn set_needs_forced_flush(&self, is_needed: bool) {
        self.counters.needs_forced_flush.store(is_needed, SeqCst);
    }
}

/// Flushing, and giving way to another profiler.
impl Pool {
    /// Whether the budget is running out because of buffers that hold little except what is in the log already. A
    /// kernel that never ends has that effect, and only a forced flush cures it.
    pub fn take_needs_forced_flush(&self) -> bool {
        self.counters.needs_forced_flush.swap(false, SeqCst)
    }

    /// A flush that meets an unfinished operation ties up a buffer until that operation ends.
    pub fn can_afford_extra_flush(&self) -> bool {
        self.budget.eighths_used() < 2
    }

    /// Takes every buffer back from CUPTI. Unfinished operations come untimed, and never again.
    pub fn force_flush(&self, cupti: &Cupti) -> Result<(), CuptiError> {
        self.counters.forced_before.store(u64::MAX, SeqCst);
        let outcome = cupti.flush_forced();
        self.counters.forced_before.store(self.next_sequence(), SeqCst);
        outcome
    }

    /// Runs a flush on behalf of one of the program's threads, and returns whether it ended in time. A flush can
    /// block while another thread waits for the GPU in the driver, and that GPU work may depend on the calling
    /// thread, so the flush gets a thread of its own.
    pub fn flush_with_timeout(
        &'static self,
        flush: impl FnOnce() -> Result<(), CuptiError> + Send + 'static,
    ) -> bool {
        const TIMEOUT: Duration = Duration::from_secs(1);
        const MAX_BLOCKED: usize = 4;
        let in_progress = &self.counters.flushes_in_progress;
        let work = move || {
            in_progress.fetch_add(1, SeqCst);
            _ = flush().inspect_err(|error| tracing::warn!("{error}"));
            in_progress.fetch_sub(1, SeqCst);
        };
        in_progress.load(SeqCst) < MAX_BLOCKED
            && Worker::spawn("cuwake-flush", work).is_ok_and(|worker| worker.wait(TIMEOUT))
    }

    pub fn force_flush_with_timeout(&'static self, cupti: &'static Cupti) -> bool {
        self.flush_with_timeout(|| self.force_flush(cupti))
    }

    /// The number that the next buffer to be acquired will have.
    pub fn next_sequence(&self) -> u64 {
        self.counters.next_sequence.load(SeqCst)
    }

    /// Among the buffers that CUPTI holds for us and that have a lower sequence number, when the oldest was
    /// acquired, on the monotonic clock.
    pub fn oldest_acquired_before(&self, sequence: u64) -> Option<u64> {
        self.held_by_cupti().filter(|it| it.sequence() < sequence).map(Buffer::acquired_ns).min()
    }

    /// Another profiler has replaced our callbacks, so the buffers that CUPTI holds now will not come back.
    pub fn orphan_acquired(&self) {
        self.counters.orphaned_before.store(self.next_sequence(), SeqCst);
    }

    /// This must follow a forced flush, after which CUPTI is done with the orphans.
    pub fn retire_orphans(&self) {
        self.in_state(State::Orphaned).iter().for_each(|it| self.release_pages(it, State::Retired));
    }

    /// From now on, no buffer reaches the drain thread.
    pub fn abandon(&self) {
        self.counters.is_abandoned.store(true, SeqCst);
    }

    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.counters.is_abandoned.load(SeqCst)
    }
}

impl Pool {
    pub(in crate::pipeline) fn new(budget: &'static Budget) -> Self {
        Self { budget, buffers: List::default(), counters: Counters::default() }
    }

    fn all(&self) -> impl Iterator<Item = &'static Buffer> + use<> {
        self.buffers.iter()
    }

    /// They are in the order in which they were acquired.
    pub(super) fn in_state(&self, state: State) -> Vec<&'static Buffer> {
        let mut found = Vec::from_iter(self.all().filter(|buffer| buffer.is(state)));
        found.sort_by_cached_key(|buffer| buffer.sequence());
        found
    }

    /// The acquired buffers, without the orphans.
    pub(super) fn held_by_cupti(&self) -> impl Iterator<Item = &'static Buffer> {
        self.all().filter(|buffer| buffer.is(State::Acquired) && !self.is_orphan(buffer))
    }

    pub(super) fn is_orphan(&self, buffer: &Buffer) -> bool {
        buffer.sequence() < self.counters.orphaned_before.load(SeqCst)
    }

    /// # Safety
    /// CUPTI must have given the buffer back, and `contents` must be its own.
    unsafe fn recycle(&self, buffer: &Buffer, mut contents: MutexGuard<Contents>) {
        // SAFETY: the caller's promise.
        unsafe { buffer.reset(&mut contents) };
        let max_free = MAX_FREE_BYTES.min(self.budget.limit() / 8);
        let free_bytes = &self.counters.free_bytes;
        if buffer.mapped_bytes == LARGE && free_bytes.load(SeqCst) + LARGE <= max_free {
            free_bytes.fetch_add(LARGE, SeqCst);
            self.budget.buffer_bytes.fetch_sub(LARGE, SeqCst);
            buffer.status.set(State::Free);
        } else {
            self.release_pages(buffer, State::Released);
        }
    }

    fn release_pages(&self, buffer: &Buffer, state: State) {
        buffer.release_pages();
        self.budget.buffer_bytes.fetch_sub(buffer.mapped_bytes, SeqCst);
        buffer.status.set(state);
    }
}
