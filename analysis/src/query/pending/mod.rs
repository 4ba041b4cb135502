//! What each stream had finished and not finished where its log ends, and what may have caused a fault.

mod collectives;
mod describe;
mod groups;
mod launches;
mod stuck;
mod threads;

pub use describe::{Described, OpenRanges};
pub use groups::StackGroup;
pub use stuck::{RankProgress, RankState, Stuck};
pub use threads::ThreadPosition;

use crate::read::{CallKinds, Error, Info, Log, Selection, Unwrapper};
use collectives::RecentCollectives;
use cuwake_format::*;
use describe::Describer;
use foldhash::HashMap;
use launches::Launches;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use threads::Threads;

/// How many of the operations behind the oldest are described.
const MAX_WAITING: usize = 32;
/// The most streams, and the most suspects, that are described in one log.
const MAX_LISTED: usize = 1024;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pending {
    #[serde(flatten)]
    pub info: Info,
    /// Those with unfinished work first, then the most recently active.
    pub streams: Vec<StreamState>,
    pub streams_not_listed: u64,
    pub open_ranges: Vec<OpenRanges>,
    /// Empty if the log has no stacks, or ended cleanly.
    pub threads: Vec<ThreadPosition>,
    /// What NVML last said of each device, unless the log ended cleanly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub telemetry: Vec<Telemetry>,
    /// After a device fault, the operations that may have caused it, the last launched first.
    pub suspects: Vec<Suspect>,
    #[serde(skip)]
    collectives: RecentCollectives,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamState {
    pub device: DeviceId,
    pub stream: StreamId,
    pub last_finished: Option<Described>,
    pub oldest_unfinished: Option<Described>,
    /// Of the oldest unfinished operation.
    pub progress: Option<Progress>,
    /// How many more are unfinished, and the first of them.
    pub waiting_count: u64,
    pub waiting: Vec<Described>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Progress {
    Running,
    /// It waits for something other than its stream's last operation, such as an event.
    NotStarted,
    /// Whether it had started is not known.
    Unfinished,
    /// It was not seen to finish, and may have.
    Unknown,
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

#[derive(Clone)]
struct Launched {
    /// Its unwrapped correlation id, which gives the order of launches also if the clock is set.
    id: u64,
    operation: Activity,
    /// How many heartbeats came before it. Absent if it stayed provisional.
    heartbeats: Option<u64>,
}

impl Launched {
    fn place(&self) -> Place {
        self.operation.operation().map(|it| (it.device, it.stream)).unwrap_or_default()
    }
}

#[derive(Default)]
struct StreamTracker {
    unwrapper: Unwrapper,
    kinds: CallKinds,
    launches: Launches,
    threads: Threads,
    collectives: RecentCollectives,
    heartbeats: u64,
    telemetry: BTreeMap<DeviceId, Telemetry>,
    last_finished: HashMap<Place, Launched>,
    provisional: HashMap<Ticket, Launched>,
    /// Those that stayed provisional, or that CUPTI gave up untimed.
    unfinished: Vec<Launched>,
    /// The first two contexts.
    contexts: Vec<ContextId>,
    /// The start of the last device-wide synchronisation that succeeded.
    synchronized_ns: Timestamp,
}

impl Pending {
    /// Reads every window, whatever the log's selection.
    pub fn of(log: Log) -> Result<Self, Error> {
        let (mut log, mut tracker) = (log.select(Selection::EVERYTHING), StreamTracker::default());
        while let Some(block) = log.next_block()? {
            tracker.add(block.batch, block.info);
        }
        Ok(tracker.finish(log.finish()?))
    }
}

impl StreamTracker {
    fn add(&mut self, batch: &Batch, info: &Info) {
        self.collectives.add(batch);
        self.unwrapper.follow(batch);
        self.heartbeats +=
            batch.metadata.iter().filter(|it| matches!(it, Metadata::Heartbeat(_))).count() as u64;
        for (ticket, activity) in &batch.announced {
            let Some(Operation { correlation, .. }) = activity.operation() else { continue };
            let new = || Launched {
                id: self.unwrapper.unwrap(correlation),
                operation: activity.clone(),
                heartbeats: None,
            };
            let launched = self.provisional.entry(*ticket).or_insert_with(new);
            self.unfinished.extend(batch.provisional.then(|| launched.clone()));
        }
        if batch.provisional {
            return;
        }
        batch.superseded.iter().for_each(|ticket| _ = self.provisional.remove(ticket));
        batch.activities.iter().for_each(|activity| self.add_final(activity, info));
        self.launches.add_ranges(batch);
        if self.launches.is_full() {
            self.forget_what_must_have_finished();
            let wanted = self
                .provisional
                .values()
                .chain(&self.unfinished)
                .chain(self.last_finished.values());
            self.launches.forget_old(wanted.map(|it| it.id).collect());
        }
    }

    fn add_final(&mut self, activity: &Activity, info: &Info) {
        self.threads.add(activity);
        if let Some(Operation { end_ns, correlation, device, stream, .. }) = activity.operation() {
            let id = self.unwrapper.unwrap(correlation);
            let launched =
                || Launched { id, operation: activity.clone(), heartbeats: Some(self.heartbeats) };
            let is_later = |last: &Launched| (id, end_ns) >= (last.id, last.operation.times()[1]);
            if end_ns.is_none() {
                self.unfinished.push(launched());
            } else if self.last_finished.get(&(device, stream)).is_none_or(is_later) {
                self.last_finished.insert((device, stream), launched());
            }
        }
        match activity {
            Activity::Call(call) => {
                self.launches.add_call(self.unwrapper.unwrap(call.correlation), call);
                let is_before_fault =
                    info.fault.as_ref().is_none_or(|it| call.end_ns < it.call.end_ns);
                if call.return_code == 0
                    && is_before_fault
                    && self.kinds.of(call) == CallKind::DeviceWait
                {
                    self.synchronized_ns = self.synchronized_ns.max(call.start_ns);
                }
            }
            Activity::Telemetry(it) => _ = self.telemetry.insert(it.device, it.clone()),
            Activity::Context(it)
                if self.contexts.len() < 2 && !self.contexts.contains(&it.context) =>
            {
                self.contexts.push(it.context);
            }
            _ => {}
        }
    }

    /// An untimed operation has finished if a later one in its stream has. With one context, so has all
    /// that was launched before a device-wide synchronisation.
    fn forget_what_must_have_finished(&mut self) {
        self.launches.sort();
        let synchronized_ns = self.synchronized_ns.filter(|_| self.contexts.len() == 1);
        self.unfinished.retain(|it| {
            let launch_end = self.launches.call(it.id).and_then(|call| call.end_ns);
            let is_overtaken = it.heartbeats.is_some()
                && self.last_finished.get(&it.place()).is_some_and(|last| last.id > it.id);
            !is_overtaken && (launch_end.is_none() || launch_end >= synchronized_ns)
        });
    }

    fn finish(mut self, info: Info) -> Pending {
        self.launches.finish();
        self.forget_what_must_have_finished();
        self.unfinished.sort_by_key(|it| it.id);

        let mut describer = Describer::new(&self.launches, &info);
        let (open_ranges, queues) = (describer.open_ranges(), self.queues());
        let suspects = info.fault.as_ref().map(|fault| self.suspects(&fault.call, &mut describer));
        let backlogs: HashMap<_, _> =
            info.backlogs_at_break().iter().map(|it| ((it.device, it.stream), it)).collect();
        let streams = (queues.iter().take(MAX_LISTED))
            .map(|(place, queue)| {
                self.state_of(*place, queue, backlogs.get(place).copied(), &mut describer)
            })
            .collect();
        let streams_not_listed = queues.len().saturating_sub(MAX_LISTED) as u64;
        Pending {
            streams,
            streams_not_listed,
            open_ranges,
            threads: self.threads.finish(&info),
            telemetry: self
                .telemetry
                .into_values()
                .filter(|_| !info.condition.ended_cleanly)
                .collect(),
            suspects: suspects.unwrap_or_default(),
            collectives: self.collectives,
            info,
        }
    }

    /// Each stream with its unfinished operations.
    fn queues(&self) -> Vec<(Place, Vec<&Launched>)> {
        let mut queues = BTreeMap::from_iter(self.last_finished.keys().map(|&it| (it, Vec::new())));
        self.unfinished.iter().for_each(|it| queues.entry(it.place()).or_default().push(it));
        let mut queues = Vec::from_iter(queues);
        queues.sort_by_cached_key(|(place, queue)| {
            let last_ns = self.last_finished.get(place).map(|last| last.operation.times()[1]);
            (queue.is_empty(), queue.first().map(|oldest| oldest.id), Reverse(last_ns))
        });
        queues
    }

    fn state_of(
        &self,
        place @ (device, stream): Place,
        queue: &[&Launched],
        backlog: Option<&Backlog>,
        describer: &mut Describer,
    ) -> StreamState {
        let info = describer.info;
        let has_started = backlog.and_then(|it| it.has_started).filter(|_| info.fault.is_none());
        // Those that CUPTI gave up have finished if a later one is running.
        let given_up = queue
            .iter()
            .position(|it| it.heartbeats.is_none())
            .filter(|_| has_started == Some(true));
        let queue = &queue[given_up.unwrap_or(0)..];
        let progress = queue.first().map(|oldest| match (oldest.heartbeats, has_started) {
            (Some(heartbeats), _) if heartbeats == self.heartbeats && ends_with_exit(info) => {
                Progress::Unfinished
            }
            (None, Some(true)) => Progress::Running,
            (None, Some(false)) => Progress::NotStarted,
            _ => Progress::Unknown,
        });
        let mut describe = |it: &Launched| describer.describe(it.id, &it.operation);
        let age_at_least_ns = backlog.map(|it| it.waited_ns);
        let count = backlog.map_or(0, |it| it.operations).max(queue.len() as u64);
        StreamState {
            device,
            stream,
            oldest_unfinished: queue
                .first()
                .map(|it| Described { age_at_least_ns, ..describe(it) }),
            progress,
            waiting_count: if queue.is_empty() { 0 } else { count - 1 },
            waiting: queue.iter().skip(1).take(MAX_WAITING).map(|it| describe(it)).collect(),
            last_finished: self.last_finished.get(&place).map(describe),
        }
    }

    /// CUPTI times nothing after a fault, not even what had finished since its last flush.
    fn suspects(&self, failing: &Call, describer: &mut Describer) -> Vec<Suspect> {
        let is_later = |call: &Call| call.start_ns > failing.end_ns;
        let (mut groups, mut places) = (Vec::<(&Launched, u64)>::new(), HashMap::default());
        for launched in self
            .unfinished
            .iter()
            .rev()
            .filter(|it| !self.launches.call(it.id).is_some_and(is_later))
        {
            let name = if let Activity::Kernel(it) = &launched.operation {
                it.name.as_ref()
            } else {
                None
            };
            let place = *places
                .entry((launched.operation.kind(), name, launched.place()))
                .or_insert_with(|| {
                    groups.push((launched, 0));
                    groups.len() - 1
                });
            groups[place].1 += 1;
        }
        let suspect = |(it, count): (&Launched, _)| Suspect {
            count,
            last: describer.describe(it.id, &it.operation),
        };
        groups.into_iter().take(MAX_LISTED).map(suspect).collect()
    }
}

/// Whether the exit is the only reason for untimed operations after the last heartbeat.
fn ends_with_exit(info: &Info) -> bool {
    let heartbeat_ns = info.last_heartbeat.as_ref().and_then(|it| it.time_ns);
    let is_late =
        |loss: &Loss| loss.cause == LossCause::OtherProfiler && loss.end_ns >= heartbeat_ns;
    info.condition.ended_cleanly && info.fault.is_none() && !info.losses.last().is_some_and(is_late)
}
