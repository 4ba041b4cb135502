//! The lock-free queue from the NVTX hooks to the drain thread, which may not exist yet.

use crate::drain;
use crossbeam_queue::SegQueue;
use cuwake_format::Activity;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};

const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Queue {
    records: SegQueue<Activity>,
    bytes: AtomicUsize,
    dropped: AtomicU64,
}

/// Null, or a queue that is never freed.
static QUEUE: AtomicPtr<Queue> = AtomicPtr::new(ptr::null_mut());
static DISCARDING: AtomicBool = AtomicBool::new(false);

fn current() -> Option<&'static Queue> {
    // SAFETY: see `QUEUE`.
    unsafe { QUEUE.load(Acquire).as_ref() }
}

/// Leaks the old queue on purpose: a thread that did not survive a fork may have left it half changed.
pub(super) fn start_anew() {
    QUEUE.store(Box::leak(Box::default()), Release);
}

/// Makes sure that there is a queue, and returns whether this call made the first.
pub(super) fn start() -> bool {
    current().is_none()
        && QUEUE
            .compare_exchange(ptr::null_mut(), Box::leak(Box::default()), AcqRel, Acquire)
            .is_ok()
}

/// For when nothing will ever take the records.
pub fn discard() {
    DISCARDING.store(true, Relaxed);
}

pub(super) fn push(record: Activity) {
    let Some(queue) = current().filter(|_| !DISCARDING.load(Relaxed)) else { return };
    let weight = record.footprint();
    let before = queue.bytes.fetch_add(weight, Relaxed);
    if before + weight > MAX_BYTES {
        queue.bytes.fetch_sub(weight, Relaxed);
        queue.dropped.fetch_add(1, Relaxed);
    } else {
        queue.records.push(record);
    }
    if before > MAX_BYTES / 8 {
        drain::wake();
    }
}

/// The records that are queued now.
pub fn take() -> impl Iterator<Item = Activity> {
    current().into_iter().flat_map(|queue| {
        let records = (0..queue.records.len()).map_while(|_| queue.records.pop());
        records.inspect(|record| _ = queue.bytes.fetch_sub(record.footprint(), Relaxed))
    })
}

/// How many records found the queue full since the last call.
pub fn take_dropped_count() -> u64 {
    current().map_or(0, |queue| queue.dropped.swap(0, Relaxed))
}
