//! NVTX for a program that uses it before CUDA.
//!
//! CUPTI normally turns NVTX calls into records. But it must be started for that, which gives a
//! thread to a process that may never use CUDA, and leaves a forked child with a CUPTI whose flush
//! never returns. So in such a process the hooks here make the same records, for good: a range may
//! be pushed in one library and popped in another, so the two cannot be mixed.

mod hooks;
mod queue;

pub use hooks::install;
pub use queue::{discard, take, take_dropped_count};

use crate::clock;
use cuwake_format::{Edge, Marker, MarkerData, MarkerId, Name, Object, ObjectName, ThreadId};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// NVTX's answer when it cannot tell a range's depth.
const NO_DEPTH: i32 = -1;

thread_local! {
    static THREAD: Cell<Option<ThreadId>> = const { Cell::new(None) };
    /// The pushed ranges, with their domains and their depths within them.
    static STACK: RefCell<Vec<(Option<Name>, MarkerId, i32)>> = const { RefCell::new(Vec::new()) };
}

/// What a program says about a mark or a range.
#[derive(Default)]
struct Label {
    name: Option<Name>,
    domain: Option<Name>,
    data: MarkerData,
}

fn begin(edge: Edge, Label { name, domain, data }: Label) -> MarkerId {
    static LAST_ID: AtomicU32 = AtomicU32::new(0);
    let id = MarkerId(LAST_ID.fetch_add(1, Relaxed).wrapping_add(1));
    queue::push(
        Marker { time_ns: clock::wall_now(), id, edge, thread: this_thread(), name, domain }.into(),
    );
    if data != MarkerData::default() {
        queue::push(MarkerData { id, ..data }.into());
    }
    id
}

fn end(id: MarkerId) {
    queue::push(
        Marker {
            time_ns: clock::wall_now(),
            id,
            edge: Edge::END,
            thread: this_thread(),
            ..Marker::default()
        }
        .into(),
    );
}

fn push(label: Label) -> Option<i32> {
    with_stack(|stack| {
        let outer = stack.iter().rfind(|(domain, ..)| *domain == label.domain);
        let depth = outer.map_or(0, |(.., depth)| depth.saturating_add(1));
        stack.push((label.domain.clone(), begin(Edge::START, label), depth));
        Some(depth)
    })
}

fn pop(domain: Option<Name>) -> Option<i32> {
    with_stack(|stack| {
        let (_, id, depth) =
            stack.remove(stack.iter().rposition(|(pushed_in, ..)| *pushed_in == domain)?);
        end(id);
        Some(depth)
    })
}

/// There is no stack while a thread ends, nor in a signal handler that interrupted a hook.
fn with_stack(
    change: impl FnOnce(&mut Vec<(Option<Name>, MarkerId, i32)>) -> Option<i32>,
) -> Option<i32> {
    STACK.try_with(|stack| change(&mut *stack.try_borrow_mut().ok()?)).ok()?
}

fn name_thread(thread: ThreadId, name: Option<Name>) {
    queue::push(
        ObjectName { object: Object::THREAD, thread: Some(thread), name, ..ObjectName::default() }
            .into(),
    );
}

fn this_thread() -> ThreadId {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    let thread =
        THREAD.get().unwrap_or_else(|| ThreadId(unsafe { libc::syscall(libc::SYS_gettid) } as u32));
    THREAD.set(Some(thread));
    thread
}

/// The child of a fork is another thread, and its parent's records are not its own.
extern "C" fn after_fork() {
    THREAD.set(None);
    queue::start_anew();
}
