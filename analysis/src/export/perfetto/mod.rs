//! Perfetto's own format. `docs/export.md` lists the tracks and categories.

mod lanes;
mod packets;
mod proto;
mod tracks;
mod wire;

use super::notices::{self, Notice};
use super::rows::{CallRow, OperationRow, RangeRow, Rows};
use super::{Ending, Writer};
use crate::survey::Marked;
use crate::survey::Outline;
use crate::trace::Caller;
use crate::{Payload, Span};
use cuwake_format::{Activity, Name};
use foldhash::{HashMap, HashSet};
use packets::{DetailName, Packets, Value};
use std::cmp::Reverse;
use std::io::{self, Write};
use tracks::{Track, Tracks};

/// Linux has no pid this high.
const FIRST_SPARE_PID: i32 = 10_000_000;

/// A trace to which [`Survey::to_perfetto`](crate::Survey::to_perfetto) adds one process after another.
pub struct PerfettoTrace<W> {
    out: W,
    pids: HashSet<i32>,
}

impl<W: Write> PerfettoTrace<W> {
    pub fn new(out: W) -> Self {
        Self { out, pids: HashSet::default() }
    }

    /// The trace is whole after each process.
    pub fn into_inner(self) -> W {
        self.out
    }

    pub(super) fn begin_process(&mut self, outline: &Outline) -> io::Result<Process<&mut W>> {
        let count = self.pids.len() as i32;
        let mut packets = Packets::new(&mut self.out, count.cast_unsigned() + 2);
        if count == 0 {
            packets.tie_to_wall_clock(outline.info.start_ns().map_or(0, u64::from));
            packets.describe(proto::TrackDescriptor {
                process_ordering: Some(proto::EXPLICIT_PROCESS_ORDER),
                ..Default::default()
            });
        }
        // Perfetto tells processes apart by their pid, which hosts and containers can share.
        let is_free = |pid: &i32| (1..FIRST_SPARE_PID).contains(pid) && !self.pids.contains(pid);
        let pid =
            outline.process.pid.try_into().ok().filter(is_free).unwrap_or(FIRST_SPARE_PID + count);
        self.pids.insert(pid);
        Ok(Process { tracks: Tracks::begin(&mut packets, outline, pid), packets })
    }
}

pub(super) struct Process<W> {
    packets: Packets<W>,
    tracks: Tracks,
}

/// What many events of one stretch have in common.
struct Common {
    id: DetailName,
    correlation: DetailName,
    step: DetailName,
    queue_ns: DetailName,
    /// How those of one caller begin, and those of one shape.
    calls: HashMap<*const Caller, Vec<u8>>,
    operations: HashMap<*const Activity, Vec<u8>>,
}

impl Common {
    fn new(packets: &mut Packets<impl Write>) -> Self {
        let [id, correlation, step, queue_ns] =
            ["id", "correlation", "step", "queue_ns"].map(|name| packets.detail_name(name));
        Self {
            id,
            correlation,
            step,
            queue_ns,
            calls: HashMap::default(),
            operations: HashMap::default(),
        }
    }
}

impl<W: Write> Writer for Process<W> {
    fn add(&mut self, outline: &Outline, rows: &Rows) -> io::Result<()> {
        self.packets.forget_if_full();
        let common = &mut Common::new(&mut self.packets);
        for row in &rows.calls {
            self.add_call(outline, common, row, &rows.operations[row.operations.clone()])?;
        }
        let mut operations = Vec::from_iter(rows.operations.iter().map(|row| (row.span, row)));
        operations.sort_by_key(|&(span, _)| span);
        operations.into_iter().try_for_each(|(_, row)| self.add_operation(outline, common, row))?;
        rows.ranges.iter().try_for_each(|row| self.add_range(outline, row))?;
        self.add_projections(outline, &rows.ranges)?;
        for row in &rows.marks {
            self.describe_marked("mark", row.mark, row.step);
            self.instant(outline, Track::Marks(row.mark.host.thread), row.mark.host.span.start_ns)?;
        }
        self.add_overhead(outline, rows)
    }

    fn finish(mut self, outline: &Outline, ending: &Ending) -> io::Result<()> {
        for step in notices::chosen_steps(outline, ending.filter) {
            let name = format!("step {}", step.number);
            self.packets
                .event("step", &name)
                .number("step", step.number)
                .flag("partial", step.is_partial);
            self.slice(outline, Track::Steps, step.span)?;
        }
        notices::of(outline, ending)
            .iter()
            .try_for_each(|notice| self.add_notice(outline, notice))?;
        self.packets.write_out()
    }
}

impl<W: Write> Process<W> {
    fn slice(&mut self, outline: &Outline, track: Track, span: Span) -> io::Result<()> {
        let span = outline.placed(span);
        let uuid = self.tracks.place(&mut self.packets, outline, track, span);
        self.packets.slice(uuid, span)
    }

    /// For tracks that hold nothing but instants, and so need one lane.
    fn instant(&mut self, outline: &Outline, track: Track, time_ns: u64) -> io::Result<()> {
        let uuid = self.tracks.place(&mut self.packets, outline, track, Span::default());
        self.packets.instant(uuid, outline.placed(Span::new(time_ns, time_ns)).start_ns)
    }

    fn add_call(
        &mut self,
        outline: &Outline,
        common: &mut Common,
        row: &CallRow,
        operations: &[OperationRow],
    ) -> io::Result<()> {
        let Some(span) = row.span() else { return Ok(()) };
        let likeness = common.calls.entry(row.caller).or_insert_with(|| {
            let return_code = Some(row.caller.return_code.into()).filter(|&code| code != 0);
            self.packets
                .event("call", row.readable_name)
                .number("return_code", return_code)
                .likeness()
        });
        self.packets
            .event_like(likeness)
            .detail(common.correlation, Some(Value::Unsigned(row.correlation().into())))
            .detail(common.step, row.step.map(Value::Unsigned));
        for operation in operations {
            self.packets.flow(flow_id(operation), seems_earlier(operation, span));
        }
        self.slice(outline, Track::Calls(row.caller.thread), span)
    }

    /// As far as its shape tells.
    fn describe_operation(&mut self, outline: &Outline, row: &OperationRow) -> &mut Packets<W> {
        let OperationRow { shape, operation, job, .. } = row;
        let (_, state) = row.as_mark(&outline.info);
        let event = match row.span {
            Some(_) => self.packets.event(shape.kind(), &job.readable_name),
            None => self.packets.event(state, &format!("{state}: {}", job.readable_name)),
        };
        event
            .number("graph", operation.graph.map(|graph| graph.0.into()))
            .flag("times_estimated", operation.times_estimated);
        let sizes = |[x, y, z]: [u32; 3]| format!("{x}, {y}, {z}");
        match shape {
            Activity::Kernel(kernel) => event
                .text("grid", &*sizes(kernel.grid))
                .text("block", &*sizes(kernel.block))
                .number("registers_per_thread", u64::from(kernel.registers_per_thread))
                .number(
                    "shared_bytes",
                    u64::from(kernel.static_shared_bytes) + u64::from(kernel.dynamic_shared_bytes),
                ),
            Activity::Memcpy(copy) => event
                .number("bytes", copy.bytes)
                .text("source", &*copy.source.to_string())
                .text("destination", &*copy.destination.to_string()),
            Activity::Memset(memset) => {
                event.number("bytes", memset.bytes).text("memory", &*memset.memory.to_string())
            }
            _ => event,
        }
    }

    fn add_operation(
        &mut self,
        outline: &Outline,
        common: &mut Common,
        row: &OperationRow,
    ) -> io::Result<()> {
        let operation = &row.operation;
        let event = if row.span.is_some() {
            let likeness = common
                .operations
                .entry(row.shape)
                .or_insert_with(|| self.describe_operation(outline, row).likeness());
            self.packets.event_like(likeness)
        } else {
            self.describe_operation(outline, row)
        };
        event
            .detail(common.id, Some(Value::Unsigned(row.id)))
            .detail(common.correlation, Some(Value::Unsigned(operation.correlation.0.into())))
            .detail(common.step, row.step().map(Value::Unsigned))
            .detail(common.queue_ns, row.queue_ns.map(Value::Unsigned));
        if let Some((_, call)) = row.drawn_call() {
            event.flow(flow_id(row), !seems_earlier(row, call));
        }
        match row.span {
            Some(span) => {
                self.slice(outline, Track::Stream(operation.device, operation.stream), span)
            }
            None => self.instant(
                outline,
                Track::Unfinished(operation.device, operation.stream),
                row.as_mark(&outline.info).0,
            ),
        }
    }

    fn describe_marked(
        &mut self,
        category: &str,
        Marked { range, host, .. }: &Marked,
        step: Option<u64>,
    ) -> &mut Packets<W> {
        let payload = range.payload.and_then(|payload| match payload {
            // CUPTI reports this for a range that has none.
            Payload::Unsigned(0) => None,
            Payload::Unsigned(value) => Some(Value::Unsigned(value)),
            Payload::Signed(value) => Some(Value::Signed(value)),
            Payload::Float(value) => Some(Value::Float(value)),
        });
        self.packets
            .event(category, &host.readable_name())
            .text("domain", host.domain.as_ref().map(Name::to_text).as_deref())
            .value("payload", payload)
            .number("step", step)
            .flag("never_closed", !host.is_closed)
    }

    fn add_range(&mut self, outline: &Outline, row: &RangeRow) -> io::Result<()> {
        let (marked, launched) = (&row.range.marked, &row.range.launched);
        self.describe_marked("range", marked, row.step.map(|step| step.number))
            .number("operations", launched.operations)
            .number("device_ns", row.is_work_known.then_some(launched.device_ns));
        self.slice(outline, Track::Ranges(marked.host.thread), marked.host.span)
    }

    fn add_projections(&mut self, outline: &Outline, ranges: &[RangeRow]) -> io::Result<()> {
        let in_streams = |row: &'_ RangeRow| row.range.launched.spans.clone();
        let mut all: Vec<_> = ranges
            .iter()
            .flat_map(|row| in_streams(row).into_iter().map(move |it| (row, it)))
            .collect();
        all.sort_by_key(|&(_, (_, span))| (span.start_ns, Reverse(span.end_ns)));
        for (row, ((device, stream), span)) in all {
            let marked = &row.range.marked;
            self.describe_marked("device_range", marked, row.step.map(|step| step.number))
                .flag("incomplete", !row.is_work_known);
            self.slice(outline, Track::Projected(device, stream, marked.host.thread), span)?;
        }
        Ok(())
    }

    fn add_overhead(&mut self, outline: &Outline, rows: &Rows) -> io::Result<()> {
        let all = rows.details.iter().filter_map(|row| match &row.record.activity {
            Activity::Overhead(overhead) => {
                Some((Span::between(overhead.start_ns, overhead.end_ns)?, overhead))
            }
            _ => None,
        });
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|&(span, _)| span);
        for (span, overhead) in all {
            let thread = overhead.thread.map(|thread| thread.0.into());
            self.packets.event("overhead", &overhead.cause.to_string()).number("thread", thread);
            self.slice(outline, Track::Overhead, span)?;
        }
        Ok(())
    }

    fn add_notice(&mut self, outline: &Outline, notice: &Notice) -> io::Result<()> {
        let event = self.packets.event(notice.topic.name(), &notice.name);
        for (name, value) in &notice.details {
            let number = || value.as_i64().map(Value::Signed).or(value.as_f64().map(Value::Float));
            event
                .text(name, value.as_str())
                .value(name, value.as_bool().map(Value::Bool).or_else(number));
        }
        self.slice(outline, Track::Notices(notice.topic), notice.span)
    }
}

fn flow_id(row: &OperationRow) -> u64 {
    row.id + 1
}

/// A device's times are only mapped onto the host's clock.
fn seems_earlier(row: &OperationRow, call: Span) -> bool {
    row.span.is_some_and(|span| span.start_ns < call.start_ns)
}
