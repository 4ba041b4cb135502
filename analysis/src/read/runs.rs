//! Tells the runs in a set of logs apart.
//!
//! A run is one `cuwake run`, or the ranks of one distributed job however they were started. Logs are first grouped
//! into launches, and then launches with different ranks into jobs. The hosts' clocks can differ by any amount, so
//! their times decide only what nothing else does.

use super::files::LogFiles;
use super::info::Info;
use super::log::Log;
use cuwake_format::{CommunicatorId, Timestamp};
use indexmap::IndexMap;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::time::UNIX_EPOCH;

/// How far into a log its first NCCL communicator is looked for.
const SEARCHED_BLOCKS: u64 = 256;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Run {
    /// Its logs, as indexes into those that were given.
    pub logs: Vec<usize>,
    /// When its first process started, by the clock of the lowest rank.
    pub start_ns: Timestamp,
    /// Of that process.
    pub command: Vec<String>,
    ranks: BTreeSet<u32>,
    world_size: Option<u32>,
    /// With the place of each process in it.
    communicators: HashSet<(CommunicatorId, Option<u32>)>,
}

/// The runs, oldest first. A log is in none if it is a pipe or does not name its process.
pub fn find_runs(logs: &[LogFiles]) -> Vec<Run> {
    let read = |read_log: &dyn Fn(&LogFiles) -> Option<Info>| {
        let infos = logs.iter().map(read_log).enumerate();
        let launches = launches(infos.filter_map(|(log, info)| Some((log, info?))).collect());
        join_launches(launches)
    };
    // Most folders hold one run, which the first block of each log is enough to show.
    let mut runs = read(&|files| {
        read_until(files, |info, _| info.process.is_some() && start_in_log(info).is_some())
    });
    if runs.len() > 1 {
        runs = read(&read_start_and_end);
    }
    runs.iter_mut().for_each(|run| run.logs.sort());
    runs.sort_by_key(|run| run.start_ns);
    runs
}

fn read_until(files: &LogFiles, is_enough: fn(&Info, u64) -> bool) -> Option<Info> {
    let info = files
        .can_reopen()
        .then(|| Log::open(files))?
        .and_then(|log| log.read_metadata_until(is_enough));
    info.ok().filter(|info| info.process.is_some())
}

/// Without a run id, it matters when the process ended.
fn read_start_and_end(files: &LogFiles) -> Option<Info> {
    let mut info = read_until(files, |info, blocks| {
        !info.communicators.is_empty() || blocks > SEARCHED_BLOCKS
    })?;
    if run_id(&info).is_none() {
        let end = files.newest_part().and_then(|it| Log::open(&it)?.read_metadata());
        info.last_ns = info.last_ns.max(end.ok().and_then(|it| it.last_ns));
    }
    Some(info)
}

fn run_id(info: &Info) -> Option<&str> {
    info.process.as_ref()?.run_id.as_deref()
}

fn host_of(info: &Info) -> Option<&str> {
    Some(&info.process.as_ref()?.host)
}

fn start_in_log(info: &Info) -> Timestamp {
    info.clock_samples.first().and_then(|it| it.time_ns).into_iter().chain(info.start_ns()).min()
}

/// The log of a process that could not record has no times. A run id begins with one.
fn start_of(info: &Info) -> Timestamp {
    let of_run = || run_id(info)?.split('-').next()?.parse().ok();
    let of_file = || {
        let modified = info.path.metadata().ok()?.modified().ok()?;
        (modified.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64).try_into().ok()
    };
    start_in_log(info).or_else(of_run).or_else(of_file)
}

/// Groups the logs of each `cuwake run`, and of the others those that ran at the same time.
fn launches(mut logs: Vec<(usize, Info)>) -> Vec<Run> {
    logs.sort_by_cached_key(|(_, info)| start_of(info));
    let ranks = logs.iter().filter(|(_, info)| info.rank().is_some() && run_id(info).is_none());
    let hosts_of_ranks: HashSet<_> = ranks.filter_map(|(_, info)| host_of(info)).collect();
    // Under each key, the launches so far and when the last of them ended.
    let mut groups = IndexMap::<_, (Vec<Run>, Timestamp)>::new();
    for (log, info) in &logs {
        // Ranks on different hosts are joined later, by their numbers. Other hosts have only their times.
        let host = host_of(info).filter(|host| hosts_of_ranks.contains(host));
        let (launches, end_ns) = groups.entry(run_id(info).ok_or(host)).or_default();
        let alone = Run::of(*log, info);
        match launches.last_mut().filter(|_| run_id(info).is_some() || alone.start_ns <= *end_ns) {
            Some(launch) => launch.absorb(alone),
            None => launches.push(alone),
        }
        *end_ns = info.last_ns.max(*end_ns);
    }
    groups.into_values().flat_map(|(launches, _)| launches).collect()
}

fn join_launches(mut launches: Vec<Run>) -> Vec<Run> {
    // Launches of the same ranks are from different runs, and their order in time is the order of those runs.
    launches.sort_by_key(|launch| launch.start_ns);
    let mut by_ranks = IndexMap::<_, Vec<Run>>::new();
    for launch in launches {
        let places = BTreeSet::from_iter(launch.communicators.iter().filter_map(|it| it.1));
        let key =
            (launch.ranks.clone(), launch.world_size, launch.ranks.is_empty().then_some(places));
        by_ranks.entry(key).or_default().push(launch);
    }
    by_ranks.sort_by_cached_key(|key, launches| (Reverse(launches.len()), key.clone()));
    let mut runs = Vec::new();
    by_ranks.into_values().for_each(|launches| add_to_runs(launches, &mut runs));
    runs
}

/// Adds each launch to a different run, or else as a run of its own.
fn add_to_runs(launches: Vec<Run>, runs: &mut Vec<Run>) {
    runs.sort_by_key(|run| run.start_ns);
    let mut pairs = Vec::new();
    for (place, launch) in launches.iter().enumerate() {
        let candidates =
            Vec::from_iter(runs.iter().enumerate().filter(|(_, run)| run.has_room_for(launch)));
        for (candidate, &(index, run)) in candidates.iter().enumerate() {
            let is_out_of_turn = candidates.len() != launches.len() || candidate != place;
            let [a_ns, b_ns] = [run, launch].map(|it| it.start_ns.map_or(0, u64::from));
            let cost = (
                !run.shares_communicator(launch),
                is_out_of_turn,
                run.command != launch.command,
                a_ns.abs_diff(b_ns),
            );
            pairs.push((cost, place, index));
        }
    }
    pairs.sort();
    let (mut launches, mut taken) =
        (Vec::from_iter(launches.into_iter().map(Some)), HashSet::new());
    for (_, place, index) in pairs {
        if let Some(launch) = launches[place].take_if(|_| taken.insert(index)) {
            runs[index].absorb(launch);
        }
    }
    runs.extend(launches.into_iter().flatten());
}

impl Run {
    fn of(log: usize, info: &Info) -> Self {
        let process = info.process.as_ref();
        let identified = info.communicators.iter().filter(|it| it.id != CommunicatorId(0));
        Self {
            logs: vec![log],
            start_ns: start_of(info),
            command: process.map(|it| it.command.clone()).unwrap_or_default(),
            ranks: info.rank().into_iter().collect(),
            world_size: process.and_then(|it| it.world_size),
            communicators: identified.map(|it| (it.id, it.rank)).collect(),
        }
    }

    fn absorb(&mut self, other: Self) {
        if other
            .ranks
            .first()
            .is_some_and(|rank| self.ranks.first().is_some_and(|lowest| rank < lowest))
        {
            (self.start_ns, self.command) = (other.start_ns, other.command);
        }
        self.logs.extend(other.logs);
        self.ranks.extend(other.ranks);
        self.world_size = self.world_size.max(other.world_size);
        self.communicators.extend(other.communicators);
    }

    fn has_room_for(&self, launch: &Self) -> bool {
        let has_other_ranks = !self.ranks.is_empty()
            && !launch.ranks.is_empty()
            && self.world_size == launch.world_size
            && self.ranks.is_disjoint(&launch.ranks);
        has_other_ranks
            || self.shares_communicator(launch)
                && self.communicators.is_disjoint(&launch.communicators)
    }

    fn shares_communicator(&self, other: &Self) -> bool {
        other.communicators.iter().any(|a| self.communicators.iter().any(|b| a.0 == b.0))
    }
}
