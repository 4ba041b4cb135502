//! Writes Perfetto's protobuf trace format. `docs/export.md` lists the tracks and categories.

mod lanes;
mod proto;
mod sequence;
mod tracks;
mod wire;

use crate::metadata_events::{self, MetadataEvent};
use crate::source::{
    self, CallRow, Error, IndexedLog, LogSummary, NvtxEvent, OperationRow, OperationShape,
    RangeRow, Request, Rows, SiteRef, Source, Writer, Written,
};
use crate::telemetry::TELEMETRY;
use cuwake_analysis::{Payload, Span};
use cuwake_format::{Activity, Allocation, DeviceId, Memory, MemoryAction, Name};
use foldhash::{HashMap, HashSet};
use sequence::{Event, Flow, Sequence, Template, Value};
use std::cmp::Reverse;
use std::io::{self, Write};
use tracks::{Track, TrackIndex, Tracks};

/// A process whose pid is already taken gets a substitute from here on. Linux has no pid this high.
const FIRST_SPARE_PID: i32 = 10_000_000;

/// A trace in Perfetto's protobuf format, to which one process is added after another.
pub struct PerfettoTrace<W> {
    out: W,
    pids: HashSet<i32>,
}

impl<W: Write> PerfettoTrace<W> {
    pub fn new(out: W) -> Self {
        Self { out, pids: HashSet::default() }
    }

    /// Returns the output, which is a complete trace after each process that was added.
    pub fn into_inner(self) -> W {
        self.out
    }

    pub fn add(&mut self, log: IndexedLog, request: Request) -> Result<Written, Error> {
        source::export(log, request, |source| self.begin_process(source.summary))
    }

    fn begin_process(&mut self, summary: &LogSummary) -> io::Result<Process<&mut W>> {
        let count = self.pids.len() as i32;
        let mut sequence = Sequence::new(&mut self.out, count.cast_unsigned() + 2);
        if count == 0 {
            sequence.add_clock_snapshot(summary.info.start_ns().map_or(0, u64::from));
            sequence.add_track(proto::TrackDescriptor {
                process_ordering: Some(proto::EXPLICIT_PROCESS_ORDER),
                ..Default::default()
            });
        }
        // Perfetto tells processes apart by their pid, which hosts and containers can share.
        let is_free = |pid: &i32| (1..FIRST_SPARE_PID).contains(pid) && !self.pids.contains(pid);
        let pid =
            summary.process.pid.try_into().ok().filter(is_free).unwrap_or(FIRST_SPARE_PID + count);
        self.pids.insert(pid);
        Ok(Process {
            tracks: Tracks::begin(&mut sequence, summary, pid),
            sequence,
            stacks: HashMap::default(),
            allocated_bytes: HashMap::default(),
        })
    }
}

struct Process<W> {
    sequence: Sequence<W>,
    tracks: Tracks,
    /// The text of each stack, by the number of its call site.
    stacks: HashMap<usize, String>,
    /// Counted from the start of what is exported.
    allocated_bytes: HashMap<DeviceId, i64>,
}

/// Caches the template and track of the calls or operations of one batch, by the number that alike rows share and
/// that of their call site.
#[derive(Default)]
struct TemplateCache(HashMap<(usize, Option<usize>), (Template, TrackIndex)>);

impl TemplateCache {
    #[inline]
    fn get(
        &mut self,
        number: usize,
        site: Option<SiteRef>,
        new: impl FnOnce() -> (Template, TrackIndex),
    ) -> &(Template, TrackIndex) {
        self.0.entry((number, site.map(|it| it.number))).or_insert_with(new)
    }
}

impl<W: Write> Writer for Process<W> {
    fn add(&mut self, source: &Source, rows: &Rows) -> io::Result<()> {
        self.sequence.reset_interning_if_full();
        self.add_calls(source, rows)?;
        self.add_operations(source, &rows.operations)?;
        rows.ranges.iter().try_for_each(|row| self.add_range(source, row))?;
        self.add_projections(source, &rows.ranges)?;
        for row in &rows.marks {
            self.begin_nvtx_template("mark", row.mark, row.step);
            let (mark, host) = (&self.sequence.end(), &row.mark.host);
            self.instant(source, mark.into(), Track::Marks(host.thread), host.span.start_ns)?;
        }
        self.add_counters(source, rows);
        self.add_overhead(source, rows)
    }

    fn finish(mut self, source: &Source, extent: Option<Span>) -> io::Result<()> {
        for step in source.steps() {
            let name = format!("step {}", step.number);
            self.sequence
                .event("step", &name)
                .number("step", step.number)
                .flag("partial", step.is_partial);
            self.slice(source, Track::Steps, step.span)?;
        }
        metadata_events::collect(source, extent)
            .iter()
            .try_for_each(|event| self.add_metadata_event(source, event))?;
        self.sequence.flush()
    }
}

impl<W: Write> Process<W> {
    /// Ends the template that is being built, and writes one slice with it.
    fn slice(&mut self, source: &Source, track: Track, span: Span) -> io::Result<()> {
        let (template, track) = (&self.sequence.end(), self.tracks.index(track));
        self.slice_of(source, template.into(), track, span)
    }

    #[inline]
    fn slice_of<const NUMBERS: usize>(
        &mut self,
        source: &Source,
        event: Event<NUMBERS>,
        track: TrackIndex,
        span: Span,
    ) -> io::Result<()> {
        let span = source.placed(span);
        let uuid = self.tracks.lane_for(&mut self.sequence, source.summary, track, span);
        self.sequence.add_event(event, uuid, (span.start_ns, Some(span.end_ns)))
    }

    /// Writes an instant event. The track must hold nothing but instants, so that one lane is enough.
    fn instant<const NUMBERS: usize>(
        &mut self,
        source: &Source,
        event: Event<NUMBERS>,
        track: Track,
        time_ns: u64,
    ) -> io::Result<()> {
        let track = self.tracks.index(track);
        let uuid = self.tracks.lane_for(&mut self.sequence, source.summary, track, Span::default());
        self.sequence.add_event(
            event,
            uuid,
            (source.placed(Span::new(time_ns, time_ns)).start_ns, None),
        )
    }

    fn add_calls(&mut self, source: &Source, rows: &Rows) -> io::Result<()> {
        let [correlation, step] = ["correlation", "step"].map(|name| self.sequence.arg_name(name));
        let (mut cache, mut flows) = (TemplateCache::default(), Vec::new());
        for row in &rows.calls {
            let Some(span) = row.span() else { continue };
            let (template, track) =
                cache.get(row.call.caller_index(), row.site, || self.call_template(row));
            let operations = rows.operations[row.operations.clone()].iter();
            flows.clear();
            flows.extend(
                operations
                    .map(|it| Flow { id: flow_id(it), ends_here: starts_before_call(it, span) }),
            );
            let numbers = [(correlation, Some(row.correlation().into())), (step, row.step)];
            self.slice_of(source, Event { template, numbers, flows: &flows }, *track, span)?;
        }
        Ok(())
    }

    #[cold]
    fn call_template(
        &mut self,
        CallRow { caller, readable_name, site, .. }: &CallRow,
    ) -> (Template, TrackIndex) {
        let return_code = Some(caller.return_code.into()).filter(|&code| code != 0);
        self.sequence.event("call", readable_name).number("return_code", return_code);
        let template = self.end_with_site(*site);
        (template, self.tracks.index(Track::Calls(caller.thread)))
    }

    #[cold]
    fn operation_template(
        &mut self,
        category: &str,
        name: &str,
        &OperationRow { shape, site, .. }: &OperationRow,
    ) -> Template {
        let event = self.sequence.event(category, name);
        event
            .number("graph", shape.graph.map(|graph| graph.0.into()))
            .flag("times_estimated", shape.times_estimated);
        let sizes = |[x, y, z]: [u32; 3]| format!("{x}, {y}, {z}");
        match shape.record {
            Activity::Kernel(kernel) => event
                .text("grid", &*sizes(kernel.grid))
                .text("block", &*sizes(kernel.block))
                .text("cluster", kernel.cluster.map(sizes).as_deref())
                .number("registers_per_thread", u64::from(kernel.registers_per_thread))
                .number(
                    "shared_bytes",
                    u64::from(kernel.static_shared_bytes) + u64::from(kernel.dynamic_shared_bytes),
                ),
            Activity::Memcpy(copy) => event
                .number("bytes", copy.bytes)
                .number("copies", Some(shape.record.count().into()).filter(|&copies| copies > 1))
                .text("source", &*copy.source.to_string())
                .text("destination", &*copy.destination.to_string()),
            Activity::Memset(memset) => {
                event.number("bytes", memset.bytes).text("memory", &*memset.memory.to_string())
            }
            _ => event,
        };
        self.end_with_site(site)
    }

    /// Ends the template. Its texts are interned, so a stack takes room only once.
    fn end_with_site(&mut self, site: Option<SiteRef>) -> Template {
        if let Some(SiteRef { site, number }) = site {
            let frames =
                || Vec::from_iter(site.summary().iter().rev().map(ToString::to_string)).join("\n");
            self.sequence
                .text("location", site.location.as_ref().map(ToString::to_string).as_deref())
                .flag("inferred", site.location.as_ref().is_some_and(|it| it.inferred))
                .text("operator", site.operator.as_deref())
                .text("stack", &**self.stacks.entry(number).or_insert_with(frames));
        }
        self.sequence.end()
    }

    fn add_operations(&mut self, source: &Source, rows: &[OperationRow]) -> io::Result<()> {
        let [id, correlation, step, queue_ns] =
            ["id", "correlation", "step", "queue_ns"].map(|name| self.sequence.arg_name(name));
        let (mut cache, mut rows) = (TemplateCache::default(), Vec::from_iter(rows));
        rows.sort_by_key(|row| row.span());
        for row in rows {
            let shape @ &OperationShape { device, stream, named_type, record, .. } = row.shape;
            let numbers = [
                (id, Some(row.id)),
                (correlation, Some(row.correlation.0.into())),
                (step, row.step()),
                (queue_ns, row.queue_ns),
            ];
            let flow = row.drawn_call().map(|(_, call)| Flow {
                id: flow_id(row),
                ends_here: !starts_before_call(row, call),
            });
            let flows = flow.as_slice();
            if let Some(span) = row.span() {
                let (template, track) = cache.get(shape.number, row.site, || {
                    let template =
                        self.operation_template(record.kind(), &named_type.readable_name, row);
                    (template, self.tracks.index(Track::Stream(device, stream)))
                });
                self.slice_of(source, Event { template, numbers, flows }, *track, span)?;
            } else {
                let (time_ns, state) = row.as_mark(&source.summary.info);
                let template = &self.operation_template(
                    state,
                    &format!("{state}: {}", named_type.readable_name),
                    row,
                );
                let track = Track::Unfinished(device, stream);
                self.instant(source, Event { template, numbers, flows }, track, time_ns)?;
            }
        }
        Ok(())
    }

    fn begin_nvtx_template(
        &mut self,
        category: &str,
        NvtxEvent { range, host, .. }: &NvtxEvent,
        step: Option<u64>,
    ) -> &mut Sequence<W> {
        let payload = range.payload.and_then(|payload| match payload {
            // CUPTI reports an unsigned 0 for a range that has no payload.
            Payload::Unsigned(0) => None,
            Payload::Unsigned(value) => Some(Value::Unsigned(value)),
            Payload::Signed(value) => Some(Value::Signed(value)),
            Payload::Float(value) => Some(Value::Float(value)),
        });
        self.sequence
            .event(category, &host.readable_name())
            .text("domain", host.domain.as_ref().map(Name::to_text).as_deref())
            .value("payload", payload)
            .number("step", step)
            .flag("never_closed", !host.is_closed)
    }

    fn add_range(&mut self, source: &Source, row: &RangeRow) -> io::Result<()> {
        let (nvtx, launched) = (&row.range.nvtx, &row.range.launched);
        self.begin_nvtx_template("range", nvtx, row.step.map(|step| step.number))
            .number("operations", launched.operations)
            .number("device_ns", row.is_work_known.then_some(launched.device_ns));
        self.slice(source, Track::Ranges(nvtx.host.thread), nvtx.host.span)
    }

    fn add_projections(&mut self, source: &Source, ranges: &[RangeRow]) -> io::Result<()> {
        let in_streams = |row: &'_ RangeRow| row.range.launched.spans.clone();
        let mut all: Vec<_> = ranges
            .iter()
            .flat_map(|row| in_streams(row).into_iter().map(move |it| (row, it)))
            .collect();
        all.sort_by_key(|&(_, (_, span))| (span.start_ns, Reverse(span.end_ns)));
        for (row, ((device, stream), span)) in all {
            let nvtx = &row.range.nvtx;
            self.begin_nvtx_template("device_range", nvtx, row.step.map(|step| step.number))
                .flag("incomplete", !row.is_work_known);
            self.slice(source, Track::Projected(device, stream, nvtx.host.thread), span)?;
        }
        Ok(())
    }

    fn add_counters(&mut self, source: &Source, rows: &Rows) {
        let mut records = Vec::from_iter(rows.details.iter().map(|row| &row.record.activity));
        records.retain(|it| matches!(it, Activity::Telemetry(_) | Activity::Allocation(_)));
        records.sort_by_key(|it| it.times());
        for record in records {
            let Some(time_ns) = record.times()[0].map(u64::from) else { continue };
            let mut add = |device, name, value| {
                let track = self.tracks.index(Track::Counter(device, name));
                let uuid = self.tracks.lane_for(
                    &mut self.sequence,
                    source.summary,
                    track,
                    Span::default(),
                );
                self.sequence.add_counter(
                    uuid,
                    source.placed(Span::new(time_ns, time_ns)).start_ns,
                    value,
                );
            };
            match *record {
                Activity::Telemetry(ref sample) => {
                    let known =
                        TELEMETRY.iter().filter_map(|(_, name, value)| name.zip(value(sample)));
                    known.for_each(|(name, value)| add(sample.device, name, value.into()));
                }
                Activity::Allocation(Allocation {
                    device: Some(device),
                    memory: Memory::DEVICE,
                    action,
                    bytes,
                    ..
                }) => {
                    let held = self.allocated_bytes.entry(device).or_default();
                    *held = match action {
                        MemoryAction::ALLOCATE => held.saturating_add_unsigned(bytes),
                        _ => held.saturating_sub_unsigned(bytes),
                    };
                    add(device, "allocated (bytes)", *held);
                }
                _ => {}
            }
        }
    }

    fn add_overhead(&mut self, source: &Source, rows: &Rows) -> io::Result<()> {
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
            self.sequence.event("overhead", &overhead.cause.to_string()).number("thread", thread);
            self.slice(source, Track::Overhead, span)?;
        }
        Ok(())
    }

    fn add_metadata_event(&mut self, source: &Source, event: &MetadataEvent) -> io::Result<()> {
        let template = self.sequence.event(event.category.name(), &event.name);
        for (name, value) in &event.args {
            let number = || value.as_i64().map(Value::Signed).or(value.as_f64().map(Value::Float));
            template
                .text(name, value.as_str())
                .value(name, value.as_bool().map(Value::Bool).or_else(number));
        }
        self.slice(source, Track::Metadata(event.category), event.span)
    }
}

fn flow_id(row: &OperationRow) -> u64 {
    row.id + 1
}

/// Device timestamps are converted to the host's clock with some error, so an operation can seem to precede its call.
fn starts_before_call(row: &OperationRow, call: Span) -> bool {
    row.span().is_some_and(|span| span.start_ns < call.start_ns)
}
