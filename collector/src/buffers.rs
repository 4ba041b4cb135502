//! The buffers that CUPTI fills, and the lock-free queues that carry them to the drain thread and
//! back. CUPTI calls in on the program's threads, under a lock of its own.

use crate::cuda::cupti::{Cupti, CuptiError};
use crate::drain;
use crossbeam_queue::ArrayQueue;
use cupti_sys::CUcontext;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Just under 1 MiB. The odd size tells our buffers from those that another profiler lent to CUPTI.
const BUFFER_BYTES: usize = (1 << 20) - 8 * 37;
const MAX_SPARE: usize = 16;
const MAX_WAITING: usize = 256;

struct Queues {
    cupti: &'static Cupti,
    spare: ArrayQueue<Buffer>,
    waiting: ArrayQueue<Buffer>,
}

static QUEUES: OnceLock<Queues> = OnceLock::new();
static LENT: AtomicU64 = AtomicU64::new(0);
static RETURNED: AtomicU64 = AtomicU64::new(0);
static DROPPED_RECORDS: AtomicU64 = AtomicU64::new(0);
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// Mapped rather than allocated, so that the program's allocator is never entered under CUPTI's lock.
pub struct Buffer {
    start: NonNull<u8>,
    filled: usize,
}

// SAFETY: a `Buffer` is the only owner of its mapping.
unsafe impl Send for Buffer {}

impl Buffer {
    fn map() -> Option<Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), BUFFER_BYTES, access, kind, -1, 0) };
        NonNull::new(start.cast())
            .filter(|_| start != libc::MAP_FAILED)
            .map(|start| Self { start, filled: 0 })
    }

    /// The records, exactly as CUPTI wrote them.
    pub fn filled(&self) -> &[u8] {
        // SAFETY: `filled` is within the mapping, and CUPTI has given the buffer back.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.filled) }
    }

    pub fn recycle(self) {
        if let Some(queues) = queues() {
            _ = queues.spare.push(self);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing else refers to it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), BUFFER_BYTES) };
    }
}

pub fn register(cupti: &'static Cupti) -> Result<(), CuptiError> {
    QUEUES.get_or_init(|| Queues {
        cupti,
        spare: ArrayQueue::new(MAX_SPARE),
        waiting: ArrayQueue::new(MAX_WAITING),
    });
    cupti.register_buffer_callbacks(Some(lend), Some(take_back))
}

/// The buffers that are complete now, and none that complete later, so that the caller is never kept busy for good.
pub fn completed() -> impl Iterator<Item = Buffer> {
    (0..queues().map_or(0, |queues| queues.waiting.len())).map_while(|_| queues()?.waiting.pop())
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

/// From now on the queues are not touched, and no buffer reaches the drain thread.
pub fn abandon() {
    ABANDONED.store(true, Relaxed);
}

fn queues() -> Option<&'static Queues> {
    QUEUES.get().filter(|_| !ABANDONED.load(Relaxed))
}

/// Declines only when the system has no memory left: CUPTI before 12.9 crashes on that.
unsafe extern "C" fn lend(start: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let buffer = queues().and_then(|queues| queues.spare.pop()).or_else(Buffer::map);
    // SAFETY: CUPTI passes three valid pointers.
    unsafe {
        *start = buffer.as_ref().map_or(ptr::null_mut(), |buffer| buffer.start.as_ptr());
        *size = if buffer.is_some() { BUFFER_BYTES } else { 0 };
        *max_records = 0;
    }
    LENT.fetch_add(buffer.is_some().into(), Relaxed);
    std::mem::forget(buffer);
}

unsafe extern "C" fn take_back(
    _: CUcontext,
    _stream: u32,
    start: *mut u8,
    size: usize,
    filled: usize,
) {
    let Some(start) = NonNull::new(start).filter(|_| size == BUFFER_BYTES) else { return };
    let buffer = Buffer { start, filled: filled.min(size) };
    RETURNED.fetch_add(1, Relaxed);
    let Some(queues) = queues() else { return };
    if let Err(refused) = queues.waiting.push(buffer) {
        let records = queues.cupti.records(refused.filled()).count();
        DROPPED_RECORDS.fetch_add(records as u64, Relaxed);
        refused.recycle();
    }
    drain::wake();
}
