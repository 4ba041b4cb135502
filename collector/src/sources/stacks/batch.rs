//! Passes the stack of each call from a program's thread to the drain thread.
//!
//! A message for each call would take allocations and three atomic read-modify-writes, which show in the time of eager
//! training. So a thread sends one empty batch for many calls, and fills it in with plain stores while the drain thread
//! reads it. `tests/loom` checks this file under every interleaving.

use super::sync::atomic::AtomicU64;
use super::sync::atomic::Ordering::{Acquire, Release};
use super::sync::{Arc, Mutex, OnceLock};
use crate::os::table;
use crate::os::thread::lock;
use cuwake_format::Correlation;
use std::cell::Cell;

/// A thread's batches double in length between these, so that a thread with few calls takes little memory.
const MIN_CALLS: usize = 32;
const MAX_CALLS: usize = 8192;
const MAX_STACKS: usize = 2048;
/// A thread that has filled a batch of this length goes on with [spare ones](SpareBatches), if there are any.
const CALLS_BEFORE_SPARES: usize = 256;
const SPARES: usize = 4;

/// Each element is written once, in order.
struct Batch<S> {
    /// The high half is a correlation id, and the low half is the index of its stack plus 1.
    calls: Arc<[AtomicU64]>,
    stacks: Arc<[OnceLock<Arc<S>>]>,
}

/// Empty batches of the greatest length. The drain thread allocates them, so that they come from its own arena of
/// `malloc`, and leave no holes among the program's allocations.
pub struct SpareBatches<S>(Mutex<Vec<Batch<S>>>);

pub struct BatchWriter<S> {
    batch: Batch<S>,
    /// How many batches it has begun, and how much of the last one is filled.
    batches: u64,
    calls: usize,
    stacks: u32,
}

/// Where a stack is among the batches of one writer.
#[derive(Clone, Copy, Default)]
pub struct Place {
    batch: u64,
    number: u32,
}

pub struct BatchReader<S> {
    batch: Batch<S>,
    read: usize,
}

impl<S> Batch<S> {
    fn new(length: usize) -> Self {
        Self { calls: table(length), stacks: table(length.min(MAX_STACKS)) }
    }
}

impl<S> Default for SpareBatches<S> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S> SpareBatches<S> {
    pub fn refill(&self) {
        lock(&self.0).resize_with(SPARES, || Batch::new(MAX_CALLS));
    }

    /// It never waits.
    fn take(&self) -> Option<Batch<S>> {
        self.0.try_lock().ok()?.pop()
    }
}

impl<S> Default for BatchWriter<S> {
    fn default() -> Self {
        Self { batch: Batch::new(0), batches: 0, calls: 0, stacks: 0 }
    }
}

impl<S> BatchWriter<S> {
    /// `place` starts as the default, and is kept with the stack. Returns false if a new batch has to begin first.
    #[inline(always)]
    pub fn push(&mut self, correlation: Correlation, stack: &Arc<S>, place: &Cell<Place>) -> bool {
        let Some(call) = self.batch.calls.get(self.calls) else { return false };
        if place.get().batch != self.batches {
            let Some(slot) = self.batch.stacks.get(self.stacks as usize) else { return false };
            _ = slot.set(Arc::clone(stack));
            self.stacks += 1;
            place.set(Place { batch: self.batches, number: self.stacks });
        }
        call.store(u64::from(correlation.0) << 32 | u64::from(place.get().number), Release);
        self.calls += 1;
        true
    }

    pub fn begin_batch(&mut self, spares: &SpareBatches<S>) -> BatchReader<S> {
        let spare = (self.calls >= CALLS_BEFORE_SPARES).then(|| spares.take()).flatten();
        let Batch { calls, stacks } =
            spare.unwrap_or_else(|| Batch::new((2 * self.calls).clamp(MIN_CALLS, MAX_CALLS)));
        let batch = Batch { calls: Arc::clone(&calls), stacks: Arc::clone(&stacks) };
        *self = Self { batch, batches: self.batches + 1, calls: 0, stacks: 0 };
        BatchReader { batch: Batch { calls, stacks }, read: 0 }
    }
}

impl<S> BatchReader<S> {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.batch.calls) + size_of_val(&*self.batch.stacks)
    }

    /// Visits the calls that are new since the last time. Returns whether more can come.
    pub fn read(&mut self, mut visit: impl FnMut(Correlation, &Arc<S>)) -> bool {
        let has_writer = Arc::get_mut(&mut self.batch.calls).is_none();
        let Batch { calls, stacks } = &self.batch;
        while let Some(call) = calls.get(self.read).map(|call| call.load(Acquire))
            && let Some(index) = (call as u32).checked_sub(1)
            && let Some(stack) = stacks[index as usize].get()
        {
            visit(Correlation((call >> 32) as u32), stack);
            self.read += 1;
        }
        has_writer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::leak;
    use std::{sync::mpsc, thread};

    #[test]
    fn a_reader_beside_the_writer_gets_every_call_once_with_its_stack() {
        // With few stacks a batch runs out of calls, and with many it runs out of stacks.
        for distinct in [1, 300, 5000] {
            let ((sender, receiver), spares) = (mpsc::channel(), leak(SpareBatches::default()));
            let writer = thread::spawn(move || {
                let stacks =
                    Vec::from_iter((0..distinct).map(|it| (Arc::new(it), Cell::default())));
                let mut writer = BatchWriter::default();
                for id in 0..50_000 {
                    let (stack, place) = &stacks[(id % distinct) as usize];
                    while !writer.push(Correlation(id), stack, place) {
                        sender.send(writer.begin_batch(spares)).unwrap();
                    }
                }
            });
            let mut seen = Vec::new();
            for mut reader in receiver {
                spares.refill();
                while reader.read(|id, stack| seen.push((id.0, **stack))) {}
            }
            writer.join().unwrap();
            assert_eq!(seen, Vec::from_iter((0..50_000).map(|id| (id, id % distinct))));
        }
    }

    #[test]
    fn only_a_thread_with_many_calls_takes_a_spare_batch() {
        let (mut writer, spares) = (BatchWriter::default(), SpareBatches::default());
        let (stack, place) = (Arc::new(()), Cell::default());
        spares.refill();
        let lengths = [(); 5].map(|()| {
            let length = writer.begin_batch(&spares).batch.calls.len();
            while writer.push(Correlation(1), &stack, &place) {}
            length
        });
        assert_eq!(lengths, [32, 64, 128, 256, MAX_CALLS]);
    }
}
