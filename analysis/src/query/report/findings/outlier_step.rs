//! Some steps take much longer than the others.

use super::{Evidence, Finding};
use crate::query::report::idle::Gap;
use crate::query::report::steps::StepRow;
use crate::times::{Times, sum};

const MIN_STEPS: usize = 5;

/// `gaps` are the longest of the same log. An outlier takes at least one and a half times the median, and lies far outside the usual spread of the steps.
pub(in crate::query::report) fn among_steps(steps: &[StepRow], gaps: &[Gap]) -> Option<Finding> {
    let whole: Vec<_> = steps.iter().filter(|step| !step.partial).collect();
    let times: Times = whole.iter().map(|step| step.time_ns()).collect();
    let median_ns = times.median_ns.filter(|_| whole.len() >= MIN_STEPS)?;
    let deviations: Times = whole.iter().map(|step| step.time_ns().abs_diff(median_ns)).collect();
    let margin_ns = (median_ns / 2).max(deviations.median_ns?.saturating_mul(9));
    let limit_ns = median_ns.saturating_add(margin_ns);
    let outliers: Vec<_> = whole.iter().filter(|step| step.time_ns() > limit_ns).collect();
    // A slow first step is expected, and must not hide a later one.
    let is_first = |step: &StepRow| step.step <= 1 && step.span == steps[0].span;
    let worst = outliers.iter().max_by_key(|step| (!is_first(step), step.time_ns()))?;
    let counted = outliers.iter().filter(|step| is_first(step) == is_first(worst));
    let evidence = Evidence::OutlierStep {
        step: worst.step,
        is_first: is_first(worst),
        step_ns: worst.time_ns(),
        busy_ns: worst.busy_ns,
        median_ns,
        median_busy_ns: Times::from_iter(whole.iter().filter_map(|step| step.busy_ns)).median_ns,
        outliers: outliers.len() as u64,
        steps: times.count,
    };
    // A gap names the cause only if it is a good part of the extra time.
    let in_step = gaps.iter().map(|gap| (gap.span.intersection(worst.span).length_ns(), gap));
    let longest =
        in_step.max_by_key(|it| it.0).filter(|it| it.0 >= (worst.time_ns() - median_ns) / 4);
    Some(Finding {
        location: longest.and_then(|(_, gap)| gap.location.clone()),
        evidence,
        saving_ns: sum(counted.map(|step| step.time_ns() - median_ns)),
        of_ns: times.total_ns,
        log: worst.log,
        device: None,
        also_in: 0,
    })
}
