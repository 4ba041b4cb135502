//! Which kernels of different processes ran one collective.

use super::kernels::{Called, CommunicatorUse, Participant, is_barrier};
use crate::read::Info;
use cuwake_format::{CommunicatorId, Function, Trigger};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A collective that cannot end on one rank before it has begun on all.
pub(crate) struct Match {
    /// Each log that has its times, with its kernels. There are at least two.
    pub participants: Vec<(usize, Range<u32>)>,
    /// No log that has any collective of its communicator lacks this one.
    pub is_complete: bool,
}

/// How the collectives were matched, and what was not.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Matching {
    pub method: Option<Method>,
    /// The all-reduces, all-gathers and reduce-scatters that were found on at least two ranks.
    pub matched: u64,
    /// Those of them that every rank has which recorded any of their communicator, which are the ones that give waits.
    pub complete: u64,
    #[serde(rename = "refusals")]
    pub failures: Vec<MatchFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Method {
    /// By communicator and number.
    Communicator,
    /// By kernel name and order, as there can be only one communicator.
    Order,
    /// Likewise, with each process's one communicator taken to hold them all.
    OrderAssumed,
    /// By kernel name and order, within groups of ranks that were inferred from the kernels' times.
    Inferred,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum MatchFailure {
    /// From this number on, as two logs called different things there.
    Mismatch { communicator: CommunicatorId, sequence: u64, logs: [usize; 2] },
    /// One process holds several of its ranks.
    SeveralRanksInOneProcess { communicator: CommunicatorId, log: usize },
    /// The ranks recorded different parts of the run.
    NothingInCommon { communicator: CommunicatorId },
    /// They called collectives, but recorded none, and so are left out.
    Unrecorded { logs: Vec<usize> },
    /// These kernels have no communicator and number, as in a graph, and their order does not serve.
    Unnumbered { kernels: u64, because: Ambiguity },
    /// By the times on one clock, these ended on one rank before they began on another.
    Impossible { collectives: u64 },
}

/// Why kernels cannot be matched by name and order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ambiguity {
    /// A log has windows or losses, or lacks its start.
    NotWhole,
    /// There are several communicators, or there may be.
    Communicators,
    /// Two logs have one rank, or one has none.
    Ranks,
    /// The logs have different kernels, or different numbers of them.
    Sequences,
}

/// The traces of a job begin at the same point of its program on every rank, which serves as well as its start.
pub(super) fn is_whole(info: &Info) -> bool {
    let has_all = matches!(&info.windows[..], [only] if matches!(only.window.trigger, Trigger::Run | Trigger::Import));
    has_all && !info.lacks_records() && !info.lacks_files()
}

/// Takes the logs that have collectives.
pub(crate) fn method_by_order<'a>(
    logs: impl Iterator<Item = (&'a Info, &'a CommunicatorUse)> + Clone,
) -> Result<Method, Ambiguity> {
    let (mut ranks, mut known_ids) = (BTreeSet::new(), None);
    let mut method = Method::Order;
    for (info, communicator_use) in logs {
        let process =
            info.process.as_ref().filter(|_| is_whole(info)).ok_or(Ambiguity::NotWhole)?;
        process.rank.filter(|&rank| ranks.insert(rank)).ok_or(Ambiguity::Ranks)?;
        let ids = BTreeSet::from_iter(info.communicators.iter().map(|it| it.id));
        if !ids.is_empty() && *known_ids.get_or_insert_with(|| ids.clone()) != ids {
            return Err(Ambiguity::Communicators);
        }
        let size = info.communicators.iter().find_map(|it| it.size);
        // An NCCL that names its communicators also shows each that it makes.
        let is_surely_one =
            matches!(&info.communicators[..], [only] if only.id.0 != 0 && only.ranks_here == 1);
        match (communicator_use.streams.len(), communicator_use.creations, process.world_size) {
            (_, 1, world) if is_surely_one && size == world => {}
            // In one stream each, two ranks that took their communicators in different orders would hang.
            (..=1, _, Some(2)) => {}
            (..=1, 1, world) if size.is_none() || world.is_none() => method = Method::OrderAssumed,
            (..=1, 1, world) if size == world => {}
            _ => return Err(Ambiguity::Communicators),
        }
    }
    Ok(method)
}

pub(crate) fn of(processes: &[Participant]) -> (Vec<Match>, Matching) {
    let mut failures = Vec::new();
    let mut matches = by_communicator(processes, &mut failures);
    let mut method =
        processes.iter().any(|it| !it.collectives.calls.is_empty()).then_some(Method::Communicator);
    let kernels = processes.iter().map(unnumbered).sum();
    if kernels > 0 && processes.len() > 1 {
        match by_order(processes).and_then(|found| {
            if failures.is_empty() { Ok(found) } else { Err(Ambiguity::Communicators) }
        }) {
            Ok(found) => (matches, method) = (found.0, Some(found.1)),
            Err(because) => failures.push(MatchFailure::Unnumbered { kernels, because }),
        }
    }
    let is_unrecorded = |it: &Participant| {
        it.collectives.kernels.is_empty()
            && it.info.communicators.iter().any(|it| it.collectives > 0)
    };
    let logs = Vec::from_iter((0..processes.len()).filter(|&log| is_unrecorded(&processes[log])));
    failures.extend((!logs.is_empty()).then_some(MatchFailure::Unrecorded { logs }));
    (matches, Matching { method, failures, ..Matching::default() })
}

/// Leaves out the edges of windows and losses, where a kernel of a numbered process can lack its collective.
fn unnumbered(Participant { collectives, info, .. }: &Participant) -> u64 {
    let mut is_numbered = vec![false; collectives.kernels.len()];
    collectives.calls.iter().for_each(|call| {
        is_numbered[call.kernels.start as usize..call.kernels.end as usize].fill(true)
    });
    let others = collectives
        .kernels
        .iter()
        .zip(is_numbered)
        .filter(|(it, is_numbered)| !is_numbered && it.function.is_some_and(is_barrier));
    let (in_graphs, plain): (Vec<_>, Vec<_>) = others.partition(|(it, _)| it.is_in_graph);
    let edges =
        if collectives.calls.is_empty() { 0 } else { 2 * (info.windows.len() + info.losses.len()) };
    (in_graphs.len() + if plain.len() > edges { plain.len() } else { 0 }) as u64
}

fn by_communicator(processes: &[Participant], failures: &mut Vec<MatchFailure>) -> Vec<Match> {
    let mut communicators = BTreeMap::<_, Vec<(usize, &Called)>>::new();
    for (log, process) in processes.iter().enumerate() {
        process
            .collectives
            .calls
            .iter()
            .for_each(|call| communicators.entry(call.communicator).or_default().push((log, call)));
    }
    let mut matches = Vec::new();
    for (communicator, mut calls) in communicators {
        let mut logs = Vec::from_iter(calls.iter().map(|&(log, _)| log));
        logs.dedup();
        if let Some(&log) =
            logs.iter().find(|&&log| processes[log].collectives.shared.contains(&communicator))
        {
            failures.push(MatchFailure::SeveralRanksInOneProcess { communicator, log });
            continue;
        }
        calls.sort_by_key(|(_, call)| call.sequence);
        calls.dedup_by_key(|(log, call)| (*log, call.sequence));
        let mut has_common = false;
        for same in calls.chunk_by(|a, b| a.1.sequence == b.1.sequence) {
            let (first, &Called { sequence, function, bytes, .. }) = same[0];
            has_common |= same.len() == logs.len();
            if let Some(&(other, _)) =
                same.iter().find(|(_, it)| (it.function, it.bytes) != (function, bytes))
            {
                failures.push(MatchFailure::Mismatch {
                    communicator,
                    sequence,
                    logs: [first, other],
                });
                has_common = true;
                break;
            }
            let participants = same.iter().map(|&(log, call)| (log, call.kernels.clone()));
            matches.extend(
                Match::of(processes, function, participants, logs.len()).filter(|_| bytes > 0),
            );
        }
        failures.extend((!has_common).then_some(MatchFailure::NothingInCommon { communicator }));
    }
    matches
}

fn by_order(processes: &[Participant]) -> Result<(Vec<Match>, Method), Ambiguity> {
    let sequences = processes
        .iter()
        .map(|it| it.collectives.sequence())
        .enumerate()
        .filter(|(_, it)| !it.is_empty());
    let sequences: Vec<(usize, Vec<(Function, u32)>)> = sequences.collect();
    let method =
        method_by_order(sequences.iter().map(|&(log, _)| {
            (&processes[log].info, &processes[log].collectives.communicator_use)
        }))?;
    let longest =
        sequences.iter().map(|(_, it)| it).max_by_key(|it| it.len()).map_or(&[][..], Vec::as_slice);
    let did_all_finish =
        processes.iter().all(|it| it.info.has_last_operations() && it.info.untimed_operations == 0);
    let agrees = |(_, it): &(_, Vec<(Function, u32)>)| {
        it.iter().zip(longest).all(|(a, b)| a.0 == b.0)
            && (it.len() == longest.len() || !did_all_finish)
    };
    if !sequences.iter().all(agrees) {
        return Err(Ambiguity::Sequences);
    }
    let matches = longest.iter().enumerate().filter_map(|(place, &(function, _))| {
        let participants = sequences
            .iter()
            .filter_map(|(log, it)| it.get(place).map(|&(_, kernel)| (*log, kernel..kernel + 1)));
        Match::of(processes, function, participants, sequences.len())
    });
    Ok((matches.collect(), method))
}

impl Match {
    pub(super) fn of(
        processes: &[Participant],
        function: Function,
        participants: impl Iterator<Item = (usize, Range<u32>)>,
        logs: usize,
    ) -> Option<Self> {
        let participants = Vec::from_iter(
            participants
                .filter(|(log, kernels)| processes[*log].collectives.span_of(kernels).is_some()),
        );
        (is_barrier(function) && participants.len() > 1)
            .then_some(Self { is_complete: participants.len() == logs, participants })
    }
}
