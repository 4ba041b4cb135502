//! Counts the steps in the summary of a program that marks none, by the kernels that a step is known to run.

use crate::read::{Error, IndexedLog, LogFiles, OperationType, Pass, ReadOptions};
use cuwake_format::internal::PeriodSummary;
use foldhash::HashMap;

/// How often a step runs each kernel, by its mangled name.
#[derive(Clone, Default)]
pub(super) struct StepPattern(HashMap<String, f64>);

impl StepPattern {
    /// Looks at the newest part of a log, and at its start if that has no steps.
    pub fn find(files: &LogFiles) -> Result<Self, Error> {
        let of_part = |part: LogFiles| Self::of(&IndexedLog::open(&part, &ReadOptions::default())?);
        let newest = of_part(files.newest_part()?)?;
        if newest.is_empty() { of_part(files.oldest_part()?) } else { Ok(newest) }
    }

    pub fn of(log: &IndexedLog) -> Result<Self, Error> {
        let (summary, mut counts) = (log.summary(), Vec::<(OperationType, u64)>::new());
        let steps = Vec::from_iter(
            summary.steady_steps().iter().filter(|it| !it.is_partial).map(|it| it.span),
        );
        if steps.is_empty() {
            return Ok(Self::default());
        }
        log.for_each_trace(Pass::default(), |trace| {
            counts.extend(trace.types[counts.len()..].iter().map(|it| (it.kind.clone(), 0)));
            let from = steps.partition_point(|it| it.end_ns <= trace.host_span.start_ns);
            let touching =
                steps[from..].iter().take_while(|it| it.start_ns < trace.host_span.end_ns);
            for operation in
                touching.flat_map(|&it| trace.calls_in(it)).flat_map(|it| trace.operations_of(it))
            {
                counts[trace.shape(operation).type_index as usize].1 += 1;
            }
        })?;
        let in_each_step = counts.into_iter().filter_map(|(kind, count)| match kind {
            OperationType::Kernel(Some(name)) if 2 * count >= steps.len() as u64 => {
                Some((name.to_text().into(), count as f64 / steps.len() as f64))
            }
            _ => None,
        });
        Ok(Self(in_each_step.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The median of what each kernel suggests, so that a few may change their count. It is `None` if most of the
    /// period's kernels are others, as in another phase of the program.
    pub fn count_steps(&self, summary: &PeriodSummary) -> Option<f64> {
        let known =
            summary.operations.iter().filter_map(|it| Some((it.count, self.0.get(&it.name)?)));
        let (counts, mut steps): (Vec<_>, Vec<_>) =
            known.map(|(count, per_step)| (count as f64, count as f64 / per_step)).unzip();
        let all: f64 = summary.operations.iter().map(|it| it.count as f64).sum();
        steps.sort_by(f64::total_cmp);
        steps
            .get(steps.len().saturating_sub(1) / 2)
            .copied()
            .filter(|_| 3.0 * counts.iter().sum::<f64>() >= all)
    }
}
