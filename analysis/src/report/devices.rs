//! How busy a device was, and with what.

use super::idle::{Host, Idle, IdleCause};
use crate::spans::Spans;
use crate::trace::{Class, Operation};
use crate::{Span, View};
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
const START_UP_SHARE: usize = 10;
const MIN_START_UP_OPERATIONS: usize = 10;

pub(super) struct Device<'a> {
    pub view: &'a View<'a>,
    pub id: DeviceId,
    /// Its operations that have times, by their start, each with its place in the trace.
    pub timed: Vec<(Span, usize)>,
    pub period: Spans,
    /// The period after start-up.
    pub steady: Spans,
    /// Inside and outside the period.
    pub busy: Spans,
}

impl<'a> Device<'a> {
    /// Those that have a period.
    pub fn all(view: &'a View<'a>) -> impl Iterator<Item = Self> {
        let mut by_id = BTreeMap::<_, Vec<_>>::new();
        for (place, operation) in view.trace.operations.iter().enumerate() {
            let timed = by_id.entry(view.trace.shape(operation).device).or_default();
            timed.extend(operation.span().map(|span| (span, place)));
        }
        let devices = by_id.into_iter().map(move |(id, mut timed)| {
            timed.sort_unstable();
            let period = view.period_of(id);
            let steady =
                period.pieces_within(Span::new(end_of_start_up(view, &timed), u64::MAX)).collect();
            Self {
                view,
                id,
                busy: timed.iter().map(|&(span, _)| span).collect(),
                timed,
                period,
                steady,
            }
        });
        devices.filter(|device| device.period.total_ns() > 0)
    }

    pub fn operations(&self) -> impl Iterator<Item = (Span, &'a Operation)> {
        self.timed.iter().map(|&(span, place)| (span, &self.view.trace.operations[place]))
    }

    /// When such an operation ran, inside the period.
    pub fn running(&self, is_such: impl Fn(&Operation) -> bool) -> Spans {
        let such = self.operations().filter(|(_, operation)| is_such(operation));
        such.flat_map(|(span, _)| self.period.pieces_within(span)).collect()
    }

    /// During start-up, and after it.
    pub fn idle(&self, host: &Host) -> [Idle; 2] {
        let start_up = self.period.intersection(&self.steady.complement());
        let end_ns = start_up.iter().last().map_or(0, |span| span.end_ns);
        // With the operation that ends its last gap.
        let count = self.timed.partition_point(|(span, _)| span.start_ns < end_ns) + 1;
        [
            host.idle(&self.timed[..count.min(self.timed.len())], &start_up),
            host.idle(&self.timed, &self.steady),
        ]
    }

    pub fn row(&self, [start_up, steady]: &[Idle; 2], log: usize) -> DeviceRow {
        let trace = self.view.trace;
        let [compute, memory, communication] =
            [Class::Compute, Class::Memory, Class::Communication]
                .map(|class| self.running(|operation| trace.job(operation).class == class));
        let (period_ns, busy_ns) = (self.period.total_ns(), self.busy.overlap_ns(&self.period));
        let chosen =
            || self.running(|operation| self.view.passes_at_any_time(operation)).total_ns();
        DeviceRow {
            log,
            device: self.id,
            period_ns,
            busy_ns,
            idle_ns: period_ns - busy_ns,
            complete: !trace.info.lacks_records()
                && trace.info.untimed_operations + trace.info.provisional_records == 0,
            chosen_ns: self.view.picks_work().then(chosen),
            compute_ns: compute.total_ns(),
            memory_ns: memory.total_ns(),
            communication_ns: communication.total_ns(),
            compute_and_memory_ns: compute.overlap_ns(&memory),
            compute_and_communication_ns: compute.overlap_ns(&communication),
            memory_and_communication_ns: memory.overlap_ns(&communication),
            idle_causes_ns: steady
                .by_cause()
                .into_iter()
                .map(|(cause, time_ns)| (cause, time_ns + start_up.time_ns(cause)))
                .collect(),
            after_start_up: self
                .steady
                .iter()
                .next()
                .filter(|_| self.steady.total_ns() < period_ns)
                .map(|first| Steady {
                    start_ns: first.start_ns,
                    period_ns: self.steady.total_ns(),
                    busy_ns: self.busy.overlap_ns(&self.steady),
                    idle_causes_ns: steady.by_cause(),
                }),
        }
    }
}

/// A kernel's first run loads it, and its library. That says nothing about the loop, so start-up lasts
/// until the last new kernel among the first operations. Whoever chooses a time or a step gets all of it.
fn end_of_start_up(view: &View, timed: &[(Span, usize)]) -> u64 {
    let View { trace, filter, .. } = view;
    let early = &timed[..timed.len() / START_UP_SHARE];
    let first_window = trace.info.window(0).filter(|_| !trace.info.condition.starts_late);
    let is_from_start = first_window.is_some_and(|info| info.window.trigger == Trigger::Run);
    if !is_from_start
        || early.len() < MIN_START_UP_OPERATIONS
        || filter.time.is_some()
        || filter.steps.is_some()
    {
        return 0;
    }
    let mut has_run = vec![false; trace.jobs.len()];
    let is_new = |&&(_, place): &&(Span, usize)| {
        !std::mem::replace(&mut has_run[trace.shape(&trace.operations[place]).job as usize], true)
    };
    early.iter().filter(is_new).last().map_or(0, |(span, _)| span.start_ns)
}
