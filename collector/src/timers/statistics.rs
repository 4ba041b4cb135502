//! Where the timers' results go.

use super::in_flight;
use crate::worker::lock_in_time;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Percentiles keep this many leading bits of each time, so they are within 0.1%.
const KEPT_BITS: u32 = 11;

/// The results of [`Timer`](super::Timer)s, by name. Clones share them. They can be read at any time,
/// from any thread, and then hold every timer whose stream has reached its stop.
///
/// Dropping the last clone cancels the timers that are still in flight.
#[derive(Clone, Debug)]
pub struct Statistics(Option<Arc<Held>>);

/// What the program holds, as opposed to its timers.
#[derive(Debug, Default)]
struct Held(Arc<Results>);

impl Drop for Held {
    fn drop(&mut self) {
        // Those that have finished still reach the log.
        in_flight::collect();
        self.0.cancel_in_flight();
    }
}

#[derive(Debug, Default)]
pub(super) struct Results {
    series: Mutex<BTreeMap<String, Series>>,
    cancellations: AtomicU64,
}

/// The times that were recorded under one name. All are zero while `count` is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistic {
    pub count: u64,
    /// Timers that gave no time, because the device faulted or was reset.
    pub failed: u64,
    pub total: Duration,
    pub min: Duration,
    pub max: Duration,
    pub p50: Duration,
    pub p90: Duration,
    pub p99: Duration,
}

#[derive(Debug, Default)]
struct Series {
    sums: Statistic,
    /// How often each rounded time was seen.
    histogram: BTreeMap<Duration, u64>,
}

impl Series {
    fn add(&mut self, time: Duration) {
        let Statistic { count, total, min, max, .. } = &mut self.sums;
        *min = if *count == 0 { time } else { time.min(*min) };
        (*count, *total, *max) = (*count + 1, total.saturating_add(time), time.max(*max));

        let nanoseconds = time.as_nanos() as u64;
        let dropped_bits = (u64::BITS - nanoseconds.leading_zeros()).saturating_sub(KEPT_BITS);
        *self
            .histogram
            .entry(Duration::from_nanos(nanoseconds >> dropped_bits << dropped_bits))
            .or_default() += 1;
    }

    /// By nearest rank.
    fn percentile(&self, percent: f64) -> Option<Duration> {
        let Statistic { count, min, max, .. } = self.sums;
        let (rank, mut seen) = ((percent * count as f64 / 100.0).ceil() as u64, 0);
        let (&time, _) = self.histogram.iter().find(|&(_, times)| {
            seen += times;
            seen >= rank
        })?;
        Some(if rank == count { max } else { time.max(min) })
    }

    fn statistic(&self) -> Statistic {
        let [p50, p90, p99] =
            [50.0, 90.0, 99.0].map(|percent| self.percentile(percent).unwrap_or_default());
        Statistic { p50, p90, p99, ..self.sums }
    }
}

impl Default for Statistics {
    fn default() -> Self {
        Self::new()
    }
}

impl Statistics {
    pub fn new() -> Self {
        Self(Some(Arc::default()))
    }

    /// Statistics whose timers do nothing, and make no CUDA call.
    pub fn disabled() -> Self {
        Self(None)
    }

    pub fn is_enabled(&self) -> bool {
        self.0.is_some()
    }

    /// In alphabetical order.
    pub fn names(&self) -> Vec<String> {
        self.read(|series| Some(series.keys().cloned().collect())).unwrap_or_default()
    }

    /// `None` until a timer of this name has finished.
    pub fn get(&self, name: &str) -> Option<Statistic> {
        self.read(|series| Some(series.get(name)?.statistic()))
    }

    /// `None` if this name has no time yet, or `percent` is not from 0 to 100.
    pub fn percentile(&self, name: &str, percent: f64) -> Option<Duration> {
        (0.0..=100.0)
            .contains(&percent)
            .then(|| self.read(|series| series.get(name)?.percentile(percent)))?
    }

    /// Cancels every timer that has started and is not recorded yet. Before resetting a device or
    /// destroying a context, see that none is in flight there: cancel them, or synchronise and read.
    pub fn cancel_in_flight(&self) {
        self.results().inspect(|results| results.cancel_in_flight());
    }

    pub(super) fn results(&self) -> Option<&Arc<Results>> {
        self.0.as_ref().map(|held| &held.0)
    }

    fn read<T>(&self, read: impl FnOnce(&BTreeMap<String, Series>) -> Option<T>) -> Option<T> {
        let results = self.results()?;
        in_flight::collect();
        read(&*lock_in_time(&results.series)?)
    }
}

impl Results {
    pub fn cancellations(&self) -> u64 {
        self.cancellations.load(SeqCst)
    }

    pub fn add(&self, name: &str, time: Duration) {
        self.change(name, |series| series.add(time));
    }

    pub fn add_failure(&self, name: &str) {
        self.change(name, |series| series.sums.failed += 1);
    }

    fn cancel_in_flight(&self) {
        self.cancellations.fetch_add(1, SeqCst);
        in_flight::forget_cancelled();
    }

    fn change(&self, name: &str, change: impl FnOnce(&mut Series)) {
        if let Some(mut series) = lock_in_time(&self.series) {
            change(series.entry(name.into()).or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_and_percentiles_within_a_thousandth() {
        let (statistics, time) =
            (Statistics::new(), |number: u64| Duration::from_nanos(number * 1_000_003));
        (1..=1000).rev().for_each(|number| statistics.results().unwrap().add("a", time(number)));
        let Statistic { count, total, min, max, p50, p90, p99, .. } = statistics.get("a").unwrap();
        assert_eq!((count, total, min, max), (1000, time(500_500), time(1), time(1000)));
        for (found, number) in [(p50, 500), (p90, 900), (p99, 990)] {
            assert!(found <= time(number) && time(number) - found < found / 1000, "{found:?}");
        }
        let percentile = |percent| statistics.percentile("a", percent);
        assert_eq!(
            [0.0, 100.0, 100.1, f64::NAN].map(percentile),
            [Some(min), Some(max), None, None]
        );
        assert_eq!(statistics.get("b"), None);
    }
}
