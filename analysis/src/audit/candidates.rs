//! The pairs of events that a program may be timing with.

use crate::schedule::{Deed, Schedule};
use crate::trace::{CallKind, Queue, Trace};
use cuwake_format::{EventId, Timestamp};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub call: usize,
    pub event: EventId,
    pub time_ns: Timestamp,
    /// When the work before it in its stream had ended, and when the work after it began.
    pub stream_done_ns: u64,
    pub stream_resumed_ns: u64,
    /// The call that records its event anew, after which this recording can no longer be read.
    replaced_by: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub queue: Queue,
    pub start: Mark,
    pub end: Mark,
    pub is_read: bool,
}

pub(super) fn find(trace: &Trace, schedule: &Schedule) -> Vec<Candidate> {
    let is_reading = |&call: &usize| {
        trace.caller(call).kind == CallKind::ElapsedTime && trace.caller(call).return_code == 0
    };
    let readings: Vec<_> = (0..trace.calls.len()).filter(is_reading).collect();
    let reading_after = |call| {
        readings.get(readings.partition_point(|&it| it < call)).copied().unwrap_or(usize::MAX)
    };
    let awaited = trace.waits.iter().filter_map(|&(call, _)| match schedule.deed(call)? {
        Deed::StreamWait(_, recording) => Some(recording.call),
        _ => None,
    });
    let awaited: HashSet<_> = awaited.collect();

    let mut candidates = Vec::new();
    for (queue, marks) in marks_by_queue(trace, schedule) {
        let pair = |first: usize, second: usize| {
            let (start, end) = (marks[first], marks[second]);
            let (reading, next) =
                (reading_after(end.call), marks.get(second + 1).map_or(usize::MAX, |it| it.call));
            // After a reading, a pair that only leads up to the next one is the pause between two measurements.
            let is_pause = reading_after(start.call) < end.call && next < reading;
            let is_read = reading < start.replaced_by.min(end.replaced_by) && !is_pause;
            let is_one_window = trace.caller(start.call).window == trace.caller(end.call).window;
            (start.replaced_by > end.call && is_one_window).then_some(Candidate {
                queue,
                start,
                end,
                is_read,
            })
        };
        // Libraries order their streams with events of their own, which can fall between the two that time.
        let plain: Vec<_> =
            (0..marks.len()).filter(|&place| !awaited.contains(&marks[place].call)).collect();
        let mut is_spanned = vec![false; marks.len()];
        for (&first, &second) in
            plain.iter().zip(plain.iter().skip(1)).filter(|&(first, second)| second - first > 1)
        {
            if let Some(wide) = pair(first, second)
                .filter(|it| it.is_read && reading_after(it.start.call) > it.end.call)
            {
                is_spanned[first..second].fill(true);
                candidates.push(wide);
            }
        }
        let narrow = (1..marks.len()).filter_map(|second| {
            pair(second - 1, second)
                .map(|it| Candidate { is_read: it.is_read && !is_spanned[second - 1], ..it })
        });
        candidates.extend(narrow);
    }
    candidates
}

fn marks_by_queue(trace: &Trace, schedule: &Schedule) -> BTreeMap<Queue, Vec<Mark>> {
    let (mut marks, mut done_ns) = (Vec::<(Queue, Mark)>::new(), HashMap::<Queue, u64>::default());
    let (mut latest, mut operations) = (HashMap::default(), trace.operations.iter().peekable());
    for &(call, ref record) in &trace.events {
        while let Some(operation) =
            operations.next_if(|it| it.call().is_some_and(|other| other < call))
        {
            let done_ns = done_ns.entry(trace.shape(operation).queue).or_default();
            *done_ns = trace.exact_span(operation).map_or(0, |span| span.end_ns).max(*done_ns);
        }
        if let Some(place) = latest.remove(&record.event) {
            let (_, earlier): &mut (_, Mark) = &mut marks[place];
            earlier.replaced_by = call;
        }
        if let Some(Deed::Record(queue, event)) = schedule.deed(call)
            && marks.last().is_none_or(|(_, last)| last.call < call)
        {
            let stream_done_ns = done_ns.get(&queue).copied().unwrap_or(0);
            latest.insert(event, marks.len());
            marks.push((
                queue,
                Mark {
                    call,
                    event,
                    time_ns: record.time_ns,
                    stream_done_ns,
                    stream_resumed_ns: u64::MAX,
                    replaced_by: usize::MAX,
                },
            ));
        }
    }
    let (mut resumed_ns, mut operations) =
        (HashMap::default(), trace.operations.iter().rev().peekable());
    for (queue, mark) in marks.iter_mut().rev() {
        while let Some(operation) =
            operations.next_if(|it| it.call().is_none_or(|other| other > mark.call))
        {
            let span = trace.exact_span(operation).filter(|_| operation.call().is_some());
            resumed_ns.extend(span.map(|span| (trace.shape(operation).queue, span.start_ns)));
        }
        mark.stream_resumed_ns = resumed_ns.get(queue).copied().unwrap_or(u64::MAX);
    }
    let mut by_queue = BTreeMap::<_, Vec<_>>::new();
    marks.into_iter().for_each(|(queue, mark)| by_queue.entry(queue).or_default().push(mark));
    by_queue
}
