//! Finds the operations that were running at some time, without looking at the others.

use crate::Span;
use crate::trace::{Operation, Queue, Trace};
use std::collections::BTreeMap;

/// The timed operations of one stream that have their call, in the order of those.
#[derive(Default)]
struct Lane<'a> {
    operations: Vec<&'a Operation>,
    /// For each, the earliest start from it on, and the latest end up to it.
    reach: Vec<Span>,
}

/// Each with the time from its first start to its last end.
#[derive(Default)]
pub(super) struct Lanes<'a>(Vec<(Queue, Span, Lane<'a>)>);

impl<'a> Lanes<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let mut lanes = BTreeMap::<_, Lane>::new();
        for operation in trace.operations.iter().take_while(|it| it.call().is_some()) {
            let Some(mut span) = operation.span() else { continue };
            let lane = lanes.entry(trace.shape(operation).queue).or_default();
            span.end_ns = lane.reach.last().map_or(0, |last| last.end_ns).max(span.end_ns);
            lane.operations.push(operation);
            lane.reach.push(span);
        }
        for lane in lanes.values_mut() {
            let mut earliest_ns = u64::MAX;
            for span in lane.reach.iter_mut().rev() {
                earliest_ns = earliest_ns.min(span.start_ns);
                span.start_ns = earliest_ns;
            }
        }
        let lanes = lanes.into_iter().filter_map(|(queue, lane)| {
            Some((queue, lane.reach.first()?.hull(*lane.reach.last()?), lane))
        });
        Self(lanes.collect())
    }

    /// Those of other streams that were launched before a call, and ended after a time.
    pub fn unfinished(
        &self,
        own: Queue,
        call: usize,
        time_ns: u64,
    ) -> impl Iterator<Item = &'a Operation> {
        let near = self.others(own, Span::new(time_ns, u64::MAX)).flat_map(move |lane| {
            let launched = lane.launched_before(call);
            &lane.operations
                [lane.reach[..launched].partition_point(|it| it.end_ns <= time_ns)..launched]
        });
        near.copied().filter(move |it| it.end_ns.is_some_and(|end_ns| end_ns.get() > time_ns))
    }

    /// Those of other streams that were launched after a call, and may have started before a time.
    pub fn overtaking(
        &self,
        own: Queue,
        call: usize,
        time_ns: u64,
    ) -> impl Iterator<Item = &'a Operation> {
        let near = self.others(own, Span::new(0, time_ns)).flat_map(move |lane| {
            let launched = lane.launched_before(call);
            &lane.operations[launched..]
                [..lane.reach[launched..].partition_point(|it| it.start_ns < time_ns)]
        });
        near.copied()
    }

    fn others(&self, own: Queue, during: Span) -> impl Iterator<Item = &Lane<'a>> {
        self.0
            .iter()
            .filter(move |(queue, life, _)| *queue != own && life.overlaps(during))
            .map(|(.., lane)| lane)
    }
}

impl Lane<'_> {
    fn launched_before(&self, call: usize) -> usize {
        self.operations.partition_point(|it| it.call() < Some(call))
    }
}
