//! The process's own memory, through `/proc`, where a wrong address gives an error and no crash.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

const PATH: &str = "/proc/self/mem";

/// Opened for a moment at a time, as the program may close descriptors or fork.
pub struct Memory(File);

impl Memory {
    pub fn open() -> io::Result<Self> {
        File::open(PATH).map(Self)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.0.read_exact_at(bytes.as_flattened_mut(), address).ok()?;
        Some(bytes.map(u64::from_ne_bytes))
    }

    /// `None` also if it is null.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        self.words(address).map(|[pointer]| pointer).filter(|&pointer| pointer != 0)
    }
}

/// It works on read-only pages too, without a change of protection that could race with the loader.
///
/// # Safety
/// Whoever uses that word must be able to take the new value.
pub unsafe fn overwrite(address: usize, word: usize) -> io::Result<()> {
    OpenOptions::new().write(true).open(PATH)?.write_all_at(&word.to_ne_bytes(), address as u64)
}
