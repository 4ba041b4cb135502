//! What the first pass learns about a whole log.

use super::call_kinds::CallKinds;
use super::info::Info;
use super::log::Block;
use super::nvtx::{HostRange, NvtxEvent};
use super::steps::{self, Step};
use crate::span::{Span, Spans};
use cuwake_format::{
    Activity, Call, CallKind, ContextId, DeviceId, Metadata, Name, Object, Process, Stream,
    StreamId, StreamMode, ThreadId, Trigger,
};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// How many steps of other threads are looked through for one that holds a time.
const MAX_OVERLAPPING_STEPS: usize = 64;

/// A stream, with the context that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamKey {
    pub context: ContextId,
    pub id: StreamId,
}

/// The facts about a whole log that a query needs before it sees the first chunk.
#[derive(Default)]
pub struct LogSummary {
    pub info: Arc<Info>,
    /// The number of the log among those given, from 0.
    pub number: usize,
    /// Empty if the log does not name its process.
    pub process: Process,
    /// The name of the ranges that were asked for as the steps.
    pub step_range: Option<String>,
    /// Sorted by their start.
    pub steps: Vec<Step>,
    pub streams: BTreeMap<StreamId, Stream>,
    pub(crate) stream_modes: HashMap<StreamKey, StreamMode>,
    pub devices_of_contexts: HashMap<ContextId, DeviceId>,
    /// The last NVTX name of each thread, device, context and stream, by its id.
    pub names: BTreeMap<(Object, u32), Name>,
    pub(crate) devices: BTreeMap<DeviceId, DeviceUse>,
    /// When some stream was being captured.
    pub(crate) captures: Spans,
    first_wall_ns: u64,
    /// It needs the median of all steps, and is asked for again and again.
    steady_from_ns: OnceLock<Option<u64>>,
}

/// A device's operations that have times.
#[derive(Default)]
pub(crate) struct DeviceUse {
    pub operations: u64,
    pub last_start_ns: u64,
    /// For each capture window, from the first start to the last end.
    pub spans: BTreeMap<Option<u32>, Span>,
}

impl LogSummary {
    /// A name that no other recorded process has, and that can be used for a file.
    pub fn process_name(&self) -> String {
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '-' };
        let plain = |text: &str| String::from_iter(text.chars().take(64).map(plain));
        let Some(Process { host, pid, rank, .. }) = &self.info.process else {
            return format!(
                "log-{}",
                plain(&self.info.path.file_stem().unwrap_or_default().to_string_lossy())
            );
        };
        let rank = rank.map(|rank| format!("rank{rank}-")).unwrap_or_default();
        let part = if self.info.condition.starts_late {
            format!("-from{}", self.info.first_block)
        } else {
            String::new()
        };
        // Containers can share a host name and a pid, but not a nanosecond too.
        format!("{rank}{}-{pid}-{}{part}", plain(host), self.first_wall_ns)
    }

    /// A short description of the process, for a timeline.
    pub fn process_label(&self) -> String {
        let Some(Process { host, rank, command, .. }) = &self.info.process else {
            return self.process_name();
        };
        let program =
            command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("a process");
        rank.map_or(format!("{program} on {host}"), |rank| format!("rank {rank} on {host}"))
    }

    pub(crate) fn steady_steps(&self) -> &[Step] {
        let from_ns = self.steady_from_ns().unwrap_or(0);
        &self.steps[self.steps.partition_point(|it| it.span.start_ns < from_ns)..]
    }

    /// When start-up ends on the host, if the log has the start of the run and enough steps to tell.
    pub(crate) fn steady_from_ns(&self) -> Option<u64> {
        *self.steady_from_ns.get_or_init(|| {
            steps::first_steady(&self.steps)
                .filter(|_| self.may_have_start_up())
                .map(|it| it.span.start_ns)
        })
    }

    /// A trace does not say how long its program had been running.
    pub(crate) fn may_have_start_up(&self) -> bool {
        self.has_start_of_run() || self.info.is_imported()
    }

    pub(crate) fn has_start_of_run(&self) -> bool {
        !self.info.condition.starts_late
            && self.info.window(0).is_some_and(|it| it.window.trigger == Trigger::Run)
    }

    pub fn stream_label(&self, stream: StreamId) -> String {
        let name = self.name_of(Object::STREAM, stream.0);
        name.map_or(format!("stream {stream}"), |name| format!("stream {stream} ({name})"))
    }

    pub fn name_of(&self, object: Object, id: u32) -> Option<std::borrow::Cow<'_, str>> {
        self.names.get(&(object, id)).map(Name::to_text)
    }

    /// The step in which a thread is at this time, or else that of another thread.
    pub fn step_at(&self, time_ns: u64, thread: Option<ThreadId>) -> Option<&Step> {
        let begun = &self.steps[..self.steps.partition_point(|step| step.span.start_ns <= time_ns)];
        let mut holding =
            begun.iter().rev().take(MAX_OVERLAPPING_STEPS).filter(|step| step.span.holds(time_ns));
        let latest = holding.clone().next();
        holding.find(|step| Some(step.thread) == thread).or(latest)
    }
}

#[derive(Default)]
pub(super) struct SummaryBuilder {
    summary: LogSummary,
    marks: Vec<steps::Mark>,
    step_ranges: Vec<NvtxEvent>,
    kinds: CallKinds,
    /// The calls that begin and end stream captures, each with its capture window. They are never packed.
    capture_calls: Vec<(Call, Option<u32>)>,
}

impl SummaryBuilder {
    pub fn new(number: usize, step_range: Option<String>) -> Self {
        Self {
            summary: LogSummary { number, step_range, ..LogSummary::default() },
            ..Self::default()
        }
    }

    pub fn add(&mut self, block: &Block) {
        let window = block.batch.window;
        self.summary.add(block);
        for entry in block.index() {
            if let Some(device) = entry.device() {
                let span = Span::new(entry.first_start_ns, entry.last_end_ns);
                self.summary.add_use(device, window, span, entry.rows, entry.last_start_ns);
            }
        }
        for activity in block.activities() {
            match activity {
                Activity::Step(step) => self.marks.push((step.clone(), window)),
                Activity::Call(call) => {
                    if let CallKind::BeginCapture | CallKind::EndCapture = self.kinds.of(call) {
                        self.capture_calls.push((call.clone(), window));
                    }
                }
                _ => {}
            }
        }
    }

    pub fn add_nvtx(&mut self, nvtx: &NvtxEvent) {
        if !nvtx.is_mark && steps::may_be_step(&nvtx.host, self.summary.step_range.as_deref()) {
            self.step_ranges.push(nvtx.clone());
        }
    }

    pub fn finish(mut self, info: Info) -> LogSummary {
        let ranges = self.step_ranges.into_iter().map(|it| it.host.ended(&it.range, &info));
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(HostRange::order);
        self.marks.sort_by_key(|(mark, _)| mark.step);
        let steps =
            steps::steps_of(&ranges, &self.marks, &info, self.summary.step_range.as_deref());
        let (process, info) = (info.process.clone().unwrap_or_default(), Arc::new(info));
        let captures = stream_captures(self.capture_calls, &info);
        LogSummary { info, process, steps, captures, ..self.summary }
    }
}

/// When some stream was being captured. Any thread can add to a capture, and one can outlast a capture window.
fn stream_captures(mut calls: Vec<(Call, Option<u32>)>, info: &Info) -> Spans {
    calls.sort_by_key(|(call, _)| call.start_ns);
    // A driver call inside a runtime call has the same correlation id.
    let mut seen = HashSet::default();
    calls.retain(|(call, window)| seen.insert((*window, call.correlation)));
    let (mut spans, mut begun_ns) = (Vec::new(), Vec::new());
    for (call, window) in calls {
        let (time_ns, succeeded) = (call.start_ns.map_or(0, u64::from), call.return_code == 0);
        if CallKind::of(call.name.as_ref()) == CallKind::BeginCapture {
            begun_ns.extend(succeeded.then_some(time_ns));
        } else {
            let opened_ns = || info.window(window?)?.window.start_ns.filter(|_| succeeded);
            let start_ns = begun_ns.pop().or_else(|| opened_ns().map(u64::from));
            spans.extend(start_ns.map(|start_ns| Span::new(start_ns, time_ns)));
        }
    }
    spans.into_iter().chain(begun_ns.into_iter().map(|it| Span::new(it, u64::MAX))).collect()
}

impl LogSummary {
    fn add_use(
        &mut self,
        device: DeviceId,
        window: Option<u32>,
        span: Span,
        count: u32,
        last_start_ns: u64,
    ) {
        let used = self.devices.entry(device).or_default();
        used.operations += u64::from(count);
        used.last_start_ns = used.last_start_ns.max(last_start_ns);
        used.spans.entry(window).and_modify(|it| *it = it.hull(span)).or_insert(span);
    }

    fn add(&mut self, block: &Block) {
        for metadata in &block.batch.metadata {
            if let (Metadata::Clock(sample), 0) = (metadata, self.first_wall_ns) {
                self.first_wall_ns = sample.wall_ns;
            }
        }
        for activity in block.activities() {
            if let Some(operation) = activity.operation()
                && let Some(span) = Span::between(operation.start_ns, operation.end_ns)
            {
                self.add_use(operation.device, block.batch.window, span, 1, span.start_ns);
            }
            match activity {
                Activity::Stream(it) => {
                    self.streams.insert(it.stream, it.clone());
                    self.stream_modes
                        .insert(StreamKey { context: it.context, id: it.stream }, it.mode);
                }
                Activity::Context(it) => {
                    self.devices_of_contexts.insert(it.context, it.device);
                    let default = StreamKey { context: it.context, id: it.default_stream };
                    self.stream_modes.entry(default).or_insert(StreamMode::LEGACY_DEFAULT);
                }
                Activity::ObjectName(named) => {
                    let id = match named.object {
                        Object::THREAD => named.thread.map(|it| it.0),
                        Object::DEVICE => named.device.map(|it| it.0),
                        Object::CONTEXT => named.context.map(|it| it.0),
                        Object::STREAM => named.stream.map(|it| it.0),
                        _ => None,
                    };
                    self.names.extend(id.map(|id| (named.object, id)).zip(named.name.clone()));
                }
                _ => {}
            }
        }
    }
}
