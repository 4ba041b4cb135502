//! Remembers a thread's stacks, because a full native unwind takes longer than a launch.
//!
//! A stack is looked up by its Python frames and its stack pointer. A remembered one is the present one if each of
//! its return addresses and saved frame pointers is still in its slot. Otherwise the first that differs is mixed into the key, and
//! the search goes on, so the table works as a decision tree.

use super::native::{self, Modules, Slot};
use super::python::{FrameCache, Python};
use super::shared::{Captured, Shared, Unresolved};
use crate::os::{fork, loader};
use cupti_sys::CUpti_CallbackDomain;
use cuwake_format::Name;
use foldhash::HashMap;
use foldhash::fast::FixedState;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::{hint, ptr};

/// The callback that asks for a stack.
pub struct Caller<'a> {
    pub id: (CUpti_CallbackDomain, u32),
    pub name: Option<&'a Name>,
    /// Any number that differs between kernels. It shortens the search on threads without Python frames.
    pub kernel: usize,
}

#[derive(Default)]
pub struct StackCache {
    stacks: HashMap<u64, (Box<[Slot]>, Arc<Captured>)>,
    bytes: usize,
    modules: Modules,
    frames: FrameCache,
    /// The loader's count when the stacks were taken. After an unload, their addresses may be another library's.
    unloads: u64,
}

impl StackCache {
    /// Returns the calling thread's stack, or `None` if it had to be dropped.
    #[inline(never)]
    pub fn capture(
        &mut self,
        shared: &'static Shared,
        python: Option<&Python>,
        caller: &Caller,
    ) -> Option<Arc<Captured>> {
        let mut key = FixedState::default().build_hasher();
        let stack_pointer = hint::black_box(ptr::from_ref(&key)).addr();
        (stack_pointer, caller.id, caller.kernel).hash(&mut key);
        python.inspect(|python| python.hash_own_frames(shared.pipeline, &mut key));
        if self.unloads != loader::unloads() {
            *self = Self { unloads: loader::unloads(), ..Self::default() };
        }

        let first_key = key.finish();
        let mut key = first_key;
        while let Some((slots, captured)) = self.stacks.get(&key) {
            // SAFETY: the slots were found on this thread, above this stack pointer.
            match unsafe { native::first_difference(stack_pointer, slots) } {
                None => return Some(Arc::clone(captured)),
                Some(found) => key = FixedState::default().hash_one((key, found)),
            }
        }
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
        let python = python.map(|python| python.own_frames(&mut self.frames)).unwrap_or_default();
        let captured = shared.add(Unresolved { native, python }, caller.name.cloned());
        self.bytes += captured.bytes;
        self.stacks.insert(key, (slots.into(), Arc::clone(&captured)));
        Some(captured)
    }
}
