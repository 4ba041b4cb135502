//! The buffers that CUPTI fills, on their way to the drain thread and back. CUPTI calls in on the
//! program's threads, under a lock of its own.

mod pool;
mod spans;

pub use pool::Buffer;
pub use spans::{Span, cut_all, hold_records_of, take_finished, unfinished_operations};

use crate::cuda::cupti::{Cupti, CuptiError};
use crate::drain;
use crossbeam_queue::ArrayQueue;
use cupti_sys::CUcontext;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const MAX_WAITING: usize = 256;

struct Queue {
    cupti: &'static Cupti,
    waiting: ArrayQueue<Buffer>,
}

static QUEUE: OnceLock<Queue> = OnceLock::new();
static LENT: AtomicU64 = AtomicU64::new(0);
static RETURNED: AtomicU64 = AtomicU64::new(0);
static DROPPED_RECORDS: AtomicU64 = AtomicU64::new(0);
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// If the program has a context already, CUPTI waits here for its device to go idle.
pub fn register(cupti: &'static Cupti) -> Result<(), CuptiError> {
    QUEUE.get_or_init(|| Queue { cupti, waiting: ArrayQueue::new(MAX_WAITING) });
    cupti.register_buffer_callbacks(Some(lend), Some(take_back))
}

/// The buffers that are complete now, and none that complete later, so that the caller is never kept busy for good.
pub fn completed() -> impl Iterator<Item = Buffer> {
    (0..queue().map_or(0, |queue| queue.waiting.len())).map_while(|_| queue()?.waiting.pop())
}

/// How many records found the queue full since the last call.
pub fn take_dropped_count() -> u64 {
    DROPPED_RECORDS.swap(0, Relaxed)
}

pub fn lent_count() -> u64 {
    LENT.load(Relaxed)
}

pub fn returned_count() -> u64 {
    RETURNED.load(Relaxed)
}

/// A flush that meets an unfinished operation costs a buffer until that ends, and those can all come
/// back at once.
pub fn can_afford_extra_flush() -> bool {
    lent_count().saturating_sub(returned_count()) < MAX_WAITING as u64 / 4
}

/// From now on the queue is not touched, and no buffer reaches the drain thread.
pub fn abandon() {
    ABANDONED.store(true, Relaxed);
}

fn queue() -> Option<&'static Queue> {
    QUEUE.get().filter(|_| !ABANDONED.load(Relaxed))
}

/// Declines only when the system has no memory left: CUPTI before 12.9 crashes on that.
unsafe extern "C" fn lend(start: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let lent = pool::lend();
    // SAFETY: CUPTI passes three valid pointers.
    unsafe {
        (*start, *size) = lent.map_or((ptr::null_mut(), 0), |start| (start, pool::BUFFER_BYTES));
        *max_records = 0;
    }
    LENT.fetch_add(lent.is_some().into(), Relaxed);
}

unsafe extern "C" fn take_back(
    _: CUcontext,
    _stream: u32,
    start: *mut u8,
    size: usize,
    filled: usize,
) {
    if start.is_null() || size != pool::BUFFER_BYTES {
        return;
    }
    // SAFETY: only our buffers have this size, and CUPTI is done with this one.
    let buffer = unsafe { Buffer::returned(start, filled) };
    RETURNED.fetch_add(1, Relaxed);
    let Some(queue) = queue() else { return buffer.discard() };
    if let Err(refused) = queue.waiting.push(buffer) {
        let records = queue.cupti.records(refused.filled()).count();
        DROPPED_RECORDS.fetch_add(records as u64, Relaxed);
        refused.discard();
    }
    drain::wake();
}
