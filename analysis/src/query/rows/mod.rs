//! The records that pass a filter, each joined to its call, step and range. The exports are written from these.

mod projection;
#[cfg(test)]
mod tests;

pub use crate::read::steps::{PROFILER_STEP, Step};
pub use crate::read::{
    Call, Caller, Detail, HostRange, LogSummary, NamedType, NvtxEvent, OperationType,
};
pub use crate::stacks::CallSite;
pub use projection::{Launched, Projected};

use crate::read::{
    Chunk, Error, IndexedLog, Info, Key, Pass, RowBlock, Shape, StreamKey, Trace, TraceReader,
};
use crate::scope::{Filter, FilterCheck, Scope, View};
use crate::span::{Span, Spans};
use crate::stacks::SiteIndex;
use cuwake_format::{
    Activity, ContextId, Correlation, DeviceId, GraphId, StreamId, ThreadId, Timestamp,
};
use foldhash::HashMap;
use projection::{Innermost, Projector};
use std::cell::{LazyCell, OnceCell};
use std::num::NonZeroU64;
use std::ops;
use std::rc::Rc;

#[derive(Default)]
pub struct Rows<'a> {
    /// By their start.
    pub calls: Vec<&'a CallRow<'a>>,
    /// In the order of their calls.
    pub operations: Vec<OperationRow<'a>>,
    /// By their start, but for those that outlast a chunk.
    pub ranges: Vec<RangeRow>,
    pub marks: Vec<MarkRow<'a>>,
    pub details: Vec<DetailRow<'a>>,
    /// The call sites that the earlier batches did not know. The rows may not use all of them.
    pub new_sites: Vec<SiteRef<'a>>,
}

pub struct CallRow<'a> {
    pub call: &'a Call,
    pub caller: &'a Caller,
    pub readable_name: &'a str,
    pub step: Option<u64>,
    pub range: Option<&'a NvtxEvent>,
    pub site: Option<SiteRef<'a>>,
    /// Where its operations are among the rows.
    pub operations: ops::Range<usize>,
    /// If not, it is known only to its operations.
    pub is_written: bool,
    span: Option<Span>,
}

pub struct OperationRow<'a> {
    pub shape: &'a OperationShape<'a>,
    pub id: u64,
    pub start_ns: Timestamp,
    pub end_ns: Timestamp,
    pub correlation: Correlation,
    pub graph_node: Option<NonZeroU64>,
    pub queue_ns: Option<u64>,
    pub call: Option<&'a CallRow<'a>>,
    pub site: Option<SiteRef<'a>>,
}

/// A call site, with a small number that identifies it in every chunk of one log.
#[derive(Clone, Copy)]
pub struct SiteRef<'a> {
    pub number: usize,
    pub site: &'a CallSite,
}

impl<'a> SiteRef<'a> {
    fn of(trace: &'a Trace, index: Option<SiteIndex>) -> Option<Self> {
        index.map(|index| Self { number: index as usize, site: &trace.sites[index as usize] })
    }
}

/// What many operations of a chunk have in common, so that a writer can work it out once.
pub struct OperationShape<'a> {
    /// A small number that is unique within the chunk.
    pub number: usize,
    pub window: Option<u32>,
    /// They were unfinished where the log ends.
    pub provisional: bool,
    /// A record that equals each of them, except for its times, correlation id and graph node.
    pub record: &'a Activity,
    pub device: DeviceId,
    pub context: ContextId,
    pub stream: StreamId,
    pub graph: Option<GraphId>,
    pub times_estimated: bool,
    pub named_type: &'a NamedType,
    /// A small number that identifies the type in every chunk.
    pub type_index: usize,
}

pub struct RangeRow {
    pub range: Projected,
    pub step: Option<Step>,
    /// Whether all that it launched is in the log, and timed.
    pub is_work_known: bool,
}

pub struct MarkRow<'a> {
    pub mark: &'a NvtxEvent,
    pub step: Option<u64>,
}

pub struct DetailRow<'a> {
    pub record: &'a Detail,
    pub step: Option<u64>,
}

impl CallRow<'_> {
    pub fn span(&self) -> Option<Span> {
        self.span
    }

    /// As CUPTI gave it.
    pub fn correlation(&self) -> u32 {
        self.call.correlation as u32
    }
}

impl DetailRow<'_> {
    pub fn activity(&self) -> &Activity {
        &self.record.activity
    }
}

impl OperationRow<'_> {
    pub fn span(&self) -> Option<Span> {
        Span::between(self.start_ns, self.end_ns)
    }

    pub fn step(&self) -> Option<u64> {
        self.call?.step
    }

    /// Its call, if a timeline has a slice for that.
    pub fn drawn_call(&self) -> Option<(&CallRow<'_>, Span)> {
        let call = self.call.filter(|call| call.is_written)?;
        Some((call, call.span()?))
    }

    /// Where a timeline marks it if it has no times, and as what.
    pub fn as_mark(&self, info: &Info) -> (u64, &'static str) {
        let launched_ns = self.call.and_then(CallRow::span).map(|span| span.end_ns);
        let known_ns = self.start_ns.or(self.end_ns).or(info.last_ns);
        let state = if self.shape.provisional { "unfinished" } else { "untimed" };
        (launched_ns.unwrap_or(known_ns.map_or(0, u64::from)), state)
    }
}

impl Rows<'_> {
    fn extent(&self) -> Option<Span> {
        let ranges = self.ranges.iter().map(|row| &*row.range.nvtx);
        (self.calls.iter().filter_map(|row| row.span()))
            .chain(self.operations.iter().filter_map(OperationRow::span))
            .chain(ranges.chain(self.marks.iter().map(|row| row.mark)).map(|it| it.host.span))
            .reduce(Span::hull)
    }
}

/// Reads the rows of a log in batches, in memory that does not grow with the log.
pub struct RowReader<'a> {
    traces: TraceReader<'a>,
    scope: Scope<'a>,
    check: &'a mut FilterCheck,
    summary: &'a LogSummary,
    incomplete: Spans,
    projector: Projector,
    known_sites: usize,
    /// From the first time in the rows so far to the last.
    pub extent: Option<Span>,
}

impl<'a> RowReader<'a> {
    /// `check` records whether the filter matched anything.
    pub fn open(
        log: &'a IndexedLog,
        filter: &'a Filter,
        check: &'a mut FilterCheck,
    ) -> Result<Self, Error> {
        let summary = log.summary();
        Ok(Self {
            traces: log.traces(Pass { time: filter.seek_time(summary), ..Pass::default() })?,
            scope: Scope::new(filter),
            check,
            summary,
            incomplete: summary.info.spans_incomplete(),
            projector: Projector::default(),
            known_sites: 0,
            extent: None,
        })
    }

    /// Passes the next batch of rows to `take`, and returns its result. Returns `None` at the end of the log.
    pub fn next_rows<T>(&mut self, take: impl FnOnce(&Rows) -> T) -> Result<Option<T>, Error> {
        let Some((trace, chunk)) = self.traces.next()? else { return Ok(None) };
        let Chunk { blocks, details, nvtx, span, .. } = chunk;
        let (marks, ranges): (Vec<_>, Vec<_>) =
            nvtx.into_iter().map(Rc::new).partition(|it| it.is_mark);
        let view = self.scope.view(&trace);
        self.check.add(&view);

        let call_names: Vec<_> = trace.callers.iter().map(Caller::readable_name).collect();
        let innermost = self.projector.add(&view, &ranges, span.end_ns);
        let calls = Self::call_rows(&view, &call_names, &innermost);
        let shapes =
            Vec::from_iter(blocks.iter().flat_map(|it| it.shapes.iter().map(|_| OnceCell::new())));
        let rows = Rows {
            calls: calls.iter().filter(|row| row.is_written).collect(),
            operations: operation_rows(&view, &blocks, &shapes, &calls),
            // Waiting for one chunk lets an outer range close, and so go ahead of those inside it.
            ranges: self
                .range_rows(view.filter, if trace.is_last() { u64::MAX } else { span.start_ns }),
            marks: self.mark_rows(&view, &marks),
            details: self.detail_rows(&view, &details, &calls),
            new_sites: (std::mem::replace(&mut self.known_sites, trace.sites.len())
                ..trace.sites.len())
                .map(|number| SiteRef { number, site: &trace.sites[number] })
                .collect(),
        };
        self.extent = self.extent.into_iter().chain(rows.extent()).reduce(Span::hull);
        Ok(Some(take(&rows)))
    }

    /// One for each call of the trace.
    fn call_rows<'r>(
        view: &View<'r>,
        names: &'r [String],
        innermost: &'r Innermost,
    ) -> Vec<CallRow<'r>> {
        let (trace, mut operations) = (view.trace, 0..0);
        let rows = trace.calls.iter().enumerate().map(|(index, call)| {
            let count = trace.operations_of(index).iter().filter(|it| view.passes(it)).count();
            operations = operations.end..operations.end + count;
            CallRow {
                call,
                caller: trace.caller(index),
                readable_name: &names[call.caller_index()],
                step: None,
                range: innermost.of(index),
                site: SiteRef::of(trace, trace.site_of_call(index)),
                operations: operations.clone(),
                is_written: false,
                span: call.duration_ns().map(|_| view.filter.clipped(call.span())),
            }
        });
        let mut rows: Vec<_> = rows.collect();
        view.calls().for_each(|call| rows[call].is_written = true);
        for step in &trace.steps {
            for call in view.calls_of(step) {
                if rows[call].step.is_none() || rows[call].caller.thread == step.thread {
                    rows[call].step = Some(step.number);
                }
            }
        }
        rows
    }

    fn range_rows(&mut self, filter: &Filter, begun_ns: u64) -> Vec<RangeRow> {
        let rows = self.projector.take_closed(begun_ns).into_iter().map(|mut range| {
            // What such a range launched before the chosen time has not been read.
            let is_earlier = filter.is_earlier(range.nvtx.host.span);
            if is_earlier {
                let host = &mut Rc::make_mut(&mut range.nvtx).host;
                (host.span, range.launched) = (filter.clipped(host.span), Launched::default());
            }
            let Projected { nvtx, launched, .. } = &range;
            let HostRange { span, thread, is_closed, .. } = nvtx.host;
            RangeRow {
                step: self.summary.step_at(span.start_ns, Some(thread)).copied(),
                is_work_known: !is_earlier
                    && launched.untimed == 0
                    && !self.incomplete.overlaps(span)
                    && (is_closed || launched.operations > 0),
                range,
            }
        });
        rows.collect()
    }

    fn step_at(&self, time_ns: u64, thread: Option<ThreadId>) -> Option<u64> {
        self.summary.step_at(time_ns, thread).map(|step| step.number)
    }

    fn mark_rows<'r>(&self, view: &View, marks: &'r [Rc<NvtxEvent>]) -> Vec<MarkRow<'r>> {
        let kept = marks.iter().filter(|mark| view.keeps_range(mark.host.thread, mark.host.span));
        kept.map(|mark| MarkRow {
            mark,
            step: self.step_at(mark.host.span.start_ns, Some(mark.host.thread)),
        })
        .collect()
    }

    /// A detail goes with its call, and a collective as a mark does. Any other without a call belongs to no work, so only a filter on time leaves it.
    fn detail_rows<'r>(
        &self,
        view: &View,
        details: &'r [Detail],
        calls: &[CallRow],
    ) -> Vec<DetailRow<'r>> {
        let by_key: LazyCell<HashMap<Key, _>, _> = LazyCell::new(|| {
            // The low bits of an id rule out most calls, and need no hashing.
            let (low_bits, mut may_be_wanted) =
                (|id: u64| usize::from(id as u16), vec![false; 1 << 16]);
            details
                .iter()
                .filter_map(|it| it.key)
                .for_each(|(_, id)| may_be_wanted[low_bits(id)] = true);
            let wanted = calls.iter().filter(|row| {
                may_be_wanted[low_bits(row.call.correlation)] && !row.caller.is_nested
            });
            wanted.map(|row| ((row.caller.window, row.call.correlation), row)).collect()
        });
        let rows = details.iter().filter_map(|record| {
            let time_ns = record.activity.times()[0].map(u64::from);
            let call = record.key.and_then(|key| by_key.get(&key));
            let (passes, step) = match (call, &record.activity, time_ns) {
                (Some(call), ..) => (call.is_written, call.step),
                (_, Activity::Collective(it), Some(time_ns)) => (
                    view.keeps_range(it.thread, Span::new(time_ns, time_ns)),
                    self.step_at(time_ns, Some(it.thread)),
                ),
                (_, Activity::Telemetry(it), Some(time_ns)) => {
                    (view.keeps_telemetry(it), self.step_at(time_ns, None))
                }
                _ => (view.keeps_timer(time_ns), time_ns.and_then(|it| self.step_at(it, None))),
            };
            passes.then_some(DetailRow { record, step })
        });
        rows.collect()
    }
}

/// `shapes` has a cell for each shape of each block.
fn operation_rows<'r>(
    view: &View<'r>,
    blocks: &'r [RowBlock],
    shapes: &'r [OnceCell<OperationShape<'r>>],
    calls: &'r [CallRow<'r>],
) -> Vec<OperationRow<'r>> {
    let (trace, mut next) = (view.trace, (0, 0));
    let blocks = Vec::from_iter(blocks.iter().map(|block| {
        let (first_shape, first_row) = next;
        next = (first_shape + block.shapes.len(), first_row + block.operations.len());
        (block, first_shape, first_row)
    }));
    let rows = view.operations().map(|operation| {
        let begun = blocks.partition_point(|&(.., first_row)| first_row <= operation.row());
        let (block, first_shape, first_row) = blocks[begun - 1];
        let row = &block.operations[operation.row() - first_row];
        let number = first_shape + row.shape as usize;
        let describe = || {
            let Shape {
                device,
                stream: StreamKey { context, id: stream },
                graph,
                times_estimated,
                type_index,
                ..
            } = *trace.shape(operation);
            OperationShape {
                number,
                window: block.window,
                provisional: block.provisional,
                record: &block.shapes[row.shape as usize],
                device,
                context,
                stream,
                graph,
                times_estimated,
                named_type: trace.type_of(operation),
                type_index: type_index as usize,
            }
        };
        let span = operation.span().map(|span| view.filter.clipped(span));
        OperationRow {
            shape: shapes[number].get_or_init(describe),
            id: trace.id_of(operation),
            start_ns: span.map_or(operation.start_ns, |it| NonZeroU64::new(it.start_ns)),
            end_ns: span.map_or(operation.end_ns, |it| NonZeroU64::new(it.end_ns)),
            correlation: row.correlation,
            graph_node: NonZeroU64::new(row.graph_node),
            queue_ns: trace.queue_ns(operation),
            call: operation.call().map(|call| &calls[call]),
            site: SiteRef::of(trace, operation.site()),
        }
    });
    let mut all = Vec::with_capacity(trace.operations.len());
    all.extend(rows);
    all
}
