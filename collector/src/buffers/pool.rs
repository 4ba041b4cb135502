//! The buffers' memory. It is mapped rather than allocated, so that the program's allocator is never
//! entered under CUPTI's lock, and never unmapped, so that any thread may look into any buffer.

use super::spans::Spans;
use crate::current::{self, Open};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAPPING_BYTES: usize = 1 << 20;
/// The odd size tells our buffers from those that another profiler lent to CUPTI.
pub const BUFFER_BYTES: usize = MAPPING_BYTES - 8 * 37;
/// Whole pages of any size that Linux uses, short of the one with the [`Slot`].
const RELEASED_BYTES: usize = MAPPING_BYTES - (64 << 10);
const MAX_SPARE: usize = 16;

const SPARE: u8 = 0;
/// Spare, with its pages given back to the system.
const RELEASED: u8 = 1;
const LENT: u8 = 2;
const RETURNED: u8 = 3;
const GIVEN_UP: u8 = 4;

/// A buffer's bookkeeping, which lies behind it in the same mapping.
pub(super) struct Slot {
    start: *mut u8,
    older: AtomicPtr<Slot>,
    state: AtomicU8,
    /// The window in which it was lent.
    first_window: AtomicU64,
    spans: Mutex<Spans>,
}

const _: () = assert!(BUFFER_BYTES + size_of::<Slot>() <= MAPPING_BYTES);

// SAFETY: `start` never changes, and `state` says who may write behind it.
unsafe impl Sync for Slot {}

static NEWEST: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
static SPARES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a link is null or a whole slot, and slots are never freed.
    let follow = |link: &AtomicPtr<Slot>| unsafe { link.load(SeqCst).as_ref() };
    std::iter::successors(follow(&NEWEST), move |slot| follow(&slot.older))
}

/// A buffer of zeros. `None` if the system has no memory left.
pub(super) fn lend() -> Option<*mut u8> {
    let claim = |state| {
        slots().find(|slot| slot.state.compare_exchange(state, LENT, SeqCst, SeqCst).is_ok())
    };
    let spare = claim(SPARE).inspect(|_| _ = SPARES.fetch_sub(1, SeqCst));
    let slot = spare.or_else(|| claim(RELEASED)).or_else(Slot::map)?;
    // Read after the claim: a change of window that this misses will find the buffer lent, and cut it.
    slot.first_window.store(Open::to_word(current::get()), SeqCst);
    Some(slot.start)
}

impl Slot {
    fn map() -> Option<&'static Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory, and has aligned room for the slot.
        let slot = unsafe {
            let start = libc::mmap(ptr::null_mut(), MAPPING_BYTES, access, kind, -1, 0);
            let start = Some(start).filter(|&start| start != libc::MAP_FAILED)?.cast::<u8>();
            let place = start.add(BUFFER_BYTES).cast::<Self>();
            place.write(Self {
                start,
                older: AtomicPtr::default(),
                state: AtomicU8::new(LENT),
                first_window: AtomicU64::new(Open::to_word(None)),
                spans: Mutex::default(),
            });
            &*place
        };
        _ = NEWEST.fetch_update(SeqCst, SeqCst, |newest| {
            slot.older.store(newest, SeqCst);
            Some(ptr::from_ref(slot).cast_mut())
        });
        Some(slot)
    }

    pub fn is_lent(&self) -> bool {
        self.state.load(SeqCst) == LENT
    }

    pub fn is_in_use(&self) -> bool {
        matches!(self.state.load(SeqCst), LENT | RETURNED)
    }

    pub fn first_window(&self) -> Option<Open> {
        Open::from_word(self.first_window.load(SeqCst))
    }

    /// While this is held, the buffer is not reused.
    pub fn spans(&self) -> MutexGuard<'_, Spans> {
        self.spans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The records in this range must be ones that CUPTI has finished writing.
    pub fn copy(&self, range: Range<usize>) -> Vec<u64> {
        let offsets = (range.start..range.end.min(BUFFER_BYTES)).step_by(8);
        // SAFETY: records are aligned to words, and the buffer is mapped for good.
        offsets
            .map(|offset| unsafe { self.start.add(offset).cast::<u64>().read_volatile() })
            .collect()
    }

    /// Reads a word that CUPTI may be writing. `None` past the end.
    pub fn word_at(&self, offset: usize) -> Option<u32> {
        let is_inside = offset.is_multiple_of(4) && offset + 4 <= BUFFER_BYTES;
        // SAFETY: the word is aligned and mapped for good.
        is_inside
            .then(|| unsafe { AtomicU32::from_ptr(self.start.add(offset).cast()) }.load(SeqCst))
    }
}

/// A buffer that CUPTI has given back.
pub struct Buffer {
    pub(super) slot: &'static Slot,
    filled: usize,
}

impl Buffer {
    /// # Safety
    /// `start` must come from [`lend`], and CUPTI must be done with it.
    pub(super) unsafe fn returned(start: *mut u8, filled: usize) -> Self {
        // SAFETY: the caller's promise.
        let slot = unsafe { &*start.add(BUFFER_BYTES).cast::<Slot>() };
        slot.state.store(RETURNED, SeqCst);
        Self { slot, filled: filled.min(BUFFER_BYTES) }
    }

    /// The records, exactly as CUPTI wrote them.
    pub fn filled(&self) -> &[u8] {
        // SAFETY: `filled` is within the mapping, and CUPTI has given the buffer back.
        unsafe { std::slice::from_raw_parts(self.slot.start, self.filled) }
    }

    pub fn recycle(self) {
        self.make_spare(self.slot.spans());
    }

    /// Recycles without waiting. In the rare moment when another thread looks into the buffer, that
    /// gives it up for good.
    pub(super) fn discard(self) {
        match self.slot.spans.try_lock() {
            Ok(spans) => self.make_spare(spans),
            Err(_) => self.slot.state.store(GIVEN_UP, SeqCst),
        }
    }

    fn make_spare(&self, mut spans: MutexGuard<Spans>) {
        let Slot { start, state, first_window, .. } = self.slot;
        spans.clear();
        first_window.store(Open::to_word(None), SeqCst);
        // SAFETY: the range is within the buffer, which nobody else uses while `spans` is held. CUPTI
        // zeroes it too, but only once it is lent, when old records could be taken for new ones.
        unsafe { start.write_bytes(0, self.filled) };
        if SPARES.load(SeqCst) < MAX_SPARE {
            SPARES.fetch_add(1, SeqCst);
            state.store(SPARE, SeqCst);
        } else {
            // SAFETY: the pages hold only zeros, and will read as zeros again.
            unsafe { libc::madvise(start.cast(), RELEASED_BYTES, libc::MADV_DONTNEED) };
            state.store(RELEASED, SeqCst);
        }
    }
}
