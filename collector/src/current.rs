//! The window that is open now, for those who can take no lock to ask.

use crate::capture::NVTX_LEVEL;
use cuwake_format::Level;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const UNDECIDED: u64 = u64::MAX;

static CURRENT: AtomicU64 = AtomicU64::new(UNDECIDED);

/// As much of a window as is needed to sort records.
#[derive(Clone, Copy)]
pub struct Open {
    pub index: u32,
    pub level: Level,
}

impl Open {
    /// The index in the high half and the level's place plus 1 in the low half, or 0 for none.
    pub fn to_word(window: Option<Self>) -> u64 {
        window.map_or(0, |Self { index, level }| u64::from(index) << 32 | (level as u64 + 1))
    }

    pub fn from_word(word: u64) -> Option<Self> {
        let level = *Level::EVERY.get((word as u32).checked_sub(1)? as usize)?;
        Some(Self { index: (word >> 32) as u32, level })
    }
}

pub fn get() -> Option<Open> {
    Open::from_word(CURRENT.load(SeqCst))
}

pub fn set(window: Option<Open>) {
    CURRENT.store(Open::to_word(window), SeqCst);
}

/// Gives what the program marks before CUDA starts to the window that will open then.
pub fn expect_first_window(level: Level) {
    _ = CURRENT.compare_exchange(
        UNDECIDED,
        Open::to_word(Some(Open { index: 0, level })),
        SeqCst,
        SeqCst,
    );
}

pub fn window() -> Option<u32> {
    get().map(|open| open.index)
}

pub fn window_with_nvtx() -> Option<u32> {
    get().filter(|open| open.level >= NVTX_LEVEL).map(|open| open.index)
}
