//! Gives graph nodes the correlation id of their replay, where CUPTI gave them 0.
//!
//! CUPTI 13.0 does that for the body of a conditional node, whose nodes also have a graph id and a stream of their
//! own. Only their times then tie them to a launch: a node belongs to the replay that had last begun.

use crate::read::call_kinds::CallKinds;
use crate::read::correlation::Unwrapper;
use crate::span::Span;
use cuwake_format::{
    Activity, Batch, CallKind, Correlation, DeviceId, Kernel, Memcpy, Memset, Operation, StreamId,
};
use foldhash::HashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

type Window = Option<u32>;

pub(super) fn lacks_call(activity: &Activity) -> bool {
    activity.operation().is_some_and(|it| it.correlation.0 == 0 && it.graph.is_some())
}

/// It needs only the index of the batch's packed records.
pub(super) fn may_lack_calls(batch: &Batch) -> bool {
    let mut of_operations = batch.index.iter().filter(|it| it.device().is_some());
    of_operations.any(|it| {
        it.correlations[0].0 == 0
            || it.correlations[0] > it.correlations[1]
            || it.correlations[1].0 == 0
    }) || batch.unindexed().iter().any(lacks_call)
}

#[derive(Default)]
struct Launch {
    called_ns: u64,
    /// The first of the nodes that do have its correlation id.
    first_node: Option<Operation>,
    /// What was launched last between the graph launch before it and itself, with its id.
    preceding: Option<(u64, Operation)>,
    /// Whether the host waited for the device since then.
    follows_wait: bool,
}

#[derive(Default)]
struct InWindow {
    unwrapper: Unwrapper,
    /// By their correlation ids, without wraps.
    launches: BTreeMap<u64, Launch>,
    /// When the nodes without a call ran.
    nodes: HashMap<DeviceId, Vec<Span>>,
}

/// When each replay began, in order.
pub(super) struct Replays(HashMap<(Window, DeviceId), Vec<(u64, Correlation)>>);

impl Replays {
    /// Reads the log twice, so that it has to keep only the graph launches and the nodes without a call.
    pub fn of(each_batch: impl Fn(&mut dyn FnMut(&Batch))) -> Self {
        let (mut windows, mut kinds) =
            (HashMap::<Window, InWindow>::default(), CallKinds::default());
        for is_first_reading in [true, false] {
            windows.values_mut().for_each(|window| window.unwrapper = Unwrapper::default());
            each_batch(&mut |batch| {
                if batch.follows_removed_files {
                    windows.values_mut().for_each(|window| window.unwrapper.follow(batch));
                }
                let window = windows.entry(batch.window).or_default();
                for activity in &batch.activities {
                    if let Activity::Call(call) = activity {
                        window.add_call(call, kinds.of(call));
                    } else if let Some(operation) = activity.operation() {
                        window.add_operation(operation, is_first_reading);
                    }
                }
            });
        }
        let mut replays = HashMap::default();
        for (index, InWindow { launches, nodes, .. }) in windows {
            for (device, mut nodes) in nodes {
                nodes.sort();
                replays.insert((index, device), beginnings(&launches, device, &nodes));
            }
        }
        Self(replays)
    }

    pub fn correct(&self, batch: &mut Batch) {
        for activity in batch.activities.iter_mut().filter(|it| lacks_call(it)) {
            if let Activity::Kernel(Kernel {
                start_ns: Some(start_ns), device, correlation, ..
            })
            | Activity::Memcpy(Memcpy {
                start_ns: Some(start_ns), device, correlation, ..
            })
            | Activity::Memset(Memset {
                start_ns: Some(start_ns), device, correlation, ..
            }) = activity
                && let Some(replays) = self.0.get(&(batch.window, *device))
                && let [.., (_, id)] =
                    replays[..replays.partition_point(|it| it.0 <= start_ns.get())]
            {
                *correlation = id;
            }
        }
    }
}

impl InWindow {
    fn add_call(&mut self, call: &cuwake_format::Call, kind: CallKind) {
        let id = self.unwrapper.unwrap(call.correlation);
        match call.start_ns.filter(|_| call.return_code == 0) {
            Some(start_ns) if kind == CallKind::GraphLaunch => {
                self.launches
                    .entry(id)
                    .or_insert(Launch { called_ns: start_ns.get(), ..Launch::default() });
            }
            Some(_) if kind.waits() => {
                if let Some((_, next)) = self.launches.range_mut(id..).next() {
                    next.follows_wait = true;
                }
            }
            _ => {}
        }
    }

    fn add_operation(&mut self, operation: Operation, is_first_reading: bool) {
        let Some(span) = Span::between(operation.start_ns, operation.end_ns) else { return };
        if operation.correlation.0 == 0 {
            let is_wanted = is_first_reading && operation.graph.is_some();
            return self
                .nodes
                .entry(operation.device)
                .or_default()
                .extend(is_wanted.then_some(span));
        }
        let id = self.unwrapper.unwrap(operation.correlation);
        match self.launches.range_mut(id..).next().filter(|_| !is_first_reading) {
            Some((&own, Launch { first_node, .. })) if own == id => {
                *first_node =
                    first_node.iter().copied().chain([operation]).min_by_key(|it| it.start_ns);
            }
            Some((_, Launch { preceding, .. }))
                if preceding.is_none_or(|(other, _)| other < id) =>
            {
                *preceding = Some((id, operation));
            }
            _ => {}
        }
    }
}

impl Launch {
    fn place(&self) -> Option<(DeviceId, StreamId)> {
        self.first_node.or(self.preceding.map(|it| it.1)).map(|it| (it.device, it.stream))
    }

    /// From when on no node can be of an earlier replay. `None` if nothing separates it from the one before.
    fn beginning_ns(&self, is_first: bool) -> Option<u64> {
        let in_stream =
            self.preceding.filter(|(_, it)| Some((it.device, it.stream)) == self.place());
        let time_ns = match in_stream {
            _ if is_first || self.follows_wait => self.called_ns,
            Some((_, preceding)) => preceding.end_ns?.get(),
            None => self.first_node?.start_ns?.get(),
        };
        Some(time_ns.max(self.called_ns))
    }
}

fn beginnings(
    launches: &BTreeMap<u64, Launch>,
    device: DeviceId,
    nodes: &[Span],
) -> Vec<(u64, Correlation)> {
    let on_device = launches.iter().filter(|(_, it)| it.place().is_none_or(|it| it.0 == device));
    let launches = Vec::from_iter(on_device.enumerate().map(|(place, (&id, launch))| {
        (Correlation(id as u32), launch.called_ns, launch.beginning_ns(place == 0))
    }));
    // Each group is a launch whose beginning is known, and those that follow it with nothing in between.
    let mut groups = launches.chunk_by(|_, next| next.2.is_none()).peekable();
    let mut beginnings = Vec::new();
    while let Some([(id, _, Some(from_ns)), rest @ ..]) = groups.next() {
        let until_ns = groups.peek().and_then(|next| next[0].2).unwrap_or(u64::MAX).max(*from_ns);
        let before = |time_ns| nodes.partition_point(|node| node.start_ns < time_ns);
        let starts_ns =
            after_longest_pauses(&nodes[before(*from_ns)..before(until_ns)], rest.len());
        beginnings.push((*from_ns, *id));
        beginnings.extend(
            rest.iter()
                .zip(starts_ns)
                .map(|(&(id, called_ns, _), start_ns)| (start_ns.max(called_ns), id)),
        );
    }
    beginnings.sort();
    beginnings
}

/// A device takes longer from one replay to the next than from one turn of a loop to the next. Returns when
/// each of so many longest pauses ends, in order.
fn after_longest_pauses(nodes: &[Span], count: usize) -> Vec<u64> {
    let mut busy_until_ns = nodes.first().map_or(0, |first| first.end_ns);
    let mut pauses = Vec::from_iter(nodes.iter().skip(1).map(|node| {
        let pause = Span::new(busy_until_ns.min(node.start_ns), node.start_ns);
        busy_until_ns = busy_until_ns.max(node.end_ns);
        pause
    }));
    pauses.sort_by_key(|pause| Reverse(pause.length_ns()));
    let mut ends_ns = Vec::from_iter(pauses.iter().take(count).map(|pause| pause.end_ns));
    ends_ns.sort();
    ends_ns
}
