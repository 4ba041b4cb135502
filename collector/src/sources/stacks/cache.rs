//! Remembers a thread's stacks, because a full native unwind takes longer than a launch.
//!
//! A stack is looked up by its Python frames and its stack pointer. A remembered one is the present one if each of
//! its return addresses and saved frame pointers is still in its slot. Otherwise the first that differs is mixed into the key, and
//! the search goes on, so the table works as a decision tree.
//!
//! A framework's own work between two launches empties the processor's caches, so the time goes to each page that is
//! touched, and not to instructions. So the stacks are stored in the order in which they came, and the predicted one is
//! tried before the table.

use super::batch::{BatchWriter, Place};
use super::native::{self, Modules, Slot};
use super::predictor::Predictor;
use super::python::{CodeVersion, Python};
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
use std::ops::Range;
use std::sync::Arc;
use std::{hint, ptr, slice};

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
    stacks: Stacks,
    modules: Modules,
    /// The loader's count when the stacks were taken. After an unload, their addresses may be another library's.
    unloads: u64,
}

#[derive(Default)]
struct Stacks {
    all: Vec<Remembered>,
    slots: Vec<Slot>,
    by_key: HashMap<u64, usize>,
    predictor: Predictor,
    batch: BatchWriter<Captured>,
    /// It counts the stacks that have been replaced too, as their slots remain and the batch may hold them.
    bytes: usize,
}

struct Remembered {
    /// The key at which its search begins.
    first_key: u64,
    slots: Range<usize>,
    captured: Arc<Captured>,
    place: Cell<Place>,
    code: Cell<CodeVersion>,
    seen_at: usize,
}

impl Stacks {
    /// Returns the index of the calling thread's stack, or else the key at which that belongs.
    #[inline(always)]
    fn find(
        &self,
        first_key: u64,
        stack_pointer: usize,
        python: Option<&Python>,
    ) -> Result<usize, u64> {
        if let Some(expected) = self.all.get(self.predictor.expected())
            && expected.first_key == first_key
            && self.difference(expected, stack_pointer).is_none()
            && expected.has_same_code(python)
        {
            return Ok(self.predictor.expected());
        }
        let mut key = first_key;
        while let Some(&index) = self.by_key.get(&key) {
            match self.difference(&self.all[index], stack_pointer) {
                Some(word) => key = FixedState::default().hash_one((key, word)),
                None if self.all[index].has_same_code(python) => return Ok(index),
                None => break,
            }
        }
        Err(key)
    }

    /// The stack must have been found by a first key that was made from this stack pointer.
    #[inline(always)]
    fn difference(&self, stack: &Remembered, stack_pointer: usize) -> Option<(i32, u32)> {
        // SAFETY: so the slots were found on this thread, above this stack pointer.
        unsafe { native::first_difference(stack_pointer, &self.slots[stack.slots.clone()]) }
    }
}

impl Remembered {
    #[inline(always)]
    fn has_same_code(&self, python: Option<&Python>) -> bool {
        let Some(python) = python else { return true };
        python.runs_same_code(&self.code)
    }

    #[cold]
    fn push_to_new_batch(
        &self,
        shared: &Shared,
        batch: &mut BatchWriter<Captured>,
        correlation: Correlation,
    ) {
        shared.send(|| Message::Calls(batch.begin_batch(&shared.spare_batches)));
        batch.push(correlation, &self.captured, &self.place);
    }
}

impl StackCache {
    /// Starts to load what the next search will probably read.
    #[inline(always)]
    pub fn prefetch(&self) {
        let Stacks { all, slots, predictor, .. } = &self.stacks;
        all.get(predictor.expected()).and_then(|it| slots.get(it.slots.clone())).map(prefetch_all);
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
        let index = match self.stacks.find(first_key, stack_pointer, python) {
            Ok(index) => index,
            Err(key) => self.add(shared, python, caller, stack_pointer, [first_key, key])?,
        };
        let Stacks { all, predictor, batch, .. } = &mut self.stacks;
        predictor.add(index, &mut all[index].seen_at);
        all.get(predictor.expected()).map(slice::from_ref).map(prefetch_all);
        Some(then(&all[index], batch))
    }

    #[cold]
    fn forget_libraries(&mut self) {
        *self = Self { unloads: loader::unloads(), ..Self::default() };
    }

    /// Takes the key at which the search began, and the one at which it ended. Returns the new stack's index.
    #[cold]
    fn add(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
        stack_pointer: usize,
        [first_key, mut key]: [u64; 2],
    ) -> Option<usize> {
        // One thread must not take all the memory, since only that thread can release it.
        if self.stacks.bytes > shared.limit_bytes() / 3 {
            (self.stacks, key) = (Stacks::default(), first_key);
        }
        let unwound = (shared.free_bytes() > 0)
            .then(|| fork::unless_forking(|| native::unwind(stack_pointer, &mut self.modules)));
        let Some((new_slots, native)) = unwound.flatten() else {
            shared.count_dropped_stack();
            return None;
        };
        let code = python.map(Python::own_code_version).unwrap_or_default().into();
        let python = python.map(Python::own_frames).unwrap_or_default();
        let call = caller.calls.name(caller.id.0, caller.id.1).cloned();
        let captured = shared.add(Unresolved { native, python }, call, caller.current_call.clone());

        let Stacks { all, slots, by_key, bytes, .. } = &mut self.stacks;
        *bytes += captured.bytes;
        let range = slots.len()..slots.len() + new_slots.len();
        slots.extend(new_slots);
        let new = Remembered {
            first_key,
            slots: range,
            captured,
            place: Cell::default(),
            code,
            seen_at: 0,
        };
        let index = *by_key.entry(key).or_insert(all.len());
        match all.get_mut(index) {
            Some(old) => *old = new,
            None => all.push(new),
        }
        Some(index)
    }
}
