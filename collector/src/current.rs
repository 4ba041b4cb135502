//! The window that is open now, for those who can take no lock to ask.

use crate::capture::NVTX_LEVEL;
use cuwake_format::Level;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const UNDECIDED: u64 = 0;
const CLOSED: u64 = 1;
const OPEN: u64 = 2;
const OPEN_WITH_NVTX: u64 = 3;

/// One of the values above in the low half, and the window's index in the high half.
static CURRENT: AtomicU64 = AtomicU64::new(UNDECIDED);

fn packed(index: u32, level: Level) -> u64 {
    u64::from(index) << 32 | if level >= NVTX_LEVEL { OPEN_WITH_NVTX } else { OPEN }
}

pub fn set(window: Option<(u32, Level)>) {
    CURRENT.store(window.map_or(CLOSED, |(index, level)| packed(index, level)), SeqCst);
}

/// Gives what the program marks before CUDA starts to the window that will open then.
pub fn expect_first_window(level: Level) {
    _ = CURRENT.compare_exchange(UNDECIDED, packed(0, level), SeqCst, SeqCst);
}

pub fn window() -> Option<u32> {
    index_if(OPEN)
}

pub fn window_with_nvtx() -> Option<u32> {
    index_if(OPEN_WITH_NVTX)
}

fn index_if(at_least: u64) -> Option<u32> {
    let current = CURRENT.load(SeqCst);
    (current & u64::from(u32::MAX) >= at_least).then_some((current >> 32) as u32)
}
