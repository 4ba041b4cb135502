//! The buffers that the collector has lent, withheld as the real CUPTI withholds them.

use crate::player::{self, SCRIPT};
use cupti_sys::*;
use std::collections::HashMap;
use std::mem::{self, offset_of};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, ThreadId};

const UNFINISHED: u32 = 1 << 31;

/// The simulated GPU's clock is this far behind the wall clock.
const DEVICE_LAG_NS: u64 = 5_000_000_000_000;

/// A kernel of the simulated GPU. Its times can be told only through `resolve`.
#[derive(Clone, Copy)]
pub struct Running {
    times: [u64; 2],
    resolve: extern "C" fn(u64) -> u64,
    /// Where a flush puts the device's start and end, and the pointer to that which its record leads to.
    stamps: &'static [AtomicU64; 5],
}

impl Running {
    pub fn new(times: [u64; 2], resolve: extern "C" fn(u64) -> u64) -> Self {
        let stamps: &[AtomicU64; 5] = Box::leak(Box::default());
        stamps[4].store(stamps.as_ptr().expose_provenance() as u64, SeqCst);
        Self { times, resolve, stamps }
    }

    pub fn reserved_field(&self) -> u64 {
        self.stamps[4].as_ptr().expose_provenance() as u64
    }

    /// Gives its times, if it has ended.
    fn stamp(&self, now: u64) -> Option<[u64; 2]> {
        let times = self.times.map(|time| (self.resolve)(time));
        for (place, time) in [0, 3].into_iter().zip(times).filter(|&(_, time)| time <= now) {
            self.stamps[place].store(time - DEVICE_LAG_NS, SeqCst);
        }
        (times[1] <= now).then_some(times)
    }
}

#[derive(Default)]
pub struct Buffers {
    pub request: CUpti_BuffersCallbackRequestFunc,
    pub complete: CUpti_BuffersCallbackCompleteFunc,
    pub dropped: usize,
    /// One for each thread in CUPTI 13, and one in all before.
    current: HashMap<Option<ThreadId>, Lent>,
    withheld: Vec<Lent>,
}

struct Lent {
    thread: Option<ThreadId>,
    bytes: &'static mut [u8],
    filled: usize,
    /// With the offsets of their records.
    running: Vec<(usize, Running)>,
}

impl Lent {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Fills in the kernels that have ended, up to the first of its thread that has not. Forced, it goes
    /// on, and leaves the others untimed.
    fn settle(&mut self, now: u64, is_forced: bool, held_up: &mut Vec<Option<ThreadId>>) {
        for (offset, kernel) in mem::take(&mut self.running) {
            let times = kernel.stamp(now);
            if !is_forced && (times.is_none() || held_up.contains(&self.thread)) {
                held_up.extend((!held_up.contains(&self.thread)).then_some(self.thread));
                self.running.push((offset, kernel));
                continue;
            }
            let times = times.unwrap_or_default().map(u64::to_ne_bytes);
            self.put(offset + offset_of!(CUpti_ActivityKernel9, start), times.as_flattened());
            self.put(offset, &CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL.to_ne_bytes());
        }
    }
}

impl Buffers {
    pub fn append(&mut self, record: &[u8], running: Option<Running>) {
        let thread = (SCRIPT.cupti_version >= 130_000).then(|| thread::current().id());
        let is_full = |lent: &Lent| lent.filled + record.len() > lent.bytes.len();
        if self.current.get(&thread).is_none_or(is_full) {
            self.current.remove(&thread).into_iter().for_each(|full| self.release(full));
            self.current.extend(self.borrow(thread).map(|lent| (thread, lent)));
        }
        let Some(lent) = self.current.get_mut(&thread) else { return self.dropped += 1 };
        let kind = u32::from_ne_bytes(*record.first_chunk().unwrap());
        lent.put(lent.filled + 4, &record[4..]);
        lent.put(lent.filled, &(kind | running.map_or(0, |_| UNFINISHED)).to_ne_bytes());
        lent.running.extend(running.map(|kernel| (lent.filled, kernel)));
        lent.filled += record.len();
    }

    fn borrow(&self, thread: Option<ThreadId>) -> Option<Lent> {
        let (mut start, mut size, mut max_records) = (ptr::null_mut(), 0, 0);
        let request = self.request.expect("registered buffer callbacks");
        // SAFETY: the callback lends `size` bytes at `start` until we complete them.
        let bytes = unsafe {
            request(&mut start, &mut size, &mut max_records);
            if start.is_null() {
                assert!(SCRIPT.cupti_version >= 27, "no request is declined before 12.9");
                return None;
            }
            assert_eq!(start.addr() % 8, 0, "a buffer is aligned");
            std::slice::from_raw_parts_mut(start, size)
        };
        bytes.fill(0);
        Some(Lent { thread, bytes, filled: 0, running: Vec::new() })
    }

    /// CUPTI 12 goes on filling a buffer that it withholds, and CUPTI 13 starts a new one.
    pub fn flush(&mut self, now: u64, is_forced: bool) {
        let all = self.withheld.iter_mut().chain(self.current.values_mut());
        let mut held_up = Vec::new();
        all.for_each(|lent| lent.settle(now, is_forced, &mut held_up));
        let is_over =
            |_: &_, lent: &mut Lent| lent.running.is_empty() || SCRIPT.cupti_version >= 130_000;
        let current = Vec::from_iter(self.current.extract_if(is_over).map(|(_, lent)| lent));
        mem::take(&mut self.withheld)
            .into_iter()
            .chain(current)
            .for_each(|lent| self.release(lent));
    }

    fn release(&mut self, lent: Lent) {
        if !lent.running.is_empty() {
            return self.withheld.push(lent);
        }
        player::buffer_was_completed();
        // SAFETY: this gives back the buffer that was lent.
        unsafe {
            self.complete.unwrap()(
                ptr::null_mut(),
                0,
                lent.bytes.as_mut_ptr(),
                lent.bytes.len(),
                lent.filled,
            )
        };
    }
}
