//! Finds the times at which a series of step times moved to another level.

use std::ops::Range;

/// A new level lasts at least this many minutes, and differs by at least this factor.
pub(super) const MIN_MINUTES: usize = 5;
const MIN_FACTOR: f64 = 1.05;
/// In a noisy series, it must also differ by this many times the usual change from one minute to the next.
const NOISE_FACTOR: f64 = 3.0;
/// A level is judged by its first minutes, so that a slow drift shows too.
const REFERENCE_MINUTES: usize = 30;

/// Some minutes, and their median.
pub(super) type Level = (Range<usize>, f64);

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}

/// The times must be positive. Each level differs from the one before it.
pub(super) fn levels(times: &[f64]) -> Vec<Level> {
    let noise = median(times.windows(2).map(|it| (it[1] / it[0]).ln().abs()));
    let factor = MIN_FACTOR.max((NOISE_FACTOR * noise).exp());
    let differs = |a: f64, b: f64| a > b * factor || b > a * factor;
    let (mut levels, mut start) = (Vec::<Level>::new(), 0);
    while start < times.len() {
        let begins_level = |&minute: &usize| {
            let reference = median(times[start..minute].iter().take(REFERENCE_MINUTES).copied());
            let next = &times[minute..minute + MIN_MINUTES];
            next.iter().all(|&it| it > reference * factor)
                || next.iter().all(|&it| reference > it * factor)
        };
        let candidates = start + MIN_MINUTES..(times.len() + 1).saturating_sub(MIN_MINUTES);
        let end = candidates.into_iter().find(begins_level).unwrap_or(times.len());
        let level = median(times[start..end].iter().copied());
        let start_of_level =
            levels.pop_if(|last| !differs(last.1, level)).map_or(start, |last| last.0.start);
        levels.push((start_of_level..end, median(times[start_of_level..end].iter().copied())));
        start = end;
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(time: impl Fn(usize) -> f64, noise: f64) -> Vec<usize> {
        let noisy =
            |minute: usize| time(minute) * (1.0 + noise * (minute as f64 * minute as f64).sin());
        levels(&Vec::from_iter((0..10_080).map(noisy))).iter().map(|it| it.0.start).collect()
    }

    #[test]
    fn noise_and_short_bumps_are_no_change() {
        assert_eq!(starts(|_| 10.0, 0.2), [0]);
        assert_eq!(starts(|minute| if minute % 60 < 2 { 30.0 } else { 10.0 }, 0.02), [0]);
    }

    #[test]
    fn a_lasting_change_and_a_passing_one_are_found_to_the_minute() {
        assert_eq!(starts(|minute| if minute >= 3000 { 11.0 } else { 10.0 }, 0.01), [0, 3000]);
        assert_eq!(
            starts(|minute| if (500..510).contains(&minute) { 13.0 } else { 10.0 }, 0.01),
            [0, 500, 510]
        );
    }

    #[test]
    fn a_slow_drift_is_found() {
        assert!(starts(|minute| 10.0 + minute as f64 / 2000.0, 0.005).len() > 2);
    }
}
