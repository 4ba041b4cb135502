//! The other ranks wait for one, as [`Ranks`] finds.

use super::{Evidence, Finding};
use crate::query::collectives::Method;
use crate::query::ranks::{Cause, Ranks};
use crate::read::Trace;
use crate::stacks::Location;
use std::collections::BTreeMap;

/// The time that the threads of one log spend at each line in its steady steps, by the samples.
#[derive(Default)]
pub(in crate::query::report) struct HostTime {
    by_line_ns: BTreeMap<Location, u64>,
    steps: u64,
}

impl HostTime {
    pub fn add(&mut self, trace: &Trace) {
        let [first, .., last] = trace.summary.steady_steps() else { return };
        self.steps = trace.summary.steady_steps().len() as u64;
        for samples in
            trace.samples.iter().filter(|it| it.span.start_ns >= trace.host_span.start_ns)
        {
            if let Some(location) = &trace.sites[samples.site as usize].location {
                let time_ns = samples
                    .covered(&trace.info)
                    .intersection(first.span.hull(last.span))
                    .length_ns();
                let sum_ns = self.by_line_ns.entry(location.clone()).or_default();
                *sum_ns = sum_ns.saturating_add(time_ns);
            }
        }
    }

    fn per_step_ns(&self, location: &Location) -> Option<u64> {
        self.by_line_ns.get(location)?.checked_div(self.steps)
    }
}

/// `logs` has the report's index and the host's time for each log of `ranks`. The line is that of the late rank's own largest finding
/// that fits the cause.
pub(in crate::query::report) fn among_ranks(
    ranks: &Ranks,
    logs: &[(usize, HostTime)],
    others: &[Finding],
) -> Vec<Finding> {
    let findings = ranks.stragglers.iter().map(|late| {
        let (log, host_time) = &logs[late.log];
        let fits = |it: &&Finding| match late.cause {
            Cause::Host => it.evidence.is_of_host(),
            Cause::Kernels => {
                matches!(it.evidence, Evidence::DominantKernel { .. } | Evidence::GpuBound)
            }
            Cause::Copies => matches!(it.evidence, Evidence::PageableCopies { .. }),
            Cause::Idle => false,
        };
        let own =
            others.iter().filter(|it| it.log == *log).filter(fits).max_by_key(|it| it.saving_ns);
        let location = own.and_then(|it| it.location.clone());
        let on_host = location.as_ref().filter(|_| late.cause == Cause::Host);
        let evidence = Evidence::Straggler {
            at_line_per_step_ns: on_host.and_then(|it| host_time.per_step_ns(it)),
            rank: late.rank,
            cause: late.cause,
            steady: late.steady,
            per_step_ns: late.per_step_ns,
            per_collective_ns: late.per_collective_ns,
            groups_inferred: ranks.collectives.method == Some(Method::Inferred),
        };
        Finding::new((late.late_ns, evidence, location), late.of_ns, *log, None)
    });
    findings.collect()
}
