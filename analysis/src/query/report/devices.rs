//! How busy a device was, and with what.

use super::Report;
use super::causes::IdleCause;
use super::code::WorkBySite;
use super::findings::{CallOfDevice, Detectors, DeviceActivity, DeviceTotals};
use super::host::Host;
use super::idle::{Gap, Idle};
use super::idle_code::IdlePiece;
use super::long_gap::{Context, LongGap};
use super::period::{Period, Timed};
use crate::read::{Caller, Class, LogSummary, Trace};
use crate::scope::{Filter, View};
use crate::span::{Span, Spans, Union};
use cuwake_format::{DeviceId, ThreadId};
use foldhash::HashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::mem;

/// One process's use of one device. Every time is a union, in which operations that overlap count once.
/// A filter sets the period; what ran in it counts whether it passes or not.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceRow {
    pub log: usize,
    pub device: DeviceId,
    /// In each window, from the first operation's start to the last one's end.
    pub period_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    /// If not, records or their times are missing, and the idle time is an upper bound.
    pub complete: bool,
    /// It ran too little to have findings.
    #[serde(skip)]
    pub is_too_short: bool,
    /// How long the operations that pass the filter ran, if it picks any out.
    pub chosen_ns: Option<u64>,
    pub compute_ns: u64,
    pub memory_ns: u64,
    pub communication_ns: u64,
    pub compute_and_memory_ns: u64,
    pub compute_and_communication_ns: u64,
    pub memory_and_communication_ns: u64,
    /// The part of `compute_ns` after start-up.
    #[serde(skip)]
    pub steady_compute_ns: u64,
    /// They add up to `idle_ns`.
    pub idle_causes_ns: BTreeMap<IdleCause, u64>,
    /// The part that the findings are about, if the period begins with a start-up.
    pub after_start_up: Option<SteadyState>,
}

impl DeviceRow {
    /// The period, the busy time and the idle causes without start-up.
    pub fn steady(&self) -> (u64, u64, &BTreeMap<IdleCause, u64>) {
        let whole = (self.period_ns, self.busy_ns, &self.idle_causes_ns);
        self.after_start_up
            .as_ref()
            .map_or(whole, |it| (it.period_ns, it.busy_ns, &it.idle_causes_ns))
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SteadyState {
    pub start_ns: u64,
    pub period_ns: u64,
    pub busy_ns: u64,
    pub idle_causes_ns: BTreeMap<IdleCause, u64>,
}

/// Start-up is looked for in this share of the operations, and only if that is at least so many.
const START_UP_SHARE: u64 = 10;
const MIN_START_UP_OPERATIONS: u64 = 10;
/// A device that ran fewer operations than this, in a shorter period, has too little to judge by.
const MIN_OPERATIONS: u64 = 10;
const MIN_PERIOD_NS: u64 = 100_000_000;

/// Adds up the use of one device, trace by trace.
pub(super) struct Device {
    id: DeviceId,
    period: Period,
    /// The start of the first steady step on the host, until an operation of that step has been seen.
    steady_call_ns: Option<u64>,
    /// Without steps, how many more operations may be part of start-up.
    early_left: u64,
    has_run: Vec<bool>,
    /// Where start-up ends, as far as is known.
    steady_ns: u64,
    busy: Union,
    /// By class: when it ran, and for how long the two others ran at once.
    running: [Union; 3],
    others_overlap_ns: [u64; 3],
    chosen: Union,
    /// In start-up, and after it.
    idle: [Idle; 2],
    long_gap: LongGap,
    /// When each thread first launched on the device. Only its calls from then on count for the findings.
    launchers_ns: HashMap<ThreadId, u64>,
    /// These four cover the period after start-up.
    steady_busy: Union,
    steady_compute: Union,
    work: WorkBySite,
    detectors: Detectors,
}

impl Device {
    pub fn new(id: DeviceId, period: Spans, summary: &LogSummary, filter: &Filter) -> Self {
        let timed = summary.devices[&id].operations;
        // A time or a step that the user chose is analysed in full.
        let has_start_up = summary.may_have_start_up()
            && timed / START_UP_SHARE >= MIN_START_UP_OPERATIONS
            && filter.time.is_none()
            && filter.steps.is_none();
        let steady_call_ns = summary.steady_from_ns().filter(|_| has_start_up);
        Self {
            id,
            period: Period(period),
            steady_call_ns,
            early_left: if has_start_up && steady_call_ns.is_none() {
                timed / START_UP_SHARE
            } else {
                0
            },
            has_run: Vec::new(),
            steady_ns: 0,
            busy: Union::default(),
            running: Default::default(),
            others_overlap_ns: [0; 3],
            chosen: Union::default(),
            idle: Default::default(),
            long_gap: LongGap::default(),
            launchers_ns: HashMap::default(),
            steady_busy: Union::default(),
            steady_compute: Union::default(),
            work: WorkBySite::default(),
            detectors: Detectors::default(),
        }
    }

    /// Counts the operations that start in the trace's device span.
    pub fn add(&mut self, view: &View, host: &Host, log: usize) {
        let mut time = view.trace.device_span;
        let mut timed = self.timed(view.trace, time);
        let before = |time_ns| timed.partition_point(|it| it.span.start_ns < time_ns);
        let (mut first, mut first_gap) = (before(time.start_ns), before(time.start_ns));
        self.add_classes(view, &timed[first..]);
        self.add_launchers(view.trace);
        first_gap += usize::from(self.follow_long_gap(view, host, &timed, first, log));
        let steady_ns = self.find_start_up(view, &timed[first..]);
        if let Some(steady_ns) = steady_ns {
            let steady = before(steady_ns);
            // The first steady operation is included, as it ends the last gap of start-up.
            self.idle[1].add(view, host, &timed[..=steady], first_gap, &self.period.0, log);
            let so_far = mem::take(&mut self.idle[1]);
            self.idle[0].add_start_up(so_far);
            (self.steady_ns, time.start_ns, first, first_gap) =
                (steady_ns, steady_ns, 0, steady + 1);
        }
        self.idle[1].add(view, host, &timed, first_gap, &self.period.0, log);
        if let Some(steady_ns) = steady_ns {
            // The findings start afresh. Of the earlier operations, only the time that they still run counts.
            (self.detectors, self.steady_busy, self.steady_compute, self.work) = Default::default();
            let later = Span::new(self.period.at(steady_ns), u64::MAX);
            for it in &mut timed[..first_gap - 1] {
                (it.in_period, it.is_counted) = (it.in_period.intersection(later), false);
            }
        }
        self.add_to_findings(view, &timed[first..], time);
    }

    /// The idle time that has been added since the last call.
    pub fn take_idle(&mut self) -> (DeviceId, Vec<IdlePiece>) {
        let [start_up, steady] = &mut self.idle;
        steady.code.pieces.append(&mut start_up.code.pieces);
        (self.id, mem::take(&mut steady.code.pieces))
    }

    /// `first` is the index of the first new operation. Returns whether the gap before that has been counted.
    fn follow_long_gap(
        &mut self,
        view: &View,
        host: &Host,
        timed: &[Timed],
        first: usize,
        log: usize,
    ) -> bool {
        let context = Context { view, host, period: &self.period.0 };
        let busy_until_ns = |timed: &[Timed]| timed.iter().map(|it| it.span.end_ns).max();
        let is_counted =
            timed.get(first).zip(busy_until_ns(&timed[..first])).is_some_and(|(next, start_ns)| {
                let gap = Span::new(start_ns, next.span.start_ns);
                self.long_gap.close(context, gap, next.operation, log, &mut self.idle[1])
            });
        if let Some(until_ns) = view.trace.drops_calls_before_ns
            && let Some(start_ns) = busy_until_ns(timed).filter(|&it| it < until_ns)
        {
            self.long_gap.explain(context, self.id, start_ns, until_ns);
        }
        is_counted
    }

    fn add_launchers(&mut self, trace: &Trace) {
        let is_known = |caller: &Caller| self.launchers_ns.contains_key(&caller.thread);
        let mut is_known = Vec::from_iter(trace.callers.iter().map(is_known));
        if !is_known.contains(&false) {
            return;
        }
        for operation in trace.operations.iter().filter(|it| trace.shape(it).device == self.id) {
            let Some(call) = operation.call() else { break };
            if !mem::replace(&mut is_known[trace.calls[call].caller_index()], true) {
                let thread = trace.caller(call).thread;
                self.launchers_ns.entry(thread).or_insert(trace.calls[call].start_ns);
            }
        }
    }

    #[inline(never)]
    fn add_to_findings(&mut self, view: &View, operations: &[Timed], time: Span) {
        let (trace, mut busy) = (view.trace, vec![self.steady_busy]);
        let (mut any, mut compute) = (self.steady_busy, self.steady_compute);
        busy.extend(operations.iter().map(|it| {
            if it.shape.class == Class::Compute {
                compute.add(it.in_period);
            }
            any.add(it.in_period);
            any
        }));
        (self.steady_busy, self.steady_compute) = (any, compute);
        let callers = Vec::from_iter(trace.callers.iter().map(|caller| {
            let from_ns = self.launchers_ns.get(&caller.thread).filter(|_| !caller.is_nested)?;
            Some((*from_ns, caller.kind))
        }));
        let mut calls = Vec::with_capacity(trace.calls.len());
        for in_period in self.period.0.pieces_within(time).map(|span| trace.calls_in(span)) {
            for (index, call, operations) in trace.calls_with_operations(in_period) {
                if let Some((from_ns, kind)) = callers[call.caller_index()]
                    && from_ns <= call.start_ns
                {
                    let has_operations = !operations.is_empty();
                    calls.push(CallOfDevice { index: index as u32, kind, has_operations });
                }
            }
        }
        let (calls, launchers_ns, period) = (&calls, &self.launchers_ns, &self.period);
        let activity =
            DeviceActivity { view, time, operations, calls, launchers_ns, period, busy: &busy };
        self.detectors.add(&activity);
        if !trace.sites.is_empty() {
            let chosen = operations.iter().filter(|it| activity.is_chosen(it));
            chosen.for_each(|it| self.work.add(trace, it.operation));
        }
    }

    /// The device's operations that start before the end of `time`, sorted by their start.
    #[inline(never)]
    fn timed<'a>(&self, trace: &'a Trace, time: Span) -> Vec<Timed<'a>> {
        let (mut timed, mut map) =
            (Vec::with_capacity(trace.operations.len()), self.period.mapping());
        for operation in &trace.operations {
            let shape = trace.shape(operation);
            if shape.device == self.id
                && let Some(span) = operation.span().filter(|it| time.has_reached(it.start_ns))
            {
                let (in_period, is_counted) = map(span);
                timed.push(Timed { span, in_period, is_counted, operation, shape });
            }
        }
        if !timed.is_sorted_by(|a, b| a.span.start_ns < b.span.start_ns) {
            timed.sort_by_key(|it| it.span);
        }
        timed
    }

    #[inline(never)]
    fn add_classes(&mut self, view: &View, timed: &[Timed]) {
        let picks_work = view.filter.picks_work();
        for &Timed { in_period: span, operation, shape, .. } in timed {
            let class = shape.class as usize;
            if self.busy.overlap_ns(span) > 0 {
                let (new, [one, other]) =
                    (self.running[class].beyond(span), [(class + 1) % 3, (class + 2) % 3]);
                self.others_overlap_ns[one] += self.running[other].overlap_ns(new);
                self.others_overlap_ns[other] += self.running[one].overlap_ns(new);
            }
            self.running[class].add(span);
            self.busy.add(span);
            if picks_work && view.passes_at_any_time(operation) {
                self.chosen.add(span);
            }
        }
    }

    /// A kernel's first run loads it, and its library. That says nothing about the loop, so start-up lasts until the
    /// steady steps, or without steps until the last new kernel among the first operations.
    fn find_start_up(&mut self, view: &View, timed: &[Timed]) -> Option<u64> {
        if let Some(from_ns) = self.steady_call_ns {
            let is_steady = |it: &&Timed| {
                it.operation.call().is_some_and(|call| view.trace.calls[call].start_ns >= from_ns)
            };
            return timed
                .iter()
                .find(is_steady)
                .map(|it| it.span.start_ns)
                .inspect(|_| self.steady_call_ns = None);
        }
        let early = &timed[..timed.len().min(self.early_left as usize)];
        self.early_left -= early.len() as u64;
        self.has_run.resize(view.trace.types.len(), false);
        let is_new =
            |it: &&Timed| !mem::replace(&mut self.has_run[it.shape.type_index as usize], true);
        early.iter().filter(is_new).last().map(|it| it.span.start_ns)
    }

    /// Adds the device's row, findings and idle time by stack to the report, and returns its longest gaps.
    pub fn finish(self, view: &View, log: usize, report: &mut Report) -> Vec<Gap> {
        let (info, [start_up, mut steady]) = (&view.trace.info, self.idle);
        let time_ns = |class: Class| self.running[class as usize].total_ns;
        let all_but_ns = |class: Class| self.others_overlap_ns[class as usize];
        let (period_ns, busy_ns) = (self.period.0.total_ns(), self.busy.total_ns);
        let steady_period_ns = period_ns - self.period.at(self.steady_ns);
        let first_steady = self.period.0.pieces_within(Span::new(self.steady_ns, u64::MAX)).next();
        let row = DeviceRow {
            log,
            device: self.id,
            period_ns,
            busy_ns,
            idle_ns: period_ns - busy_ns,
            complete: !info.lacks_records()
                && info.untimed_operations + info.provisional_records == 0,
            is_too_short: view.trace.summary.devices[&self.id].operations < MIN_OPERATIONS
                && period_ns < MIN_PERIOD_NS,
            chosen_ns: view.filter.picks_work().then_some(self.chosen.total_ns),
            compute_ns: time_ns(Class::Compute),
            steady_compute_ns: self.steady_compute.total_ns,
            memory_ns: time_ns(Class::Memory),
            communication_ns: time_ns(Class::Communication),
            compute_and_memory_ns: all_but_ns(Class::Communication),
            compute_and_communication_ns: all_but_ns(Class::Memory),
            memory_and_communication_ns: all_but_ns(Class::Compute),
            idle_causes_ns: steady
                .causes
                .by_cause()
                .into_iter()
                .map(|(cause, time_ns)| (cause, time_ns + start_up.causes.time_ns(cause)))
                .collect(),
            after_start_up: first_steady.filter(|_| steady_period_ns < period_ns).map(|first| {
                SteadyState {
                    start_ns: first.start_ns,
                    period_ns: steady_period_ns,
                    busy_ns: self.steady_busy.total_ns,
                    idle_causes_ns: steady.causes.by_cause(),
                }
            }),
        };
        let idle_by_stack = mem::take(&mut steady.code).finish(view.trace, false);
        let totals = DeviceTotals {
            trace: view.trace,
            work: &self.work,
            idle_by_stack: &idle_by_stack,
            idle: &steady,
            period_ns: steady_period_ns,
            whole_period_ns: period_ns,
            is_filtered: view.filter.narrows(),
            busy_ns: self.steady_busy.total_ns,
        };
        if !row.is_too_short {
            report.findings.extend(self.detectors.finish(&totals, log, self.id));
        }
        report.devices.push(row);
        let all = idle_by_stack.into_iter().chain(start_up.code.finish(view.trace, true));
        report.idle_by_stack.extend(all.filter(|it| view.filter.picks_site(&it.site)));
        [start_up.longest, steady.longest].concat()
    }
}
