//! The buffers that the collector has lent, withheld as the real CUPTI withholds them.

use crate::player::{self, SCRIPT};
use cupti_sys::*;
use std::mem::offset_of;
use std::ptr;

const UNFINISHED: u32 = 1 << 31;

/// A kernel of the simulated GPU. Its times can be told only through `resolve`.
#[derive(Clone, Copy)]
pub struct Running {
    pub times: [u64; 2],
    pub resolve: extern "C" fn(u64) -> u64,
}

#[derive(Default)]
pub struct Buffers {
    pub request: CUpti_BuffersCallbackRequestFunc,
    pub complete: CUpti_BuffersCallbackCompleteFunc,
    current: Option<Lent>,
    withheld: Vec<Lent>,
}

struct Lent {
    bytes: &'static mut [u8],
    filled: usize,
    /// With the offsets of their records.
    running: Vec<(usize, Running)>,
}

impl Lent {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Fills in the kernels that have ended. Forced, it leaves the others untimed.
    fn settle(&mut self, now: u64, is_forced: bool) {
        for (offset, kernel) in std::mem::take(&mut self.running) {
            let times = kernel.times.map(|time| (kernel.resolve)(time));
            if times[1] <= now {
                self.put(
                    offset + offset_of!(CUpti_ActivityKernel9, start),
                    times.map(u64::to_ne_bytes).as_flattened(),
                );
            } else if !is_forced {
                self.running.push((offset, kernel));
                continue;
            }
            self.put(offset, &CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL.to_ne_bytes());
        }
    }
}

impl Buffers {
    pub fn append(&mut self, record: &[u8], running: Option<Running>) {
        if let Some(full) =
            self.current.take_if(|lent| lent.filled + record.len() > lent.bytes.len())
        {
            self.release(full);
        }
        let lent = self.current.get_or_insert_with(|| {
            let (mut start, mut size, mut max_records) = (ptr::null_mut(), 0, 0);
            // SAFETY: the callback lends `size` bytes at `start` until we complete them.
            let bytes = unsafe {
                self.request.expect("registered buffer callbacks")(
                    &mut start,
                    &mut size,
                    &mut max_records,
                );
                assert!(
                    !start.is_null() && start.addr() % 8 == 0,
                    "a request is answered with an aligned buffer"
                );
                std::slice::from_raw_parts_mut(start, size)
            };
            Lent { bytes, filled: 0, running: Vec::new() }
        });
        lent.put(lent.filled, record);
        if let Some(kernel) = running {
            lent.put(
                lent.filled,
                &(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | UNFINISHED).to_ne_bytes(),
            );
            lent.running.push((lent.filled, kernel));
        }
        lent.filled += record.len();
    }

    /// CUPTI 12 goes on filling a buffer that it withholds, and CUPTI 13 starts a new one.
    pub fn flush(&mut self, now: u64, is_forced: bool) {
        self.withheld
            .iter_mut()
            .chain(&mut self.current)
            .for_each(|lent| lent.settle(now, is_forced));
        let current =
            self.current.take_if(|lent| lent.running.is_empty() || SCRIPT.cupti_version >= 130_000);
        std::mem::take(&mut self.withheld)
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
