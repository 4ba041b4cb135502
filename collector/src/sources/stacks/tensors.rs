//! Counts PyTorch's live device tensors by the Python stack that made them, so that a leak gets its line.
//!
//! PyTorch's allocator reports each allocation and release to a function for its own profiler, and ours stands in front
//! of that. Allocations are followed only for a while after the allocator's cache has grown, so a program whose memory
//! is level pays next to nothing.

use super::python::Python;
use super::shared::STACKS_LEVEL;
use crate::cuda::clock;
use crate::os::memory::prefetch;
use crate::os::panic::contain_panic;
use crate::os::{elf, table};
use crate::pipeline::Pipeline;
use cuwake_format::{LiveTensors, Stack};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use std::hash::{BuildHasher, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use std::{array, io, mem, ptr};

/// `c10::reportMemoryUsageToProfiler`. The mangled name vouches for the types of [`Report`].
const SYMBOL: &[u8] = b"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// How many allocations are followed after each growth of the cache, which is a few steps of a large model.
const FOLLOWED: u64 = 1 << 15;
const TENSOR_SLOTS: usize = 1 << 16;
const STACK_SLOTS: usize = 1 << 13;
/// How many slots are tried for a stack.
const PROBES: usize = 8;
/// A stack is logged when it has this many live tensors, and then each time that they have grown by a quarter.
const FIRST_LOGGED: u64 = 4;

/// It takes the address, the size (negative for a release), and the bytes that are in use and in the cache.
type Report = unsafe extern "C-unwind" fn(usize, i64, usize, usize, Device);

#[repr(C)]
#[derive(Clone, Copy)]
struct Device {
    kind: u8,
    index: u8,
}

const CUDA: u8 = 1;

/// It is static because the function has no user-data argument. What every call reads is inline, in few pages.
static TENSORS: OnceLock<Tensors> = OnceLock::new();

/// The tables have a fixed size and need no lock. A tensor or a stack that finds no free slot is not followed.
struct Tensors {
    pipeline: &'static Pipeline,
    python: &'static Python,
    real: Report,
    /// By the index of the device.
    cache_bytes: [AtomicU64; 1 << u8::BITS],
    to_follow: AtomicU64,
    /// Each is 0, or a tensor's [`tag`] plus the index of its stack.
    tensors: Box<[AtomicU64]>,
    /// A bit for each of those that is taken. Every release looks here, and this is small enough to stay in the cache.
    taken: [AtomicU64; TENSOR_SLOTS / 64],
    stacks: Box<[Totals]>,
}

#[derive(Default)]
struct Totals {
    /// The hash of the stack, or 0 while the slot is free.
    key: AtomicU64,
    count: AtomicU64,
    bytes: AtomicU64,
    logged_count: AtomicU64,
}

/// Does nothing in a process without PyTorch.
pub fn watch(pipeline: &'static Pipeline, python: &'static Python) -> io::Result<()> {
    let mut found = None;
    elf::for_each_object(|object| {
        if found.is_none() && object.file_name() == b"libc10.so" {
            found = object.exports().find(|it| it.name == SYMBOL).map(|it| it.address);
        }
    });
    let Some(address) = found else { return Ok(()) };
    let tensors = Tensors {
        pipeline,
        python,
        // SAFETY: see `SYMBOL`.
        real: unsafe { mem::transmute::<usize, Report>(address) },
        cache_bytes: array::from_fn(|_| 0.into()),
        to_follow: 0.into(),
        tensors: table(TENSOR_SLOTS),
        taken: array::from_fn(|_| 0.into()),
        stacks: table(STACK_SLOTS),
    };
    _ = TENSORS.set(tensors);
    // SAFETY: `report` has the type of the real function, and this library is never unloaded.
    unsafe { elf::redirect(&HashMap::from_iter([(address, report as Report as usize)])) }
}

#[unsafe(link_section = ".text.hot")] // The code that runs all the time shares a few pages.
unsafe extern "C-unwind" fn report(
    address: usize,
    size: i64,
    used: usize,
    cached: usize,
    device: Device,
) {
    let Some(tensors) = TENSORS.get() else { return };
    if device.kind == CUDA {
        contain_panic(|| match size {
            ..0 => tensors.release(address, size.unsigned_abs()),
            _ => _ = tensors.allocate(address, size.unsigned_abs(), cached as u64, device.index),
        });
    }
    // SAFETY: these are the caller's arguments.
    unsafe { (tensors.real)(address, size, used, cached, device) }
}

/// The address, with room below it for the index of a stack. Tensors are aligned to 512 bytes.
fn tag(address: usize) -> u64 {
    (address as u64 >> 9).wrapping_mul(STACK_SLOTS as u64)
}

impl Tensors {
    /// Also returns the slot's word and bit in `taken`.
    #[inline(always)]
    fn slot_of(&self, address: usize) -> (&AtomicU64, &AtomicU64, u64) {
        let place = FixedState::default().hash_one(address) as usize % TENSOR_SLOTS;
        (&self.tensors[place], &self.taken[place / 64], 1 << (place % 64))
    }

    fn release(&self, address: usize, bytes: u64) {
        let (slot, taken, bit) = self.slot_of(address);
        if taken.load(Relaxed) & bit == 0 {
            return;
        }
        let index = slot.load(Relaxed).wrapping_sub(tag(address));
        if let Some(totals) = self.stacks.get(index as usize).filter(|_| tag(address) != 0) {
            taken.fetch_and(!bit, Relaxed);
            slot.store(0, Release);
            totals.count.fetch_sub(1, Relaxed);
            totals.bytes.fetch_sub(bytes, Relaxed);
        }
    }

    /// The allocator holds its lock for the device, so counts that race are of different devices, and only approximate.
    fn allocate(&self, address: usize, bytes: u64, cached: u64, device: u8) -> Option<()> {
        // The release will read this.
        prefetch(ptr::from_ref(self.slot_of(address).1).addr());
        let before = &self.cache_bytes[usize::from(device)];
        let has_grown = cached > before.load(Relaxed);
        before.store(cached, Relaxed);
        let to_follow = if has_grown { FOLLOWED } else { self.to_follow.load(Relaxed) };
        self.to_follow.store(to_follow.checked_sub(1)?, Relaxed);
        self.follow(address, bytes)
    }

    #[inline(never)]
    fn follow(&self, address: usize, bytes: u64) -> Option<()> {
        let window = self.pipeline.window.index_at(STACKS_LEVEL).filter(|_| tag(address) != 0)?;

        let index = self.index_of_stack()?;
        let (slot, taken, bit) = self.slot_of(address);
        slot.compare_exchange(0, tag(address) + index as u64, Acquire, Relaxed).ok()?;
        taken.fetch_or(bit, Relaxed);
        let totals = &self.stacks[index];
        let count = totals.count.fetch_add(1, Relaxed).wrapping_add(1);
        let bytes = totals.bytes.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        let logged = totals.logged_count.load(Relaxed);
        if count >= FIRST_LOGGED.max(logged + logged / 4) {
            totals.logged_count.store(count, Relaxed);
            let frames = self.python.own_frames();
            let stack = Some(Stack::new(frames.into_iter().rev().map(|it| it.0)));
            self.pipeline
                .push(Some(window), LiveTensors { time_ns: clock::now(), stack, count, bytes });
        }
        Some(())
    }

    /// A thread without Python frames, as in most of a backward pass, has none.
    fn index_of_stack(&self) -> Option<usize> {
        let mut hasher = FixedState::default().build_hasher();
        let empty = hasher.finish();
        self.python.hash_own_frames(self.pipeline, &mut hasher);
        (hasher.finish() != empty).then_some(())?;
        hasher.write_u64(self.python.own_code_version().generations);
        let key = hasher.finish() | 1;
        let mut indexes =
            (0..PROBES).map(|probe| ((key >> 1) as usize).wrapping_add(probe) % STACK_SLOTS);
        indexes.find(|&index| {
            let found = self.stacks[index].key.compare_exchange(0, key, Relaxed, Relaxed);
            found.is_ok() || found == Err(key)
        })
    }
}
