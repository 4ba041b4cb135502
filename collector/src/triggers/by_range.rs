//! `--capture nvtx:NAME`.

use super::{close, open};
use crate::settings::Occurrences;
use crate::{recorder, start};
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
    let Some((wanted, occurrences)) = ARMED.get().filter(|(wanted, _)| Some(wanted) == name) else {
        return;
    };
    if OPEN_RANGE.compare_exchange(0, id.0, SeqCst, SeqCst).is_err() {
        return;
    }
    let occurrence = SEEN.fetch_add(1, SeqCst);
    // The range can begin before CUDA does, and then it starts the recording.
    if occurrences.includes(occurrence)
        && let Some(Ok(recorder)) = start::start_unless_claimed(None, false)
    {
        open(recorder, Trigger::Nvtx, Some(wanted.to_text().into()), occurrence);
    }
}

pub fn range_ends(id: MarkerId) {
    if OPEN_RANGE.load(SeqCst) == id.0 {
        if let Some(Ok(recorder)) = recorder::running() {
            close(recorder);
        }
        OPEN_RANGE.store(0, SeqCst);
    }
}
