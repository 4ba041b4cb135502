//! `--max-overhead`.

mod cost;
mod schedule;

use crate::cuda::{Cupti, clock};
use crate::error::{ErrorKind, Result, unavailable};
use crate::os::thread::lock;
use crate::os::worker::Worker;
use crate::pipeline::{Command, FLUSH_PERIOD, Flushed};
use crate::session::recording::Recording;
use cost::{AtRest, Cost};
use cuwake_format::{Sampling, Trigger, Window};
use cuwake_settings::as_percentage;
use schedule::{Action, Schedule};
use std::thread;
use std::time::Duration;

/// It begins by recording everything, in a capture window with this trigger.
pub fn arm(recording: &'static Recording, budget: f64, trigger: Trigger) -> Result<()> {
    let pipeline = recording.pipeline;
    if !pipeline.set_overhead_budget() {
        return Err(
            ErrorKind::WindowOpen.because("this process is already recording within a budget")
        );
    }
    *lock(&pipeline.totals.load) = Some(Default::default());
    pipeline.send(Command::Write(Flushed { now: clock::now(), ..Flushed::default() }));
    recording.windows()?.start_background(Window {
        trigger,
        level: recording.level,
        ..Window::default()
    })?;
    Worker::spawn("cuwake-trigger", move || follow_schedule(recording, budget))
        .map(drop)
        .map_err(unavailable)
}

fn follow_schedule(recording: &Recording, budget: f64) {
    let &Recording { pipeline, cupti, level, .. } = recording;
    let (mut schedule, mut current, mut has_warned) =
        (Schedule::new(budget), Action::RecordAll, false);
    while !pipeline.is_exiting() && !pipeline.has_drain_ended() {
        let stops_calls =
            recording.windows().is_ok_and(|it| it.may_rest()) && cupti.always_heeds_allow_list();
        let at_rest = match (cupti.can_stop_tracing_kernels(), stops_calls) {
            (false, _) => AtRest::CallsAndKernels,
            (true, false) => AtRest::Calls,
            (true, true) => AtRest::Nothing,
        };
        let load = lock(&pipeline.totals.load).replace(Default::default());
        schedule.add(Cost::of(load.unwrap_or_default(), at_rest));
        let now_ns = clock::wall_ns();
        let (action, until_ns) = schedule.action_at(now_ns);
        let window = |sampling| {
            Some(Window { trigger: Trigger::Budget, level, sampling, ..Window::default() })
        };
        let next = match action {
            Action::RecordAll => window(None),
            Action::Sample(_, sampling) => window(Some(sampling)),
            Action::Rest => None,
        };
        if action != current
            && recording.windows().and_then(|mut it| it.replace_background(next)).is_ok()
        {
            current = action;
        }
        if let Action::Sample(_, sampling) = action
            && sampling.mean_overhead() > budget
            && !std::mem::replace(&mut has_warned, true)
        {
            pipeline.warn(cannot_be_met(budget, sampling, cupti));
        }
        thread::sleep(FLUSH_PERIOD.min(Duration::from_nanos(until_ns - now_ns)));
    }
}

fn cannot_be_met(budget: f64, sampling: Sampling, cupti: &Cupti) -> String {
    let advice =
        if cupti.always_heeds_allow_list() { "" } else { "; from CUPTI 13.3 on, that costs less" };
    format!(
        "the overhead budget of {} cannot be met, and about {:.2}% remains: CUPTI slows this program by about {:.2}% \
         even between capture windows{advice}",
        as_percentage(budget),
        100.0 * sampling.mean_overhead(),
        100.0 * sampling.resting_overhead,
    )
}
