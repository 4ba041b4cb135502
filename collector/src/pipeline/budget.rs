//! The memory that CUPTI's buffers, the queue of records and the sources share. Its thresholds are in eighths, of which the
//! last is left for free buffers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Until the recording starts and reads its settings, the limit is what the lowest `--max-memory` gives.
const INITIAL_LIMIT: usize = 23 << 20;

pub struct Budget {
    limit: AtomicUsize,
    /// The buffers that CUPTI holds, and those that wait for the drain thread.
    pub buffer_bytes: AtomicUsize,
    pub queue_bytes: AtomicUsize,
    /// What the sources keep in their own tables, which may be one eighth.
    pub source_bytes: AtomicUsize,
}

impl Default for Budget {
    fn default() -> Self {
        let (buffer_bytes, queue_bytes, source_bytes) = Default::default();
        Self { limit: INITIAL_LIMIT.into(), buffer_bytes, queue_bytes, source_bytes }
    }
}

impl Budget {
    pub fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, SeqCst);
    }

    pub fn eighths_used(&self) -> usize {
        (self.bytes_beside_queue() + self.queue_bytes.load(SeqCst)) * 8 / self.limit()
    }

    /// Whether a queue of this size fits beside the buffers.
    pub fn has_room_for_queue(&self, bytes: usize) -> bool {
        let eighth = self.limit() / 8;
        bytes <= 5 * eighth && bytes + self.bytes_beside_queue() <= 7 * eighth
    }

    pub fn limit_of_sources(&self) -> usize {
        self.limit() / 8
    }

    fn bytes_beside_queue(&self) -> usize {
        self.buffer_bytes.load(SeqCst) + self.source_bytes.load(SeqCst)
    }
}
