//! The settings that bound what a recording takes of the disk and of memory.

use crate::parse::{Setting, SettingError, parse};
use bytesize::{ByteSize, GB, MB, MIB};
use std::ffi::{OsStr, OsString};

pub const MAX_SIZE: Setting = Setting {
    flag: "max-size",
    short: None,
    variable: "CUWAKE_MAX_SIZE",
    value_name: "SIZE",
    help: "Limit each process's log to a size such as 500MB or 2GiB, or none. It keeps its start, its newest part and a \
        summary of each minute [default: 10GB, or less if the disk has little room]",
};

pub const MAX_MEMORY: Setting = Setting {
    flag: "max-memory",
    short: None,
    variable: "CUWAKE_MAX_MEMORY",
    value_name: "SIZE",
    help: "The cap on the collector's memory in each process; beyond it, records are dropped and counted [default: 512MiB]",
};

const DEFAULT_SIZE: u64 = 10 * GB;
const MIN_SIZE: u64 = MB;
const UNLIMITED: &str = "none";
const DEFAULT_MEMORY: u64 = 512 * MIB;
/// The memory that is set aside for the encoder, the names and the windows' totals.
const FIXED_MEMORY: usize = 36 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// `u64::MAX` stands for no limit.
    log_bytes: Option<u64>,
    memory_bytes: Option<u64>,
}

impl Limits {
    pub(crate) fn read(
        lookup: impl Fn(&Setting) -> Option<OsString>,
    ) -> Result<Self, SettingError> {
        Ok(Self {
            log_bytes: parse(&MAX_SIZE, &lookup, |value| {
                match value.to_string_lossy().trim().eq_ignore_ascii_case(UNLIMITED) {
                    true => Ok(u64::MAX),
                    false => size_from(MIN_SIZE / MB, value)
                        .map_err(|it| format!("{UNLIMITED}, or {it}")),
                }
            })?,
            memory_bytes: parse(&MAX_MEMORY, &lookup, |value| size_from(64, value))?,
        })
    }

    pub(crate) fn in_force(&self) -> [(&'static Setting, Option<String>); 2] {
        let size = |bytes| if bytes == u64::MAX { UNLIMITED.into() } else { format!("{bytes}B") };
        [
            (&MAX_SIZE, self.log_bytes.map(size)),
            (&MAX_MEMORY, self.memory_bytes.map(|it| format!("{it}B"))),
        ]
    }

    /// The limit on a log whose share of the disk is this large. A size that the user chose holds as it is.
    pub fn log_bytes(&self, share_bytes: u64) -> u64 {
        self.log_bytes.unwrap_or(share_bytes.clamp(MIN_SIZE, DEFAULT_SIZE))
    }

    /// The memory for compressed blocks that wait for the disk.
    pub fn unwritten_bytes(&self) -> usize {
        self.memory() / 32
    }

    /// The memory for CUPTI's activity buffers and for the records that the collector makes itself.
    pub fn buffer_bytes(&self) -> usize {
        self.memory() - FIXED_MEMORY - self.unwritten_bytes()
    }

    fn memory(&self) -> usize {
        // The cap is far more than any machine has, and keeps later multiplications from overflowing.
        self.memory_bytes.unwrap_or(DEFAULT_MEMORY).min(1 << 50) as usize
    }
}

fn size_from(least_megabytes: u64, value: &OsStr) -> Result<u64, String> {
    let size = value.to_string_lossy().trim().parse::<ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|&bytes| bytes >= least_megabytes * MB).ok_or_else(|| {
        format!("a size with its unit, such as 500MB or 2GiB, and {least_megabytes}MB at least")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let read = |typed: &str| size_from(1, typed.as_ref()).ok();
        for typed in ["1500MB", " 1500 mb\r", "1.5G", "1500m", "1500000000"] {
            assert_eq!(read(typed), Some(1_500_000_000), "{typed}");
        }
        assert_eq!(read("2 gib"), Some(2 << 30));
        assert_eq!(["500", "999kB", "-1G", "1,5G", "big"].map(read), [None; 5]);
    }
}
