//! Reads this process's own memory in ways in which a wrong address cannot crash it: through `/proc`, or by a prefetch.

use std::arch::asm;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PATH: &str = "/proc/self/mem";

const PAGE_BYTES: u64 = 4096;
const CACHED_PAGES: usize = 16;

/// It must be used only briefly, because the program may close descriptors or fork, and because it caches what
/// it has read. The cache is there because reading pinned memory is slow.
pub struct MemoryReader {
    file: File,
    /// The last pages read, with their addresses.
    pages: VecDeque<(u64, Vec<u8>)>,
}

impl MemoryReader {
    pub fn open() -> io::Result<Self> {
        Ok(Self { file: File::open(PATH)?, pages: VecDeque::new() })
    }

    pub fn clear_cache(&mut self) {
        self.pages.clear();
    }

    pub fn word_at(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read_at(address, &mut bytes).filter(|()| address.is_multiple_of(8))?;
        Some(u64::from_ne_bytes(bytes))
    }

    pub fn read_at(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let offset = address % PAGE_BYTES;
            let mut rest = &self.page(address - offset)?[offset as usize..];
            let copied = rest.read(into).ok()?;
            (address, into) = (address + copied as u64, &mut into[copied..]);
        }
        Some(())
    }

    fn page(&mut self, address: u64) -> Option<&[u8]> {
        if !self.pages.iter().any(|&(known, _)| known == address) {
            let mut bytes = vec![0; PAGE_BYTES as usize];
            self.file.read_exact_at(&mut bytes, address).ok()?;
            self.pages.truncate(CACHED_PAGES - 1);
            self.pages.push_front((address, bytes));
        }
        self.pages.iter().find(|&&(known, _)| known == address).map(|(_, bytes)| &**bytes)
    }
}

/// Starts to load this address into the processor's cache.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch changes nothing, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

#[inline(always)]
pub fn prefetch_all<T>(values: &[T]) {
    const LINE_BYTES: usize = 64;
    let Range { start, end } = values.as_ptr_range();
    (start.addr() & !(LINE_BYTES - 1)..end.addr()).step_by(LINE_BYTES).for_each(prefetch);
}
