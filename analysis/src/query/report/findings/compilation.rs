//! The samples find the host in a compiler after start-up, or for most of a run.

use super::{Evidence, Finding, LogDetector, NOTABLE, reaches};
use crate::query::report::code::TimeBySite;
use crate::query::report::steps::StepRow;
use crate::read::Samples;
use crate::scope::View;
use crate::span::Union;
use crate::stacks::HostActivity;
use crate::times::sum;
use std::collections::BTreeMap;

/// The share of the run, in per cent, from which compiling during start-up is a finding. The second is for a run
/// whose steady steps take less than half as long as the compiling, and whose rest is imports and the like.
const DOMINATES: [u64; 2] = [50, 25];
/// Outside the steady steps, a compilation has ended once the compiler has not been seen for this long.
const PAUSE_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Compilation {
    /// Of start-up, and after it.
    phases: [Phase; 2],
    samples_by_compiler: BTreeMap<&'static str, u64>,
    /// The steady step and the end of the last sample.
    last: Option<(Option<u64>, u64)>,
    steady_from_ns: Option<Option<u64>>,
}

#[derive(Default)]
struct Phase {
    compiling: Union,
    count: u64,
    by_site: TimeBySite,
}

impl LogDetector for Compilation {
    fn add(&mut self, view: &View) {
        let (trace, summary) = (view.trace, &view.trace.summary);
        let new = trace.samples.iter().filter(|it| it.span.start_ns >= trace.host_span.start_ns);
        let mut compiling =
            Vec::from_iter(new.filter_map(|it| match trace.sites[it.site as usize].activity {
                Some(HostActivity::Compiling(compiler)) => Some((it, compiler)),
                _ => None,
            }));
        compiling.sort_by_key(|it| (it.0.span, it.0.thread));
        for (samples @ &Samples { span, count, site, .. }, compiler) in compiling {
            // A log that lacks the start of the run has no start-up, and one without steps has nothing else.
            let steady_from_ns = *self.steady_from_ns.get_or_insert_with(|| {
                if summary.may_have_start_up() { summary.steady_from_ns() } else { Some(0) }
            });
            let is_steady = steady_from_ns.is_some_and(|it| it <= span.start_ns);
            let step =
                summary.step_at(span.start_ns, None).filter(|_| is_steady).map(|it| it.number);
            let phase = &mut self.phases[usize::from(is_steady)];
            let continues =
                self.last.replace((step, span.end_ns)).is_some_and(|(last_step, end_ns)| {
                    let is_only_start_up = !is_steady && steady_from_ns.is_some();
                    last_step == step
                        && (step.is_some()
                            || is_only_start_up
                            || span.start_ns.saturating_sub(end_ns) < PAUSE_NS)
                });
            phase.count += u64::from(!continues);
            phase.compiling.add(samples.covered(&trace.info));
            phase.by_site.add(Some(site), count.into());
            *self.samples_by_compiler.entry(compiler).or_default() += u64::from(count);
        }
    }

    fn finish(&mut self, view: &View, log: usize, steps: &[StepRow]) -> Option<Finding> {
        let (&compiler, _) = self.samples_by_compiler.iter().max_by_key(|it| it.1)?;
        let ([start_up, steady], info) = (&self.phases, &view.trace.info);
        let recorded_since_ns = |from_ns: u64| {
            let windows = info.windows.iter().map(|it| &it.window);
            sum(windows.filter_map(|it| {
                Some(
                    it.end_ns
                        .or(info.last_ns)?
                        .get()
                        .saturating_sub(it.start_ns?.get().max(from_ns)),
                )
            }))
        };
        let (later_ns, all_ns) =
            (steady.compiling.total_ns, start_up.compiling.total_ns + steady.compiling.total_ns);
        let steady_ns = recorded_since_ns(self.steady_from_ns.flatten().unwrap_or(0));
        let is_brief = !steps.is_empty()
            && sum(steps.iter().filter(|it| !it.in_start_up).map(|it| it.wall_ns)) < all_ns / 2;
        let (saving_ns, of_ns, phase) = match reaches(later_ns, NOTABLE, steady_ns) {
            true => (later_ns, steady_ns, steady),
            false => Some((all_ns, recorded_since_ns(0), start_up))
                .filter(|it| reaches(it.0, DOMINATES[usize::from(is_brief)], it.1))?,
        };
        let evidence = Evidence::Compilation {
            compiler,
            compilations: start_up.count + steady.count,
            after_start_up: steady.count,
            compiling_ns: all_ns,
            after_start_up_ns: later_ns,
        };
        Some(Finding::new(
            (saving_ns.min(of_ns), evidence, phase.by_site.top_location(view.trace)),
            of_ns,
            log,
            None,
        ))
    }
}
