//! Remembers a thread's stacks, because a full native unwind takes longer than a launch.
//!
//! A stack is looked up by its Python frames and its stack pointer. A remembered one is the present one if each of
//! its return addresses and saved frame pointers is still in its slot. Otherwise the first that differs is mixed into the key, and
//! the search goes on, so the table works as a decision tree.
//!
//! A framework's own work between two launches empties the processor's caches, so the time goes to each page that is
//! touched, and not to instructions.

use super::native::{self, Modules, Slot};
use super::python::{CodeVersion, FrameCache, Python};
use super::shared::{Captured, CurrentCall, Shared, Unresolved};
use crate::cuda::calls::Calls;
use crate::os::memory::prefetch;
use crate::os::{fork, loader};
use cupti_sys::CUpti_CallbackDomain;
use foldhash::HashMap;
use foldhash::fast::FixedState;
use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::{hint, ptr};

/// The callback that asks for a stack.
pub struct Caller<'a> {
    pub id: (CUpti_CallbackDomain, u32),
    /// Any number that differs between kernels. It shortens the search on threads without Python frames.
    pub kernel: usize,
    pub calls: &'a Calls,
    pub current_call: &'a CurrentCall,
}

#[derive(Default)]
pub struct StackCache {
    stacks: HashMap<u64, Remembered>,
    bytes: usize,
    modules: Modules,
    frames: FrameCache,
    /// The loader's count when the stacks were taken. After an unload, their addresses may be another library's.
    unloads: u64,
    last_key: u64,
    /// A copy of the last stack's `next`.
    expected: Addresses,
}

struct Remembered {
    slots: Box<[Slot]>,
    captured: Arc<Captured>,
    code: Cell<CodeVersion>,
    /// Where the stack is kept that followed this one the last time. A loop takes its stacks in the same order again.
    next: Cell<Addresses>,
}

/// They are only prefetched, so it does no harm that they can be out of date.
#[derive(Clone, Copy, Default, PartialEq)]
struct Addresses {
    entry: usize,
    captured: usize,
    slots: [usize; 2],
}

impl Remembered {
    fn addresses(&self) -> Addresses {
        let slots = self.slots.as_ptr_range();
        Addresses {
            entry: ptr::from_ref(self).addr(),
            captured: Arc::as_ptr(&self.captured).addr(),
            slots: [slots.start.addr(), slots.end.addr()],
        }
    }
}

impl StackCache {
    /// Starts to load what [`capture`](Self::capture) will probably read.
    #[inline(always)]
    pub fn prefetch(&self) {
        let Addresses { entry, captured, slots: [start, end] } = self.expected;
        prefetch(entry..entry + size_of::<Remembered>());
        // The reference count is just before the value.
        prefetch(captured.saturating_sub(16)..captured);
        prefetch(start..end);
    }

    /// Returns the calling thread's stack, or `None` if it had to be dropped.
    #[inline(always)]
    pub fn capture(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
    ) -> Option<Arc<Captured>> {
        let (on_stack, mut key) = (0u8, FixedState::default().build_hasher());
        let stack_pointer = hint::black_box(ptr::from_ref(&on_stack)).addr();
        let id = u64::from(caller.id.0) << 32 | u64::from(caller.id.1);
        key.write_u128(stack_pointer as u128 | (caller.kernel as u128) << 64);
        key.write_u128(id.into());
        if let Some(python) = python {
            python.hash_own_frames(shared.pipeline, &mut key);
        }
        if self.unloads != loader::unloads() {
            self.forget_libraries();
        }

        let first_key = key.finish();
        let mut key = first_key;
        while let Some(found) = self.stacks.get(&key) {
            // SAFETY: the slots were found on this thread, above this stack pointer.
            if let Some(word) = unsafe { native::first_difference(stack_pointer, &found.slots) } {
                key = FixedState::default().hash_one((key, word));
                continue;
            }
            if python.is_some_and(|python| !python.runs_same_code(&found.code)) {
                break;
            }
            if found.addresses() != self.expected {
                self.stacks.get(&self.last_key).inspect(|last| last.next.set(found.addresses()));
            }
            (self.last_key, self.expected) = (key, found.next.get());
            return Some(Arc::clone(&found.captured));
        }
        self.add(shared, python, caller, stack_pointer, [first_key, key])
    }

    #[cold]
    fn forget_libraries(&mut self) {
        *self = Self { unloads: loader::unloads(), ..Self::default() };
    }

    /// Takes the key at which the search began, and the one at which it ended.
    #[cold]
    fn add(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
        stack_pointer: usize,
        [first_key, mut key]: [u64; 2],
    ) -> Option<Arc<Captured>> {
        // One thread must not take all the memory, since only that thread can release it.
        if self.bytes > shared.limit_bytes() / 3 {
            (self.stacks, self.bytes, key) = (HashMap::default(), 0, first_key);
        }
        let unwound = (shared.free_bytes() > 0)
            .then(|| fork::unless_forking(|| native::unwind(stack_pointer, &mut self.modules)));
        let Some((slots, native)) = unwound.flatten() else {
            shared.count_dropped_stack();
            return None;
        };
        let code = python.map(Python::own_code_version).unwrap_or_default().into();
        let python = python.map(|python| python.own_frames(&mut self.frames)).unwrap_or_default();
        let call = caller.calls.name(caller.id.0, caller.id.1).cloned();
        let captured = shared.add(Unresolved { native, python }, call, caller.current_call.clone());
        let new = Remembered {
            slots: slots.into(),
            captured: Arc::clone(&captured),
            code,
            next: Cell::default(),
        };
        self.bytes += captured.bytes;
        self.bytes -= self.stacks.insert(key, new).map_or(0, |old| old.captured.bytes);
        Some(captured)
    }
}
