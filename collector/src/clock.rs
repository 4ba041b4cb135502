//! Samples of the host's clocks, which let a reader bound the error between logs.

use cuwake_format::{ClockSample, TimeService, Timestamp};
use std::sync::LazyLock;
use std::{env, fs};

/// What CUPTI stamps its records with on Linux. Device times are interpolated onto it.
pub const NAME: &str = "CLOCK_REALTIME";

/// systemd's usual system-call filter kills a service that calls `adjtimex`. The environment must be
/// read on one of the program's threads, so the first sample has to be taken there.
static MAY_ASK_TIME_SERVICE: LazyLock<bool> = LazyLock::new(|| {
    let is_filtered = || {
        fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"))
    };
    env::var_os("INVOCATION_ID").is_none() || !is_filtered()
});

pub fn sample(time_ns: Timestamp) -> ClockSample {
    ClockSample {
        time_ns,
        wall_ns: read(libc::CLOCK_REALTIME),
        monotonic_ns: read(libc::CLOCK_MONOTONIC),
        time_service: MAY_ASK_TIME_SERVICE.then(time_service).flatten(),
    }
}

pub fn wall_now() -> Timestamp {
    read(libc::CLOCK_REALTIME).try_into().ok()
}

/// Whether CUPTI's clock has jumped to something that is no wall clock. torch.profiler does that
/// when it starts, by giving CUPTI the processor's cycle counter.
pub fn was_replaced(before: Timestamp, now: Timestamp) -> bool {
    const YEAR_NS: u64 = 365 * 24 * 3600 * 1_000_000_000;
    let is_far_from = |other: Timestamp| {
        now.zip(other).is_some_and(|(now, other)| now.get().abs_diff(other.get()) > YEAR_NS)
    };
    is_far_from(before) && is_far_from(wall_now())
}

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn time_service() -> Option<TimeService> {
    // SAFETY: all zeros is a valid `timex`, and with no mode set `adjtimex` only reads.
    let (state, status) = unsafe {
        let mut status: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&mut status), status)
    };
    let nanoseconds = |microseconds| u64::try_from(microseconds).unwrap_or(0).saturating_mul(1000);
    (state >= 0).then(|| TimeService {
        synchronized: state != libc::TIME_ERROR,
        max_error_ns: nanoseconds(status.maxerror),
        estimated_error_ns: nanoseconds(status.esterror),
    })
}
