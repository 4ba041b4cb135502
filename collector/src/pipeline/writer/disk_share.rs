//! How much of a disk one process may take.

use nix::sys::statvfs::statvfs;
use std::path::Path;

/// One process takes at most a quarter of the space that would be free without it, and all the ranks of a job
/// together take less than half. Any number of others that follow this rule still leave some.
#[derive(Clone, Copy)]
pub struct DiskShare {
    ranks: u64,
}

impl DiskShare {
    pub fn of(world_size: Option<u32>) -> Self {
        Self { ranks: world_size.unwrap_or(1).max(1).into() }
    }

    /// `u64::MAX` if the file system does not tell its size.
    pub fn bytes(self, folder: &Path, own_bytes: u64) -> u64 {
        statvfs(folder).ok().filter(|disk| disk.blocks() > 0).map_or(u64::MAX, |disk| {
            let free_bytes = disk.blocks_available().saturating_mul(disk.fragment_size());
            free_bytes.saturating_add(own_bytes) / (self.ranks + 3)
        })
    }
}
