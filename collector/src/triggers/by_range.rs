//! `--capture nvtx:NAME`.

use super::{close, open};
use crate::recorder;
use crate::settings::Occurrences;
use cuwake_format::{MarkerId, Name, Trigger};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

static ARMED: OnceLock<(Name, Occurrences)> = OnceLock::new();
static SEEN: AtomicU64 = AtomicU64::new(0);
/// The id of the range of that name that is open, or 0. Others that begin meanwhile do not count.
static OPEN_RANGE: AtomicU32 = AtomicU32::new(0);

pub fn arm(name: &str, occurrences: Occurrences) {
    _ = ARMED.set((name.into(), occurrences));
}

pub fn is_armed() -> bool {
    ARMED.get().is_some()
}

pub fn range_starts(id: MarkerId, name: Option<&Name>) {
    let is_wanted = ARMED.get().is_some_and(|(wanted, _)| Some(wanted) == name);
    if is_wanted && OPEN_RANGE.compare_exchange(0, id.0, SeqCst, SeqCst).is_ok() {
        SEEN.fetch_add(1, SeqCst);
        open_if_due();
    }
}

/// A range can begin before CUDA starts. Starting CUPTI for it would leave the children of a process
/// that never uses CUDA unable to record, so its window opens with the recording.
pub fn open_if_due() {
    let range = OPEN_RANGE.load(SeqCst);
    let (Some((name, occurrences)), Some(Ok(recorder)), 1..) =
        (ARMED.get(), recorder::running(), range)
    else {
        return;
    };
    if let Some(occurrence) =
        SEEN.load(SeqCst).checked_sub(1).filter(|&last| occurrences.includes(last))
    {
        open(recorder, Trigger::Nvtx, Some(name.to_text().into()), occurrence);
        // Another thread may have ended the range just before the window was there to close.
        if OPEN_RANGE.load(SeqCst) == 0 {
            _ = close(recorder);
        }
    }
}

pub fn range_ends(id: MarkerId) {
    if OPEN_RANGE.load(SeqCst) == id.0 {
        if let Some(Ok(recorder)) = recorder::running() {
            _ = close(recorder);
        }
        OPEN_RANGE.store(0, SeqCst);
    }
}
