//! The streaming join gives the same result as a naive one, wherever the chunks end.

use super::{IndexedLog, Pass};
use crate::test_programs::*;
use cuwake_format::{Activity, ThreadId, Timestamp};
use proptest::prelude::*;

/// An operation's times, and the start and the thread of its call.
type Joined = ([Timestamp; 2], Option<(u64, ThreadId)>);

fn naive_join(records: &[Activity]) -> Vec<Joined> {
    let calls = || {
        records
            .iter()
            .filter_map(|it| if let Activity::Call(call) = it { Some(call) } else { None })
    };
    let joined = records.iter().filter_map(Activity::operation).map(|operation| {
        let own = calls().filter(|call| call.correlation == operation.correlation);
        let outermost = own.map(|call| (call.start_ns.unwrap().get(), call.thread)).min();
        ([operation.start_ns, operation.end_ns], outermost)
    });
    joined.collect()
}

fn streaming_join(log: &IndexedLog, carries_over: bool) -> Vec<Joined> {
    let mut joined = Vec::new();
    let pass = Pass { time: None, carries_over };
    log.for_each_trace(pass, |trace| {
        for operation in trace.operations.iter().filter(|it| !trace.is_carried(it)) {
            let call =
                operation.call().map(|it| (trace.calls[it].start_ns, trace.caller(it).thread));
            assert!(operation.span().is_none_or(|it| it.start_ns >= trace.device_span.start_ns));
            joined.push(([operation.start_ns, operation.end_ns], call));
        }
    })
    .unwrap();
    joined
}

proptest! {
    #[test]
    fn the_streaming_join_equals_a_naive_one(
        (actions, _) in programs(),
        block in 2..20usize,
        chunk in 1..30usize,
        carries_over: bool,
    ) {
        let records = records_of(&actions);
        let (_folder, files) = write_log(&records, block);
        let mut found = streaming_join(&open(&files, &Question::default(), chunk), carries_over);
        let mut expected = naive_join(&records);
        found.sort();
        expected.sort();
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn a_short_time_of_a_long_log_unpacks_little_of_it() {
    let (_folder, files, time) = short_time_of_a_long_log();
    let (log, mut rows) = (open(&files, &Question::default(), 32), 0);
    let pass = Pass { time: Some(time), ..Pass::default() };
    log.for_each_trace(pass, |trace| rows += trace.calls.len() + trace.operations.len()).unwrap();
    assert!((40..200).contains(&rows), "{rows} of 4000");
}

#[test]
fn operations_that_are_always_far_behind_their_calls_are_not_kept_as_late() {
    let launch =
        Action::Launch { by_worker: false, operations: 4, is_nested: false, device: 0, queued: 0 };
    let actions = Vec::from_iter((0..1000).map(|number| (launch, [0, number.min(100) * 10])));
    let (_folder, files) = write_log(&records_of(&actions), 16);
    let (log, mut traces) = (open(&files, &Question::default(), 32), 0);
    log.for_each_trace(Pass::default(), |_| traces += 1).unwrap();
    assert!(traces > 100 && log.late_rows() < 40, "{traces} traces, {} of 4000", log.late_rows());
}
