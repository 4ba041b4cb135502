//! What is compared first: the steps' wall time, the total GPU time, and why the GPU was idle.

use super::{Change, Measure, Topic};
use crate::query::report::{IdleCause, Report, UsualStep};
use crate::read::{Class, steps::StepSource};
use crate::times::{Times, sum};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A run has only one total, so its interval is just this allowance for noise: a share, and a time for each kernel.
const TOTAL_NOISE: (f64, f64) = (0.02, 50.0);
/// The total of fewer kernels than this is judged only if it reaches this time.
const MIN_KERNELS: u64 = 10;
const MIN_TOTAL_NS: u64 = 10_000_000;

/// The idle time after start-up, for each step if the steps are compared, and otherwise in all.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IdleChange {
    pub cause: IdleCause,
    pub a_ns: u64,
    pub b_ns: u64,
}

/// The loops that were detected in two runs may be different ones. That shows when one has fewer but larger steps for
/// the same work in all.
pub(super) fn have_like_steps(reports: [&Report; 2]) -> bool {
    let [Some(a), Some(b)] = reports.map(|it| UsualStep::among(&it.steps)) else { return false };
    let is_detected = reports.iter().any(|it| it.steps[0].source == StepSource::Detected);
    !is_detected
        || is_near([a.operations, b.operations], 40)
        || !is_near(reports.map(|it| it.operations), 10)
}

fn is_near([a, b]: [u64; 2], percent: u64) -> bool {
    u128::from(a.abs_diff(b)) * 100 <= u128::from(a.min(b)) * u128::from(percent)
}

/// The time of all kernels that do not communicate. Runs of different numbers of steps are compared by their steps alone.
pub(super) fn total(reports: [&Report; 2], has_steps: bool) -> Option<Change> {
    let sum_of = |figure: fn(&Times) -> u64| {
        reports.map(|it| {
            sum(it
                .kernels
                .iter()
                .filter(|row| row.class == Class::Compute)
                .map(|row| figure(&row.times.device)))
        })
    };
    let (counts, [a_ns, b_ns]) = (sum_of(|it| it.count), sum_of(|it| it.total_ns));
    (a_ns.min(b_ns) > 0 && (!has_steps || reports[0].steps.len() == reports[1].steps.len()))
        .then_some(())?;
    // Start-up can tune kernels in one run and find them in a cache in the next, so the rest must agree.
    let [a_steady, b_steady] =
        reports.map(|it| sum(it.devices.iter().map(|row| row.steady().1)).max(1) as f64);
    let (ratio, steady_ratio) = (b_ns as f64 / a_ns as f64, b_steady / a_steady);
    let factor = 1.0 + TOTAL_NOISE.0 + TOTAL_NOISE.1 * counts[0] as f64 / a_ns as f64;
    let is_judged = counts[0].min(counts[1]) >= MIN_KERNELS || a_ns.min(b_ns) >= MIN_TOTAL_NS;
    Some(Change {
        topic: Topic::Run,
        name: "all kernels".into(),
        measure: Measure::Device,
        a_count: counts[0],
        b_count: counts[1],
        a_ns,
        b_ns,
        change: ratio - 1.0,
        interval: is_judged.then(|| [ratio.min(steady_ratio) / factor - 1.0, ratio * factor - 1.0]),
    })
}

/// The causes whose time changed by a hundredth of the period or more, the largest change first.
pub(super) fn idle(reports: [&Report; 2], has_steps: bool) -> Vec<IdleChange> {
    let (mut causes, mut periods_ns) = (BTreeMap::<_, [u64; 2]>::new(), [0u64; 2]);
    for (side, report) in reports.into_iter().enumerate() {
        let steps =
            report.steps.iter().filter(|it| has_steps && it.is_steady()).count().max(1) as u64;
        for (period_ns, _, by_cause) in report.devices.iter().map(|it| it.steady()) {
            periods_ns[side] = periods_ns[side].saturating_add(period_ns / steps);
            for (&cause, time_ns) in by_cause {
                let sum_ns = &mut causes.entry(cause).or_default()[side];
                *sum_ns = sum_ns.saturating_add(time_ns / steps);
            }
        }
    }
    let mut changes = Vec::from_iter(causes.into_iter().map(|(cause, [a_ns, b_ns])| IdleChange {
        cause,
        a_ns,
        b_ns,
    }));
    changes.retain(|it| it.a_ns.abs_diff(it.b_ns) > periods_ns[0].max(periods_ns[1]) / 100);
    changes.sort_by_key(|it| Reverse(it.a_ns.abs_diff(it.b_ns)));
    changes
}
