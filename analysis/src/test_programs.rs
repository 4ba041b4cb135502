//! Random programs whose records arrive out of order, for the tests of chunks.

use crate::{Filter, IndexedLog, LogFiles, ReadOptions, Span, find_logs};
use cuwake_format::*;
use cuwake_tests::stacks::{STARTS_BACKWARD, backward, operator, stack};
use proptest::prelude::*;
use std::fs;
use tempfile::TempDir;

pub const START_NS: u64 = 1_800_000_000_000_000_000;
/// Long enough for chunk boundaries to be set within a short program.
pub const TICK_NS: u64 = 20_000_000;
const MAIN: ThreadId = ThreadId(1);

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Launch {
        by_worker: bool,
        operations: u64,
        is_nested: bool,
        device: u32,
        /// In ticks.
        queued: u64,
    },
    Call(&'static str),
    PageableCopy,
    Pause(u64),
    OperationWithoutCall,
    Open(&'static str),
    /// Counted from the innermost open range.
    Close(usize),
    Mark,
    EndStep,
    SetClockBack,
}

/// Each with how many places its records come late.
fn actions() -> impl Strategy<Value = Vec<(Action, [usize; 2])>> {
    let action = prop_oneof![
        24 => (any::<bool>(), 0..3u64, any::<bool>(), prop_oneof![9 => Just(0), 1 => Just(1)], prop_oneof![20 => 0..2u64, 1 => 0..60u64])
            .prop_map(|(by_worker, operations, is_nested, device, queued)| Action::Launch { by_worker, operations, is_nested, device, queued }),
        6 => prop::sample::select(&["cuCtxSynchronize", "cuMemAlloc", "cuMemFree", "cuStreamBeginCapture", "cuStreamEndCapture"][..]).prop_map(Action::Call),
        3 => Just(Action::PageableCopy),
        3 => (1..12u64).prop_map(Action::Pause),
        2 => Just(Action::OperationWithoutCall),
        8 => prop::sample::select(&["step", "backward"][..]).prop_map(Action::Open),
        6 => Just(Action::Close(0)),
        2 => (1..3usize).prop_map(Action::Close),
        2 => Just(Action::Mark),
        4 => Just(Action::EndStep),
        1 => Just(Action::SetClockBack),
    ];
    let delay = || prop_oneof![20 => 0..12usize, 1 => 0..600usize];
    prop::collection::vec((action, [delay(), delay()]), 0..300)
}

/// The worker runs the backward pass.
fn stack_of(number: u32, by_worker: bool) -> Option<Stack> {
    let caller =
        if by_worker { backward("MmBackward0") } else { format!("main a.py:{}", number % 5) };
    stack(&format!("{caller}; {}", operator(["mm", "relu"][number as usize % 2])))
}

pub fn records_of(actions: &[(Action, [usize; 2])]) -> Vec<Activity> {
    let (mut records, mut open, mut steps) = (Vec::<(usize, Activity)>::new(), Vec::new(), 0..);
    let mut ticks = 100;
    for (&(action, [host_delay, device_delay]), number) in actions.iter().zip(1u32..) {
        ticks += 1;
        // No two actions have the same time, even after the clock is set back.
        let at = |later: u64| {
            (START_NS + ticks * TICK_NS + u64::from(number) * 10 + later).try_into().ok()
        };
        let correlation = Correlation(number.wrapping_sub(100));
        let kernel = |node: u64| Kernel {
            start_ns: at(TICK_NS * (1 + node)),
            end_ns: at(TICK_NS * 3 + u64::from(number)),
            correlation,
            stream: StreamId(7 + node as u32),
            name: Some(["gemm", "relu"][number as usize % 2].into()),
            ..Kernel::default()
        };
        let call = |name: &str| Call {
            start_ns: at(0),
            end_ns: at(TICK_NS - 9000),
            correlation,
            thread: MAIN,
            name: Some(name.into()),
            stack: stack_of(number, false),
            ..Call::default()
        };
        let marker = |edge, id, name: &str| Marker {
            time_ns: at(0),
            id: MarkerId(id),
            edge,
            thread: MAIN,
            name: Some(name.into()),
            domain: None,
        };
        let mut add = |delay, record| records.push((records.len() + delay, record));
        match action {
            Action::Launch { by_worker, operations, is_nested, device, queued } => {
                let thread = ThreadId(MAIN.0 + u32::from(by_worker));
                for depth in 0..=u64::from(is_nested) {
                    let (start_ns, end_ns, name) =
                        (at(depth), at(9 - depth), Some("cuLaunchKernel".into()));
                    add(
                        host_delay,
                        Call {
                            start_ns,
                            end_ns,
                            correlation,
                            thread,
                            name,
                            stack: stack_of(number, by_worker),
                            ..Call::default()
                        }
                        .into(),
                    );
                }
                (0..operations).for_each(|node| {
                    let start_ns = at(TICK_NS * (queued + node) + 20);
                    let end_ns = at(TICK_NS * (queued + node + u64::from(number % 3))
                        + 1000
                        + u64::from(number));
                    add(
                        device_delay,
                        Kernel { start_ns, end_ns, device: DeviceId(device), ..kernel(node) }
                            .into(),
                    )
                });
            }
            Action::Call(name) => add(host_delay, call(name).into()),
            Action::PageableCopy => {
                add(host_delay, call("cuMemcpyDtoH").into());
                let (start_ns, end_ns, destination) =
                    (at(TICK_NS / 2), at(TICK_NS * 3 / 4), Memory::PAGEABLE);
                add(
                    device_delay,
                    Memcpy {
                        start_ns,
                        end_ns,
                        correlation,
                        destination,
                        stream: StreamId(7),
                        ..Memcpy::default()
                    }
                    .into(),
                );
            }
            Action::Pause(length) => {
                let (start_ns, end_ns, samples) =
                    (at(0), at(length * TICK_NS), Count::new(length + 1));
                let mut sample = |thread, state, stack| {
                    let sample =
                        Sample { start_ns, end_ns, samples, thread, state, stack, call: None };
                    add(host_delay, sample.into())
                };
                if number % 2 == 0 {
                    sample(MAIN, ThreadState::RUNNING, stack_of(number, false));
                } else {
                    let in_backward = stack(&format!("main a.py:9; {STARTS_BACKWARD}"));
                    sample(MAIN, ThreadState::BLOCKED, in_backward);
                    sample(ThreadId(MAIN.0 + 1), ThreadState::WAITING_FOR_GIL, None);
                }
                ticks += length;
            }
            Action::OperationWithoutCall => add(device_delay, kernel(0).into()),
            Action::Open(name) => {
                open.push(number);
                add(host_delay, marker(Edge::START, number, name).into());
            }
            Action::Close(depth) if depth < open.len() => {
                add(host_delay, marker(Edge::END, open.remove(open.len() - 1 - depth), "").into())
            }
            Action::Close(_) => {}
            Action::Mark => add(host_delay, marker(Edge::INSTANT, number, "mark").into()),
            Action::EndStep => {
                add(0, Step { time_ns: at(0), step: steps.next().unwrap(), thread: MAIN }.into())
            }
            Action::SetClockBack => ticks = 100 + (ticks - 100) * 3 / 4,
        }
    }
    records.sort_by_key(|&(place, _)| place);

    // Both threads use the stream from the start, so the worker is known as one in every chunk.
    let first = [1, 2].into_iter().flat_map(|thread| {
        let (start_ns, correlation) =
            (START_NS.try_into().ok(), Correlation(0u32.wrapping_sub(200 + thread)));
        let call = Call {
            start_ns,
            end_ns: start_ns,
            correlation,
            thread: ThreadId(thread),
            ..Call::default()
        };
        [call.into(), Kernel { correlation, stream: StreamId(7), ..Kernel::default() }.into()]
    });
    first.chain(records.into_iter().map(|(_, record)| record)).collect()
}

/// With many segments, in several files.
pub fn write_log(records: &[Activity], block: usize) -> (TempDir, LogFiles) {
    let (mut encoder, mut parts) = (Encoder::new(), vec![FILE_HEADER.to_vec()]);
    let window =
        Window { level: Level::Standard, start_ns: START_NS.try_into().ok(), ..Window::default() };
    encoder.push_metadata(&Metadata::Window(window)).unwrap();
    encoder.set_window(Some(0));
    for (number, block) in records.chunks(block).enumerate() {
        if number % 9 == 5 {
            parts.last_mut().unwrap().extend(encoder.end_file().unwrap().bytes);
            parts.push(FILE_HEADER.into());
        } else if number % 3 == 2 {
            encoder.start_segment().unwrap();
        }
        block.iter().for_each(|record| encoder.push(record).unwrap());
        parts.last_mut().unwrap().extend(encoder.cut().unwrap().bytes);
    }
    parts.last_mut().unwrap().extend(encoder.finish().unwrap().bytes);
    let folder = tempfile::tempdir().unwrap();
    for (bytes, part) in parts.iter().zip(1..) {
        fs::write(name_of_part(&folder.path().join("log.cuwake"), part), bytes).unwrap();
    }
    let [files] = find_logs(&[folder.path().into()]).0.try_into().unwrap();
    (folder, files)
}

/// A filter, and whether the ranges named `step` are the steps.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub filter: Filter,
    pub has_step_range: bool,
}

fn questions() -> impl Strategy<Value = Question> {
    let chosen = || prop::bool::weighted(0.15);
    let time = prop::option::weighted(0.4, (100..300u64, 1..80u64));
    (time, [chosen(), chosen(), chosen(), chosen(), chosen(), prop::bool::weighted(0.5)]).prop_map(
        |(time, [range, name, stream, steps, operator, has_step_range])| Question {
            has_step_range,
            filter: Filter {
                time: time.map(|(start, length)| {
                    Span::new(START_NS + start * TICK_NS, START_NS + (start + length) * TICK_NS)
                }),
                ranges: Vec::from_iter(range.then(|| "backward".into())),
                names: Vec::from_iter(name.then(|| "gemm".into())),
                streams: Vec::from_iter(stream.then_some(StreamId(8))),
                operators: Vec::from_iter(operator.then(|| "mm".into())),
                steps: steps.then_some(1..=4),
                ..Filter::default()
            },
        },
    )
}

/// Which thread works for which is inferred from the chunks that are read, so a filter on time gets no worker.
pub fn programs() -> impl Strategy<Value = (Vec<(Action, [usize; 2])>, Question)> {
    (actions(), questions()).prop_map(|(mut actions, question)| {
        for (action, _) in actions.iter_mut().filter(|_| question.filter.time.is_some()) {
            if let Action::Launch { by_worker, .. } = action {
                *by_worker = false;
            }
        }
        (actions, question)
    })
}

/// With `usize::MAX`, the whole log is one chunk.
pub fn open(files: &LogFiles, question: &Question, chunk_records: usize) -> IndexedLog {
    let step_range = question.has_step_range.then(|| "step".into());
    IndexedLog::open(files, &ReadOptions { step_range, chunk_records, ..Default::default() })
        .unwrap()
}

pub fn short_time_of_a_long_log() -> (TempDir, LogFiles, Span) {
    let launch =
        Action::Launch { by_worker: false, operations: 1, is_nested: false, device: 0, queued: 0 };
    let step = [Action::Open("step"), launch, launch, Action::Close(0)];
    let actions = Vec::from_iter(step.repeat(1000).into_iter().map(|action| (action, [0, 3])));
    let (folder, files) = write_log(&records_of(&actions), 16);
    let middle_ns = START_NS + 2000 * TICK_NS;
    (folder, files, Span::new(middle_ns, middle_ns + 40 * TICK_NS))
}
