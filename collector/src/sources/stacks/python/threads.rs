//! The threads of the main interpreter, and the state of its garbage collector.

use super::interpreter::Python;
use super::layout::{ACTIVE, THREAD_NEXT};
use super::memory::Memory;
use crate::os::memory::MemoryReader;
use crate::os::thread::current_id;
use cuwake_format::ThreadId;

/// It also ends a walk that a changing list has sent in a circle.
const MAX_THREADS: usize = 4096;

pub struct PythonThread {
    /// The address of its `PyThreadState`.
    pub state: usize,
    pub id: ThreadId,
    pub holds_gil: bool,
}

pub struct Threads {
    python: &'static Python,
    /// The offsets of the list of threads and of the collector's flag, in the interpreter's state.
    head: usize,
    collecting: Option<usize>,
    /// The offset of the kernel's thread id in the struct that a `pthread_t` points to.
    kernel_id: usize,
}

impl Threads {
    /// Fails while the interpreter has not started.
    pub fn locate(python: &'static Python, memory: &mut MemoryReader) -> Option<Self> {
        let interpreter = Some((python.main_interpreter)()).filter(|&it| it != 0)?;
        let (head, collecting) = match python.layout.minor {
            minor @ 10..=12 => {
                ([8, 16, 72][usize::from(minor - 10)], find_collecting(interpreter, memory))
            }
            // From 3.13, `_PyRuntime` begins with `_Py_DebugOffsets`, which has these.
            minor => {
                let places = if minor == 13 { [72, 80, 576] } else { [72, 88, 656] };
                let [head, gc, flag] = places.map(|place| memory.word(python.runtime.start, place));
                (head?, gc.zip(flag).map(|(gc, flag)| gc.wrapping_add(flag)))
            }
        };
        // 3.10 keeps no kernel id, and later releases can keep the parent's after a fork.
        // SAFETY: it takes no arguments.
        let own = unsafe { libc::pthread_self() } as usize;
        let is_own_id =
            |&offset: &usize| memory.int(own, offset) == Some(current_id().0.cast_signed());
        Some(Self { python, head, collecting, kernel_id: (0..2048).step_by(4).find(is_own_id)? })
    }

    /// The list can change meanwhile. A thread that is missed then just has no sample.
    pub fn list(&self, memory: &mut MemoryReader) -> Vec<PythonThread> {
        let Python { layout, is_finalizing, main_interpreter, gil_holder, .. } = self.python;
        let (mut threads, gil_holder) = (Vec::new(), gil_holder.map(|holder| holder()));
        let mut next = memory.word(main_interpreter(), self.head).filter(|_| is_finalizing() == 0);
        for _ in 0..MAX_THREADS {
            let Some(state @ 1..) = next else { break };
            let status = layout.status.and_then(|offset| memory.word(state, offset));
            let holds_gil = gil_holder == Some(state) || status.is_some_and(|it| it & ACTIVE != 0);
            let id =
                memory.word(state, layout.thread_id).and_then(|it| memory.int(it, self.kernel_id));
            let id = id.filter(|&id| id > 0).map(|id| ThreadId(id.cast_unsigned()));
            threads.extend(id.map(|id| PythonThread { state, id, holds_gil }));
            next = memory.word(state, THREAD_NEXT);
        }
        threads
    }

    pub fn is_collecting(&self, memory: &mut MemoryReader) -> bool {
        self.collecting.and_then(|offset| memory.int((self.python.main_interpreter)(), offset))
            == Some(1)
    }
}

/// Before 3.13 the collector's state can move between patch releases. It is recognised by its `generation0`, which
/// points to the three generations just before it.
fn find_collecting(interpreter: usize, memory: &mut MemoryReader) -> Option<usize> {
    const GENERATIONS_BYTES: usize = 72;
    const FLAG_AFTER_GENERATION0: usize = 104;
    let is_generation0 =
        |&at: &usize| memory.word(interpreter, at) == Some(interpreter + at - GENERATIONS_BYTES);
    (0..4096).step_by(8).find(is_generation0).map(|offset| offset + FLAG_AFTER_GENERATION0)
}
