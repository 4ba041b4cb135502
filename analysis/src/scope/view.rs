//! What a filter leaves of a trace.

use super::filter::{Filter, is_named};
use crate::read::steps::{self, Step};
use crate::read::{
    Attribution, HostRange, NamedType, Operation, Outermost, Shape, ThreadHistory, Trace,
    consecutive, outermost,
};
use crate::span::{Span, Spans};
use crate::stacks::{CallSite, SiteIndex};
use cuwake_format::{Telemetry, ThreadId};
use foldhash::HashMap;
use std::borrow::Cow;
use std::num::NonZeroU64;
use std::ops;
use std::sync::Arc;

/// Applies a filter to each trace of one pass.
pub(crate) struct Scope<'a> {
    filter: &'a Filter,
    /// Absent if calls are not attributed to ranges.
    history: Option<ThreadHistory>,
    types_pass: Vec<bool>,
    /// For each call site, whether it passes, and whether it was captured in a chosen range.
    sites_pass: Vec<[bool; 2]>,
}

/// A trace as seen through a [`Filter`].
pub(crate) struct View<'a> {
    pub trace: &'a Trace,
    pub filter: &'a Filter,
    pub attribution: Attribution<'a>,
    /// The steps and the ranges that pass.
    pub steps: Vec<Step>,
    pub ranges: Vec<&'a HostRange>,
    /// The ranges with a chosen name, merged where they overlap on a thread.
    pub(super) named: Vec<Outermost<'a>>,
    /// For each thread, the start of each such range, and the latest end among those begun by then.
    reaches_ns: HashMap<ThreadId, Vec<[u64; 2]>>,
    /// The spans of the chosen steps, if any were chosen.
    step_spans: Option<Spans>,
    shapes_pass: Vec<bool>,
    /// Whether the filter leaves every operation, apart from its time.
    all_pass: bool,
    /// Which calls lie in the chosen ranges, steps and code, if any were chosen.
    scope: Option<Vec<bool>>,
    /// The same for the operations, by their row. A graph node has its own ranges and code.
    operations_in_scope: Option<Vec<bool>>,
}

impl<'a> Scope<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self {
            filter,
            history: Some(ThreadHistory::default()),
            types_pass: Vec::new(),
            sites_pass: Vec::new(),
        }
    }

    /// For a query that never asks which calls a range or step holds. That is then only worked out if the filter
    /// needs it.
    pub fn without_attribution(filter: &'a Filter) -> Self {
        Self { history: filter.picks_calls().then(ThreadHistory::default), ..Self::new(filter) }
    }

    pub fn view<'t>(&mut self, trace: &'t Trace) -> View<'t>
    where
        'a: 't,
    {
        let filter = self.filter;
        let has_name = |it: &NamedType| {
            filter.names.is_empty() || filter.names.iter().any(|name| is_named(it, name))
        };
        self.types_pass.extend(trace.types[self.types_pass.len()..].iter().map(has_name));
        let passes = |shape: &Shape| {
            self.types_pass[shape.type_index as usize]
                && (filter.devices.is_empty() || filter.devices.contains(&shape.device))
                && (filter.streams.is_empty() || filter.streams.contains(&shape.stream.id))
        };
        let steps = Vec::from_iter(trace.steps.iter().copied().filter(|it| filter.picks_step(it)));
        let is_chosen =
            |range: &&HostRange| filter.ranges.iter().any(|it| steps::is_named(range, it));
        let chosen = Vec::from_iter(trace.ranges.iter().filter(is_chosen));
        let mut reaches_ns = HashMap::<_, Vec<[u64; 2]>>::default();
        for HostRange { span, thread, .. } in &chosen {
            let reaches_ns = reaches_ns.entry(*thread).or_default();
            let earlier_ns = reaches_ns.last().map_or(0, |&[_, end_ns]| end_ns);
            reaches_ns.push([span.start_ns, span.end_ns.max(earlier_ns)]);
        }
        let mut view = View {
            trace,
            filter,
            attribution: match &mut self.history {
                Some(history) => Attribution::of(trace, history),
                None => Attribution::none(trace),
            },
            ranges: Vec::new(),
            named: outermost(chosen),
            reaches_ns,
            step_spans: filter.steps.as_ref().map(|_| steps.iter().map(|step| step.span).collect()),
            steps,
            shapes_pass: trace.shapes.iter().map(passes).collect(),
            all_pass: false,
            scope: None,
            operations_in_scope: None,
        };
        let judge = |site: &Arc<CallSite>| {
            let mut ranges = site.captured_ranges().filter_map(|range| range.function.as_ref());
            [
                filter.picks_site(site),
                ranges.any(|name| filter.ranges.iter().any(|it| steps::has_name(name, it))),
            ]
        };
        self.sites_pass.extend(trace.sites[self.sites_pass.len()..].iter().map(judge));
        view.narrow(&self.sites_pass);
        view
    }
}

impl<'a> View<'a> {
    fn narrow(&mut self, sites_pass: &[[bool; 2]]) {
        let (trace, filter) = (self.trace, self.filter);
        let in_steps = filter
            .steps
            .as_ref()
            .map(|_| self.flags(self.steps.iter().flat_map(|step| self.calls_of(step))));
        let in_ranges = (!filter.ranges.is_empty()).then(|| {
            self.flags(
                self.named
                    .iter()
                    .flat_map(|range| self.attribution.calls_of(range.thread, range.span)),
            )
        });
        let is_in_scope = |call: Option<usize>, site: Option<SiteIndex>| {
            let holds = |flags: &Option<Vec<bool>>| {
                flags.as_ref().is_none_or(|flags| call.is_some_and(|call| flags[call]))
            };
            let [passes, was_captured_in_range] =
                site.map_or([!filter.picks_sites(), false], |site| sites_pass[site as usize]);
            passes && holds(&in_steps) && (was_captured_in_range || holds(&in_ranges))
        };
        if filter.picks_calls() || filter.picks_sites() {
            self.scope = Some(
                (0..trace.calls.len())
                    .map(|call| is_in_scope(Some(call), trace.site_of_call(call)))
                    .collect(),
            );
            let rows = self.operations_in_scope.insert(vec![false; trace.operations.len()]);
            trace
                .operations
                .iter()
                .for_each(|it| rows[it.row()] = is_in_scope(it.call(), it.site()));
        }
        self.all_pass = self.scope.is_none() && !self.shapes_pass.contains(&false);
        self.ranges =
            self.trace.ranges.iter().filter(|it| self.keeps_range(it.thread, it.span)).collect();
        self.steps.retain(|step| self.filter.is_in_time(Some(step.span.start_ns)));
    }

    /// Whether a range starts in the chosen time and steps, and lies within a chosen range of its thread.
    pub fn keeps_range(&self, thread: ThreadId, span: Span) -> bool {
        let reach_ns = || {
            let all = self.reaches_ns.get(&thread)?;
            Some(all[..all.partition_point(|it| it[0] <= span.start_ns)].last()?[1])
        };
        let is_within = |end_ns| span.start_ns < end_ns && span.end_ns <= end_ns;
        self.filter.keeps_span(span)
            && self.step_spans.as_ref().is_none_or(|steps| steps.around(span.start_ns).is_some())
            && (self.filter.ranges.is_empty() || reach_ns().is_some_and(is_within))
    }

    fn flags(&self, calls: impl Iterator<Item = usize>) -> Vec<bool> {
        let mut flags = vec![false; self.trace.calls.len()];
        calls.for_each(|call| flags[call] = true);
        flags
    }

    pub fn calls_of(&self, step: &Step) -> impl Iterator<Item = usize> + use<> {
        self.consecutive_calls_of(step).into_iter().flatten()
    }

    pub fn consecutive_calls_of(&self, step: &Step) -> Vec<ops::Range<usize>> {
        if !step.source.is_range() {
            return vec![self.trace.calls_in(step.span)];
        }
        let places = self.attribution.indexes_of(step.thread, step.span);
        consecutive(&self.attribution.held_by(step.thread)[places]).collect()
    }

    /// The operations of consecutive calls that pass at any time, and that no earlier trace had.
    pub fn new_operations_of(&self, calls: ops::Range<usize>) -> Cow<'a, [Operation]> {
        let all = self.trace.operations_of_all(calls.clone());
        if self.all_pass && calls.start >= self.trace.carried_calls_end {
            return all.into();
        }
        all.iter().filter(|it| self.is_new_and_passes(it)).copied().collect()
    }

    #[inline(always)]
    pub fn is_in_scope(&self, call: Option<usize>) -> bool {
        self.scope.as_ref().is_none_or(|scope| call.is_some_and(|call| scope[call]))
    }

    /// Ignores the chosen time, because a range that started in that time keeps the work that ran after it.
    #[inline(always)]
    pub fn passes_at_any_time(&self, operation: &Operation) -> bool {
        self.all_pass
            || self.shapes_pass[operation.shape_index()]
                && self.operations_in_scope.as_ref().is_none_or(|scope| scope[operation.row()])
    }

    #[inline(always)]
    pub fn is_new_and_passes(&self, operation: &Operation) -> bool {
        !self.trace.is_carried(operation) && self.passes_at_any_time(operation)
    }

    /// An untimed operation is judged by the time of its call.
    #[inline(always)]
    pub fn passes(&self, operation: &Operation) -> bool {
        let called_ns = || operation.call().map(|call| self.trace.calls[call].start_ns);
        self.is_new_and_passes(operation)
            && (self.filter.time.is_none()
                || self
                    .filter
                    .is_in_time(operation.start_ns.map(NonZeroU64::get).or_else(called_ns))
                || operation.span().is_some_and(|span| self.filter.keeps_span(span)))
    }

    #[inline(always)]
    pub fn operations(&self) -> impl Iterator<Item = &'a Operation> {
        let has_filter = !self.all_pass || self.filter.time.is_some();
        let passing_from = if has_filter { usize::MAX } else { self.trace.carried_rows_end };
        self.trace.operations.iter().filter(
            #[inline(always)]
            move |operation| operation.row() >= passing_from || self.passes(operation),
        )
    }

    /// A filter on operations leaves only the calls that launched them.
    pub fn calls(&self) -> impl Iterator<Item = usize> {
        self.calls_where(|_| true)
    }

    pub fn calls_where(&self, accepts: impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        let picks_operations = self.filter.picks_operations();
        let in_time =
            self.filter.time.map_or(0..self.trace.calls.len(), |it| self.trace.calls_in(it));
        let first = if self.filter.keeps_earlier { 0 } else { in_time.start };
        let all_pass = first == in_time.start && self.scope.is_none() && !picks_operations;
        let passing_from = if all_pass { self.trace.carried_calls_end } else { usize::MAX };
        let passes = move |call: usize| {
            let mut launched = self.trace.operations_of(call).iter();
            !self.trace.caller(call).is_carried
                && (call >= in_time.start || self.filter.is_earlier(self.trace.calls[call].span()))
                && self.is_in_scope(Some(call))
                && (!picks_operations || launched.any(|it| self.shapes_pass[it.shape_index()]))
        };
        (first..in_time.end).filter(
            #[inline(always)]
            move |&call| accepts(call) && (call >= passing_from || passes(call)),
        )
    }

    /// Telemetry is of a whole device, so only the filters on devices, time and steps apply.
    pub fn keeps_telemetry(&self, sample: &Telemetry) -> bool {
        let (Filter { devices, steps, .. }, time_ns) = (self.filter, sample.time_ns.map(u64::from));
        let step = || self.trace.summary.step_at(time_ns?, None);
        (devices.is_empty() || devices.contains(&sample.device))
            && self.filter.is_in_time(time_ns)
            && steps
                .as_ref()
                .is_none_or(|steps| step().is_some_and(|it| steps.contains(&it.number)))
    }

    /// Timers belong to no call or operation, so only a filter on time leaves any.
    pub fn keeps_timer(&self, created_ns: Option<u64>) -> bool {
        !self.filter.picks_work() && self.filter.is_in_time(created_ns)
    }
}
