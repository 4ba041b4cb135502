//! Totals by kernel, by kind of copy and memset, by graph, by call and by timer.

use super::Report;
use crate::names;
use crate::read::{Class, NamedType, Operation, OperationType, Trace};
use crate::scope::View;
use crate::span::{Span, Spans};
use crate::times::Times;
use cuwake_format::{Api, Call, Direction, GraphId, Memory, Name};
use serde::Serialize;
use std::cmp::Reverse;
use std::num::NonZeroU64;

/// The three stages of a launch. Their times must never be confused with each other.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stages {
    /// The calls, on the host. Graph nodes have none of their own, and are left out here and in `queue`.
    pub call: Times,
    /// From the end of each call to the start on the device; zero if that came earlier.
    pub queue: Times,
    #[serde(flatten)]
    pub device: Times,
}

impl Stages {
    #[inline(always)]
    fn add_launch(&mut self, trace: &Trace, operation: &Operation) {
        if let Some(call) = operation.call() {
            let (call_ns, queue_ns) = (trace.calls[call].duration_ns(), trace.queue_ns(operation));
            self.call.add(call_ns);
            self.queue.add(queue_ns);
        }
    }

    fn all(&mut self) -> [&mut Times; 3] {
        [&mut self.call, &mut self.queue, &mut self.device]
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelRow {
    pub name: Option<Name>,
    pub readable_name: Option<String>,
    pub class: Class,
    #[serde(flatten)]
    pub times: Stages,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CopyRow {
    pub direction: Direction,
    pub source: Memory,
    pub destination: Memory,
    pub bytes: u64,
    /// The bytes of those that are timed, over their time on the device.
    pub bytes_per_second: Option<u64>,
    #[serde(flatten)]
    pub times: Stages,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MemsetRow {
    pub memory: Memory,
    pub bytes: u64,
    #[serde(flatten)]
    pub times: Stages,
}

/// The replays of one graph. A replay's time on the device is from its first node's start to its last one's end.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GraphRow {
    pub log: usize,
    pub graph: GraphId,
    pub operations: u64,
    /// How long at least one node ran, over all replays.
    pub busy_ns: u64,
    #[serde(flatten)]
    pub times: Stages,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CallRow {
    pub name: Option<Name>,
    pub readable_name: Option<String>,
    pub api: Api,
    pub failed: u64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TimerRow {
    pub name: Option<Name>,
    /// Those that were created while no window was open have a row of their own.
    pub in_window: bool,
    /// Bounds on the total stream delay, from each timer's creation until its stream reached it.
    pub delay_min_ns: u64,
    pub delay_max_ns: u64,
    #[serde(flatten)]
    pub times: Times,
}

/// Keeps the order of insertion, which settles ties.
type Table<Key, Row> = indexmap::IndexMap<Key, Row, foldhash::fast::RandomState>;

#[derive(Default)]
struct TypeSums {
    times: Stages,
    bytes: u64,
    timed_bytes: u64,
}

#[derive(Default)]
pub(super) struct Totals {
    types: Table<OperationType, TypeSums>,
    graphs: Table<(usize, GraphId), GraphRow>,
    /// With how many failed.
    calls: Table<(Option<Name>, Api), (Times, u64)>,
    timers: Table<(Option<Name>, bool), TimerRow>,
}

impl Totals {
    pub fn add(&mut self, view: &View, log: usize) {
        self.add_operations(view);
        self.add_replays(view, log);
        self.add_calls(view);
        for (timer, window) in &view.trace.timers {
            if view.keeps_timer(timer.time_ns.map(NonZeroU64::get)) {
                let row = self.timers.entry((timer.name.clone(), window.is_some())).or_default();
                row.times.add(Some(timer.elapsed_ns));
                row.delay_min_ns = row.delay_min_ns.saturating_add(timer.delay_min_ns);
                row.delay_max_ns = row.delay_max_ns.saturating_add(timer.delay_max_ns);
            }
        }
    }

    #[inline(never)]
    fn add_operations(&mut self, view: &View) {
        let indexes: Vec<_> =
            view.trace.types.iter().map(|it| index_in(&mut self.types, it.kind.clone())).collect();
        let shapes = view.trace.shapes.iter().map(|it| (it, indexes[it.type_index as usize]));
        let (shapes, trace, types) =
            (&*Vec::from_iter(shapes), view.trace, self.types.as_mut_slice());
        view.operations().for_each(|operation| {
            let ((shape, index), duration_ns) =
                (shapes[operation.shape_index()], operation.duration_ns());
            let TypeSums { times, bytes, timed_bytes } = &mut types[index];
            if shape.graph.is_none() {
                times.add_launch(trace, operation);
            }
            times.device.add_batch(duration_ns, shape.count.into());
            if shape.bytes > 0 {
                *bytes = bytes.saturating_add(shape.bytes);
                *timed_bytes = timed_bytes.saturating_add(duration_ns.map_or(0, |_| shape.bytes));
            }
        });
    }

    fn add_replays(&mut self, view: &View, log: usize) {
        if view.trace.shapes.iter().all(|shape| shape.graph.is_none()) {
            return;
        }
        for launched in view.trace.operations.chunk_by(|a, b| a.correlation == b.correlation) {
            let Some(graph) = view.trace.shape(&launched[0]).graph else { continue };
            let nodes: Vec<_> = launched.iter().filter(|node| view.passes(node)).collect();
            let Some(first) = nodes.first() else { continue };
            let new =
                || GraphRow { log, graph, operations: 0, busy_ns: 0, times: Stages::default() };
            let row = self.graphs.entry((log, graph)).or_insert_with(new);
            let spans: Option<Vec<_>> = nodes.iter().map(|node| node.span()).collect();
            let spans = spans.unwrap_or_default();
            row.operations += nodes.len() as u64;
            row.times.add_launch(view.trace, first);
            row.times.device.add(spans.iter().copied().reduce(Span::hull).map(Span::length_ns));
            row.busy_ns = row.busy_ns.saturating_add(Spans::from_iter(spans).total_ns());
        }
    }

    #[inline(never)]
    fn add_calls(&mut self, view: &View) {
        let rows = Vec::from_iter(view.trace.callers.iter().map(|caller| {
            let row = index_in(&mut self.calls, (caller.name.clone(), caller.api));
            (row, Call::is_failure(caller.return_code))
        }));
        let (calls, sums) = (&view.trace.calls[..], self.calls.as_mut_slice());
        view.calls().for_each(|index| {
            let (row, has_failed) = rows[calls[index].caller_index()];
            let (times, failed) = &mut sums[row];
            *failed += u64::from(has_failed);
            times.add(calls[index].duration_ns());
        });
    }

    pub fn finish(mut self, report: &mut Report) {
        let stages = self.types.values_mut().map(|it| &mut it.times);
        let stages = stages.chain(self.graphs.values_mut().map(|it| &mut it.times));
        let others = self
            .calls
            .values_mut()
            .map(|it| &mut it.0)
            .chain(self.timers.values_mut().map(|it| &mut it.times));
        stages.flat_map(Stages::all).chain(others).for_each(Times::finish);

        let types = self.types.into_iter().filter(|(_, sums)| sums.times.device.count > 0);
        for (kind, TypeSums { times, bytes, timed_bytes }) in
            longest_first(types, |it| &it.1.times.device)
        {
            let NamedType { kind, readable_name, class } = NamedType::of(kind);
            report.operations += times.device.count;
            match kind {
                OperationType::Kernel(name) => {
                    let readable_name = name.as_ref().map(|_| readable_name);
                    report.kernels.push(KernelRow { name, readable_name, class, times });
                }
                OperationType::Copy { direction, source, destination } => {
                    let rate = (u128::from(timed_bytes) * 1_000_000_000)
                        .checked_div(times.device.total_ns.into());
                    let bytes_per_second = rate.and_then(|rate| rate.try_into().ok());
                    report.copies.push(CopyRow {
                        direction,
                        source,
                        destination,
                        bytes,
                        bytes_per_second,
                        times,
                    });
                }
                OperationType::Graph(_) => {}
                OperationType::Memset(memory) => {
                    report.memsets.push(MemsetRow { memory, bytes, times })
                }
            }
        }
        report.graphs = longest_first(self.graphs.into_values(), |row| &row.times.device);
        let calls = self.calls.into_iter().filter(|(_, (times, _))| times.count > 0);
        let calls = calls.map(|((name, api), (times, failed))| CallRow {
            readable_name: name.as_ref().map(names::call),
            name,
            api,
            failed,
            times,
        });
        report.calls = longest_first(calls, |row| &row.times);
        let timers = self.timers.into_iter().map(|((name, in_window), row)| TimerRow {
            name,
            in_window,
            ..row
        });
        report.timers = longest_first(timers, |row| &row.times);
    }
}

fn index_in<Key: std::hash::Hash + Eq, Row: Default>(
    table: &mut Table<Key, Row>,
    key: Key,
) -> usize {
    let entry = table.entry(key);
    let index = entry.index();
    entry.or_default();
    index
}

fn longest_first<Row>(rows: impl Iterator<Item = Row>, times: impl Fn(&Row) -> &Times) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(times(row).total_ns));
    rows
}
