//! The lock-free queue for the records that we make ourselves, to the drain thread, which may not
//! exist yet.

use crate::{buffers, drain, marks};
use crossbeam_queue::SegQueue;
use cuwake_format::Activity;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};

const WAKE_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Queue {
    records: SegQueue<(Option<u32>, Activity)>,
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

pub fn bytes() -> usize {
    current().map_or(0, |queue| queue.bytes.load(Relaxed))
}

/// Makes sure that there is a queue.
pub fn start() {
    let claim =
        || QUEUE.compare_exchange(ptr::null_mut(), Box::leak(Box::default()), AcqRel, Acquire);
    if current().is_none() && claim().is_ok() {
        // SAFETY: the handler stays valid, as this library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    }
}

/// The child is another thread, and its parent's records are not its own. The old queue is leaked on
/// purpose: a thread that did not survive the fork may have left it half changed.
extern "C" fn in_forked_child() {
    marks::forget_thread();
    QUEUE.store(Box::leak(Box::default()), Release);
}

/// For when nothing will ever take the records.
pub fn discard() {
    DISCARDING.store(true, Relaxed);
}

pub fn push(window: Option<u32>, record: impl Into<Activity>) {
    let Some(queue) = current().filter(|_| !DISCARDING.load(Relaxed)) else { return };
    let record = record.into();
    let weight = weight_of(&record);
    let before = queue.bytes.fetch_add(weight, Relaxed);
    if !buffers::leave_room_for(before + weight) {
        queue.bytes.fetch_sub(weight, Relaxed);
        queue.dropped.fetch_add(1, Relaxed);
    } else {
        queue.records.push((window, record));
    }
    if before > WAKE_BYTES {
        drain::wake();
    }
}

/// The records that are queued now.
pub fn take() -> impl Iterator<Item = (Option<u32>, Activity)> {
    current().into_iter().flat_map(|queue| {
        let records = (0..queue.records.len()).map_while(|_| queue.records.pop());
        records.inspect(|(_, record)| _ = queue.bytes.fetch_sub(weight_of(record), Relaxed))
    })
}

/// How many records found the queue full since the last call.
pub fn take_dropped_count() -> u64 {
    current().map_or(0, |queue| queue.dropped.swap(0, Relaxed))
}

fn weight_of(record: &Activity) -> usize {
    /// What the queue and the allocator add.
    const BOOKKEEPING_BYTES: usize = 96;
    record.footprint() + BOOKKEEPING_BYTES
}
