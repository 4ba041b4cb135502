//! Properties of the codec: records survive a round trip however they are split, and damage stays local.

use crate::{log_of, read};
use cuwake_format::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use std::num::NonZeroU64;

/// Hands out generated values to the fields of a record.
struct Draw(std::vec::IntoIter<u64>, Vec<u8>);

impl Draw {
    fn wide(&mut self) -> u64 {
        self.0.next().unwrap()
    }
    fn narrow(&mut self) -> u32 {
        self.wide() as u32
    }
    fn nonzero(&mut self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.wide())
    }
    fn maybe<T>(&mut self, wrap: fn(u32) -> T) -> Option<T> {
        Some(self.wide()).filter(|&word| word != 1).map(|word| wrap(word as u32))
    }
    fn name(&mut self) -> Option<Name> {
        let length = self.maybe(|length| length as usize)?;
        Some(Name::new(&self.1[..length.min(self.1.len())]))
    }
    /// Its frames share some of their fields, and some are the same.
    fn stack(&mut self) -> Option<Stack> {
        let (depth, name) = (self.maybe(|depth| depth % 5)?, self.name());
        let frame = |index: u32| Frame {
            kind: FrameKind(index % 3),
            function: name.clone(),
            file: (index > 0).then(|| "file".into()),
            line: (depth % 2 == 0).then_some(index % 3),
            module: name.clone().filter(|_| depth > 2),
            address: (index == 1).then_some(depth),
        };
        Some(Stack::new((0..depth).map(|index| frame(index).into())))
    }
}

#[rustfmt::skip]
fn build(kind: u8, d: &mut Draw) -> Activity {
    let (start_ns, end_ns, time_ns) = (d.nonzero(), d.nonzero(), d.nonzero());
    let (correlation, thread, id) = (Correlation(d.narrow()), ThreadId(d.narrow()), MarkerId(d.narrow()));
    let (device, context, stream) = (DeviceId(d.narrow()), ContextId(d.narrow()), StreamId(d.narrow()));
    let (graph, graph_node, name, bytes) = (d.maybe(GraphId), d.nonzero(), d.name(), d.wide());
    match kind {
        0 => Kernel {
            start_ns, end_ns, correlation, device, context, stream, graph, graph_node, name,
            grid: [d.narrow(), d.narrow(), d.narrow()], block: [d.narrow(), d.narrow(), d.narrow()],
            registers_per_thread: d.narrow(), static_shared_bytes: d.narrow(), dynamic_shared_bytes: d.narrow(),
            times_estimated: d.wide() > 1, cluster: d.maybe(|x| [x, 1, 2]), stack: d.stack(),
        }.into(),
        1 => Memcpy {
            start_ns, end_ns, correlation, device, context, stream, graph, graph_node, bytes,
            direction: Direction(d.narrow()), source: Memory(d.narrow()), destination: Memory(d.narrow()),
            async_call: d.wide() > 1, source_device: d.maybe(DeviceId), source_context: d.maybe(ContextId),
            destination_device: d.maybe(DeviceId), destination_context: d.maybe(ContextId), times_estimated: d.wide() > 1,
            copies: Count::new(d.wide()), stack: d.stack(),
        }.into(),
        2 => Memset {
            start_ns, end_ns, correlation, device, context, stream, graph, graph_node, bytes,
            value: d.narrow(), memory: Memory(d.narrow()), async_call: d.wide() > 1, times_estimated: d.wide() > 1,
            stack: d.stack(),
        }.into(),
        3 => Call { start_ns, end_ns, correlation, thread, name, api: Api(d.narrow()), return_code: d.narrow(), stack: d.stack() }.into(),
        4 => Marker { time_ns, id, thread, name, edge: Edge(d.narrow()), domain: d.name() }.into(),
        5 => MarkerData {
            id, category: d.narrow(), color: d.maybe(|color| color),
            payload_type: d.maybe(PayloadType), payload_bits: d.wide(),
        }.into(),
        6 => Event {
            correlation, context, stream, time_ns,
            event: EventId(d.narrow()), device: d.maybe(DeviceId), recording: d.nonzero(),
        }.into(),
        7 => Synchronization {
            start_ns, end_ns, correlation, wait: Wait(d.narrow()), context: d.maybe(ContextId),
            stream: d.maybe(StreamId), event: d.maybe(EventId), recording: d.nonzero(), return_code: d.maybe(|code| code),
        }.into(),
        8 => Allocation {
            time_ns, correlation, bytes, name, device: d.maybe(DeviceId), context: d.maybe(ContextId),
            stream: d.maybe(StreamId), action: MemoryAction(d.narrow()), memory: Memory(d.narrow()), address: d.wide(),
        }.into(),
        9 => Overhead {
            start_ns, end_ns, correlation: d.maybe(Correlation), cause: OverheadCause(d.narrow()), thread: d.maybe(ThreadId),
            device: d.maybe(DeviceId), context: d.maybe(ContextId), stream: d.maybe(StreamId),
        }.into(),
        10 => Context { context, device, default_stream: stream }.into(),
        11 => Stream { correlation, context, stream, priority: d.narrow() as i32, mode: StreamMode(d.narrow()) }.into(),
        12 => Step { time_ns, thread, step: d.wide() }.into(),
        13 => Timer {
            time_ns, thread, name, elapsed_ns: d.wide(), delay_name: d.name(), delay_min_ns: d.wide(), delay_max_ns: d.wide(),
        }.into(),
        14 => Collective {
            time_ns, thread, bytes, communicator: CommunicatorId(d.wide()), sequence: d.wide(), function: Function(d.narrow()),
        }.into(),
        15 => Replay { start_ns, end_ns, correlation, device, context, stream, graph, times_estimated: d.wide() > 1 }.into(),
        16 => StreamCommand {
            correlation, context, stream, action: StreamAction(d.narrow()), address: d.nonzero(), value: d.wide(),
            comparison: d.maybe(Comparison),
        }.into(),
        17 => Sample {
            start_ns, end_ns, thread, samples: Count::new(d.wide()), state: ThreadState(d.narrow()), stack: d.stack(), call: name,
        }.into(),
        18 => Telemetry {
            time_ns: start_ns, device, sm_clock_mhz: d.maybe(u32::from), clock_reasons: d.maybe(u32::from), power_w: d.maybe(u32::from),
            active_processes: d.maybe(u32::from), dram_percent: d.maybe(u32::from), ..Telemetry::default()
        }.into(),
        19 => LiveTensors { time_ns: start_ns, stack: d.stack(), count: d.wide(), bytes: d.wide() }.into(),
        _ => ObjectName {
            name, object: Object(d.narrow()), thread: d.maybe(ThreadId),
            device: d.maybe(DeviceId), context: d.maybe(ContextId), stream: d.maybe(StreamId),
        }.into(),
    }
}

/// Up to three records of one kind that differ only in times and ids, so that shapes repeat.
fn activities() -> impl Strategy<Value = Vec<Activity>> {
    let word = prop_oneof![3 => 0..5u64, 1 => Just(u64::MAX), 1 => Just(u32::MAX.into()), 2 => any::<u64>()];
    (0..21u8, vec(vec(word.clone(), 4), 1..4), vec(word, 24), vec(any::<u8>(), 0..8)).prop_map(
        |(kind, varying, shared, text)| {
            let draw = |varying: Vec<u64>| {
                Draw([varying, shared.clone()].concat().into_iter(), text.clone())
            };
            varying.into_iter().map(|varying| build(kind, &mut draw(varying))).collect()
        },
    )
}

/// The records of each chunk, and whether it starts a segment.
fn runs() -> impl Strategy<Value = Vec<(Vec<Activity>, bool)>> {
    vec((vec(activities(), 1..12).prop_map(|groups| groups.concat()), any::<bool>()), 1..6)
}

fn encode(run: &[(Vec<Activity>, bool)]) -> Vec<Chunk> {
    let mut encoder = Encoder::new();
    let mut chunks = Vec::new();
    for (activities, starts_segment) in run {
        if *starts_segment {
            encoder.start_segment().unwrap();
        }
        activities.iter().for_each(|activity| encoder.push(activity).unwrap());
        chunks.push(encoder.cut().unwrap());
    }
    chunks.push(encoder.finish().unwrap());
    chunks
}

/// A block does not keep the order of its records.
fn in_order(mut activities: Vec<Activity>) -> Vec<Activity> {
    activities.sort_by_cached_key(|activity| format!("{activity:?}"));
    activities
}

fn all_of(run: &[(Vec<Activity>, bool)]) -> Vec<Activity> {
    in_order(run.iter().flat_map(|(activities, _)| activities.clone()).collect())
}

/// What ends after a record.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Boundary {
    None,
    Block,
    Segment,
}

proptest! {
    #[test]
    fn any_activities_come_back_exactly(run in runs()) {
        let contents = read(&log_of(&encode(&run)));
        prop_assert_eq!(in_order(contents.activities), all_of(&run));
        prop_assert!(contents.condition.is_whole(), "{:?}", contents.condition);
    }

    #[test]
    fn no_split_into_blocks_and_segments_changes_the_records_or_their_windows(
        groups in vec((activities(), prop::option::of(0..3u32)), 1..40),
        boundaries in vec(prop::sample::select(&[Boundary::None, Boundary::None, Boundary::Block, Boundary::Segment][..]), 1..30),
    ) {
        let records = groups.iter().flat_map(|(group, window)| group.iter().map(move |it| (*window, it)));
        let (mut encoder, mut chunks) = (Encoder::new(), Vec::new());
        for ((window, activity), boundary) in records.clone().zip(boundaries.iter().cycle()) {
            encoder.set_window(window);
            encoder.push(activity).unwrap();
            if *boundary != Boundary::None {
                chunks.push(encoder.cut().unwrap());
            }
            if *boundary == Boundary::Segment {
                encoder.start_segment().unwrap();
            }
        }
        chunks.push(encoder.finish().unwrap());

        let (log, mut found) = (log_of(&chunks), Vec::new());
        let mut reader = Reader::new(&log[..]).unwrap();
        while let Some(batch) = reader.next_batch().unwrap() {
            found.extend(batch.activities.iter().map(|it| format!("{:?}", (batch.window, it))));
        }
        let mut expected = Vec::from_iter(records.map(|record| format!("{record:?}")));
        found.sort();
        expected.sort();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn any_metadata_comes_back_exactly(command in vec(any::<String>(), 0..4), time in any::<u64>(), records in any::<Option<u64>>()) {
        let time_ns = NonZeroU64::new(time);
        let metadata = [
            Metadata::Process(Box::new(Process { command, ..Process::default() })),
            Metadata::Window(Window { level: Level::Full, start_ns: time_ns, values: [("n".into(), time.into())].into(), ..Window::default() }),
            Metadata::Clock(ClockSample { time_ns, wall_ns: time, ..ClockSample::default() }),
            Metadata::Loss(Loss { cause: LossCause::DiskBehind, records, start_ns: None, end_ns: time_ns }),
        ];
        let mut encoder = Encoder::new();
        metadata.iter().for_each(|entry| encoder.push_metadata(entry).unwrap());
        prop_assert_eq!(read(&log_of([&encoder.finish().unwrap()])).metadata, metadata);
    }

    #[test]
    fn a_cut_log_gives_every_chunk_before_the_cut(run in runs(), at in any::<Index>()) {
        let chunks = encode(&run);
        let log = log_of(&chunks);
        let length = FILE_HEADER.len() + at.index(log.len() - FILE_HEADER.len());
        let whole = (1..=run.len()).take_while(|&count| log_of(&chunks[..count]).len() <= length).count();

        let contents = read(&log[..length]);
        prop_assert_eq!(in_order(contents.activities), all_of(&run[..whole]));
        prop_assert!(!contents.condition.ended_cleanly);
        prop_assert_eq!(contents.condition.damaged_bytes, 0);
    }

    #[test]
    fn any_damage_spares_the_other_blocks_and_invents_nothing(
        run in runs(), from in any::<Index>(), to in any::<Index>(), source in any::<Index>(),
        noise in vec(any::<u8>(), 1..200), copied in 0..2000usize,
    ) {
        let chunks = encode(&run);
        let log = log_of(&chunks);
        let mut ends = [from, to].map(|at| FILE_HEADER.len() + at.index(log.len() - FILE_HEADER.len()));
        ends.sort();
        // A range of bytes is replaced by noise, followed by a copy of another part of the log.
        let copy = log[source.index(log.len())..].iter().take(copied);
        let damaged: Vec<u8> = log[..ends[0]].iter().chain(&noise).chain(copy).chain(&log[ends[1]..]).copied().collect();

        let operations = |rows: &[Activity]| rows.iter().filter_map(Activity::operation).collect::<Vec<_>>();
        let contents = read(&damaged);
        let (found, all) = (operations(&contents.activities), operations(&all_of(&run)));
        let count = |list: &[Operation], one| list.iter().filter(|&other| other == one).count();
        prop_assert!(found.iter().all(|one| count(&found, one) <= count(&all, one)));
        for (place, (activities, _)) in run.iter().enumerate() {
            if log_of(&chunks[..=place]).len() <= ends[0] || log_of(&chunks[..place]).len() >= ends[1] {
                prop_assert!(operations(activities).iter().all(|one| found.contains(one)));
            }
        }
        prop_assert!(contents.condition.damaged_bytes + contents.condition.cut_bytes > 0);
    }

    #[test]
    fn a_changed_byte_costs_one_block_and_is_reported(run in runs(), at in any::<Index>(), flip in 1..=255u8) {
        let chunks = encode(&run);
        let mut log = log_of(&chunks);
        let position = FILE_HEADER.len() + at.index(log.len() - FILE_HEADER.len());
        log[position] ^= flip;
        let hit = (1..=chunks.len()).position(|count| log_of(&chunks[..count]).len() > position).unwrap();

        let contents = read(&log);
        prop_assert!(contents.condition.damaged_bytes + contents.condition.cut_bytes > 0);
        let operations = |rows: &[Activity]| rows.iter().filter_map(Activity::operation).collect::<Vec<_>>();
        let mut without = run.clone();
        if hit < run.len() {
            without.remove(hit);
        }
        // The byte may be in a block that only repeats earlier records for a new segment, and then no operation is lost.
        let found = operations(&in_order(contents.activities));
        prop_assert!(found == operations(&all_of(&without)) || found == operations(&all_of(&run)));
    }
}
