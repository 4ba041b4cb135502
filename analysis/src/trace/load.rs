//! Reads a log into a [`Trace`].

use super::{Call, CallKind, Caller, HostRange, Job, NO_CALL, NamedJob, Operation, Queue, Shape};
use super::{Trace, operation_id};
use crate::correlations::Laps;
use crate::{Error, Info, Log, Nvtx, Part, RangeJoiner, Span};
use cuwake_format::{self as format, Activity};
use foldhash::HashMap;
use indexmap::IndexSet;
use std::cmp::Reverse;
use std::num::NonZeroU64;

type Numbered<T> = IndexSet<T, foldhash::fast::RandomState>;

/// A call's window and correlation id. An operation that was launched as capture began may carry any
/// id, so one means nothing outside its window.
type Key = (Option<u32>, u64);

impl Trace {
    /// `number` is the log's among those given, from 0; the [ids](operation_id) of its operations hold it.
    pub fn read(mut log: Log, number: usize) -> Result<Self, Error> {
        let mut loader = Loader::default();
        while let Some(part) = log.next_part()? {
            loader.add(&part, number);
        }
        Ok(loader.finish(log.finish()?))
    }
}

#[derive(Default)]
struct Loader {
    laps: HashMap<Option<u32>, Laps>,
    operations: Vec<Operation>,
    shapes: Numbered<Shape>,
    jobs: Numbered<Job>,
    /// Each with its correlation id.
    calls: Vec<(Call, u64)>,
    /// Their kinds are filled in at the end.
    callers: Numbered<Caller>,
    joiner: RangeJoiner,
    ranges: Vec<(HostRange, Option<u32>)>,
    step_marks: Vec<(format::Step, Option<u32>)>,
    timers: Vec<(format::Timer, Option<u32>)>,
    events: Vec<(Key, format::Event)>,
    waits: Vec<(Key, format::Synchronization)>,
    devices_of_contexts: HashMap<format::ContextId, format::DeviceId>,
    stream_modes: HashMap<Queue, format::StreamMode>,
    default_streams: Vec<Queue>,
}

impl Loader {
    fn add(&mut self, part: &Part, log: usize) {
        let window = part.batch.window;
        let mut laps = self.laps.remove(&window).unwrap_or_default();
        let mut id = operation_id(log, part.operations_before());
        for activity in part.activities() {
            if let Some(operation) = activity.operation() {
                let shape = self.shape_of(activity, &operation, window);
                let format::Operation { start_ns, end_ns, correlation, .. } = operation;
                let correlation = laps.unwrap(correlation);
                self.operations.push(Operation {
                    start_ns,
                    end_ns,
                    id,
                    correlation,
                    shape,
                    call: NO_CALL,
                });
                id += 1;
            }
            match activity {
                Activity::Call(call) => {
                    let format::Call { api, thread, return_code, .. } = *call;
                    let (name, kind) = (call.name.clone(), CallKind::Other);
                    let caller =
                        Caller { name, kind, api, thread, return_code, window, is_nested: false };
                    let caller = self.callers.insert_full(caller).0 as u32;
                    let [start_ns, end_ns] =
                        activity.times().map(|it| it.map_or(0, NonZeroU64::get));
                    let correlation = laps.unwrap(call.correlation);
                    self.calls
                        .push((Call { start_ns, end_ns, caller, operations_end: 0 }, correlation));
                }
                Activity::Event(event) => {
                    self.events.push(((window, laps.unwrap(event.correlation)), event.clone()))
                }
                Activity::Synchronization(wait) => {
                    self.waits.push(((window, laps.unwrap(wait.correlation)), wait.clone()))
                }
                Activity::Step(step) => self.step_marks.push((step.clone(), window)),
                Activity::Timer(timer) => self.timers.push((timer.clone(), window)),
                Activity::Context(context) => {
                    self.devices_of_contexts.insert(context.context, context.device);
                    self.default_streams.push(Queue(context.context, context.default_stream));
                }
                Activity::Stream(stream) => {
                    self.stream_modes.insert(Queue(stream.context, stream.stream), stream.mode);
                }
                _ => {}
            }
        }
        self.laps.insert(window, laps);
        let joined = self.joiner.add(part.batch);
        self.keep_ranges(joined, part.info);
    }

    fn shape_of(
        &mut self,
        activity: &Activity,
        operation: &format::Operation,
        window: Option<u32>,
    ) -> u32 {
        let (job, bytes, async_call) = match *activity {
            Activity::Kernel(ref kernel) => (Job::Kernel(kernel.name.clone()), 0, true),
            Activity::Memcpy(format::Memcpy {
                direction,
                source,
                destination,
                bytes,
                async_call,
                ..
            }) => (Job::Copy { direction, source, destination }, bytes, async_call),
            Activity::Memset(ref memset) => {
                (Job::Memset(memset.memory), memset.bytes, memset.async_call)
            }
            _ => unreachable!("every operation is one of these"),
        };
        let format::Operation { device, context, stream, graph, times_estimated, .. } = *operation;
        let (job, queue) = (self.jobs.insert_full(job).0 as u32, Queue(context, stream));
        let shape = Shape { job, device, queue, graph, bytes, window, async_call, times_estimated };
        self.shapes.insert_full(shape).0 as u32
    }

    fn keep_ranges(&mut self, joined: Vec<Nvtx>, info: &Info) {
        for nvtx in joined {
            if let Nvtx::Range(range) = nvtx
                && let (Some(start_ns), Some(thread)) = (range.start_ns, range.thread)
                && info.selects(range.window)
            {
                let span = Span::between(range.start_ns, range.end_ns);
                let kept = HostRange {
                    span: span.unwrap_or(Span::new(start_ns.get(), 0)),
                    is_closed: span.is_some(),
                    name: range.name,
                    domain: range.domain,
                    thread,
                };
                self.ranges.push((kept, range.window));
            }
        }
    }

    fn finish_ranges(&mut self, info: &Info) -> Vec<HostRange> {
        let left = std::mem::take(&mut self.joiner).finish();
        self.keep_ranges(left, info);
        let ended = self.ranges.drain(..).map(|(mut range, window)| {
            let is_astray =
                info.condition.ended_cleanly && (range.domain.is_some() || info.lacks_records());
            if !range.is_closed && !is_astray {
                let closed_ns = window.and_then(|index| info.window(index)?.window.end_ns);
                let end_ns = closed_ns.or(info.last_ns).map_or(0, NonZeroU64::get);
                range.span = Span::new(range.span.start_ns, end_ns);
            }
            range
        });
        let mut ranges: Vec<_> = ended.collect();
        ranges.sort_by_key(|range| (range.span.start_ns, Reverse(range.span.end_ns)));
        ranges
    }

    fn finish(mut self, info: Info) -> Trace {
        let ranges = self.finish_ranges(&info);
        let Self { mut operations, mut calls, mut step_marks, mut stream_modes, .. } = self;
        let shapes = Vec::from_iter(self.shapes);
        let caller = |caller: Caller| Caller { kind: CallKind::of(caller.name.as_ref()), ..caller };
        let mut callers: Numbered<_> = self.callers.into_iter().map(caller).collect();

        calls.sort_by_key(|(call, _)| call.start_ns);
        let key_of = |(call, id): &(Call, u64)| (callers[call.caller_index()].window, *id);
        let mut keys: Vec<(Key, u32)> = calls.iter().map(key_of).zip(0..).collect();
        keys.sort();
        let mut calls: Vec<_> = calls.into_iter().map(|(call, _)| call).collect();
        // Of the calls that share an id, the outermost began first.
        keys.dedup_by(|inner, outer| {
            if inner.0 == outer.0 {
                let call = &mut calls[inner.1 as usize];
                let nested = Caller { is_nested: true, ..callers[call.caller_index()].clone() };
                call.caller = callers.insert_full(nested).0 as u32;
            }
            inner.0 == outer.0
        });

        let key_of =
            |operation: &Operation| (shapes[operation.shape_index()].window, operation.correlation);
        operations.sort_by_key(key_of);
        let mut later_keys = keys.iter().peekable();
        for operation in &mut operations {
            let key = key_of(operation);
            while later_keys.next_if(|(other, _)| *other < key).is_some() {}
            if let Some(&&(_, call)) = later_keys.peek().filter(|(other, _)| *other == key) {
                operation.call = call;
                calls[call as usize].operations_end += 1;
            }
        }
        operations.sort_by_key(|operation| (operation.call, key_of(operation), operation.start_ns));
        let mut total = 0;
        for call in &mut calls {
            total += call.operations_end;
            call.operations_end = total;
        }

        for queue in self.default_streams {
            stream_modes.entry(queue).or_insert(format::StreamMode::LEGACY_DEFAULT);
        }
        let mut devices_of_contexts = self.devices_of_contexts;
        devices_of_contexts.extend(shapes.iter().map(|shape| (shape.queue.0, shape.device)));
        step_marks.sort_by_key(|(mark, _)| mark.step);
        let named = |job: Job| {
            let readable_name = job.readable_name();
            NamedJob { class: job.class(&readable_name), readable_name, job }
        };
        let has_no_call = |key: &Key| keys.binary_search_by_key(key, |&(key, _)| key).is_err();
        let polls =
            self.waits.iter().filter(|(key, wait)| wait.return_code == Some(0) && has_no_call(key));
        Trace {
            polls: polls
                .filter_map(|(_, wait)| Span::between(wait.start_ns, wait.end_ns))
                .collect(),
            info,
            operations,
            shapes,
            jobs: self.jobs.into_iter().map(named).collect(),
            calls,
            callers: Vec::from_iter(callers),
            ranges,
            step_marks,
            timers: self.timers,
            events: with_calls(self.events, &keys),
            waits: with_calls(self.waits, &keys),
            devices_of_contexts,
            stream_modes,
        }
    }
}

/// Without its call, nothing tells when a record entered its stream.
fn with_calls<Record>(records: Vec<(Key, Record)>, keys: &[(Key, u32)]) -> Vec<(usize, Record)> {
    let joined = records.into_iter().filter_map(|(key, record)| {
        let place = keys.binary_search_by_key(&key, |&(key, _)| key).ok()?;
        Some((keys[place].1 as usize, record))
    });
    let mut joined: Vec<_> = joined.collect();
    joined.sort_by_key(|&(call, _)| call);
    joined
}
