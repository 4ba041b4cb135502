//! The ranges, marks and steps that we record ourselves, from NVTX's hooks and from the APIs.

use crate::triggers::by_range;
use crate::{clock, current, queue};
use cuwake_format::{Edge, Marker, MarkerData, MarkerId, Name, Step, ThreadId};
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// Set in the ids that we give, to keep them apart from CUPTI's.
const OWN_ID: u32 = 1 << 31;

static STEPS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static THREAD: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

/// What a program says about a mark or a range.
#[derive(Default)]
pub struct Label {
    pub name: Option<Name>,
    pub domain: Option<Name>,
    pub data: MarkerData,
}

/// A range's id in the low half, which is never 0. The high half is its window plus 1, or 0 if the
/// range is not recorded.
#[derive(Clone, Copy)]
pub struct RangeHandle(pub u64);

/// Gives the window that records such a mark now, if one does.
pub type Gate = fn() -> Option<u32>;

/// Outside a window this does not even ask for the label, unless a trigger needs its name.
pub fn begin(edge: Edge, gate: Gate, label: impl FnOnce() -> Label) -> RangeHandle {
    static LAST_ID: AtomicU32 = AtomicU32::new(0);
    if gate().is_none() && !by_range::is_armed() {
        return RangeHandle(OWN_ID.into());
    }
    let id = MarkerId(LAST_ID.fetch_add(1, Relaxed).wrapping_add(1) | OWN_ID);
    let Label { name, domain, data } = label();
    if edge == Edge::START {
        by_range::range_starts(id, name.as_ref());
    }
    let Some(window) = gate() else { return RangeHandle(id.0.into()) };
    queue::push(
        Some(window),
        Marker { time_ns: clock::now(), id, edge, thread: this_thread(), name, domain },
    );
    if data != MarkerData::default() {
        queue::push(Some(window), MarkerData { id, ..data });
    }
    RangeHandle((u64::from(window) + 1) << 32 | u64::from(id.0))
}

/// A range that was recorded gets its end also after its window has closed.
pub fn end(RangeHandle(handle): RangeHandle) {
    let id = MarkerId(handle as u32);
    if id.0 & OWN_ID == 0 {
        return;
    }
    if let Some(window) = ((handle >> 32) as u32).checked_sub(1) {
        let (time_ns, thread) = (clock::now(), this_thread());
        queue::push(
            Some(window),
            Marker { time_ns, id, edge: Edge::END, thread, ..Marker::default() },
        );
    }
    by_range::range_ends(id);
}

/// Ends a step, and returns the number of the one that begins.
pub fn step() -> u64 {
    let step = STEPS.fetch_add(1, Relaxed);
    if let window @ Some(_) = current::window() {
        queue::push(window, Step { time_ns: clock::now(), step, thread: this_thread() });
    }
    step + 1
}

pub fn current_step() -> u64 {
    STEPS.load(Relaxed)
}

pub fn this_thread() -> ThreadId {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    let thread =
        THREAD.get().unwrap_or_else(|| ThreadId(unsafe { libc::syscall(libc::SYS_gettid) } as u32));
    THREAD.set(Some(thread));
    thread
}

pub fn forget_thread() {
    THREAD.set(None);
}
