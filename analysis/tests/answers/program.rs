//! Writes the log of a made-up program. Times are microseconds since its start.

use cuwake_analysis::*;
use cuwake_format::{self as format, *};
use proptest::prelude::ProptestConfig;
use std::rc::Rc;
use tempfile::NamedTempFile;

pub const START_NS: u64 = 1_800_000_000_000_000_000;
pub const US: u64 = 1_000;
pub const LEGACY: u32 = 7;
pub const BLOCKING: [u32; 2] = [13, 14];
pub const NON_BLOCKING: [u32; 2] = [15, 16];
pub const UNKNOWN_TYPE: u32 = 17;

/// For a property test that opens many logs in each case. `PROPTEST_CASES` still scales it.
pub fn a_quarter_of_the_cases() -> ProptestConfig {
    ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(4))
}

pub fn at(microseconds: u64) -> Timestamp {
    (START_NS + microseconds * US).try_into().ok()
}

pub fn span([start, end]: [u64; 2]) -> Span {
    Span::new(START_NS + start * US, START_NS + end * US)
}

/// Device 1 has context 2, and streams whose ids are 100 higher.
pub fn place_of(stream: u32) -> (DeviceId, ContextId, StreamId) {
    (DeviceId(stream / 100), ContextId(stream / 100 + 1), StreamId(stream))
}

#[derive(Clone)]
pub struct Program {
    pub metadata: Vec<Metadata>,
    pub records: Vec<Activity>,
    pub ends_cleanly: bool,
    pub step_range: Option<&'static str>,
    /// Those of the next call.
    pub thread: u32,
    pub stack: Option<Stack>,
    pub now: u64,
    pub correlation: u32,
}

impl Program {
    pub fn new(level: Level) -> Self {
        let process =
            Process { host: "node".into(), boot_id: Some("boot".into()), ..Process::default() };
        let window = Window { level, start_ns: at(0), ..Window::default() };
        let metadata = vec![Metadata::Process(process.into()), Metadata::Window(window)];
        let mut program = Self {
            metadata,
            records: Vec::new(),
            ends_cleanly: true,
            step_range: None,
            thread: 1,
            stack: None,
            now: 0,
            correlation: 0,
        };
        program.add_device(0);
        program
    }

    pub fn add_device(&mut self, device: u32) {
        let modes = [
            (&[LEGACY][..], StreamMode::LEGACY_DEFAULT),
            (&BLOCKING, StreamMode::BLOCKING),
            (&NON_BLOCKING, StreamMode::NON_BLOCKING),
        ];
        for (streams, mode) in modes {
            for (_, context, stream) in streams.iter().map(|stream| place_of(device * 100 + stream))
            {
                self.records.push(Stream { context, stream, mode, ..Stream::default() }.into());
            }
        }
        let (device, context, default_stream) = place_of(device * 100 + LEGACY);
        self.records.push(Context { context, device, default_stream }.into());
    }

    pub fn window(&mut self) -> &mut Window {
        let Metadata::Window(window) = &mut self.metadata[1] else { unreachable!() };
        window
    }

    pub fn lose(&mut self, cause: LossCause, [start, end]: [u64; 2]) {
        self.metadata.push(Metadata::Loss(Loss {
            cause,
            records: Some(1),
            start_ns: at(start),
            end_ns: at(end),
        }));
    }

    pub fn failing_call(&mut self, name: &str, length: u64, return_code: u32) -> Correlation {
        (self.correlation, self.now) = (self.correlation.wrapping_add(1), self.now + length);
        let (start_ns, end_ns, correlation) =
            (at(self.now - length), at(self.now), Correlation(self.correlation));
        let (thread, name) = (ThreadId(self.thread), Some(name.into()));
        self.records.push(
            Call {
                start_ns,
                end_ns,
                correlation,
                thread,
                api: Api::RUNTIME,
                name,
                return_code,
                stack: self.stack.clone(),
            }
            .into(),
        );
        correlation
    }

    pub fn call(&mut self, name: &str, length: u64) -> Correlation {
        self.failing_call(name, length, 0)
    }

    /// It belongs to the latest call.
    pub fn kernel(&mut self, name: &str, stream: u32, [start, end]: [u64; 2]) -> &mut Kernel {
        let ((device, context, stream), correlation) =
            (place_of(stream), Correlation(self.correlation));
        let (start_ns, end_ns, name) = (at(start), at(end), Some(name.into()));
        self.records.push(
            Kernel {
                start_ns,
                end_ns,
                correlation,
                device,
                context,
                stream,
                name,
                ..Kernel::default()
            }
            .into(),
        );
        let Some(Activity::Kernel(kernel)) = self.records.last_mut() else { unreachable!() };
        kernel
    }

    /// The call takes 5 us.
    pub fn launch(&mut self, name: &str, stream: u32, times: [u64; 2]) -> &mut Kernel {
        self.call("cudaLaunchKernel_v7000", 5);
        self.kernel(name, stream, times)
    }

    /// It starts as its call returns.
    pub fn run(&mut self, name: &str, stream: u32, length: u64) {
        self.launch(name, stream, [self.now + 5, self.now + 5 + length]);
    }

    /// From the device to this memory. It belongs to the latest call.
    pub fn copy(
        &mut self,
        destination: Memory,
        stream: u32,
        [start, end]: [u64; 2],
    ) -> &mut Memcpy {
        let ((device, context, stream), correlation) =
            (place_of(stream), Correlation(self.correlation));
        let (start_ns, end_ns, direction, source) =
            (at(start), at(end), Direction::DEVICE_TO_HOST, Memory::DEVICE);
        let copy = Memcpy {
            start_ns,
            end_ns,
            correlation,
            device,
            context,
            stream,
            direction,
            source,
            destination,
            bytes: 1_000_000,
            ..Memcpy::default()
        };
        self.records.push(copy.into());
        let Some(Activity::Memcpy(copy)) = self.records.last_mut() else { unreachable!() };
        copy
    }

    /// Returns the recording's number.
    pub fn record(&mut self, event: u32, stream: u32, length: u64) -> u64 {
        let ((_, context, stream), correlation) =
            (place_of(stream), self.call("cudaEventRecord_v3020", length));
        let recording = u64::from(correlation.0).try_into().ok();
        self.records.push(
            Event {
                correlation,
                context,
                stream,
                event: EventId(event),
                recording,
                ..Event::default()
            }
            .into(),
        );
        correlation.0.into()
    }

    /// It belongs to the latest call. The event comes with its recording's number, or 0.
    pub fn wait(&mut self, wait: Wait, stream: u32, event: Option<(u32, u64)>, return_code: u32) {
        let (_, context, stream) = place_of(stream);
        self.records.push(Activity::from(Synchronization {
            correlation: Correlation(self.correlation),
            wait,
            context: Some(context),
            stream: Some(stream)
                .filter(|_| matches!(wait, Wait::HOST_FOR_STREAM | Wait::STREAM_FOR_EVENT)),
            event: event.map(|event| EventId(event.0)),
            recording: event.and_then(|event| event.1.try_into().ok()),
            return_code: Some(return_code),
            ..Synchronization::default()
        }));
    }

    /// It belongs to the latest call.
    pub fn command(&mut self, action: StreamAction, stream: u32) -> &mut StreamCommand {
        let ((_, context, stream), correlation) = (place_of(stream), Correlation(self.correlation));
        self.records.push(
            StreamCommand { correlation, context, stream, action, ..Default::default() }.into(),
        );
        let Some(Activity::StreamCommand(command)) = self.records.last_mut() else {
            unreachable!()
        };
        command
    }

    pub fn edge(&mut self, edge: format::Edge, id: u32, name: &str) {
        let (time_ns, thread) = (at(self.now), ThreadId(self.thread));
        self.records.push(
            Marker {
                time_ns,
                id: MarkerId(id),
                edge,
                thread,
                name: Some(name.into()),
                domain: None,
            }
            .into(),
        );
    }

    pub fn range(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        let (id, thread) = (self.records.len() as u32, self.thread);
        self.edge(format::Edge::START, id, name);
        inside(self);
        self.thread = thread;
        self.edge(format::Edge::END, id, name);
    }

    pub fn mark_step(&mut self, step: u64) {
        self.records
            .push(Step { time_ns: at(self.now), step, thread: ThreadId(self.thread) }.into());
    }

    /// CUPTI promises no order, so the records are written in reverse.
    pub fn log(&self) -> (NamedTempFile, LogFiles) {
        self.write([self.records.iter().rev()])
    }

    pub fn write<'a>(
        &self,
        blocks: impl IntoIterator<Item = impl Iterator<Item = &'a Activity>>,
    ) -> (NamedTempFile, LogFiles) {
        let (mut encoder, mut bytes) = (Encoder::new(), FILE_HEADER.to_vec());
        self.metadata.iter().for_each(|it| encoder.push_metadata(it).unwrap());
        encoder.set_window(Some(0));
        for block in blocks {
            block.for_each(|record| encoder.push(record).unwrap());
            bytes.extend(encoder.cut().unwrap().bytes);
        }
        if self.ends_cleanly {
            bytes.extend(encoder.finish().unwrap().bytes);
        }
        saved(&bytes)
    }

    pub fn open(&self, number: usize) -> Rc<IndexedLog> {
        let mut options = ReadOptions::default();
        (options.number, options.step_range) = (number, self.step_range.map(Into::into));
        IndexedLog::open(&self.log().1, &options).unwrap().into()
    }

    /// Each chunk, and each margin that a query keeps around it, has about this many records.
    pub fn open_in_chunks(&self, chunk_records: usize) -> Rc<IndexedLog> {
        let mut options = ReadOptions::default();
        options.chunk_records = chunk_records;
        let (_file, files) = self.write(self.records.chunks(chunk_records).map(<[_]>::iter));
        IndexedLog::open(&files, &options).unwrap().into()
    }

    /// Takes the ranges of this name as the steps.
    pub fn with_steps(&self, name: &'static str) -> Self {
        Self { step_range: Some(name), ..self.clone() }
    }

    pub fn filtered(&self, narrow: impl FnOnce(&mut Filter)) -> Report {
        let mut filter = Filter::default();
        narrow(&mut filter);
        report(ReportBuilder::default(), &[self.open(0)], &filter)
    }

    pub fn report(&self) -> Report {
        self.filtered(|_| {})
    }

    pub fn timers(&self) -> Timers {
        timers(&self.open(0))
    }
}

fn saved(log: &[u8]) -> (NamedTempFile, LogFiles) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let files = find_logs(&[file.path().into()]).0.remove(0);
    (file, files)
}

pub fn report(mut builder: ReportBuilder, logs: &[Rc<IndexedLog>], filter: &Filter) -> Report {
    logs.iter().for_each(|log| builder.add(log, filter, &mut FilterCheck::default()).unwrap());
    let report = builder.finish();
    for device in &report.devices {
        assert_eq!(device.idle_causes_ns.values().sum::<u64>(), device.idle_ns);
    }
    report
}

pub fn report_of(log: &[u8]) -> Report {
    let log = IndexedLog::open(&saved(log).1, &ReadOptions::default()).unwrap();
    report(ReportBuilder::default(), &[log.into()], &Filter::default())
}

pub struct Timers {
    /// In the order of `cuwake timers --json`.
    pub pairs: Vec<EventPair>,
    pub ranges: Vec<RangeRow>,
}

pub fn timers(log: &IndexedLog) -> Timers {
    let (mut builder, mut pairs) = (TimerReportBuilder::default(), Vec::new());
    builder.add(log, &Filter::default(), &mut FilterCheck::default(), |it| pairs.push(it)).unwrap();
    pairs.sort_by_key(|pair| (!pair.followed_by_elapsed_time, pair.recorded_ns));
    Timers { pairs, ranges: builder.finish().ranges }
}

pub fn try_order(logs: &[Rc<IndexedLog>], a: &str, b: &str) -> Result<Order, OrderError> {
    let mut query = OrderQuery::new(a.parse().unwrap(), b.parse().unwrap());
    logs.iter().try_for_each(|log| query.add(Rc::clone(log)))?;
    query.finish(Tolerance::default())
}

pub fn order(logs: &[Rc<IndexedLog>], a: &str, b: &str) -> Order {
    try_order(logs, a, b).unwrap()
}

/// Each duration, in the order of the launches.
pub fn durations(times: &Times) -> Vec<u64> {
    times.groups().into_iter().map(|(sum_ns, _)| sum_ns).collect()
}
