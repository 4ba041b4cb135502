//! One kernel takes much of the busy time. One that communicates does not count, as it spins while it waits.

use super::{Detector, DeviceActivity, DeviceTotals, Evidence, Found, LARGE, reaches};
use crate::read::Class;
use crate::span::Union;

/// A dominant kernel takes at least this share of the busy time, and this share of the time of the next longest
/// kernel, in per cent.
const OF_BUSY: u64 = 40;
const OF_RUNNER_UP: u64 = 150;

/// By the index of the operations' type.
#[derive(Default)]
pub(super) struct DominantKernel(Vec<Sums>);

#[derive(Clone, Copy, Default)]
struct Sums {
    running: Union,
    /// These two are of the kernels that pass the filter.
    total_ns: u64,
    count: u64,
}

impl Detector for DominantKernel {
    fn add(&mut self, activity: &DeviceActivity) {
        let trace = activity.view.trace;
        self.0.resize(trace.types.len(), Sums::default());
        for timed in activity.operations {
            let shape = timed.shape;
            let sums = &mut self.0[shape.type_index as usize];
            sums.running.add(timed.in_period);
            if shape.class == Class::Compute && activity.is_chosen(timed) {
                sums.total_ns = sums.total_ns.saturating_add(timed.span.length_ns());
                sums.count += 1;
            }
        }
    }

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found> {
        let all = self.0.iter().enumerate();
        let (longest, sums) = all.clone().max_by_key(|(_, sums)| (sums.total_ns, sums.count))?;
        let others = all.filter(|&(other, _)| other != longest);
        let runner_up_ns = others.map(|(_, sums)| sums.total_ns).max().unwrap_or(0);
        let (running_ns, kernel) = (sums.running.total_ns, &totals.trace.types[longest]);
        let evidence = Evidence::DominantKernel {
            readable_name: kernel.readable_name.clone(),
            class: kernel.class,
            count: sums.count,
            busy_ns: totals.busy_ns,
        };
        let dominates = reaches(sums.total_ns.min(running_ns), OF_BUSY, totals.busy_ns)
            && reaches(sums.total_ns, OF_RUNNER_UP, runner_up_ns)
            && reaches(running_ns, LARGE, totals.period_ns);
        dominates
            .then(|| (running_ns, evidence, totals.location_of_work(|it| it.kind == kernel.kind)))
    }
}
