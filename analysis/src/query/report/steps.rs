//! Steps: their time on the host, beside the device work that they launched.

use super::idle::Gap;
use super::work::Work;
use crate::read::steps::{Step, StepSource};
use crate::scope::View;
use crate::span::{RunningUnion, Span, Spans};
use crate::stacks::Location;
use crate::times::Times;
use serde::Serialize;
use std::collections::VecDeque;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepRow {
    pub log: usize,
    pub step: u64,
    pub source: StepSource,
    /// On the host.
    #[serde(flatten)]
    pub span: Span,
    /// Its start or its end is not in the log, so it is left out of the statistics.
    pub partial: bool,
    pub host_ns: u64,
    pub waiting_ns: u64,
    pub operations: u64,
    pub across_threads: u64,
    /// How long at least one of its operations ran. Absent where a range would be untimed.
    pub busy_ns: Option<u64>,
    /// From the start of its first operation to the end of its last.
    pub device_span_ns: Option<u64>,
    #[serde(skip)]
    pub device_span: Option<Span>,
    /// From the end of the step before to its own end, each on the host or the device, whichever is later.
    pub wall_ns: u64,
    pub in_start_up: bool,
    /// Present for a steady step that took much longer than the usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slower: Option<Box<Slower>>,
    #[serde(skip)]
    pub(crate) compute_ns: u64,
    #[serde(skip)]
    pub(crate) transfers_ns: u64,
    /// Its time in calls while the work of earlier steps still ran.
    #[serde(skip)]
    behind_ns: u64,
}

/// What a slow step did differently.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Slower {
    /// How much longer it took than the median step.
    pub by_ns: u64,
    pub cause: SlowStepCause,
    /// Where the host was in the step's longest idle gap, if that is a good part of the extra time.
    pub location: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SlowStepCause {
    MoreOperations,
    SlowerOperations,
    /// The host spent the extra time in waits for the device, but its own operations took no longer.
    Waiting,
    Host,
}

/// The medians of the steady steps.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct UsualStep {
    pub count: u64,
    pub time_ns: u64,
    pub wall_ns: u64,
    pub host_ns: u64,
    pub waiting_ns: u64,
    pub busy_ns: Option<u64>,
    pub device_span_ns: Option<u64>,
    pub operations: u64,
}

impl UsualStep {
    pub fn among(steps: &[StepRow]) -> Option<Self> {
        let steady = || steps.iter().filter(|it| it.is_steady());
        let median = |figure: fn(&StepRow) -> Option<u64>| {
            Times::from_iter(steady().filter_map(figure)).median_ns
        };
        Some(Self {
            count: steady().count() as u64,
            time_ns: median(|it| Some(it.time_ns()))?,
            wall_ns: median(|it| Some(it.wall_ns))?,
            host_ns: median(|it| Some(it.host_ns))?,
            waiting_ns: median(|it| Some(it.waiting_ns))?,
            busy_ns: median(|it| it.busy_ns),
            device_span_ns: median(|it| it.device_span_ns),
            operations: median(|it| Some(it.operations))?,
        })
    }
}

/// Says what differed in each steady step that took a fifth longer than the usual one. `gaps` are the longest of the same log.
pub(super) fn explain_slow(steps: &mut [StepRow], gaps: &[Gap]) {
    let Some(usual) = UsualStep::among(steps) else { return };
    for step in steps.iter_mut().filter(|it| it.is_steady()) {
        let by_ns = step.time_ns().saturating_sub(usual.time_ns);
        if by_ns <= usual.time_ns / 5 {
            continue;
        }
        let explains = |own_ns: u64, usual_ns| own_ns.saturating_sub(usual_ns) >= by_ns.div_ceil(2);
        let cause = match step.busy_ns.zip(usual.busy_ns).is_some_and(|it| explains(it.0, it.1)) {
            true if step.operations > usual.operations + usual.operations / 10 => {
                SlowStepCause::MoreOperations
            }
            true => SlowStepCause::SlowerOperations,
            false if explains(step.waiting_ns.saturating_sub(step.behind_ns), usual.waiting_ns) => {
                SlowStepCause::Waiting
            }
            false => SlowStepCause::Host,
        };
        let in_step = gaps.iter().map(|gap| (gap.span.intersection(step.span).length_ns(), gap));
        let longest = in_step.max_by_key(|it| it.0).filter(|it| it.0 > by_ns / 4);
        let location = longest.and_then(|(_, gap)| gap.location.clone());
        step.slower = Some(Slower { by_ns, cause, location }.into());
    }
}

impl StepRow {
    /// Whether it counts in the statistics.
    pub fn is_steady(&self) -> bool {
        !self.partial && !self.in_start_up
    }

    /// The time that this step itself took. If the host synchronises only now and then, most steps show just the time
    /// to enqueue them, and the others show the work of many steps.
    pub fn time_ns(&self) -> u64 {
        self.host_ns.saturating_sub(self.behind_ns).max(self.busy_ns.unwrap_or(0))
    }
}

/// Adds up the steps of one log, trace by trace.
#[derive(Default)]
pub(super) struct Steps {
    pub rows: Vec<StepRow>,
    open: VecDeque<OpenStep>,
    /// When the work of everything before the first open step ends.
    earlier_end_ns: u64,
    steady_from_ns: u64,
}

struct OpenStep {
    step: Step,
    work: Work,
    busy: RunningUnion,
    in_calls: Vec<Span>,
}

impl OpenStep {
    /// Only the calls that start before `behind_until_ns` can have waited behind earlier steps.
    fn add(&mut self, view: &View, behind_until_ns: u64) {
        for calls in view.consecutive_calls_of(&self.step) {
            self.work = self.work.and(Work::of(view, calls.clone(), self.step.thread));
            self.busy
                .extend(view.new_operations_of(calls.clone()).iter().filter_map(|it| it.span()));
            let early = calls.take_while(|&it| view.trace.calls[it].start_ns < behind_until_ns);
            let new = early.filter(|&it| !view.trace.caller(it).is_carried);
            self.in_calls.extend(new.map(|it| view.trace.calls[it].span()));
        }
    }
}

impl Steps {
    pub fn new(steady_from_ns: Option<u64>) -> Self {
        Self { steady_from_ns: steady_from_ns.unwrap_or(0), ..Self::default() }
    }

    pub fn add(&mut self, view: &View, log: usize) {
        let (trace, incomplete) = (view.trace, view.trace.info.spans_incomplete());
        let time = trace.host_span;
        if self.rows.is_empty() && self.open.is_empty() {
            let first_ns = view.steps.first().map_or(time.end_ns, |step| step.span.start_ns);
            let earlier =
                trace.calls_in(Span::new(0, first_ns)).flat_map(|call| trace.operations_of(call));
            let ends_ns = earlier.filter_map(|it| it.span()).map(|span| span.end_ns);
            self.earlier_end_ns = ends_ns.fold(self.earlier_end_ns, u64::max);
        }
        self.open
            .iter_mut()
            .filter(|it| it.step.span.end_ns > time.start_ns)
            .for_each(|it| it.add(view, u64::MAX));
        self.close_until(time.end_ns, &incomplete, log);
        for &step in view.steps.iter().filter(|step| step.span.start_ns >= time.start_ns) {
            let mut open = OpenStep {
                step,
                work: Work::default(),
                busy: RunningUnion::default(),
                in_calls: Vec::new(),
            };
            open.add(view, if self.open.is_empty() { self.earlier_end_ns } else { u64::MAX });
            self.open.push_back(open);
            self.close_until(time.end_ns, &incomplete, log);
        }
        // A step can last for the whole log, so those that go on keep only what can still matter.
        self.open.iter_mut().for_each(|open| _ = open.busy.advance(trace.device_span.end_ns));
        if let Some(oldest) = self.open.front_mut() {
            oldest.in_calls.retain(|call| call.start_ns < self.earlier_end_ns);
        }
    }

    fn close_until(&mut self, time_ns: u64, incomplete: &Spans, log: usize) {
        while self.open.front().is_some_and(|it| it.step.span.end_ns <= time_ns)
            && let Some(OpenStep { step, work, busy, in_calls }) = self.open.pop_front()
        {
            // A copy can block as a wait does, and so can a launch into a full queue.
            let behind = Span::new(step.span.start_ns, self.earlier_end_ns);
            let behind_ns =
                Spans::from_iter(in_calls.into_iter().map(|it| it.intersection(behind))).total_ns();
            let began_ns = self.earlier_end_ns.max(step.span.start_ns);
            self.earlier_end_ns = work.span.map_or(0, |span| span.end_ns).max(self.earlier_end_ns);
            let is_known = work.is_known(step.span, incomplete);
            self.rows.push(StepRow {
                behind_ns,
                wall_ns: self.earlier_end_ns.max(step.span.end_ns).saturating_sub(began_ns),
                in_start_up: step.span.start_ns < self.steady_from_ns,
                slower: None,
                log,
                step: step.number,
                source: step.source,
                span: step.span,
                partial: step.is_partial,
                host_ns: step.span.length_ns(),
                waiting_ns: work.waiting_ns,
                operations: work.operations,
                across_threads: work.across_threads,
                busy_ns: is_known.then(|| busy.total_ns()),
                device_span_ns: work.span.map(Span::length_ns).filter(|_| is_known),
                device_span: work.span,
                compute_ns: work.compute_ns,
                transfers_ns: work.device_ns - work.compute_ns,
            });
        }
    }
}
