//! The tables that have one row for each record. Each function defines one table's columns, in order.

use super::appender::Appender;
use super::{FromRows, Target};
use crate::source::{CallRow, DetailRow, NvtxEvent, OperationRow, RangeRow, Rows, SiteRef};
use crate::telemetry::TELEMETRY;
use cuwake_analysis::{Class, Location, Payload, Span};
use cuwake_format::{Activity, Name, Timestamp, duration_ns};

pub(super) const TABLES: &[(&str, FromRows)] = &[
    ("kernels", kernels),
    ("memcpys", memcpys),
    ("memsets", memsets),
    ("graphs", graphs),
    ("calls", calls),
    ("ranges", ranges),
    ("marks", marks),
    ("timers", timers),
    ("collectives", collectives),
    ("events", events),
    ("syncs", syncs),
    ("allocations", allocations),
    ("overheads", overheads),
    ("telemetry", telemetry),
    ("stacks", stacks),
    ("frames", frames),
];

/// Selects the rows whose `$record` is of one kind, and pairs each with that record.
macro_rules! of_kind {
    ($kind:ident, $rows:expr, $record:expr) => {
        Vec::from_iter($rows.iter().filter_map(|row| match $record(row) {
            Activity::$kind(record) => Some((row, record)),
            _ => None,
        }))
    };
}

/// Returns the fields that an operation shares with others like it.
fn shape<'a>(row: &OperationRow<'a>) -> &'a Activity {
    row.shape.record
}

fn text(name: &Option<Name>) -> Option<&[u8]> {
    name.as_ref().map(Name::as_bytes)
}

fn number_of(site: Option<SiteRef>) -> Option<u64> {
    site.map(|it| it.number as u64)
}

fn add_times<'a, Row>(
    table: &mut Appender<'a, Row>,
    times: impl Fn(&Row) -> [Timestamp; 2] + Copy + 'a,
) {
    table.integer("start_ns", move |row| times(row)[0]);
    table.integer("end_ns", move |row| times(row)[1]);
    table.integer("duration_ns", move |row| duration_ns(times(row)[0], times(row)[1]));
}

fn add_innermost_range<'a, Row>(
    table: &mut Appender<'a, Row>,
    call: impl Fn(&'a Row) -> Option<&'a CallRow<'a>> + Copy + 'a,
) {
    let range = move |row| call(row)?.range;
    table.integer("range_id", move |row| range(row).map(|it| it.range.id));
    table.name("range_name", move |row| text(&range(row)?.host.name));
}

fn operations<'a, Kind>(
    target: Target<'a>,
    rows: &'a [(&'a OperationRow<'a>, Kind)],
) -> Appender<'a, (&'a OperationRow<'a>, Kind)> {
    let mut table = target.add(rows, |(row, _)| (row.shape.window, row.step()));
    table.integer("id", |(row, _)| row.id);
    add_times(&mut table, |(row, _)| [row.start_ns, row.end_ns]);
    table.integer("device", |(row, _)| row.shape.device);
    table.integer("context", |(row, _)| row.shape.context);
    table.integer("stream", |(row, _)| row.shape.stream);
    table.integer("graph", |(row, _)| row.shape.graph);
    table.integer("correlation", |(row, _)| row.correlation);
    table.integer("thread", |(row, _)| row.call.map(|call| call.caller.thread));
    table.integer("queue_ns", |(row, _)| row.queue_ns);
    add_innermost_range(&mut table, |(row, _)| row.call);
    table.flag("times_estimated", |(row, _)| row.shape.times_estimated);
    table.flag("unfinished", |(row, _)| row.shape.provisional);
    table
}

fn kernels(target: Target, rows: &Rows) {
    let rows = of_kind!(Kernel, rows.operations, shape);
    let mut table = operations(target, &rows);
    table.integer("graph_node", |(row, _)| row.graph_node);
    table.name("name", |(row, it)| {
        it.name.as_ref().map(|_| row.shape.named_type.readable_name.as_bytes())
    });
    table.name("mangled_name", |(_, it)| text(&it.name));
    table.flag("communication", |(row, _)| row.shape.named_type.class == Class::Communication);
    for (axis, name) in ["grid_x", "grid_y", "grid_z"].into_iter().enumerate() {
        table.integer(name, move |(_, it)| it.grid[axis]);
    }
    for (axis, name) in ["block_x", "block_y", "block_z"].into_iter().enumerate() {
        table.integer(name, move |(_, it)| it.block[axis]);
    }
    table.integer("registers_per_thread", |(_, it)| it.registers_per_thread);
    table.integer("static_shared_bytes", |(_, it)| it.static_shared_bytes);
    table.integer("dynamic_shared_bytes", |(_, it)| it.dynamic_shared_bytes);
    for (axis, name) in ["cluster_x", "cluster_y", "cluster_z"].into_iter().enumerate() {
        table.integer(name, move |(_, it)| it.cluster.map(|cluster| cluster[axis]));
    }
    table.integer("stack", |(row, _)| number_of(row.site));
}

fn memcpys(target: Target, rows: &Rows) {
    let rows = of_kind!(Memcpy, rows.operations, shape);
    let mut table = operations(target, &rows);
    table.integer("graph_node", |(row, _)| row.graph_node);
    table.integer("bytes", |(_, it)| it.bytes);
    table.code("direction", |(_, it)| it.direction);
    table.code("source", |(_, it)| it.source);
    table.code("destination", |(_, it)| it.destination);
    table.flag("async_call", |(_, it)| it.async_call);
    table.integer("source_device", |(_, it)| it.source_device);
    table.integer("destination_device", |(_, it)| it.destination_device);
    table.integer("copies", |(_, it)| it.copies.0.get());
    table.integer("stack", |(row, _)| number_of(row.site));
}

fn memsets(target: Target, rows: &Rows) {
    let rows = of_kind!(Memset, rows.operations, shape);
    let mut table = operations(target, &rows);
    table.integer("graph_node", |(row, _)| row.graph_node);
    table.integer("bytes", |(_, it)| it.bytes);
    table.integer("value", |(_, it)| it.value);
    table.code("memory", |(_, it)| it.memory);
    table.flag("async_call", |(_, it)| it.async_call);
    table.integer("stack", |(row, _)| number_of(row.site));
}

fn graphs(target: Target, rows: &Rows) {
    let rows = of_kind!(Replay, rows.operations, shape);
    operations(target, &rows).integer("stack", |(row, _)| number_of(row.site));
}

fn calls(target: Target, rows: &Rows) {
    let mut table = target.add(&rows.calls, |row| (row.caller.window, row.step));
    add_times(&mut table, |row| [row.call.start_ns, row.call.end_ns].map(|it| it.try_into().ok()));
    table.integer("thread", |row| row.caller.thread);
    table.integer("correlation", |row| row.correlation());
    table.name("name", |row| row.caller.name.as_ref().map(|_| row.readable_name.as_bytes()));
    table.code("api", |row| row.caller.api);
    table.integer("return_code", |row| row.caller.return_code);
    table.flag("nested", |row| row.caller.is_nested);
    add_innermost_range(&mut table, |row| Some(row));
    table.integer("stack", |row| number_of(row.site));
}

fn add_attributes<'a, Row>(
    table: &mut Appender<'a, Row>,
    nvtx: impl Fn(&'a Row) -> &'a NvtxEvent + Copy + 'a,
) {
    let range = move |row| &nvtx(row).range;
    table.integer("id", move |row| range(row).id);
    table.integer("thread", move |row| range(row).thread);
    table.name("name", move |row| text(&range(row).name));
    table.name("domain", move |row| text(&range(row).domain));
    table.integer("category", move |row| range(row).category);
    table.integer("color", move |row| range(row).color);
    table.integer("payload_integer", move |row| match range(row).payload? {
        Payload::Unsigned(value) => Some(value.cast_signed()),
        Payload::Signed(value) => Some(value),
        Payload::Float(_) => None,
    });
    table.float("payload_float", move |row| {
        if let Payload::Float(value) = range(row).payload? { Some(value) } else { None }
    });
}

fn ranges(target: Target, rows: &Rows) {
    let mut table =
        target.add(&rows.ranges, |row| (row.range.nvtx.range.window, row.step.map(|it| it.number)));
    add_times(&mut table, |row| [row.range.nvtx.range.start_ns, row.range.nvtx.range.end_ns]);
    add_attributes(&mut table, |row| &row.range.nvtx);
    table.integer("end_thread", |row| row.range.nvtx.range.end_thread);
    table.integer("parent_id", |row| row.range.parent);
    table.integer("operations", |row| row.range.launched.operations);
    table.integer("device_ns", |row| row.is_work_known.then_some(row.range.launched.device_ns));
    let on_device = |row: &RangeRow| {
        row.range.launched.spans.values().copied().reduce(Span::hull).filter(|_| row.is_work_known)
    };
    table.integer("device_start_ns", move |row| on_device(row).map(|span| span.start_ns));
    table.integer("device_end_ns", move |row| on_device(row).map(|span| span.end_ns));
}

fn marks(target: Target, rows: &Rows) {
    let mut table = target.add(&rows.marks, |row| (row.mark.range.window, row.step));
    table.integer("time_ns", |row| row.mark.range.start_ns);
    add_attributes(&mut table, |row| row.mark);
}

fn details<'a, Kind>(
    target: Target<'a>,
    rows: &'a [(&'a DetailRow<'a>, Kind)],
) -> Appender<'a, (&'a DetailRow<'a>, Kind)> {
    target.add(rows, |(row, _)| (row.record.window, row.step))
}

fn timers(target: Target, rows: &Rows) {
    let rows = of_kind!(Timer, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    table.integer("time_ns", |(_, it)| it.time_ns);
    table.integer("thread", |(_, it)| it.thread);
    table.name("name", |(_, it)| text(&it.name));
    table.integer("elapsed_ns", |(_, it)| it.elapsed_ns);
    table.name("delay_name", |(_, it)| text(&it.delay_name));
    table.integer("delay_min_ns", |(_, it)| it.delay_min_ns);
    table.integer("delay_max_ns", |(_, it)| it.delay_max_ns);
}

fn collectives(target: Target, rows: &Rows) {
    let rows = of_kind!(Collective, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    table.integer("time_ns", |(_, it)| it.time_ns);
    table.integer("thread", |(_, it)| it.thread);
    table.code("communicator", |(_, it)| it.communicator);
    table.integer("sequence", |(_, it)| it.sequence);
    table.code("function", |(_, it)| it.function);
    table.integer("bytes", |(_, it)| it.bytes);
}

fn events(target: Target, rows: &Rows) {
    let rows = of_kind!(Event, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    table.integer("time_ns", |(_, it)| it.time_ns);
    table.integer("correlation", |(_, it)| it.correlation);
    table.integer("device", |(_, it)| it.device);
    table.integer("context", |(_, it)| it.context);
    table.integer("stream", |(_, it)| it.stream);
    table.integer("event", |(_, it)| it.event);
    table.integer("recording", |(_, it)| it.recording);
}

fn syncs(target: Target, rows: &Rows) {
    let rows = of_kind!(Synchronization, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    add_times(&mut table, |(_, it)| [it.start_ns, it.end_ns]);
    table.integer("correlation", |(_, it)| it.correlation);
    table.code("wait", |(_, it)| it.wait);
    table.integer("context", |(_, it)| it.context);
    table.integer("stream", |(_, it)| it.stream);
    table.integer("event", |(_, it)| it.event);
    table.integer("recording", |(_, it)| it.recording);
    table.integer("return_code", |(_, it)| it.return_code);
}

fn allocations(target: Target, rows: &Rows) {
    let rows = of_kind!(Allocation, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    table.integer("time_ns", |(_, it)| it.time_ns);
    table.integer("correlation", |(_, it)| it.correlation);
    table.integer("device", |(_, it)| it.device);
    table.integer("context", |(_, it)| it.context);
    table.integer("stream", |(_, it)| it.stream);
    table.code("action", |(_, it)| it.action);
    table.code("memory", |(_, it)| it.memory);
    table.integer("address", |(_, it)| it.address);
    table.integer("bytes", |(_, it)| it.bytes);
    table.name("name", |(_, it)| text(&it.name));
}

fn telemetry(target: Target, rows: &Rows) {
    let rows = of_kind!(Telemetry, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    table.integer("time_ns", |(_, it)| it.time_ns);
    table.integer("device", |(_, it)| it.device);
    for (column, _, value) in TELEMETRY {
        table.integer(column, move |(_, it)| value(it));
    }
}

fn overheads(target: Target, rows: &Rows) {
    let rows = of_kind!(Overhead, rows.details, DetailRow::activity);
    let mut table = details(target, &rows);
    add_times(&mut table, |(_, it)| [it.start_ns, it.end_ns]);
    table.integer("correlation", |(_, it)| it.correlation);
    table.code("cause", |(_, it)| it.cause);
    table.integer("thread", |(_, it)| it.thread);
}

fn stacks(target: Target, rows: &Rows) {
    let mut table = target.add(&rows.new_sites, |_| (None, None));
    table.integer("stack", |&it| number_of(Some(it)));
    table.text("file", |it| it.site.location.as_ref()?.file.as_ref());
    table.integer("line", |it| it.site.location.as_ref().and_then(|it| it.line));
    table.text("function", |it| it.site.location.as_ref()?.function.as_ref());
    table.flag("inferred", |it| it.site.location.as_ref().is_some_and(|it| it.inferred));
    table.text("operator", |it| it.site.operator.as_ref());
}

fn frames(target: Target, rows: &Rows) {
    let frames = rows.new_sites.iter().flat_map(|&it| {
        it.site.stack.frames().iter().zip(0u32..).map(move |(frame, depth)| (it, depth, frame))
    });
    let (rows, mut functions) = (Vec::from_iter(frames), foldhash::HashMap::default());
    rows.iter().for_each(|row| {
        _ = functions.entry(row.2).or_insert_with(|| Location::of_frame(row.2).function)
    });
    let mut table = target.add(&rows, |_| (None, None));
    table.integer("stack", |row| number_of(Some(row.0)));
    table.integer("depth", |row| row.1);
    table.code("kind", |row| row.2.kind);
    table.name("file", |row| text(&row.2.file));
    table.integer("line", |row| row.2.line);
    table.name("function", |row| functions[row.2].as_ref().map(String::as_bytes));
    table.name("module", |row| text(&row.2.module));
    table.flag("inferred", |row| (row.1 as usize) < row.0.site.inferred_frames);
}
