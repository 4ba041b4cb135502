//! The process is alive, or was killed, long after its last operation finished.

use super::{Evidence, Finding, LogDetector};
use crate::query::report::steps::{StepRow, UsualStep};
use crate::read::Samples;
use crate::scope::View;
use crate::span::Span;
use cuwake_format::{DeviceId, ThreadId, Trigger};
use foldhash::HashMap;

/// A stall lasts at least this long, and this many usual steps.
const MIN_IDLE_NS: u64 = 5_000_000_000;
const MIN_STEPS: u64 = 20;

pub(crate) fn is_long_enough_for_stall(idle_ns: u64, step_ns: Option<u64>) -> bool {
    idle_ns >= MIN_IDLE_NS.max(step_ns.unwrap_or(0).saturating_mul(MIN_STEPS))
}

#[derive(Default)]
pub(super) struct Stalled {
    /// The thread and the end of the last launch.
    last_call: Option<(ThreadId, u64)>,
    /// Of the threads that have been sampled since then.
    last_samples: HashMap<ThreadId, Samples>,
    /// Whether NVML last saw each device run a kernel.
    is_running: HashMap<DeviceId, bool>,
}

impl LogDetector for Stalled {
    fn add(&mut self, view: &View) {
        let trace = view.trace;
        if trace.info.condition.ended_cleanly {
            return;
        }
        if let Some(call) = (0..trace.calls.len()).rfind(|&it| !trace.indexes_of(it).is_empty()) {
            let last = (trace.caller(call).thread, trace.calls[call].end_ns);
            self.last_call =
                [self.last_call, Some(last)].into_iter().flatten().max_by_key(|it| it.1);
        }
        self.is_running
            .extend(trace.telemetry.iter().map(|it| (it.device, it.utilization_percent > Some(0))));
        let launched_ns = self.last_call.map_or(0, |it| it.1);
        let samples = trace.samples.iter().filter(|it| trace.has_frames(it));
        self.last_samples.extend(samples.map(|it| (it.thread, it.clone())));
        self.last_samples.retain(|_, it| it.span.end_ns > launched_ns);
    }

    fn finish(&mut self, view: &View, log: usize, steps: &[StepRow]) -> Option<Finding> {
        let (trace, info) = (view.trace, &view.trace.info);
        let window = info.windows.last().filter(|it| it.window.end_ns.is_none())?;
        // Under an overhead budget, a program that launches nothing gets a window that stays open. What it launched
        // just before that is not in the log.
        let follows_rest = window.window.trigger == Trigger::Budget && info.operations() > 0;
        let spans = trace
            .summary
            .devices
            .values()
            .filter_map(|it| it.spans.get(&Some(window.window.index)));
        let opened_ns = window.window.start_ns.filter(|_| follows_rest).map(u64::from);
        let (worked_ns, last_ns) =
            (spans.map(|it| it.end_ns).max().or(opened_ns)?, info.last_ns?.get());
        let (idle_ns, median_step_ns) =
            (last_ns.saturating_sub(worked_ns), UsualStep::among(steps).map(|it| it.wall_ns));
        let has_unfinished_work = !info.backlogs_at_break().is_empty()
            || follows_rest && self.is_running.values().any(|&it| it);
        // Without steps, nothing tells a kernel that hangs from a long one.
        let is_stalled = !info.condition.ended_cleanly
            && !info.condition.continues
            && !info.spans_incomplete().overlaps(Span::new(worked_ns, last_ns))
            && is_long_enough_for_stall(idle_ns, median_step_ns)
            && (median_step_ns.is_some() || !has_unfinished_work);
        // An autograd thread has no samples, and works for the thread that runs the forward code.
        let mut threads = self
            .last_call
            .iter()
            .map(|it| it.0)
            .chain(trace.forward_threads.first().map(|it| it.0));
        let sample = threads.find_map(|it| self.last_samples.get(&it));
        let evidence = Evidence::Stalled {
            idle_ns,
            median_step_ns,
            has_unfinished_work,
            state: sample.map(|it| it.state),
        };
        let location = trace.location(sample.map(|it| it.site));
        is_stalled.then(|| {
            Finding::new((idle_ns, evidence, location), info.recorded().length_ns(), log, None)
        })
    }
}
