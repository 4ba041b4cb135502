//! The two ways to read the interpreter's memory.

use crate::os::memory::MemoryReader;
use std::ptr;

pub trait Memory {
    fn read(&mut self, address: usize, into: &mut [u8]) -> Option<()>;

    #[inline(always)]
    fn array<const N: usize>(&mut self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// Reads the field of the struct at `base`. A sampled pointer can have any value, so the sum may wrap.
    #[inline(always)]
    fn word(&mut self, base: usize, offset: usize) -> Option<usize> {
        self.array(base.wrapping_add(offset)).map(usize::from_ne_bytes)
    }

    #[inline(always)]
    fn int(&mut self, base: usize, offset: usize) -> Option<i32> {
        self.array(base.wrapping_add(offset)).map(i32::from_ne_bytes)
    }

    #[inline(always)]
    fn byte(&mut self, base: usize, offset: usize) -> Option<u8> {
        self.array(base.wrapping_add(offset)).map(u8::from_ne_bytes)
    }

    fn bytes(&mut self, base: usize, offset: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(base.wrapping_add(offset), &mut bytes).map(|()| bytes)
    }
}

/// For another thread's frames, which can change or be freed at any time.
impl Memory for MemoryReader {
    fn read(&mut self, address: usize, into: &mut [u8]) -> Option<()> {
        self.read_at(address as u64, into)
    }
}

/// For the calling thread's own frames, which cannot change while it is inside a C function.
pub struct OwnFrames(());

impl OwnFrames {
    /// # Safety
    /// It must be used only to follow the calling thread's frames, with a layout that has been checked.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for OwnFrames {
    #[inline(always)]
    fn read(&mut self, address: usize, into: &mut [u8]) -> Option<()> {
        // SAFETY: the promise of `new`.
        unsafe {
            into.as_mut_ptr()
                .copy_from_nonoverlapping(ptr::with_exposed_provenance(address), into.len())
        };
        Some(())
    }
}
