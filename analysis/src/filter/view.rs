//! What a filter leaves of a trace.

use super::{Filter, is_named};
use crate::Span;
use crate::attribution::{self, Attribution, Habits, Outermost};
use crate::spans::Spans;
use crate::steps::{self, Step, StepSource};
use crate::trace::{HostRange, Operation, Shape, Trace};
use cuwake_format::{DeviceId, ThreadId};
use foldhash::HashMap;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;

/// A trace as seen through a [`Filter`].
pub struct View<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) filter: &'a Filter,
    pub(crate) attribution: Attribution<'a>,
    /// Only those that pass, as are the ranges.
    pub(crate) steps: Vec<Step>,
    pub(crate) ranges: Vec<&'a HostRange>,
    /// The ranges with a chosen name, merged where they overlap on a thread.
    named: Vec<Outermost<'a>>,
    /// For each thread, the start of each such range, and the latest end among those begun by then.
    reaches_ns: HashMap<ThreadId, Vec<[u64; 2]>>,
    /// Those of the chosen steps, if any were chosen.
    step_spans: Option<Spans>,
    shapes_pass: Vec<bool>,
    /// Which calls lie in the chosen ranges and steps, if any were chosen.
    scope: Option<Vec<bool>>,
    /// Of all steps, whether they pass or not.
    pub(super) step_numbers: Option<RangeInclusive<u64>>,
}

impl<'a> View<'a> {
    pub fn new(trace: &'a Trace, filter: &'a Filter) -> Self {
        let steps = steps::steps_of(
            &trace.ranges,
            &trace.step_marks,
            &trace.info,
            filter.step_range.as_deref(),
        );
        Self::of_stretch(trace, filter, steps, &mut Habits::default())
    }

    /// For a trace that holds one stretch of a log, with the steps that reach into it.
    pub(crate) fn of_stretch(
        trace: &'a Trace,
        filter: &'a Filter,
        steps: Vec<Step>,
        habits: &mut Habits,
    ) -> Self {
        Self::with(trace, filter, steps, Attribution::of(trace, habits))
    }

    /// It has no steps, and its ranges hold no calls. For a filter that needs neither.
    pub(crate) fn unattributed(trace: &'a Trace, filter: &'a Filter) -> Self {
        Self::with(trace, filter, Vec::new(), Attribution::none(trace))
    }

    fn with(
        trace: &'a Trace,
        filter: &'a Filter,
        mut steps: Vec<Step>,
        attribution: Attribution<'a>,
    ) -> Self {
        let fits = |job| filter.names.is_empty() || filter.names.iter().any(|it| is_named(job, it));
        let jobs_pass: Vec<_> = trace.jobs.iter().map(fits).collect();
        let passes = |shape: &Shape| {
            jobs_pass[shape.job as usize]
                && (filter.devices.is_empty() || filter.devices.contains(&shape.device))
                && (filter.streams.is_empty() || filter.streams.contains(&shape.queue.1))
        };
        let numbers = || steps.iter().map(|step| step.number);
        let step_numbers = numbers().min().zip(numbers().max()).map(|(first, last)| first..=last);
        steps.retain(|step| filter.picks_step(step));
        let is_chosen =
            |range: &&HostRange| filter.ranges.iter().any(|it| steps::is_named(range, it));
        let named = attribution::outermost(trace.ranges.iter().filter(is_chosen));
        let mut reaches_ns = HashMap::<_, Vec<[u64; 2]>>::default();
        for HostRange { span, thread, .. } in trace.ranges.iter().filter(is_chosen) {
            let reaches_ns = reaches_ns.entry(*thread).or_default();
            let earlier_ns = reaches_ns.last().map_or(0, |&[_, end_ns]| end_ns);
            reaches_ns.push([span.start_ns, span.end_ns.max(earlier_ns)]);
        }
        let mut view = Self {
            trace,
            filter,
            attribution,
            ranges: Vec::new(),
            named,
            reaches_ns,
            step_spans: filter.steps.as_ref().map(|_| steps.iter().map(|step| step.span).collect()),
            steps,
            shapes_pass: trace.shapes.iter().map(passes).collect(),
            scope: None,
            step_numbers,
        };
        view.narrow();
        view
    }

    fn narrow(&mut self) {
        if self.filter.steps.is_some() {
            self.keep_calls(self.steps.iter().flat_map(|step| self.calls_of(step)).collect());
        }
        if !self.filter.ranges.is_empty() {
            let calls_of = |range: &Outermost| self.attribution.calls_of(range.thread, range.span);
            self.keep_calls(self.named.iter().flat_map(calls_of).collect());
        }
        self.ranges =
            self.trace.ranges.iter().filter(|it| self.keeps_range(it.thread, it.span)).collect();
        self.steps.retain(|step| self.filter.is_in_time(Some(step.span.start_ns)));
    }

    /// One that starts in the chosen time and steps, and lies within a chosen range of its thread.
    pub(crate) fn keeps_range(&self, thread: ThreadId, span: Span) -> bool {
        let reach_ns = || {
            let all = self.reaches_ns.get(&thread)?;
            Some(all[..all.partition_point(|it| it[0] <= span.start_ns)].last()?[1])
        };
        let is_within = |end_ns| span.start_ns < end_ns && span.end_ns <= end_ns;
        self.filter.is_in_time(Some(span.start_ns))
            && self.step_spans.as_ref().is_none_or(|steps| steps.around(span.start_ns).is_some())
            && (self.filter.ranges.is_empty() || reach_ns().is_some_and(is_within))
    }

    fn keep_calls(&mut self, calls: Vec<usize>) {
        let mut kept = vec![false; self.trace.calls.len()];
        calls.into_iter().for_each(|call| kept[call] = self.is_in_scope(Some(call)));
        self.scope = Some(kept);
    }

    pub(crate) fn calls_of(&self, step: &Step) -> Vec<usize> {
        match step.source {
            StepSource::Marker => self.trace.calls_in(step.span).collect(),
            _ => self.attribution.calls_of(step.thread, step.span).collect(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_in_scope(&self, call: Option<usize>) -> bool {
        self.scope.as_ref().is_none_or(|scope| call.is_some_and(|call| scope[call]))
    }

    /// A range that started in time keeps the work that ran after it.
    #[inline(always)]
    pub(crate) fn passes_at_any_time(&self, operation: &Operation) -> bool {
        self.shapes_pass[operation.shape_index()] && self.is_in_scope(operation.call())
    }

    /// An untimed operation goes by the time of its call.
    #[inline(always)]
    pub(crate) fn passes(&self, operation: &Operation) -> bool {
        let called_ns = || operation.call().map(|call| self.trace.calls[call].start_ns);
        self.passes_at_any_time(operation)
            && !self.trace.shape(operation).is_carried
            && (self.filter.time.is_none()
                || self
                    .filter
                    .is_in_time(operation.start_ns.map(NonZeroU64::get).or_else(called_ns)))
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = &'a Operation> {
        self.trace.operations.iter().filter(|operation| self.passes(operation))
    }

    /// Each operation that passes, in the order of the launches.
    pub fn launches(&self) -> impl Iterator<Item = crate::Launch> {
        self.operations().map(|operation| self.trace.describe(operation))
    }

    /// A filter on operations leaves only the calls that launched them.
    pub(crate) fn calls(&self) -> impl Iterator<Item = usize> {
        self.calls_where(|_| true)
    }

    pub(crate) fn calls_where(
        &self,
        is_such: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = usize> {
        let picks_operations = self.filter.picks_operations();
        let in_time =
            self.filter.time.map_or(0..self.trace.calls.len(), |it| self.trace.calls_in(it));
        in_time.filter(move |&call| {
            is_such(call)
                && self.is_in_scope(Some(call))
                && !self.trace.caller(call).is_carried
                && (!picks_operations
                    || self
                        .trace
                        .operations_of(call)
                        .iter()
                        .any(|it| self.shapes_pass[it.shape_index()]))
        })
    }

    /// Timers belong to no call or operation, so only a filter on time leaves any.
    pub(crate) fn keeps_timer(&self, created_ns: Option<u64>) -> bool {
        !self.filter.picks_work() && self.filter.is_in_time(created_ns)
    }

    /// When a device was watched: in each window, from the start of the first operation that passes to the end
    /// of the last. Chosen ranges and steps bring their time on the host, as a pause there is part of their cost.
    pub(crate) fn period_of(&self, device: DeviceId) -> Spans {
        let trace = self.trace;
        let is_there = |operation: &Operation| trace.shape(operation).device == device;
        let passes =
            |operation: &Operation| is_there(operation) && self.passes_at_any_time(operation);
        let steps = self.steps.iter().map(|step| step.span);
        let steps: Option<Spans> = self.filter.steps.as_ref().map(|_| steps.collect());
        let (work, on_host): (Spans, _) = if self.filter.ranges.is_empty() {
            (self.hulls_by_window(passes), steps.unwrap_or_default())
        } else {
            let work_of = |range: &Outermost| {
                let work = self
                    .attribution
                    .calls_of(range.thread, range.span)
                    .flat_map(|call| trace.operations_of(call));
                work.filter(|it| passes(it)).filter_map(Operation::span).reduce(Span::hull)
            };
            let on_host = Spans::from_iter(self.named.iter().map(|range| range.span));
            (
                self.named.iter().filter_map(work_of).collect(),
                steps.iter().fold(on_host, |it, steps| it.intersection(steps)),
            )
        };
        let is_chosen = self.filter.devices.is_empty() || self.filter.devices.contains(&device);
        let chosen: Spans = work.iter().chain(on_host.iter().filter(|_| is_chosen)).collect();
        let chosen = if self.filter.picks_calls() {
            chosen.intersection(&self.hulls_by_window(is_there))
        } else {
            chosen
        };
        trace.info.watched(&chosen, self.filter.time)
    }

    fn hulls_by_window(&self, is_wanted: impl Fn(&Operation) -> bool) -> Spans {
        let mut hulls = HashMap::<_, Span>::default();
        for operation in self.trace.operations.iter().filter(|it| is_wanted(it)) {
            if let Some(span) = operation.span() {
                let hull = hulls.entry(self.trace.shape(operation).window).or_insert(span);
                *hull = hull.hull(span);
            }
        }
        hulls.into_values().collect()
    }
}
