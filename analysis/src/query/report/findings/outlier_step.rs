//! Some steady steps take much longer than the others.

use super::{Evidence, Finding, NOTABLE, reaches};
use crate::query::report::steps::{StepRow, UsualStep};
use crate::read::{MIN_STEPS, steps::StepSource};
use crate::times::{Times, sum};

/// An outlier takes at least one and a half times the median, and lies far outside the usual spread of the steps.
pub(in crate::query::report) fn among_steps(steps: &[StepRow]) -> Option<Finding> {
    let steady = || steps.iter().filter(|step| step.is_steady());
    let usual = UsualStep::among(steps).filter(|it| it.count >= MIN_STEPS as u64)?;
    let median_ns = usual.time_ns;
    let deviations: Times = steady().map(|step| step.time_ns().abs_diff(median_ns)).collect();
    let margin_ns = (median_ns / 2).max(deviations.median_ns?.saturating_mul(9));
    let limit_ns = median_ns.saturating_add(margin_ns);
    let outliers: Vec<_> = steady().filter(|step| step.time_ns() > limit_ns).collect();
    // Where the log lacks the start of the run, a slow first step may still be warm-up, and must not hide a later one.
    let is_first = |step: &StepRow| step.step <= 1 && step.span == steps[0].span;
    let worst = outliers.iter().max_by_key(|step| (!is_first(step), step.time_ns()))?;
    let counted = outliers.iter().filter(|step| is_first(step) == is_first(worst));
    let (saving_ns, of_ns) =
        (sum(counted.map(|step| step.time_ns() - median_ns)), sum(steady().map(StepRow::time_ns)));
    let slower = worst.slower.as_ref()?;
    let evidence = Evidence::OutlierStep {
        step: worst.step,
        is_first: is_first(worst),
        cause: slower.cause,
        step_ns: worst.time_ns(),
        busy_ns: worst.busy_ns,
        median_ns,
        median_busy_ns: usual.busy_ns,
        outliers: outliers.len() as u64,
        steps: usual.count,
    };
    // Whoever marks steps cares about each of them. In any other long run, some step is always slow.
    (worst.source != StepSource::Detected || reaches(saving_ns, NOTABLE, of_ns)).then(|| {
        Finding::new((saving_ns, evidence, slower.location.clone()), of_ns, worst.log, None)
    })
}
