//! What each stream had finished and not finished where its log ends, and what may have caused a fault.

mod launches;

use crate::correlations::Laps;
use crate::{Error, Info, Log, Selection, names};
use cuwake_format::*;
use foldhash::HashMap;
use launches::Launches;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many of the operations behind the oldest are described.
const LISTED: usize = 32;
/// Describing an operation searches the ranges, so only this many of a log's are given theirs.
const WITH_RANGES: usize = 2000;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pending {
    #[serde(flatten)]
    pub info: Info,
    /// Those with unfinished work first, then the most recently active.
    pub streams: Vec<StreamState>,
    /// After a device fault, the operations that may have caused it, the last launched first.
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamState {
    pub device: DeviceId,
    pub stream: StreamId,
    pub last_finished: Option<Described>,
    pub oldest_unfinished: Option<Described>,
    /// How many more are unfinished, and the first of them.
    pub waiting_count: u64,
    pub waiting: Vec<Described>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Described {
    #[serde(flatten)]
    pub operation: Activity,
    pub readable_name: String,
    /// The call that launched it.
    pub call: Option<Call>,
    /// The names of the ranges around that call, outermost first.
    pub ranges: Vec<Option<Name>>,
    /// From its launch, or from its end if it has finished, to the end of the log. Absent if that is
    /// not known, or the clock was set meanwhile.
    pub age_ns: Option<u64>,
    /// A bound that needs neither a call nor the wall clock.
    pub age_at_least_ns: Option<u64>,
}

/// Operations of one name and stream, and the last of them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Suspect {
    pub count: u64,
    #[serde(flatten)]
    pub last: Described,
}

type Place = (DeviceId, StreamId);

/// An operation with its unwrapped correlation id.
type Launched = (u64, Activity);

#[derive(Default)]
struct Follower {
    laps: Laps,
    launches: Launches,
    last_finished: HashMap<Place, (Timestamp, Launched)>,
    provisional: HashMap<Ticket, Launched>,
    /// Those that stayed provisional, and the untimed ones that ended the log.
    unfinished: Vec<Launched>,
    /// The first two.
    contexts: Vec<ContextId>,
    /// The start of the last device-wide synchronisation that succeeded.
    synchronized_ns: Timestamp,
}

impl Pending {
    /// Reads every window, whatever the log's selection.
    pub fn of(log: Log) -> Result<Self, Error> {
        let (mut log, mut follower) = (log.select(Selection::EVERYTHING), Follower::default());
        while let Some(part) = log.next_part()? {
            follower.add(part.batch, part.info);
        }
        Ok(follower.finish(log.finish()?))
    }
}

fn place_of(operation: &Activity) -> Place {
    operation.operation().map(|it| (it.device, it.stream)).unwrap_or_default()
}

impl Follower {
    fn add(&mut self, batch: &Batch, info: &Info) {
        // The process lived on, so CUPTI gave those up for another reason, such as a change of profiler.
        if info.fault.is_none() && batch.notes.iter().any(|it| matches!(it, Note::Heartbeat(_))) {
            self.unfinished.clear();
        }
        for (ticket, activity) in &batch.announced {
            let Some(operation) = activity.operation() else { continue };
            let launched = self.provisional.entry(*ticket);
            let launched = launched
                .or_insert_with(|| (self.laps.unwrap(operation.correlation), activity.clone()));
            if batch.provisional {
                self.unfinished.push(launched.clone());
            }
        }
        if batch.provisional {
            return;
        }
        batch.settled.iter().for_each(|ticket| _ = self.provisional.remove(ticket));
        batch.activities.iter().for_each(|activity| self.add_final(activity, info));
        self.launches.add_ranges(batch);
        if self.launches.is_full() {
            let finished = self.last_finished.values().map(|(_, launched)| launched);
            let wanted = self.provisional.values().chain(&self.unfinished).chain(finished);
            self.launches.forget_old(wanted.map(|&(id, _)| id).collect());
        }
    }

    fn add_final(&mut self, activity: &Activity, info: &Info) {
        if let Some(Operation { end_ns, correlation, device, stream, .. }) = activity.operation() {
            let id = self.laps.unwrap(correlation);
            let last = self.last_finished.get(&(device, stream));
            if end_ns.is_none() {
                self.unfinished.push((id, activity.clone()));
            // Launch order, as a stream keeps that and the clock may not.
            } else if last
                .is_none_or(|(last_ns, (last_id, _))| (id, end_ns) >= (*last_id, *last_ns))
            {
                self.last_finished.insert((device, stream), (end_ns, (id, activity.clone())));
            }
        }
        match activity {
            Activity::Call(call) => {
                self.launches.add_call(self.laps.unwrap(call.correlation), call);
                let is_before_fault =
                    info.fault.as_ref().is_none_or(|it| call.end_ns < it.call.end_ns);
                if call.return_code == 0 && is_before_fault && waits_for_device(call) {
                    self.synchronized_ns = self.synchronized_ns.max(call.start_ns);
                }
            }
            Activity::Context(it)
                if self.contexts.len() < 2 && !self.contexts.contains(&it.context) =>
            {
                self.contexts.push(it.context);
            }
            _ => {}
        }
    }

    fn finish(mut self, info: Info) -> Pending {
        self.launches.finish();
        // With one context, such a synchronisation has waited for all that was launched before it.
        let proved_ns = self.synchronized_ns.filter(|_| self.contexts.len() == 1);
        let launch_end = |id: u64| self.launches.call(id).and_then(|call| call.end_ns);
        self.unfinished.retain(|&(id, _)| launch_end(id).is_none_or(|end| Some(end) >= proved_ns));
        self.unfinished.sort_by_key(|&(id, _)| id);

        let mut describer = Describer { launches: &self.launches, info: &info, with_ranges: 0 };
        let streams = self.streams(&mut describer);
        let suspects = info.fault.as_ref().map(|fault| self.suspects(&fault.call, &mut describer));
        Pending { streams, suspects: suspects.unwrap_or_default(), info }
    }

    fn streams(&self, describer: &mut Describer) -> Vec<StreamState> {
        let mut queues: BTreeMap<_, _> =
            self.last_finished.keys().map(|&it| (it, Vec::new())).collect();
        self.unfinished.iter().for_each(|it| queues.entry(place_of(&it.1)).or_default().push(it));
        let mut queues = Vec::from_iter(queues);
        let last_ns = |place| self.last_finished.get(&place).map(|&(end_ns, _)| end_ns);
        queues.sort_by_cached_key(|(place, queue)| {
            (queue.is_empty(), queue.first().map(|&&(id, _)| id), Reverse(last_ns(*place)))
        });

        let info = describer.info;
        let backlogs = info.last_heartbeat.iter().flat_map(|beat| &beat.backlogs);
        let backlogs: HashMap<_, _> = backlogs.map(|it| ((it.device, it.stream), it)).collect();
        let state = |((device, stream), queue): (Place, Vec<&Launched>)| {
            // At a clean end every operation is in the log, and a backlog may be out of date.
            let backlog = backlogs.get(&(device, stream)).filter(|_| !info.condition.ended_cleanly);
            let count = backlog.map_or(0, |it| it.operations).max(queue.len() as u64);
            let mut listed = queue.iter().take(1 + LISTED).map(|it| describer.describe(it));
            let oldest_unfinished = (listed.next())
                .map(|it| Described { age_at_least_ns: backlog.map(|it| it.waited_ns), ..it });
            StreamState {
                device,
                stream,
                waiting: listed.collect(),
                waiting_count: if queue.is_empty() { 0 } else { count - 1 },
                oldest_unfinished,
                last_finished: (self.last_finished.get(&(device, stream)))
                    .map(|(_, launched)| describer.describe(launched)),
            }
        };
        queues.into_iter().map(state).collect()
    }

    /// CUPTI times nothing after a fault, not even what had finished since its last flush.
    fn suspects(&self, failing: &Call, describer: &mut Describer) -> Vec<Suspect> {
        let (mut suspects, mut places) = (Vec::<Suspect>::new(), HashMap::default());
        for launched @ (id, operation) in self.unfinished.iter().rev() {
            if self.launches.call(*id).is_none_or(|call| call.start_ns <= failing.end_ns) {
                let name =
                    if let Activity::Kernel(it) = operation { it.name.clone() } else { None };
                let key = (operation.kind(), name, place_of(operation));
                let place = *places.entry(key).or_insert_with(|| {
                    suspects.push(Suspect { count: 0, last: describer.describe(launched) });
                    suspects.len() - 1
                });
                suspects[place].count += 1;
            }
        }
        suspects
    }
}

fn waits_for_device(call: &Call) -> bool {
    let name = call.name.as_ref().map_or(&[][..], Name::as_bytes);
    name.starts_with(b"cudaDeviceSynchronize") || name.starts_with(b"cuCtxSynchronize")
}

struct Describer<'a> {
    launches: &'a Launches,
    info: &'a Info,
    with_ranges: usize,
}

impl Describer<'_> {
    fn describe(&mut self, (id, operation): &Launched) -> Described {
        let call = self.launches.call(*id);
        self.with_ranges += 1;
        let ranges = (call.filter(|_| self.with_ranges <= WITH_RANGES))
            .map_or(Vec::new(), |call| self.launches.ranges_around(call, &self.info.losses));
        let since_ns = operation.times()[1].or(call.and_then(|call| call.start_ns));
        Described {
            readable_name: names::of_operation(operation),
            operation: operation.clone(),
            call: call.cloned(),
            ranges: ranges[ranges.len().saturating_sub(LISTED)..]
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            age_ns: self.info.time_since(since_ns),
            age_at_least_ns: None,
        }
    }
}
