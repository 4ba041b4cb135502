//! Estimates the totals of a run from the random samples that `--max-overhead` takes of it.
//!
//! What was recorded in full counts as it is. The rest of the run gets the rate of the samples, each weighted by the
//! inverse of its probability, and the interval is that of a ratio estimator. The program also runs faster between the
//! samples than in them, by an overhead that is itself an estimate, so the interval allows for none to twice as much.

use crate::read::{Info, NamedType};
use crate::scope::{Filter, View};
use crate::span::Span;
use cuwake_format::Sampling;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const CONFIDENCE: f64 = 0.95;
/// What is in fewer samples than this gets no interval.
const MIN_SAMPLES: u64 = 5;
/// A window's operations can come after those of so many later ones.
const OPEN_WINDOWS: usize = 16;

/// The processes that were sampled, added together.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SampledRun {
    pub run_ns: u64,
    pub recorded_ns: u64,
    /// The collector's estimate of the time that it added, as a share. It is that of the process with the most.
    pub overhead: f64,
    pub total: EstimatedRow,
    /// The longest first.
    pub operations: Vec<EstimatedRow>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct EstimatedRow {
    pub readable_name: String,
    pub count: Estimate,
    pub device_ns: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    pub recorded: u64,
    pub estimate: u64,
    /// With 95% confidence. It is absent if too few samples have any of this.
    pub interval: Option<[u64; 2]>,
}

impl Default for Estimate {
    fn default() -> Self {
        Self { recorded: 0, estimate: 0, interval: Some([0; 2]) }
    }
}

impl Estimate {
    /// The ranks of a job take their samples at the same times, so their errors do not cancel out.
    fn add(&mut self, more: Self) {
        self.recorded = self.recorded.saturating_add(more.recorded);
        self.estimate = self.estimate.saturating_add(more.estimate);
        self.interval = self
            .interval
            .zip(more.interval)
            .map(|(a, b)| [0, 1].map(|end| a[end].saturating_add(b[end])));
    }
}

/// The sums for one figure. In each sample, `x` is that figure and `t` the time, both divided by the probability.
#[derive(Clone, Copy, Default)]
struct Sums {
    recorded: u64,
    samples: u64,
    x: f64,
    xx: f64,
    xt: f64,
}

/// Adds up the operations of one log by capture window.
pub(super) struct Estimator {
    /// The time of each window that is in the chosen period, and how it was sampled.
    windows: BTreeMap<u32, (f64, Option<Sampling>)>,
    run_ns: u64,
    /// The count and the time of each type in a window.
    open: BTreeMap<Option<u32>, Vec<[u64; 2]>>,
    /// The same for all the windows that are done. The first is for all types together.
    sums: Vec<[Sums; 2]>,
}

impl Estimator {
    /// `None` unless the log was sampled, and the filter is of a kind that the unrecorded time can be judged by.
    pub fn new(info: &Info, filter: &Filter) -> Option<Self> {
        (info.selection.windows.is_empty() && filter.steps.is_none()).then_some(())?;
        let run = Span::new(info.recorded().start_ns, info.last_ns?.get());
        let run = info.recorded_within(&[run].into_iter().collect(), filter.time);
        let windows = BTreeMap::from_iter(info.windows.iter().map(|it| {
            let sampling =
                it.window.sampling.filter(|it| it.probability > 0.0 && it.probability <= 1.0);
            (
                it.window.index,
                (
                    run.total_within(Span::open(it.window.start_ns, it.window.end_ns)) as f64,
                    sampling,
                ),
            )
        }));
        let is_sampled =
            windows.values().any(|&(time_ns, sampling)| sampling.is_some() && time_ns > 0.0);
        is_sampled.then(|| Self {
            windows,
            run_ns: run.total_ns(),
            open: BTreeMap::new(),
            sums: Vec::new(),
        })
    }

    pub fn add(&mut self, view: &View) {
        let trace = view.trace;
        let mut by_shape = vec![[0u64; 2]; trace.shapes.len()];
        for operation in view.operations() {
            let [count, device_ns] = &mut by_shape[operation.shape_index()];
            *count += u64::from(trace.shape(operation).count);
            *device_ns = device_ns.saturating_add(operation.duration_ns().unwrap_or(0));
        }
        for (shape, figures) in trace.shapes.iter().zip(by_shape) {
            let rows = self.open.entry(shape.window).or_default();
            rows.resize(trace.types.len() + 1, [0; 2]);
            for row in [0, shape.type_index as usize + 1] {
                rows[row] = [0, 1].map(|it| rows[row][it].saturating_add(figures[it]));
            }
        }
        self.sums.resize(trace.types.len() + 1, Default::default());
        while self.open.len() > if trace.is_last() { 0 } else { OPEN_WINDOWS }
            && let Some((window, rows)) = self.open.pop_first()
        {
            let (time_ns, sampling) =
                window.and_then(|it| self.windows.get(&it).copied()).unwrap_or_default();
            for (sums, figure) in self.sums.as_flattened_mut().iter_mut().zip(rows.into_flattened())
            {
                sums.recorded = sums.recorded.saturating_add(figure);
                if let Some(Sampling { probability, .. }) = sampling.filter(|_| figure > 0) {
                    let (x, t) = (figure as f64 / probability, time_ns / probability);
                    *sums = Sums {
                        samples: sums.samples + 1,
                        x: sums.x + x,
                        xx: sums.xx + x * x,
                        xt: sums.xt + x * t,
                        ..*sums
                    };
                }
            }
        }
    }

    pub fn finish(self, types: &[NamedType], run: &mut SampledRun) {
        let recorded_ns: f64 = self.windows.values().map(|it| it.0).sum();
        let resting_ns = (self.run_ns as f64 - recorded_ns).max(0.0);
        let samples = || {
            self.windows.values().filter_map(|&(time_ns, sampling)| {
                Some((time_ns / sampling?.probability, sampling?))
            })
        };
        let sum = |figure: &dyn Fn(f64, Sampling) -> f64| {
            samples().map(|(t, it)| figure(t, it)).sum::<f64>()
        };
        let (t, tt) = (sum(&|t, _| t), sum(&|t, _| t * t));
        let speedup = sum(&|t, it| {
            t * ((1.0 + it.recording_overhead) / (1.0 + it.resting_overhead) - 1.0).max(0.0)
        }) / t;
        // Samples of unequal weight are worth this many equal ones.
        let count = t * t / tt;
        let student = StudentsT::new(0.0, 1.0, count - 1.0)
            .ok()
            .map(|it| it.inverse_cdf(CONFIDENCE.midpoint(1.0)));
        let unsampled = 1.0 - sum(&|t, it| t * it.probability) / t;

        let estimate = |Sums { recorded, samples, x, xx, xt }: Sums| {
            let rate = x / t;
            let squares = (xx - 2.0 * rate * xt + rate * rate * tt).max(0.0);
            // The error is that of the mean over all the sampled time, of which only a part has to be estimated.
            let margin =
                student.map(|it| it * (squares * count / (count - 1.0) / unsampled).sqrt() / t);
            let total = |rate: f64, speedup: f64| {
                recorded.saturating_add((rate * resting_ns * (1.0 + speedup)) as u64)
            };
            let margin = margin.filter(|it| samples >= MIN_SAMPLES && it.is_finite());
            // Samples that miss a burst have both a low rate and a low spread, so the upper end is taken on a log scale.
            let interval = margin
                .map(|it| [total(rate - it, 0.0), total(rate * (it / rate).exp(), 2.0 * speedup)]);
            Estimate { recorded, estimate: total(rate, speedup), interval }
        };
        let add = |row: &mut EstimatedRow, [count, device_ns]: [Sums; 2]| {
            row.count.add(estimate(count));
            row.device_ns.add(estimate(device_ns));
        };
        let mut by_name =
            BTreeMap::from_iter(run.operations.drain(..).map(|it| (it.readable_name.clone(), it)));
        add(&mut run.total, self.sums[0]);
        for (NamedType { readable_name, .. }, &sums) in
            types.iter().zip(&self.sums[1..]).filter(|it| it.1[0].recorded > 0)
        {
            let new =
                || EstimatedRow { readable_name: readable_name.clone(), ..EstimatedRow::default() };
            add(by_name.entry(readable_name.clone()).or_insert_with(new), sums);
        }
        run.operations.extend(by_name.into_values());
        run.operations.sort_by_key(|it| Reverse(it.device_ns.estimate));
        run.run_ns = run.run_ns.saturating_add(self.run_ns);
        run.recorded_ns = run.recorded_ns.saturating_add(recorded_ns as u64);
        run.overhead = run.overhead.max(sum(&|t, it| t * it.mean_overhead()) / t);
    }
}
