//! Generates records that no program could make: times at the ends of their range or reversed, and ids that clash.

use crate::stacks::{backward, operator, stack};
use cuwake_format::*;
use proptest::prelude::*;

/// Most of the generated times lie in the 3 ms after this one.
pub const START_NS: u64 = 1_800_000_000_000_000_000;

fn time() -> impl Strategy<Value = Timestamp> {
    let times = prop_oneof![6 => START_NS..START_NS + 3_000_000, 1 => 0..3u64, 1 => u64::MAX - 2.., 1 => any::<u64>()];
    times.prop_map(|time_ns| time_ns.try_into().ok())
}

pub fn record() -> impl Strategy<Value = Activity> {
    const CALLS: [&str; 12] = [
        "cuLaunchKernel",
        "cuLaunchKernelEx",
        "cuGraphLaunch",
        "cuMemcpy",
        "cuCtxSynchronize",
        "cuStreamSynchronize",
        "cuEventRecord",
        "cuEventElapsedTime",
        "cuMemAlloc",
        "cuMemFree",
        "cuStreamBeginCapture",
        "cuStreamEndCapture",
    ];
    let streams = prop::sample::select(&[(0, 7), (0, 13), (1, 107)][..]);
    (0..16, time(), time(), 0..12u32, 0..4u32, 0..12usize, streams).prop_map(
        |(kind, start_ns, end_ns, id, few, some, (device, stream))| {
            let ((device, context, stream), correlation, thread) = (
                (DeviceId(device), ContextId(device + 1), StreamId(stream)),
                Correlation(id),
                ThreadId(few % 2),
            );
            let (name, event, recording) = (
                Some(
                    [
                        "step",
                        "ncclKernel_AllReduce",
                        "ncclGroupStart",
                        "ncclKernel_AllReduce",
                        "ncclGroupEnd",
                    ][some % 5]
                        .into(),
                ),
                EventId(few),
                (some as u64 % 4).try_into().ok(),
            );
            let (graph, time_ns) = ((few == 0).then_some(GraphId(1)), start_ns);
            let stack = stack(
                &[format!("[step]; f a.py:{few}; {}", operator("mm")), backward("MmBackward0")]
                    [some % 2],
            );
            match kind {
                15 => {
                    LiveTensors { time_ns, stack, count: few.into(), bytes: u64::MAX >> (5 * some) }
                        .into()
                }
                14 => Allocation {
                    time_ns,
                    correlation,
                    device: Some(device),
                    action: [MemoryAction::ALLOCATE, MemoryAction::RELEASE, MemoryAction::FAIL]
                        [some % 3],
                    memory: Memory::DEVICE,
                    bytes: u64::MAX >> (5 * some),
                    ..Allocation::default()
                }
                .into(),
                13 => Telemetry {
                    time_ns,
                    device,
                    sm_clock_mhz: Some(u32::MAX >> (2 * some)),
                    max_sm_clock_mhz: Some(few),
                    clock_reasons: Some(id),
                    active_processes: Some(few),
                    ..Telemetry::default()
                }
                .into(),
                12 => Sample {
                    start_ns,
                    end_ns,
                    thread,
                    stack,
                    samples: Count::new(1 << (3 * some)),
                    ..Sample::default()
                }
                .into(),
                0 | 1 => Kernel {
                    start_ns,
                    end_ns,
                    correlation,
                    device,
                    context,
                    stream,
                    graph,
                    name,
                    stack: graph.and(stack),
                    ..Kernel::default()
                }
                .into(),
                2 => {
                    let (direction, destination, bytes) =
                        (Direction::DEVICE_TO_HOST, Memory::PAGEABLE, u64::MAX);
                    Memcpy {
                        start_ns,
                        end_ns,
                        correlation,
                        device,
                        context,
                        stream,
                        direction,
                        destination,
                        bytes,
                        ..Memcpy::default()
                    }
                    .into()
                }
                3..=5 => Call {
                    start_ns,
                    end_ns,
                    correlation,
                    thread,
                    name: Some(CALLS[some].into()),
                    stack,
                    ..Call::default()
                }
                .into(),
                6 => Marker {
                    time_ns,
                    id: MarkerId(id / 3),
                    edge: [Edge::START, Edge::END][some / 6],
                    thread,
                    name,
                    domain: (few > 1).then(|| "NCCL".into()),
                }
                .into(),
                7 => {
                    Event { correlation, context, stream, event, recording, time_ns, device: None }
                        .into()
                }
                8 => {
                    let (wait, context, stream, event) =
                        (Wait(few + 1), Some(context), Some(stream), Some(event));
                    Synchronization {
                        start_ns,
                        end_ns,
                        correlation,
                        wait,
                        context,
                        stream,
                        event,
                        recording,
                        return_code: Some(0),
                    }
                    .into()
                }
                10 | 11 => {
                    let (communicator, sequence) =
                        (CommunicatorId(few.into()), u64::from(id).wrapping_sub(1));
                    Collective {
                        time_ns,
                        thread,
                        communicator,
                        sequence,
                        function: Function::ALL_REDUCE,
                        bytes: 1,
                    }
                    .into()
                }
                _ => Step { time_ns, step: u64::from(few).wrapping_sub(1), thread }.into(),
            }
        },
    )
}

pub fn any_metadata() -> impl Strategy<Value = Metadata> {
    let cause = prop_oneof![Just(LossCause::OtherProfiler), Just(LossCause::DiskBehind)];
    prop_oneof![
        (cause, time(), time()).prop_map(|(cause, start_ns, end_ns)| Metadata::Loss(Loss {
            cause,
            records: Some(u64::MAX),
            start_ns,
            end_ns
        })),
        (time(), any::<u64>()).prop_map(|(time_ns, wall_ns)| Metadata::Clock(ClockSample {
            time_ns,
            wall_ns,
            ..ClockSample::default()
        })),
        (any::<u64>(), any::<u64>(), any::<u64>()).prop_map(|(sent_ns, received_ns, peer_ns)| {
            Metadata::RoundTrip(RoundTrip {
                sent_ns,
                received_ns,
                peer: ClockId::of("node", "boot"),
                peer_ns,
            })
        }),
    ]
}
