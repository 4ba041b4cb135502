//! The statistics of a series of durations, in bounded memory.

use histogram::Histogram;
use serde::Serialize;

/// Up to this many durations are stored as they are, and their quantiles are exact.
const MAX_STORED: usize = 4096;
/// A longer series is kept as a histogram, and as the sums of at most this many groups of consecutive durations.
const MAX_GROUPS: usize = 1024;
/// With this many bits, the middle of a bucket is within 0.05% of every value in it.
const SIGNIFICANT_BITS: u8 = 10;

const BITS_ARE_VALID: &str = "a duration has more bits than are significant, and at most 64";

/// The count, total and extremes are exact. Untimed records are counted, and left out of everything else.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Times {
    pub count: u64,
    pub untimed: u64,
    pub total_ns: u64,
    pub min_ns: Option<u64>,
    /// For an even count, the mean of the middle two.
    pub median_ns: Option<u64>,
    /// The shortest duration that 99% do not exceed.
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// The durations that are not in the sketch, in order. A batch of copies has one for all its members.
    #[serde(skip)]
    stored_ns: Vec<u64>,
    #[serde(skip)]
    sketch: Option<Box<Sketch>>,
    /// The time and the number of the other members of batches.
    #[serde(skip)]
    rest_of_batches: (u64, u64),
}

impl Times {
    /// Absent if none is timed.
    pub fn timed_total_ns(&self) -> Option<u64> {
        self.max_ns.map(|_| self.total_ns)
    }

    /// The durations from the shortest to the longest, each with how often it occurred.
    pub fn distribution(&self) -> Vec<(u64, u64)> {
        let Some(sketch) = &self.sketch else {
            let mut all = self.groups();
            all.sort_unstable();
            return all;
        };
        let buckets = sketch.histogram.iter().filter(|it| it.count() > 0).map(|bucket| {
            let middle_ns = bucket.start().midpoint(bucket.end().saturating_add(1));
            (middle_ns.clamp(sketch.min_ns, sketch.max_ns), bucket.count())
        });
        buckets.collect()
    }

    /// The sum and the size of each group of consecutive durations, in the order of the launches. In a short series
    /// each duration is a group of its own.
    pub fn groups(&self) -> Vec<(u64, u64)> {
        let stored = || self.stored_ns.iter().map(|&duration_ns| (duration_ns, 1)).collect();
        self.sketch.as_ref().map_or_else(stored, |sketch| sketch.groups.clone())
    }

    /// Nothing is up to date until [`finish`](Self::finish) is called.
    #[inline(always)]
    pub(crate) fn add(&mut self, duration_ns: Option<u64>) {
        let Some(duration_ns) = duration_ns else { return self.untimed += 1 };
        if self.stored_ns.len() == self.stored_ns.capacity() {
            return self.grow_and_add(duration_ns);
        }
        self.stored_ns.push(duration_ns);
    }

    /// The capacity never exceeds `MAX_STORED`, so that `add` has only one limit to test.
    #[cold]
    #[inline(never)]
    fn grow_and_add(&mut self, duration_ns: u64) {
        match self.stored_ns.len() {
            MAX_STORED => self.move_to_sketch(),
            stored => self.stored_ns.reserve_exact(stored.clamp(1, MAX_STORED - stored)),
        }
        self.stored_ns.push(duration_ns);
    }

    /// Adds several operations that were timed together. Each is taken to have had an equal share.
    #[inline(always)]
    pub(crate) fn add_batch(&mut self, duration_ns: Option<u64>, count: u64) {
        match duration_ns {
            _ if count == 1 => self.add(duration_ns),
            None => self.untimed += count,
            Some(duration_ns) => {
                let rest = (duration_ns - duration_ns / count, count - 1);
                self.rest_of_batches = total([self.rest_of_batches, rest]);
                self.add(Some(duration_ns / count));
            }
        }
    }

    /// A report has hundreds of histograms, which do not fit in the processor's cache together. Filling one at a time
    /// is several times faster.
    fn move_to_sketch(&mut self) {
        self.sketch.get_or_insert_default().add(&self.stored_ns);
        self.stored_ns.clear();
    }

    pub(crate) fn finish(&mut self) {
        if self.sketch.is_some() {
            self.move_to_sketch();
        }
        let others = [self.rest_of_batches, (0, self.untimed)];
        (self.total_ns, self.count) = total(self.groups().into_iter().chain(others));
        let distribution = self.distribution();
        let measured: u64 = distribution.iter().map(|&(_, count)| count).sum();
        let Some(last) = measured.checked_sub(1) else { return };
        let at_rank = |rank: u64| {
            let mut seen = 0;
            let found = distribution.iter().find(|(_, count)| {
                seen += count;
                seen > rank
            });
            found.map_or(0, |&(duration_ns, _)| duration_ns)
        };
        let extremes = self.sketch.as_ref().map(|sketch| [sketch.min_ns, sketch.max_ns]);
        [self.min_ns, self.max_ns] = extremes.unwrap_or([0, last].map(at_rank)).map(Some);
        self.median_ns = Some(at_rank(last / 2).midpoint(at_rank(measured / 2)));
        self.p99_ns = Some(at_rank((measured * 99).div_ceil(100) - 1));
    }
}

/// Stands in for the durations of a long series.
#[derive(Clone, Debug, PartialEq)]
struct Sketch {
    histogram: Histogram,
    min_ns: u64,
    max_ns: u64,
    /// All but the last have `group_size` durations.
    groups: Vec<(u64, u64)>,
    group_size: u64,
}

impl Default for Sketch {
    fn default() -> Self {
        let histogram =
            Histogram::new(SIGNIFICANT_BITS, SIGNIFICANT_BITS + 1).expect(BITS_ARE_VALID);
        let group_size = (MAX_STORED / MAX_GROUPS) as u64;
        Self { histogram, min_ns: u64::MAX, max_ns: 0, groups: Vec::new(), group_size }
    }
}

impl Sketch {
    /// It takes `MAX_STORED` durations each time but the last, so that no group is split.
    fn add(&mut self, durations_ns: &[u64]) {
        for part in durations_ns.chunks(self.group_size as usize) {
            let (mut min_ns, mut max_ns, mut sum_ns) = (self.min_ns, self.max_ns, 0u128);
            for &it in part {
                (min_ns, max_ns, sum_ns) =
                    (min_ns.min(it), max_ns.max(it), sum_ns + u128::from(it));
            }
            (self.min_ns, self.max_ns) = (min_ns, max_ns);
            let part = (sum_ns.try_into().unwrap_or(u64::MAX), part.len() as u64);
            let open = self.groups.pop_if(|last| last.1 < self.group_size);
            self.groups.push(total([open.unwrap_or_default(), part]));
        }
        if self.groups.len() > MAX_GROUPS {
            self.groups = self.groups.chunks(2).map(|it| total(it.iter().copied())).collect();
            self.group_size *= 2;
        }
        self.grow();
        count_in(&mut self.histogram, durations_ns);
    }

    /// A histogram for every possible duration would take 450 KB.
    fn grow(&mut self) {
        let bits = (u64::BITS - self.max_ns.leading_zeros()) as u8;
        if bits > self.histogram.config().max_value_power() {
            let mut larger = Histogram::new(SIGNIFICANT_BITS, bits).expect(BITS_ARE_VALID);
            let counts = self.histogram.as_slice();
            larger.as_mut_slice()[..counts.len()].copy_from_slice(counts);
            self.histogram = larger;
        }
    }
}

/// As a function of its own, it keeps the histogram's settings in registers.
#[inline(never)]
fn count_in(histogram: &mut Histogram, durations_ns: &[u64]) {
    durations_ns
        .iter()
        .for_each(|&it| histogram.increment(it).expect("it has grown to the longest"));
}

/// Adds up pairs of a time and a count.
fn total(groups: impl IntoIterator<Item = (u64, u64)>) -> (u64, u64) {
    groups.into_iter().fold((0, 0), |all, it| (all.0.saturating_add(it.0), all.1 + it.1))
}

impl FromIterator<u64> for Times {
    fn from_iter<Source: IntoIterator<Item = u64>>(durations: Source) -> Self {
        let mut times = Self::default();
        durations.into_iter().for_each(|duration_ns| times.add(Some(duration_ns)));
        times.finish();
        times
    }
}

pub(crate) fn sum(durations: impl IntoIterator<Item = u64>) -> u64 {
    durations.into_iter().fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untimed_records_are_counted_but_lower_no_statistic() {
        let mut times = Times::default();
        [Some(30), None, Some(10)].into_iter().for_each(|duration| times.add(duration));
        times.finish();
        assert_eq!((times.count, times.untimed, times.total_ns), (3, 1, 40));
        assert_eq!([times.min_ns, times.median_ns], [10, 20].map(Some));
    }

    proptest::proptest! {
        #[test]
        fn quantiles_are_exact_for_a_short_series_and_within_a_thousandth_for_a_long_one(
            drawn in proptest::collection::vec((0..u64::MAX, 0..64u32), 1..300),
            least_shift in 20..64u32,
            repeats in proptest::sample::select(&[1, 100][..]),
        ) {
            let mut each = Vec::from_iter(drawn.iter().map(|(bits, shift)| bits >> least_shift.max(*shift))).repeat(repeats);
            let times = Times::from_iter(each.iter().copied());
            let mut rest = &each[..];
            for (sum_ns, count) in times.groups() {
                assert_eq!(sum_ns, rest.split_off(..count as usize).unwrap().iter().sum::<u64>());
            }
            assert!(rest.is_empty() && times.groups().len() <= MAX_STORED);

            each.sort();
            assert_eq!([times.min_ns, times.max_ns], [each[0], each[each.len() - 1]].map(Some));
            let median = each[(each.len() - 1) / 2].midpoint(each[each.len() / 2]);
            let p99 = each[(each.len() * 99).div_ceil(100) - 1];
            for (found, exact) in [(times.median_ns, median), (times.p99_ns, p99)] {
                let allowed = if each.len() > MAX_STORED { exact / 1000 } else { 0 };
                assert!(found.unwrap().abs_diff(exact) <= allowed, "{found:?} for {exact}");
            }
        }
    }

    #[test]
    fn the_longest_possible_duration_fits_in_the_histogram() {
        let times = Times::from_iter([u64::MAX; 2 * MAX_STORED]);
        assert_eq!([times.median_ns, times.max_ns], [Some(u64::MAX); 2]);
    }

    #[test]
    fn the_p99_is_a_duration_that_occurred() {
        for (count, p99) in [(1, 1), (99, 99), (100, 99), (101, 100), (1000, 990)] {
            assert_eq!(Times::from_iter((1..=count).rev()).p99_ns, Some(p99));
        }
    }
}
