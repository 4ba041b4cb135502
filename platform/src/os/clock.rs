//! The host's clocks.

use std::time::Duration;

#[inline]
pub fn monotonic_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// It has the C ABI so that CUPTI can use it as its timestamp callback.
pub extern "C" fn wall_ns() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// The time since an earlier reading of [`monotonic_ns`].
pub fn elapsed_since(earlier_ns: u64) -> Duration {
    Duration::from_nanos(monotonic_ns().saturating_sub(earlier_ns))
}

/// CUPTI reads the clock twice in each call of the program, where the layers of `nix` would be three more cache misses.
#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`, which stays 0 if it fails.
    unsafe { libc::clock_gettime(clock, &mut time) };
    (time.tv_sec.cast_unsigned() * 1_000_000_000).wrapping_add(time.tv_nsec.cast_unsigned())
}
