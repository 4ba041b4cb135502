use crate::{log_of, read};
use cuwake_format::*;
use std::num::NonZeroU64;

fn kernel(name: &str, end_ns: u64) -> Activity {
    Kernel { name: Some(name.into()), end_ns: NonZeroU64::new(end_ns), ..Kernel::default() }.into()
}

fn marker(edge: Edge, id: u32) -> Activity {
    Marker { edge, id: MarkerId(id), name: Some("range".into()), ..Marker::default() }.into()
}

fn chunk(encoder: &mut Encoder, activities: &[Activity]) -> Chunk {
    activities.iter().for_each(|activity| encoder.push(activity).unwrap());
    encoder.cut().unwrap()
}

#[test]
fn a_segment_read_alone_has_the_metadata_and_what_is_still_open() {
    let process = Metadata::Process(Box::new(Process { pid: 7, ..Process::default() }));
    let device = Metadata::Device(Device::default());
    let stream = Activity::from(Stream { stream: StreamId(13), ..Stream::default() });
    let data = |id| Activity::from(MarkerData { id: MarkerId(id), ..MarkerData::default() });
    let mut encoder = Encoder::new();
    encoder.push_metadata(&process).unwrap();
    encoder.push_metadata(&device).unwrap();
    encoder.push_as(&kernel("stuck", 0), Status::Provisional(Ticket(1))).unwrap();
    let closed = [marker(Edge::START, 1), data(1), marker(Edge::END, 1)];
    let ended_early = [marker(Edge::END, 2), marker(Edge::START, 2)];
    let open = [marker(Edge::START, 3), data(3), stream];
    let first =
        chunk(&mut encoder, &[&closed[..], &ended_early, &open, &[kernel("k", 1)]].concat());
    encoder.start_segment().unwrap();
    let second = chunk(&mut encoder, &[kernel("k", 2)]);

    let alone = read(&log_of([&second]));
    assert_eq!(alone.metadata, [process, device]);
    assert_eq!(alone.activities, [&open[..], &[kernel("k", 2)]].concat());
    assert_eq!(alone.provisional, [kernel("stuck", 0)]);

    let whole = read(&log_of([&first, &second]));
    assert_eq!((whole.metadata.len(), whole.activities.len(), whole.provisional.len()), (2, 10, 1));
    assert_eq!((first.activities, second.activities), (10, 1));
}

#[test]
fn a_reader_that_resumes_at_a_segment_gives_the_rest_and_what_is_still_provisional() {
    let mut encoder = Encoder::new();
    encoder.push_as(&kernel("stuck", 0), Status::Provisional(Ticket(1))).unwrap();
    let first = chunk(&mut encoder, &[kernel("a", 1), marker(Edge::START, 1)]);
    encoder.start_segment().unwrap();
    let log = log_of([&first, &chunk(&mut encoder, &[kernel("a", 2)])]);
    let batches = |mut reader: Reader<&[u8]>| {
        let batches = std::iter::from_fn(|| {
            reader
                .next_batch()
                .unwrap()
                .map(|it| (it.segment, (it.position, it.activities.clone())))
        });
        let batches: (Vec<_>, Vec<_>) = batches.unzip();
        assert_eq!(*reader.condition(), Condition::default());
        batches
    };

    let (bookmarks, whole) = batches(Reader::new(&log[..]).unwrap());
    assert_eq!(bookmarks[1].offset as usize, log_of([&first]).len());
    let (_, rest) =
        batches(Reader::resume(&log[bookmarks[1].offset as usize..], bookmarks[1]).unwrap());
    assert_eq!(rest, whole[1..]);
    assert_eq!([&rest[0].1[..], &rest[1].1], [[kernel("a", 2)], [kernel("stuck", 0)]]);
}

#[test]
fn a_record_whose_name_was_lost_comes_back_unnamed() {
    let mut encoder = Encoder::new();
    let chunks = [[kernel("a", 1)], [kernel("b", 2)], [kernel("c", 3)]]
        .map(|rows| chunk(&mut encoder, &rows));
    let last = chunk(&mut encoder, &[kernel("a", 4), kernel("b", 5), kernel("c", 6)]);

    let unnamed = Kernel { end_ns: NonZeroU64::new(5), ..Kernel::default() }.into();
    let contents = read(&log_of([&chunks[0], &chunks[2], &last]));
    assert_eq!(contents.activities[2..], [kernel("a", 4), unnamed, kernel("c", 6)]);
}

#[test]
fn a_final_record_supersedes_its_provisional_versions() {
    let mut encoder = Encoder::new();
    let mut chunks = Vec::new();
    for (activity, status) in [
        (kernel("slow", 0), Status::Provisional(Ticket(1))),
        (kernel("stuck", 0), Status::Provisional(Status::MAX_TICKET)),
        (kernel("slow", 20), Status::Provisional(Ticket(1))),
        (kernel("slow", 20), Status::Supersedes(Ticket(1))),
    ] {
        encoder.push_as(&activity, status).unwrap();
        chunks.push(encoder.cut().unwrap());
        encoder.start_segment().unwrap();
    }

    let killed = read(&log_of(&chunks[..3]));
    assert_eq!(
        (killed.activities, killed.provisional),
        (vec![], vec![kernel("slow", 20), kernel("stuck", 0)])
    );
    let later = read(&log_of(&chunks));
    assert_eq!(
        (later.activities, later.provisional),
        (vec![kernel("slow", 20)], vec![kernel("stuck", 0)])
    );
}

#[test]
fn a_long_run_starts_segments_by_itself() {
    let mut encoder = Encoder::new();
    encoder.push_metadata(&Metadata::Process(Box::default())).unwrap();
    let chunks: Vec<_> = (1..4800).map(|time| chunk(&mut encoder, &[kernel("k", time)])).collect();

    let tail = read(&log_of(&chunks[2400..]));
    assert_eq!(tail.metadata.len(), 1);
    assert_eq!(tail.activities.last(), Some(&kernel("k", 4799)));
}

#[test]
fn a_job_that_launches_little_does_not_store_its_names_again_within_minutes() {
    let (mut encoder, name) =
        (Encoder::new(), String::from_iter((0..500).map(|it| it.to_string())));
    let sizes = (1..2000).map(|time| chunk(&mut encoder, &[kernel(&name, time)]).bytes.len());
    assert_eq!(sizes.filter(|&bytes| bytes > 500).count(), 1);
}

#[test]
fn the_record_that_starts_a_segment_keeps_its_window() {
    // A segment is due after a cut, or once a change of window has ended a block.
    for (is_routine, is_cut) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut encoder = Encoder::new();
        let mut chunks = vec![chunk(&mut encoder, &[Context::default().into()])];
        let window_of = |time: u64| Some(if is_cut { 0 } else { time as u32 });
        for time in 1..2400 {
            let end_ns = NonZeroU64::new(time);
            let start_ns = end_ns.filter(|_| is_routine);
            encoder.set_window(window_of(time));
            encoder.push(&Kernel { start_ns, end_ns, ..Kernel::default() }.into()).unwrap();
            chunks.extend(is_cut.then(|| encoder.cut().unwrap()));
        }
        chunks.push(encoder.finish().unwrap());

        let log = log_of(&chunks);
        let mut reader = Reader::new(log.as_slice()).unwrap();
        reader.next_batch().unwrap();
        for time in 1..2400 {
            let batch = reader.next_batch().unwrap().unwrap();
            assert_eq!((batch.window, batch.packed_len), (window_of(time), is_routine.into()));
            assert!(time < 2100 || batch.segment.position > 0);
        }
    }
}

#[test]
fn more_names_than_one_segment_may_hold_all_come_back() {
    let short = (0..1_100_000).map(|number| number.to_string());
    let long = (0..40).map(|number| format!("{number}{}", "x".repeat(Name::MAX_BYTES)));
    let activities: Vec<_> = short.chain(long).map(|name| kernel(&name, 1)).collect();
    let contents = read(&log_of([&chunk(&mut Encoder::new(), &activities)]));
    assert_eq!(contents.condition, Condition::default());
    assert!(contents.activities == activities);
}

#[test]
fn each_record_keeps_its_window_also_when_restated_or_provisional() {
    let mut encoder = Encoder::new();
    let early = [
        (Some(0), kernel("stuck", 0), Status::Provisional(Ticket(1))),
        (Some(1), kernel("behind", 0), Status::Provisional(Ticket(2))),
        (Some(0), marker(Edge::START, 1), Status::Final),
    ];
    for (window, activity, status) in &early {
        encoder.set_window(*window);
        encoder.push_as(activity, *status).unwrap();
    }
    encoder.cut().unwrap();
    encoder.start_segment().unwrap();
    let late = [(Some(1), kernel("k", 1)), (None, kernel("k", 2)), (Some(0), kernel("k", 3))];
    for (window, activity) in &late {
        encoder.set_window(*window);
        encoder.push(activity).unwrap();
    }

    let log = log_of([&encoder.cut().unwrap()]);
    let (mut reader, mut found) = (Reader::new(log.as_slice()).unwrap(), vec![]);
    while let Some(batch) = reader.next_batch().unwrap() {
        found.extend(batch.activities.iter().map(|activity| (batch.window, activity.clone())));
    }
    let [stuck, behind, range] = early.map(|(window, activity, _)| (window, activity));
    assert_eq!(found, [&[range][..], &late, &[stuck, behind]].concat());
}

#[test]
fn an_indexed_batch_has_all_that_is_not_routine_and_an_index_of_the_rest() {
    let at = NonZeroU64::new;
    let timed = |id, start_ns| Kernel {
        correlation: Correlation(id),
        start_ns: at(start_ns),
        end_ns: at(start_ns + 5),
        ..Kernel::default()
    };
    let call = |name: &str, return_code| {
        Call {
            name: Some(name.into()),
            return_code,
            start_ns: at(1),
            end_ns: at(2),
            ..Call::default()
        }
        .into()
    };
    let routine = [
        timed(u32::MAX, 30).into(),
        timed(2, 10).into(),
        timed(u32::MAX - 1, 20).into(),
        call("cuEventQuery", 600),
    ];
    let others = [
        kernel("untimed", 0),
        Kernel { times_estimated: true, ..timed(3, 40) }.into(),
        call("cuLaunchKernel", 700),
        call("cuModuleUnload", 0),
        call("cudaStreamEndCapture_v10000", 0),
    ];
    let log = log_of([&chunk(&mut Encoder::new(), &[&routine[..], &others].concat())]);
    assert_eq!(read(&log).activities, [&others[..], &routine].concat());

    let mut reader = Reader::new(log.as_slice()).unwrap();
    let batch = reader.next_indexed_batch().unwrap().unwrap();
    assert_eq!(batch.activities, others);
    let [kernels, calls] = batch.index[..] else { panic!("{:?}", batch.index) };
    assert_eq!(
        [kernels, calls].map(|it| (it.kind(), it.rows, it.device())),
        [("kernel", 3, Some(DeviceId(0))), ("call", 1, None)]
    );
    assert_eq!(kernels.correlations, [u32::MAX - 1, 2].map(Correlation));
    assert_eq!([kernels.first_start_ns, kernels.last_start_ns, kernels.last_end_ns], [10, 30, 35]);
    assert_eq!(reader.take_packed().unwrap().operations.len(), 3);
}
