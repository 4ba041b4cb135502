//! What the logs do not show.

use crate::View;
use crate::times;
use crate::trace::{CallKind, Trace};
use cuwake_format::{Level, Trigger};
use foldhash::HashMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Coverage {
    pub operations_without_call: BTreeMap<NoCall, u64>,
    /// Launches, copies and memsets that succeeded outside stream capture.
    pub calls_without_operation: BTreeMap<NoOperation, u64>,
    /// These became a graph's nodes, and rightly have no operation.
    pub captured_calls: u64,
    pub untimed_operations: u64,
    /// Their durations are the device's, and their start times are estimates.
    pub estimated_operations: u64,
    pub losses: u64,
    /// Absent if a loss is of unknown size.
    pub lost_records: Option<u64>,
    /// Those of the windows that were read.
    pub levels: BTreeSet<Level>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoCall {
    /// Level `gpu` records none.
    Level,
    /// It was launched before the window's first recorded call, or after its last.
    OutsideCapture,
    /// The log lacks records.
    MaybeLost,
    /// The driver launches some work of its own, whose calls only level `all` records.
    Unexplained,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoOperation {
    /// The log lacks records.
    MaybeLost,
    /// The log breaks off, and the work may not have finished.
    MaybeUnfinished,
    /// A copy within the host, a copy or memset of no bytes and a graph without work leave no operation.
    MaybeEmpty,
    Unexplained,
}

impl Coverage {
    pub(super) fn new() -> Self {
        Self { lost_records: Some(0), ..Self::default() }
    }

    pub(super) fn add(&mut self, view: &View) {
        let info = &view.trace.info;
        self.levels.extend(info.windows.iter().map(|info| info.window.level));
        self.losses += info.losses.len() as u64;
        let counts = info.losses.iter().map(|loss| loss.records).chain([self.lost_records]);
        self.lost_records =
            counts.collect::<Option<Vec<_>>>().filter(|_| !info.has_holes()).map(times::sum);
        self.add_operations(view);
        self.add_calls(view);
    }

    fn add_operations(&mut self, view: &View) {
        let trace = view.trace;
        let called = std::cell::LazyCell::new(|| correlations_called(trace));
        for operation in view.operations() {
            let shape = trace.shape(operation);
            self.untimed_operations += u64::from(operation.span().is_none());
            self.estimated_operations += u64::from(shape.times_estimated);
            if operation.call().is_some() {
                continue;
            }
            let window = shape.window.and_then(|index| Some(&trace.info.window(index)?.window));
            let is_whole_run = window.is_some_and(|it| it.trigger == Trigger::Run)
                && trace.info.windows.len() == 1;
            let is_at_edge = called
                .get(&shape.window)
                .is_none_or(|&(first, last)| !(first..=last).contains(&operation.correlation));
            let why = if trace.level(shape.window) == Some(Level::Gpu) {
                NoCall::Level
            } else if is_at_edge && !is_whole_run {
                NoCall::OutsideCapture
            } else if trace.info.lacks_records()
                || trace.info.condition.starts_late
                || !trace.info.condition.ended_cleanly
            {
                NoCall::MaybeLost
            } else {
                NoCall::Unexplained
            };
            *self.operations_without_call.entry(why).or_default() += 1;
        }
    }

    fn add_calls(&mut self, view: &View) {
        let trace = view.trace;
        let captures = trace.captures();
        for call in view.calls().filter(|&call| trace.places_of(call).is_empty()) {
            let caller = trace.caller(call);
            let why = if !caller.kind.gives_work() || caller.return_code != 0 || caller.is_nested {
                continue;
            } else if captures.around(trace.calls[call].start_ns).is_some() {
                self.captured_calls += 1;
                continue;
            } else if trace.info.lacks_records() {
                NoOperation::MaybeLost
            } else if !trace.info.condition.ended_cleanly {
                NoOperation::MaybeUnfinished
            } else if matches!(
                caller.kind,
                CallKind::Copy | CallKind::Memset | CallKind::GraphLaunch
            ) {
                NoOperation::MaybeEmpty
            } else {
                NoOperation::Unexplained
            };
            *self.calls_without_operation.entry(why).or_default() += 1;
        }
    }
}

/// For each window, the lowest and highest id of an operation that has its call.
fn correlations_called(trace: &Trace) -> HashMap<Option<u32>, (u64, u64)> {
    let mut called = HashMap::default();
    for operation in trace.operations.iter().filter(|operation| operation.call().is_some()) {
        let id = operation.correlation;
        let (first, last) = called.entry(trace.shape(operation).window).or_insert((id, id));
        (*first, *last) = (id.min(*first), id.max(*last));
    }
    called
}
