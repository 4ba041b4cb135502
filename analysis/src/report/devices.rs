//! How busy a device was, and with what.

use super::Gap;
use super::busy::{Period, Union};
use super::findings::{self, Finding};
use super::idle::{Host, Idle, IdleCause, Timed};
use super::symptoms::Symptoms;
use crate::spans::Spans;
use crate::trace::{Class, Trace};
use crate::{Filter, Info, Span, View};
use cuwake_format::{DeviceId, Trigger};
use serde::Serialize;
use std::collections::BTreeMap;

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
    /// How long the operations that pass the filter ran, if it picks any out.
    pub chosen_ns: Option<u64>,
    pub compute_ns: u64,
    pub memory_ns: u64,
    pub communication_ns: u64,
    pub compute_and_memory_ns: u64,
    pub compute_and_communication_ns: u64,
    pub memory_and_communication_ns: u64,
    /// They add up to `idle_ns`.
    pub idle_causes_ns: BTreeMap<IdleCause, u64>,
    /// What the findings are of, if the period begins with a start-up in which kernels ran for the first time.
    pub after_start_up: Option<Steady>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Steady {
    pub start_ns: u64,
    pub period_ns: u64,
    pub busy_ns: u64,
    pub idle_causes_ns: BTreeMap<IdleCause, u64>,
}

/// Start-up is looked for in this share of the operations, and only if that is at least so many.
const START_UP_SHARE: u64 = 10;
const MIN_START_UP_OPERATIONS: u64 = 10;

/// Adds up one device, stretch by stretch.
pub(super) struct Device {
    id: DeviceId,
    period: Period,
    /// How many more operations may be part of start-up.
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
    symptoms: Symptoms,
}

impl Device {
    /// `timed` is how many of its operations have times.
    pub fn new(id: DeviceId, period: Spans, timed: u64, info: &Info, filter: &Filter) -> Self {
        let first_window = info.window(0).filter(|_| !info.condition.starts_late);
        // Whoever chooses a time or a step gets all of it.
        let has_start_up = first_window.is_some_and(|info| info.window.trigger == Trigger::Run)
            && timed / START_UP_SHARE >= MIN_START_UP_OPERATIONS
            && filter.time.is_none()
            && filter.steps.is_none();
        Self {
            id,
            period: Period(period),
            early_left: if has_start_up { timed / START_UP_SHARE } else { 0 },
            has_run: Vec::new(),
            steady_ns: 0,
            busy: Union::default(),
            running: Default::default(),
            others_overlap_ns: [0; 3],
            chosen: Union::default(),
            idle: Default::default(),
            symptoms: Symptoms::default(),
        }
    }

    /// Counts what starts in `time`.
    pub fn add(&mut self, view: &View, host: &Host, mut time: Span, log: usize) {
        let timed = &self.timed(view.trace, time);
        let before = |time_ns| timed.partition_point(|it| it.span.start_ns < time_ns);
        let mut first = before(time.start_ns);
        let mut first_gap = first;
        self.add_classes(view, &timed[first..]);
        self.symptoms.add_launchers(view.trace, self.id);
        if let Some(steady_ns) = self.find_start_up(view, &timed[first..]) {
            let steady = before(steady_ns);
            // With the operation that ends its last gap.
            self.idle[1].add(view, host, &timed[..=steady], first, &self.period.0, log);
            let so_far = std::mem::take(&mut self.idle[1]);
            self.idle[0].add_start_up(so_far);
            self.symptoms.restart(view, &timed[first..steady], &self.period, steady_ns);
            (self.steady_ns, time.start_ns, first, first_gap) =
                (steady_ns, steady_ns, steady, steady + 1);
        }
        self.idle[1].add(view, host, timed, first_gap, &self.period.0, log);
        self.symptoms.add(view, &timed[first..], &self.period, time);
    }

    /// Those of its operations that start by the end of `time`, in that order.
    fn timed<'a>(&self, trace: &'a Trace, time: Span) -> Vec<Timed<'a>> {
        let (mut timed, mut map) =
            (Vec::with_capacity(trace.operations.len()), self.period.mapping());
        for operation in trace.operations.iter().filter(|it| trace.shape(it).device == self.id) {
            if let Some(span) = operation.span().filter(|it| time.has_seen(it.start_ns)) {
                timed.push(Timed { span, in_period: map(span), operation });
            }
        }
        if !timed.is_sorted_by_key(|it| it.span) {
            timed.sort_by_key(|it| it.span);
        }
        timed
    }

    fn add_classes(&mut self, view: &View, timed: &[Timed]) {
        let picks_work = view.filter.picks_work();
        for &Timed { in_period: span, operation, .. } in timed {
            let class = view.trace.shape(operation).class as usize;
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

    /// A kernel's first run loads it, and its library. That says nothing about the loop, so start-up lasts
    /// until the last new kernel among the first operations.
    fn find_start_up(&mut self, view: &View, timed: &[Timed]) -> Option<u64> {
        let early = &timed[..timed.len().min(self.early_left as usize)];
        self.early_left -= early.len() as u64;
        self.has_run.resize(view.trace.jobs.len(), false);
        let is_new = |it: &&Timed| {
            !std::mem::replace(&mut self.has_run[view.trace.shape(it.operation).job as usize], true)
        };
        early.iter().filter(is_new).last().map(|it| it.span.start_ns)
    }

    pub fn finish(self, view: &View, log: usize) -> (DeviceRow, Vec<Finding>, Vec<Gap>) {
        let (info, [start_up, steady]) = (&view.trace.info, self.idle);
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
            chosen_ns: view.filter.picks_work().then_some(self.chosen.total_ns),
            compute_ns: time_ns(Class::Compute),
            memory_ns: time_ns(Class::Memory),
            communication_ns: time_ns(Class::Communication),
            compute_and_memory_ns: all_but_ns(Class::Communication),
            compute_and_communication_ns: all_but_ns(Class::Memory),
            memory_and_communication_ns: all_but_ns(Class::Compute),
            idle_causes_ns: steady
                .by_cause()
                .into_iter()
                .map(|(cause, time_ns)| (cause, time_ns + start_up.time_ns(cause)))
                .collect(),
            after_start_up: first_steady.filter(|_| steady_period_ns < period_ns).map(|first| {
                Steady {
                    start_ns: first.start_ns,
                    period_ns: steady_period_ns,
                    busy_ns: self.symptoms.busy.total_ns,
                    idle_causes_ns: steady.by_cause(),
                }
            }),
        };
        let found = findings::on_device(view.trace, self.symptoms, &steady, steady_period_ns, &row);
        (row, found, [start_up.longest, steady.longest].concat())
    }
}
