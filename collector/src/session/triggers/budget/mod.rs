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
use cuwake_format::{Level, Sampling, Trigger, Window};
use cuwake_settings::as_percentage;
use schedule::{Action, Schedule};
use std::thread;
use std::time::Duration;

/// The start-up of many programs costs more than the rest of their run.
const CYCLES_BEFORE_WARNING: usize = 3;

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
    let (mut schedule, mut current) = (Schedule::new(budget), Action::RecordAll);
    let (mut cycles_over_budget, mut has_warned) = (Vec::new(), false);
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
        if action != current && switch(recording, level, action).is_ok() {
            current = action;
        }
        match action {
            Action::Sample(cycle_ns, sampling)
                if sampling.mean_overhead() > budget && !has_warned =>
            {
                cycles_over_budget.push(cycle_ns);
                cycles_over_budget.dedup();
                if cycles_over_budget.len() == CYCLES_BEFORE_WARNING {
                    pipeline.warn(cannot_be_met(budget, sampling, cupti));
                    has_warned = true;
                }
            }
            Action::Rest => {}
            _ => cycles_over_budget.clear(),
        }
        thread::sleep(
            FLUSH_PERIOD.min(Duration::from_nanos(until_ns.saturating_sub(clock::wall_ns()))),
        );
    }
}

fn switch(recording: &Recording, level: Level, action: Action) -> Result<()> {
    let sampling = match action {
        Action::RecordAll => None,
        Action::Sample(_, sampling) => Some(sampling),
        Action::Rest => {
            let ended = recording.windows()?.end_background();
            // That asks for flushes, after which CUPTI is disabled sooner than by the periodic one.
            ended.last().map(|index| recording.window_status(index, FLUSH_PERIOD));
            return Ok(());
        }
    };
    let window = Window { trigger: Trigger::Budget, level, sampling, ..Window::default() };
    recording.windows()?.replace_background(window)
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
