//! What the logs do not show.

use crate::read::{CallKind, Info, Operation};
use crate::scope::View;
use crate::times;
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
    /// The calls that put work into a stream for which CUPTI reports no operation: prefetches and decompressions.
    pub unrecorded_work_calls: u64,
    /// The calls that allocated unified memory, whose page faults and migrations are not recorded.
    pub managed_allocations: u64,
    pub untimed_operations: u64,
    /// Their durations are the device's, and their start times are estimates.
    pub estimated_operations: u64,
    pub losses: u64,
    /// Absent if a loss is of unknown size.
    pub lost_records: Option<u64>,
    /// The levels of the capture windows that were read.
    pub levels: BTreeSet<Level>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoCall {
    /// Level `gpu` records no calls.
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
    /// The log ends abruptly, and the work may not have finished.
    MaybeUnfinished,
    /// A copy within the host, a copy or memset of no bytes and a graph without work leave no operation.
    MaybeEmpty,
    Unexplained,
}

impl Coverage {
    pub(super) fn new() -> Self {
        Self { lost_records: Some(0), ..Self::default() }
    }

    pub(super) fn add(&mut self, view: &View, unmatched: &mut Unmatched) {
        let (trace, info) = (view.trace, &view.trace.info);
        let has_such =
            info.untimed_operations + info.estimated_operations + info.provisional_records > 0;
        for operation in has_such.then(|| view.operations()).into_iter().flatten() {
            self.untimed_operations += u64::from(operation.span().is_none());
            self.estimated_operations += u64::from(trace.shape(operation).times_estimated);
        }
        unmatched.add(view);
        self.add_calls(view);
    }

    pub(super) fn end_log(&mut self, info: &Info, unmatched: &Unmatched) {
        self.levels.extend(info.windows.iter().map(|info| info.window.level));
        self.losses += info.losses.len() as u64;
        let counts = info.losses.iter().map(|loss| loss.records).chain([self.lost_records]);
        self.lost_records = counts
            .collect::<Option<Vec<_>>>()
            .filter(|_| !info.has_holes() && !info.is_imported())
            .map(times::sum);
        for (index, window) in &unmatched.0 {
            let trigger = index.and_then(|index| Some(info.window(index)?.window.trigger));
            let is_whole_run = trigger == Some(Trigger::Run) && info.windows.len() == 1;
            let at_edges = window.at_edges.len() as u64;
            let outside = if is_whole_run { 0 } else { at_edges };
            let may_be_lost =
                info.lacks_records() || info.lacks_files() || !info.has_last_operations();
            let why = if may_be_lost { NoCall::MaybeLost } else { NoCall::Unexplained };
            for (why, count) in [
                (NoCall::Level, window.by_level),
                (NoCall::OutsideCapture, outside),
                (why, window.inside + at_edges - outside),
            ] {
                if count > 0 {
                    *self.operations_without_call.entry(why).or_default() += count;
                }
            }
        }
    }

    fn add_calls(&mut self, view: &View) {
        let trace = view.trace;
        for call in view.calls_where(|call| trace.indexes_of(call).is_empty()) {
            let caller = trace.caller(call);
            if caller.return_code != 0 || caller.is_nested {
                continue;
            }
            self.unrecorded_work_calls +=
                u64::from(matches!(caller.kind, CallKind::Prefetch | CallKind::Decompress));
            self.managed_allocations += u64::from(caller.kind == CallKind::AllocateManaged);
            let why = if !caller.kind.gives_work() {
                continue;
            } else if trace.summary.captures.around(trace.calls[call].start_ns).is_some() {
                self.captured_calls += 1;
                continue;
            } else if trace.info.lacks_records() || !trace.info.removed.is_empty() {
                NoOperation::MaybeLost
            } else if !trace.info.condition.ended_cleanly {
                NoOperation::MaybeUnfinished
            } else if matches!(
                caller.kind,
                CallKind::Copy | CallKind::Memset | CallKind::GraphLaunch
            ) {
                NoOperation::MaybeEmpty
            } else if trace.info.is_imported() {
                NoOperation::MaybeUnfinished
            } else {
                NoOperation::Unexplained
            };
            *self.calls_without_operation.entry(why).or_default() += 1;
        }
    }
}

/// A log's operations without a call, by window. Why they have none shows only at its end.
#[derive(Default)]
pub(super) struct Unmatched(HashMap<Option<u32>, InWindow>);

#[derive(Default)]
struct InWindow {
    /// How many, at level `gpu`.
    by_level: u64,
    /// At the other levels: how many have an id within `called`, and the ids of the others.
    inside: u64,
    at_edges: Vec<u64>,
    /// The lowest and highest id of an operation that has its call.
    called: Option<[u64; 2]>,
}

impl Unmatched {
    fn add(&mut self, view: &View) {
        let trace = view.trace;
        let (called, unmatched) =
            trace.operations.split_at(trace.operations.partition_point(|it| it.call().is_some()));
        let window_of = |operation: &Operation| trace.shape(operation).window;
        let is_one_window = trace.shapes.is_sorted_by(|a, b| a.window == b.window);
        for run in called.chunk_by(|a, b| is_one_window || window_of(a) == window_of(b)) {
            let called = &mut self.0.entry(window_of(&run[0])).or_default().called;
            let widen = |[first, last]: [u64; 2], id: u64| [first.min(id), last.max(id)];
            *called = Some(
                run.iter().map(|it| it.correlation).fold(called.unwrap_or([u64::MAX, 0]), widen),
            );
        }
        for operation in unmatched.iter().filter(|it| view.passes(it)) {
            let index = trace.shape(operation).window;
            let window = self.0.entry(index).or_default();
            match trace.info.level(index) {
                Some(Level::Gpu) => window.by_level += 1,
                _ => window.at_edges.push(operation.correlation),
            }
        }
        for InWindow { inside, at_edges, called, .. } in self.0.values_mut() {
            let Some([first, last]) = *called else { continue };
            *inside += at_edges.extract_if(.., |id| (first..=last).contains(id)).count() as u64;
        }
    }
}
