//! Writes Chrome trace JSON with the names that torch.profiler's Kineto uses. `docs/export.md` lists the differences.

mod stack_frames;

use crate::metadata_events::{self, Category};
use crate::source::{
    self, CallRow, Error, IndexedLog, LogSummary, NvtxEvent, OperationRow, OperationShape,
    OperationType, PROFILER_STEP, RangeRow, Request, Rows, Source, Step, Written,
};
use cuwake_analysis::{Placement, Span, names};
use cuwake_format::{Activity, Api, DeviceId, Direction, Memory, Object, StreamId, ThreadId};
use serde_json::{Value, json};
use stack_frames::StackFrames;
use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io::{self, Write};

/// The pseudo-process in which Kineto puts events that belong to no thread or device.
const SPANS: &str = "\"Spans\"";

/// Writes Chrome trace JSON as torch.profiler does. Its times count from the last whole second before the origin.
pub fn write_kineto(
    log: IndexedLog,
    out: impl Write,
    rank: u32,
    request: Request,
) -> Result<Written, Error> {
    source::export(log, request, |source| Writer::begin(out, source, rank))
}

struct Writer<W> {
    out: W,
    pid: u32,
    base_ns: u64,
    placement: Option<Placement>,
    /// Caches each operation's name as a JSON string, indexed by its `type_index`.
    type_names: Vec<Option<String>>,
    stack_frames: StackFrames,
    threads: BTreeSet<ThreadId>,
    streams: BTreeSet<(DeviceId, StreamId)>,
}

/// Nanoseconds, written as microseconds without rounding.
struct Micros(i128);

impl Display for Micros {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs() as u64);
        write!(formatter, "{sign}{}.{:03}", size / 1000, size % 1000)
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

impl<W: Write> Writer<W> {
    fn begin(mut out: W, source: &Source, rank: u32) -> io::Result<Self> {
        let Source { summary, warnings, origin_ns, .. } = *source;
        let (process, base_ns) = (&summary.process, origin_ns - origin_ns % 1_000_000_000);
        let devices = summary.info.devices.iter().map(|device| {
            json!({
                "id": device.device,
                "name": device.name,
                "totalGlobalMem": device.memory_bytes,
                "computeMajor": device.compute_capability[0],
                "computeMinor": device.compute_capability[1],
                "numSms": device.multiprocessors,
            })
        });
        // HolisticTraceAnalysis looks for the first `"rank": `, with its space.
        let world_size =
            process.world_size.map(|size| format!(", \"world_size\": {size}")).unwrap_or_default();
        writeln!(
            out,
            "{{\"schemaVersion\": 1,\n\"distributedInfo\": {{\"rank\": {rank}{world_size}}},"
        )?;
        for (name, value) in [
            ("deviceProperties", devices.collect()),
            ("cupti_version", json!(process.cupti_version)),
            ("cuda_driver_version", json!(process.driver_cuda_version)),
            ("host_name", json!(process.host)),
            ("cuwake", json!({"process": summary.process_name(), "warnings": warnings})),
            ("displayTimeUnit", json!("ms")),
            ("baseTimeNanoseconds", json!(base_ns)),
        ] {
            writeln!(out, "\"{name}\": {value},")?;
        }
        let name = json!({"ph": "M", "name": "process_name", "pid": process.pid, "tid": 0, "args": {"name": summary.process_label()}});
        write!(out, "\"traceEvents\": [\n{name}")?;
        Ok(Self {
            out,
            pid: process.pid,
            base_ns,
            placement: source.placement.clone(),
            type_names: Vec::new(),
            stack_frames: StackFrames::default(),
            threads: BTreeSet::new(),
            streams: BTreeSet::new(),
        })
    }

    fn at(&self, time_ns: u64) -> Micros {
        let placed_ns = self.placement.as_ref().map_or(time_ns, |it| it.place(time_ns));
        Micros(i128::from(placed_ns) - i128::from(self.base_ns))
    }

    /// Writes an event up to the inside of its `args`. The name must already be a JSON string.
    fn begin_event(
        &mut self,
        category: &str,
        name: &str,
        (pid, tid): (impl Display, impl Display),
        when: When,
    ) -> io::Result<()> {
        write!(
            self.out,
            ",\n{{\"cat\": \"{category}\", \"name\": {name}, \"pid\": {pid}, \"tid\": {tid}, "
        )?;
        match when {
            When::During(span) => {
                let start = self.at(span.start_ns);
                let length = Micros((self.at(span.end_ns).0 - start.0).max(0));
                write!(self.out, "\"ph\": \"X\", \"ts\": {start}, \"dur\": {length}, \"args\": {{")
            }
            When::At(time_ns) => write!(
                self.out,
                "\"ph\": \"i\", \"s\": \"t\", \"ts\": {}, \"args\": {{",
                self.at(time_ns)
            ),
        }
    }

    fn end_event(&mut self, args: fmt::Arguments) -> io::Result<()> {
        write!(self.out, "{args}}}}}")
    }

    fn add_flow(
        &mut self,
        phase: &str,
        id: u32,
        (pid, tid): (u32, u32),
        time_ns: u64,
    ) -> io::Result<()> {
        let time = self.at(time_ns);
        write!(
            self.out,
            ",\n{{\"cat\": \"ac2g\", \"name\": \"ac2g\", {phase}, \"id\": {id}, \"pid\": {pid}, \"tid\": {tid}, \"ts\": {time}}}"
        )
    }

    fn thread_track(&mut self, thread: ThreadId) -> (u32, u32) {
        self.threads.insert(thread);
        (self.pid, thread.0)
    }

    fn add_call(&mut self, row: &CallRow) -> io::Result<()> {
        let Some(span) = row.span() else { return Ok(()) };
        let category = if row.caller.api == Api::RUNTIME { "cuda_runtime" } else { "cuda_driver" };
        let name = row
            .readable_name
            .trim_start_matches('_')
            .trim_end_matches("_ptsz")
            .trim_end_matches("_ptds");
        let (track, id) = (self.thread_track(row.caller.thread), row.correlation());
        self.begin_event(category, &quoted(name), track, When::During(span))?;
        // Analysis tools join on `correlation`, and would count an operation once for each call that has it.
        let key = if row.caller.is_nested { "inside correlation" } else { "correlation" };
        let (code, ending) = (row.caller.return_code, self.stack_frames.ending(row.site));
        write!(self.out, "\"{key}\": {id}, \"return code\": {code}{ending}")?;
        if row.operations.is_empty() {
            Ok(())
        } else {
            self.add_flow("\"ph\": \"s\"", id, track, span.start_ns)
        }
    }

    fn add_operation(&mut self, summary: &LogSummary, row: &OperationRow) -> io::Result<()> {
        let OperationShape {
            device,
            context,
            stream,
            graph,
            times_estimated,
            record,
            named_type,
            type_index,
            ..
        } = *row.shape;
        let (track, correlation) = ((device.0, stream.0), row.correlation);
        self.streams.insert((device, stream));
        self.type_names.resize(self.type_names.len().max(type_index + 1), None);
        let name = self.type_names[type_index]
            .take()
            .unwrap_or_else(|| quoted(&name_of(&named_type.kind)));
        let category = match *record {
            // Analysis tools have no category for a whole graph, so a replay counts as a kernel.
            Activity::Kernel(_) | Activity::Replay(_) => "kernel",
            Activity::Memcpy(_) => "gpu_memcpy",
            _ => "gpu_memset",
        };
        let (marked_ns, state) = row.as_mark(&summary.info);
        let (category, when) =
            row.span().map_or((state, When::At(marked_ns)), |span| (category, When::During(span)));
        self.begin_event(category, &name, track, when)?;
        self.type_names[type_index] = Some(name);

        let out = &mut self.out;
        write!(
            out,
            "\"device\": {device}, \"context\": {context}, \"stream\": {stream}, \"correlation\": {correlation}, "
        )?;
        match *record {
            Activity::Kernel(ref kernel) => {
                let shared =
                    u64::from(kernel.static_shared_bytes) + u64::from(kernel.dynamic_shared_bytes);
                write!(
                    out,
                    "\"registers per thread\": {}, \"shared memory\": {shared}, ",
                    kernel.registers_per_thread
                )?;
                write!(out, "\"grid\": {:?}, \"block\": {:?}, ", kernel.grid, kernel.block)?;
                kernel
                    .cluster
                    .map_or(Ok(()), |cluster| write!(out, "\"cluster\": {cluster:?}, "))?;
            }
            Activity::Memcpy(cuwake_format::Memcpy { bytes, .. })
            | Activity::Memset(cuwake_format::Memset { bytes, .. }) => {
                let length_ns = row.span().map(Span::length_ns).filter(|&length_ns| length_ns > 0);
                let rate = length_ns.map_or(0.0, |length_ns| bytes as f64 / length_ns as f64);
                write!(out, "\"bytes\": {bytes}, \"memory bandwidth (GB/s)\": {rate:?}, ")?;
                if let copies @ 2.. = record.count() {
                    write!(out, "\"copies\": {copies}, ")?;
                }
            }
            _ => {}
        }
        graph.map_or(Ok(()), |graph| write!(out, "\"graph id\": {graph}, "))?;
        if times_estimated {
            write!(out, "\"times estimated\": true, ")?;
        }
        write!(out, "\"cuwake id\": {}{}", row.id, self.stack_frames.ending(row.site))?;
        match row.span().filter(|_| row.drawn_call().is_some()) {
            Some(span) => {
                self.add_flow("\"ph\": \"f\", \"bp\": \"e\"", correlation.0, track, span.start_ns)
            }
            None => Ok(()),
        }
    }

    fn add_range(&mut self, row: &RangeRow) -> io::Result<()> {
        let NvtxEvent { host, .. } = &*row.range.nvtx;
        let mut name = host.readable_name();
        if name.starts_with(PROFILER_STEP) {
            let is_step = |step: Step| {
                step.source.is_range()
                    && (step.thread, step.span.start_ns) == (host.thread, host.span.start_ns)
            };
            if row.step.is_some_and(is_step) {
                return Ok(());
            }
            // Analysis tools would mistake this range for a step.
            name = name.replacen(PROFILER_STEP, "Profiler step", 1);
        }
        let (name, track) = (quoted(&name), self.thread_track(host.thread));
        self.begin_event("user_annotation", &name, track, When::During(host.span))?;
        self.end_event(format_args!(
            "{}",
            if host.is_closed { "" } else { "\"never closed\": true" }
        ))?;
        for (&(device, stream), &span) in &row.range.launched.spans {
            self.begin_event("gpu_user_annotation", &name, (device, stream), When::During(span))?;
            self.end_event(format_args!(
                "{}",
                if row.is_work_known { "" } else { "\"incomplete\": true" }
            ))?;
        }
        Ok(())
    }

    fn add_name_event(&mut self, what: &str, (pid, tid): (u32, u32), name: &str) -> io::Result<()> {
        write!(
            self.out,
            ",\n{}",
            json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}})
        )
    }

    fn add_name_events(&mut self, summary: &LogSummary) -> io::Result<()> {
        for thread in std::mem::take(&mut self.threads) {
            let name = summary
                .name_of(Object::THREAD, thread.0)
                .map(|name| format!(" ({name})"))
                .unwrap_or_default();
            self.add_name_event(
                "thread_name",
                (self.pid, thread.0),
                &format!("thread {thread}{name}"),
            )?;
        }
        let streams = std::mem::take(&mut self.streams);
        for device in BTreeSet::from_iter(streams.iter().map(|&(device, _)| device)) {
            self.add_name_event("process_name", (device.0, 0), &format!("GPU {device}"))?;
        }
        streams.into_iter().try_for_each(|(device, stream)| {
            self.add_name_event("thread_name", (device.0, stream.0), &summary.stream_label(stream))
        })
    }
}

enum When {
    During(Span),
    At(u64),
}

impl<W: Write> source::Writer for Writer<W> {
    fn add(&mut self, source: &Source, rows: &Rows) -> io::Result<()> {
        rows.calls.iter().try_for_each(|row| self.add_call(row))?;
        rows.operations.iter().try_for_each(|row| self.add_operation(source.summary, row))?;
        rows.ranges.iter().try_for_each(|row| self.add_range(row))?;
        for NvtxEvent { host, .. } in rows.marks.iter().map(|row| row.mark) {
            let track = self.thread_track(host.thread);
            self.begin_event(
                "cpu_instant_event",
                &quoted(&host.readable_name()),
                track,
                When::At(host.span.start_ns),
            )?;
            self.end_event(format_args!(""))?;
        }
        Ok(())
    }

    fn finish(mut self, source: &Source, extent: Option<Span>) -> io::Result<()> {
        for step in source.steps() {
            let (name, track) = (
                quoted(&format!("{PROFILER_STEP}#{}", step.number)),
                self.thread_track(step.thread),
            );
            self.begin_event("user_annotation", &name, track, When::During(step.span))?;
            self.end_event(format_args!(
                "{}",
                if step.is_partial { "\"partial\": true" } else { "" }
            ))?;
        }
        for event in metadata_events::collect(source, extent) {
            let when = if event.category == Category::Warning {
                When::At(event.span.start_ns)
            } else {
                When::During(event.span)
            };
            // Analysis tools ignore the category `Trace`.
            self.begin_event(
                "Trace",
                &quoted(&event.name),
                (SPANS, quoted(event.category.name())),
                when,
            )?;
            self.end_event(format_args!("\"cuwake\": {}", Value::Object(event.args)))?;
        }
        self.add_name_events(source.summary)?;
        let frames =
            self.stack_frames.to_json().map(|frames| format!(",\n\"stackFrames\": {frames}"));
        writeln!(self.out, "\n]{}}}", frames.unwrap_or_default())
    }
}

fn name_of(kind: &OperationType) -> String {
    let memory = |memory: Memory| match memory {
        Memory::PAGEABLE => "Pageable",
        Memory::PINNED => "Pinned",
        Memory::DEVICE => "Device",
        Memory::ARRAY => "Array",
        Memory::MANAGED => "Managed",
        Memory::DEVICE_STATIC => "Device Static",
        Memory::MANAGED_STATIC => "Managed Static",
        _ => "Unknown",
    };
    match *kind {
        OperationType::Kernel(ref name) => {
            name.as_ref().map_or(names::UNNAMED.into(), names::signature)
        }
        OperationType::Graph(graph) => names::of_graph(graph),
        OperationType::Memset(target) => format!("Memset ({})", memory(target)),
        OperationType::Copy { direction, source, destination } => {
            let direction = match direction {
                Direction::HOST_TO_DEVICE => "HtoD",
                Direction::DEVICE_TO_HOST => "DtoH",
                Direction::HOST_TO_ARRAY => "HtoA",
                Direction::ARRAY_TO_HOST => "AtoH",
                Direction::ARRAY_TO_ARRAY => "AtoA",
                Direction::ARRAY_TO_DEVICE => "AtoD",
                Direction::DEVICE_TO_ARRAY => "DtoA",
                Direction::DEVICE_TO_DEVICE => "DtoD",
                Direction::HOST_TO_HOST => "HtoH",
                Direction::PEER_TO_PEER => "PtoP",
                _ => "Unknown",
            };
            format!("Memcpy {direction} ({} -> {})", memory(source), memory(destination))
        }
    }
}
