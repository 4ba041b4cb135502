//! What lies between two events, and what only runs beside them.

use super::candidates::Candidate;
use super::{EventPair, Share};
use crate::Span;
use crate::schedule::Schedule;
use crate::spans::Spans;
use crate::trace::{Operation, Queue, Trace};
use cuwake_format::Name;
use std::collections::BTreeMap;
use std::num::NonZeroU64;

/// Work that was launched more operations than this before or after a pair is not looked at. A device's
/// queues hold about a thousand launches.
const REACH: usize = 4096;

pub(super) struct Examiner<'a> {
    trace: &'a Trace,
    log: usize,
    pub schedule: Schedule<'a>,
    uncertainty_ns: u64,
    names: Vec<Name>,
    /// Those that have their call.
    operations: &'a [Operation],
    /// For each, the latest end up to it, and the earliest start from it on.
    latest_ends_ns: Vec<u64>,
    earliest_starts_ns: Vec<u64>,
}

impl<'a> Examiner<'a> {
    pub fn of(trace: &'a Trace, log: usize) -> Self {
        let count =
            trace.operations.partition_point(|it| it.call().is_some() && !trace.events.is_empty());
        let operations = &trace.operations[..count];
        let running = |pick: fn(u64, u64) -> u64| {
            move |so_far: &mut u64, time_ns: Option<NonZeroU64>| {
                *so_far = time_ns.map_or(*so_far, |time_ns| pick(*so_far, time_ns.get()));
                Some(*so_far)
            }
        };
        let mut earliest_starts_ns: Vec<_> = operations
            .iter()
            .rev()
            .map(|it| it.start_ns)
            .scan(u64::MAX, running(u64::min))
            .collect();
        earliest_starts_ns.reverse();
        Self {
            trace,
            log,
            schedule: Schedule::of(trace),
            uncertainty_ns: trace.clock_uncertainty_ns(),
            names: trace.jobs.iter().map(|job| job.readable_name.as_str().into()).collect(),
            operations,
            latest_ends_ns: operations
                .iter()
                .map(|it| it.end_ns)
                .scan(0, running(u64::max))
                .collect(),
            earliest_starts_ns,
        }
    }

    pub fn examine(&self, pair: &Candidate) -> EventPair {
        let (trace, Candidate { queue, start, end, .. }) = (self.trace, *pair);
        let recorded_ns = [start, end].map(|mark| trace.calls[mark.call].start_ns);
        let [start_from_ns, end_from_ns] =
            recorded_ns.map(|it| it.saturating_sub(self.uncertainty_ns));
        let start_from_ns =
            start.time_ns.map_or(start_from_ns.max(start.stream_done_ns), NonZeroU64::get);
        let between = trace.places_of(start.call).start..trace.places_of(end.call).start;

        let first = self.latest_ends_ns[..between.start].partition_point(|&it| it <= start_from_ns);
        let earlier =
            &self.operations[first.max(between.start.saturating_sub(REACH))..between.start];
        let first_call = earlier.first().and_then(Operation::call).unwrap_or(start.call);
        let (before_start, before_end) = (
            self.schedule.ancestors(start.call, first_call),
            self.schedule.ancestors(end.call, first_call),
        );
        let call_of = |operation: &Operation| operation.call().unwrap_or_default();
        let (done, earlier): (Vec<_>, Vec<_>) =
            earlier.iter().partition(|it| before_start.link_from(call_of(it)).is_some());
        let start_from_ns = done
            .iter()
            .filter_map(|it| Some(trace.exact_span(it)?.end_ns))
            .fold(start_from_ns, u64::max);
        let earlier = earlier
            .into_iter()
            .filter(|it| it.span().is_some_and(|span| span.end_ns > start_from_ns));
        let (awaited, mut beside): (Vec<_>, Vec<_>) = earlier
            .chain(&self.operations[between.clone()])
            .partition(|it| before_end.link_from(call_of(it)).is_some());
        let (covered, delayed_by) = self.split_at_start(pair, awaited);

        let exact = Span::between(start.time_ns, end.time_ns);
        let spans = |work: &[&Operation]| {
            work.iter().filter_map(|it| trace.exact_span(it)).reduce(Span::hull)
        };
        // The first event was done when the covered work began, and the second not before all of it had ended.
        let surely = spans(&covered).map(|hull| {
            Span::new(
                hull.start_ns,
                hull.end_ns.max(end_from_ns).max(spans(&delayed_by).map_or(0, |it| it.end_ns)),
            )
        });
        let span = exact.or(surely).unwrap_or_default();

        let device = trace.devices_of_contexts.get(&queue.0).copied();
        let overlaps = |it: &&Operation| {
            Some(trace.shape(it).device) == device && it.span().is_some_and(|it| it.overlaps(span))
        };
        let later = &self.operations[between.end..];
        let reach = self.earliest_starts_ns[between.end..]
            .partition_point(|&it| it < span.end_ns)
            .min(REACH);
        beside.retain(|it| call_of(it) > start.call || overlaps(it));
        beside.extend(
            later[..reach].iter().filter(|it| trace.shape(it).queue != queue).filter(overlaps),
        );
        EventPair {
            log: self.log,
            device,
            stream: queue.1,
            events: [start.event, end.event],
            recorded_ns,
            followed_by_elapsed_time: pair.is_read,
            span_ns: span.length_ns(),
            span_is_exact: exact.is_some(),
            busy_ns: covered.iter().filter_map(|it| it.span()).collect::<Spans>().total_ns(),
            covered: self.shares(covered, span),
            delayed_by: self.shares(delayed_by, span),
            overlapped: self.shares(beside.iter().copied().filter(overlaps), span),
            not_covered: self.shares(beside, span),
        }
    }

    /// Into what had to wait for the first event, and what did not.
    fn split_at_start(
        &self,
        pair: &Candidate,
        work: Vec<&'a Operation>,
    ) -> (Vec<&'a Operation>, Vec<&'a Operation>) {
        let mut by_queue = BTreeMap::<Queue, Vec<_>>::new();
        work.into_iter()
            .for_each(|it| by_queue.entry(self.trace.shape(it).queue).or_default().push(it));
        let start = pair.start.call;
        let follows_start = |call| self.schedule.ancestors(call, start).link_from(start).is_some();
        let (mut after, mut others) = (Vec::new(), Vec::new());
        for (queue, mut work) in by_queue {
            let count = match queue == pair.queue {
                true => work.partition_point(|it| it.call() < Some(start)),
                false => work.partition_point(|it| !it.call().is_some_and(follows_start)),
            };
            after.extend(work.split_off(count));
            others.extend(work);
        }
        (after, others)
    }

    fn shares(&self, work: impl IntoIterator<Item = &'a Operation>, span: Span) -> Vec<Share> {
        let mut shares = BTreeMap::new();
        for operation in work {
            let (shape, ran) = (self.trace.shape(operation), operation.span().unwrap_or_default());
            let share = shares.entry((shape.job, shape.queue)).or_insert_with(|| Share {
                readable_name: self.names[shape.job as usize].clone(),
                stream: shape.queue.1,
                count: 0,
                device_ns: 0,
                inside_ns: 0,
            });
            share.count += 1;
            share.device_ns = share.device_ns.saturating_add(ran.length_ns());
            share.inside_ns = share.inside_ns.saturating_add(ran.intersection(span).length_ns());
        }
        let mut shares = Vec::from_iter(shares.into_values());
        shares.sort_by_key(|share| std::cmp::Reverse(share.device_ns));
        shares
    }
}
