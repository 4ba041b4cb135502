//! Remembers a thread's stacks, because a full native unwind takes longer than a launch.
//!
//! A stack is looked up by its Python frames and its stack pointer. A remembered one is the present one if each of
//! its return addresses and saved frame pointers is still in its slot. Otherwise the first that differs is mixed into the key, and
//! the search goes on, so the table works as a decision tree.
//!
//! A framework's own work between two launches empties the processor's caches, so the time goes to each page that is
//! touched, and not to instructions.

use super::batch::{BatchWriter, Place};
use super::native::{self, Modules, Slot};
use super::python::{CodeVersion, FrameCache, Python};
use super::shared::{Captured, CurrentCall, Message, Shared, Unresolved};
use crate::cuda::calls::Calls;
use crate::os::memory::prefetch_all;
use crate::os::{fork, loader};
use cupti_sys::CUpti_CallbackDomain;
use cuwake_format::Correlation;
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
    /// It keeps stacks alive, so it is replaced whenever they are.
    batch: BatchWriter<Captured>,
    /// Of all the stacks that have been added.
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
    place: Cell<Place>,
    code: Cell<CodeVersion>,
    /// Where the stack is kept that followed this one the last time. A loop takes its stacks in the same order again.
    next: Cell<Addresses>,
}

/// They are only prefetched, so it does no harm that they can be out of date.
#[derive(Clone, Copy, Default, PartialEq)]
struct Addresses {
    entry: usize,
    slots: [usize; 2],
}

impl Remembered {
    fn addresses(&self) -> Addresses {
        let slots = self.slots.as_ptr_range();
        Addresses {
            entry: ptr::from_ref(self).addr(),
            slots: [slots.start.addr(), slots.end.addr()],
        }
    }

    #[cold]
    fn push_to_new_batch(&self, shared: &Shared, batch: &mut BatchWriter<Captured>, correlation: Correlation) {
        shared.send(|| Message::Calls(batch.begin_batch()));
        batch.push(correlation, &self.captured, &self.place);
    }
}

impl StackCache {
    /// Starts to load what the next search will probably read.
    #[inline(always)]
    pub fn prefetch(&self) {
        let Addresses { entry, slots: [start, end] } = self.expected;
        prefetch_all(entry..entry + size_of::<Remembered>());
        prefetch_all(start..end);
    }

    /// Returns the calling thread's stack, or `None` if it had to be dropped.
    pub fn capture(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
    ) -> Option<Arc<Captured>> {
        self.with_stack(shared, python, caller, |found, _| Arc::clone(&found.captured))
    }

    /// Passes the calling thread's stack to the drain thread.
    #[inline(always)]
    pub fn send_stack_of_call(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
        correlation: Correlation,
    ) {
        self.with_stack(
            shared,
            python,
            caller,
            #[inline(always)]
            |found, batch| {
                if !batch.push(correlation, &found.captured, &found.place) {
                    found.push_to_new_batch(shared, batch, correlation);
                }
            },
        );
    }

    #[inline(always)]
    fn with_stack<T>(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
        then: impl FnOnce(&Remembered, &mut BatchWriter<Captured>) -> T,
    ) -> Option<T> {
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
            return Some(then(found, &mut self.batch));
        }
        let key = self.add(shared, python, caller, stack_pointer, [first_key, key])?;
        Some(then(self.stacks.get(&key)?, &mut self.batch))
    }

    #[cold]
    fn forget_libraries(&mut self) {
        *self = Self { unloads: loader::unloads(), ..Self::default() };
    }

    /// Takes the key at which the search began, and the one at which it ended. Returns that of the new stack.
    #[cold]
    fn add(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
        stack_pointer: usize,
        [first_key, mut key]: [u64; 2],
    ) -> Option<u64> {
        // One thread must not take all the memory, since only that thread can release it.
        if self.bytes > shared.limit_bytes() / 3 {
            (self.stacks, self.batch, self.bytes) = Default::default();
            key = first_key;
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
        self.bytes += captured.bytes;
        let (place, next) = Default::default();
        self.stacks.insert(key, Remembered { slots: slots.into(), captured, place, code, next });
        Some(key)
    }
}
