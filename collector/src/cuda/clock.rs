//! The clock of the log's timestamps, which is the one that CUPTI uses.

use cuwake_format::{ClockSample, Timestamp};
use cuwake_platform::cuda::cupti::Cupti;
use std::sync::OnceLock;
use std::time::Duration;

pub use cuwake_platform::os::clock::{elapsed_since, monotonic_ns, wall_ns};

/// The clock of CUPTI's records on Linux. Device times are interpolated onto it.
pub const NAME: &str = "CLOCK_REALTIME";

enum Clock {
    /// CUPTI's clock turned out not to be the wall clock, so CUPTI is asked for the time.
    Cupti(&'static Cupti),
    /// CUPTI has accepted [`steady_ns`], which is the monotonic clock plus this offset.
    Steady { offset_ns: u64 },
}

/// While it is unset, the wall clock is used. It is static because CUPTI's timestamp callback has no arguments.
static CLOCK: OnceLock<Clock> = OnceLock::new();

/// Makes [`now`] agree with CUPTI, without depending on a clock that another profiler can replace.
///
/// CUPTI interpolates a device's times between readings of its clock, so a step of that clock would stretch or
/// reverse every operation near it, and no reader could undo that exactly. So CUPTI is given a clock that never
/// steps, if its version can take one.
pub fn agree_with(cupti: &'static Cupti) {
    const MINUTE_NS: u64 = 60 * 1_000_000_000;
    if distance_from_wall_clock_ns(cupti.now()) > MINUTE_NS {
        _ = CLOCK.set(Clock::Cupti(cupti));
    } else if cupti.can_take_a_clock() && cupti.register_clock(Some(steady_ns)).is_ok() {
        let first = sample();
        _ = CLOCK.set(Clock::Steady { offset_ns: first.wall_ns.wrapping_sub(first.monotonic_ns) });
    }
}

pub fn now() -> Timestamp {
    match CLOCK.get() {
        Some(Clock::Cupti(cupti)) => cupti.now(),
        _ => steady_ns().try_into().ok(),
    }
}

pub fn before(time: Timestamp, by: Duration) -> Timestamp {
    time?.get().saturating_sub(by.as_nanos() as u64).try_into().ok()
}

/// The wall clock, without the steps that it has made since CUPTI accepted this function as its clock.
#[unsafe(link_section = ".text.hot")] // The code that runs all the time shares a few pages.
pub extern "C" fn steady_ns() -> u64 {
    match CLOCK.get() {
        Some(Clock::Steady { offset_ns }) => monotonic_ns().wrapping_add(*offset_ns),
        _ => wall_ns(),
    }
}

/// Whether the wall clock has stepped away from [`steady_ns`].
pub fn has_stepped() -> bool {
    const MILLISECOND_NS: u64 = 1_000_000;
    steady_ns().abs_diff(wall_ns()) > MILLISECOND_NS
}

/// Whether another profiler has replaced CUPTI's clock by one that does not give a date. torch.profiler gives it
/// the processor's cycle counter, which would take ten years to reach the year 2001.
pub fn is_replaced(cupti: &Cupti) -> bool {
    const YEAR_2001_NS: u64 = 1_000_000_000 * 1_000_000_000;
    const DAY_NS: u64 = 24 * 3600 * 1_000_000_000;
    let time = cupti.now();
    time.is_some_and(|time| time.get() < YEAR_2001_NS) && distance_from_wall_clock_ns(time) > DAY_NS
}

/// Reads all the clocks together. It takes the closest of three attempts, because a pause between two readings
/// would look like a step.
pub fn sample() -> ClockSample {
    let time_ns = now();
    let attempt = || [monotonic_ns(), wall_ns(), monotonic_ns()];
    let closest = [attempt(), attempt(), attempt()].into_iter().min_by_key(|it| it[2] - it[0]);
    let [_, wall_ns, monotonic_ns] = closest.unwrap_or_default();
    ClockSample { time_ns, wall_ns, monotonic_ns, time_service: None }
}

fn distance_from_wall_clock_ns(time: Timestamp) -> u64 {
    let wall: Timestamp = wall_ns().try_into().ok();
    time.zip(wall).map_or(0, |(time, wall)| time.get().abs_diff(wall.get()))
}
