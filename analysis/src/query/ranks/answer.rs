//! What `cuwake ranks` shows.

use super::membership::{self, Membership, Variant};
use super::stragglers::{self, Cycle, Straggler};
use super::utilization::{RankLog, Utilization, Work};
use crate::query::clocks::{Contradiction, Interval, Offset, Tolerance};
use crate::query::collectives::{Job, Matching, Participant, is_barrier, lowest_rank};
use crate::read::Info;
use crate::span::Span;
use crate::times::{self, Times};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Ranks {
    /// The worst first.
    pub stragglers: Vec<Straggler>,
    /// Whether the ranks have enough collectives in common for any to be named.
    pub compared: bool,
    #[serde(flatten)]
    pub membership: Membership,
    pub differences: Vec<Variant>,
    #[serde(flatten)]
    pub tolerance: Tolerance,
    /// By rank. The first is the reference, and the offsets are for the middle of its recording.
    pub clocks: Vec<ClockRow>,
    /// Those about a clock that has no log: a server's, or what the time services follow.
    pub other_contradictions: Vec<Contradiction>,
    pub collectives: Matching,
    /// By rank.
    pub ranks: Vec<RankRow>,
    /// By step, and then by rank.
    pub steps: Vec<RankStep>,
    /// Whether each collective is in the step of the same number on all its ranks.
    pub steps_agree: bool,
    pub logs: Vec<Info>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClockRow {
    pub rank: Option<u32>,
    pub log: usize,
    #[serde(flatten)]
    pub offset: Offset,
}

/// Time on a rank's devices. Compute can overlap the other two. What is absent is not known.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceTime {
    /// Kernels, copies and memsets, but for those that communicate.
    pub compute_ns: Option<u64>,
    /// Without the wait, as far as that is known.
    pub communication_ns: Option<u64>,
    /// How much longer its collectives took than on the rank that was quickest in each.
    pub wait_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RankRow {
    pub rank: Option<u32>,
    pub log: usize,
    /// Of the operations that are timed, and the collectives that are matched.
    #[serde(flatten)]
    pub spent: DeviceTime,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RankStep {
    pub step: u64,
    pub rank: Option<u32>,
    pub log: usize,
    pub partial: bool,
    #[serde(flatten)]
    pub span: Span,
    #[serde(flatten)]
    pub spent: DeviceTime,
}

/// For each NCCL kernel of a process. Those of one group have their wait in the first, and 0 in the others.
type Waits = Vec<Option<u64>>;

impl Ranks {
    /// A `log` in the answer is an index into `logs`.
    pub fn of(logs: Vec<RankLog>, tolerance: Tolerance) -> Self {
        let (processes, used): (Vec<_>, Vec<_>) =
            logs.into_iter().map(|it| (it.process, it.utilization)).unzip();
        let Some(reference) = lowest_rank(&processes) else {
            return Self { tolerance, ..Self::default() };
        };
        let job = Job::of(processes, reference, tolerance).with_inferred_groups(tolerance);
        let (processes, waits) = (&job.processes, waits_of(&job));
        let mut by_rank =
            Vec::from_iter(processes.iter().enumerate().map(|(log, it)| (it.info.rank(), log)));
        by_rank.sort_by_key(|&(rank, _)| (rank.is_none(), rank));

        let run = Interval::of_span(processes[reference].info.recorded());
        let clocks = by_rank.iter().map(|&(rank, log)| ClockRow {
            rank,
            log,
            offset: job.clocks.offset(log, run),
        });
        let ranks = by_rank.iter().map(|&(rank, log)| {
            let (total, waits) = (&used[log].total, &waits[log]);
            let known = total.kernels.iter().filter_map(|&it| waits[it as usize]);
            let wait_ns = known.reduce(u64::saturating_add);
            RankRow {
                rank,
                log,
                spent: DeviceTime { wait_ns, ..spent(total, &processes[log], waits) },
            }
        });
        let steps = by_rank.iter().flat_map(|&(rank, log)| {
            let (process, waits) = (&processes[log], &waits[log]);
            used[log].steps.iter().map(move |it| RankStep {
                step: it.number,
                rank,
                log,
                partial: it.is_partial,
                span: it.span,
                spent: spent(&it.work, process, waits),
            })
        });
        let mut steps = Vec::from_iter(steps);
        steps.sort_by_key(|row| row.step);

        let cycles = Vec::from_iter(
            (0..processes.len()).map(|log| cycles_of(&processes[log], &used[log], &waits[log])),
        );
        let mut named = groups(&job)
            .iter()
            .filter_map(|group| stragglers::among(&cycles, group))
            .reduce(|a, b| [a, b].concat());
        let share = |it: &Straggler| it.late_ns as f64 / it.of_ns as f64;
        named.iter_mut().for_each(|named| named.sort_by(|a, b| share(b).total_cmp(&share(a))));
        let described = |it: Straggler| {
            let per_step_ns = collectives_per_step(&used[it.log], &waits[it.log])
                .map(|count| it.per_collective_ns.saturating_mul(count));
            Straggler { rank: processes[it.log].info.rank(), per_step_ns, ..it }
        };
        Self {
            compared: named.is_some(),
            stragglers: named.into_iter().flatten().map(described).collect(),
            membership: Membership::of(processes.iter().map(|it| &it.info)),
            differences: membership::differences(processes),
            tolerance,
            clocks: clocks.collect(),
            other_contradictions: job.clocks.contradictions_without_log(),
            ranks: ranks.collect(),
            steps,
            steps_agree: steps_agree(&job, &used),
            collectives: job.matching,
            logs: job.processes.into_iter().map(|process| process.info).collect(),
        }
    }
}

/// The ranks of such a collective end at about the same time, so the quickest came last and did not wait.
fn waits_of(Job { processes, matches, .. }: &Job) -> Vec<Waits> {
    let mut waits =
        Vec::from_iter(processes.iter().map(|it| vec![None; it.collectives.kernels.len()]));
    for participants in matches.iter().filter(|it| it.is_complete).map(|it| &it.participants) {
        let lengths_ns = participants.iter().map(|(log, kernels)| {
            processes[*log].collectives.span_of(kernels).map_or(0, Span::length_ns)
        });
        let quickest_ns = lengths_ns.clone().min().unwrap_or(0);
        for ((log, kernels), length_ns) in participants.iter().zip(lengths_ns) {
            let waits = &mut waits[*log][kernels.start as usize..kernels.end as usize];
            waits.iter_mut().for_each(|wait| *wait = wait.or(Some(0)));
            waits[0] = waits[0].max(Some(length_ns - quickest_ns));
        }
    }
    waits
}

/// The logs that keep in step with each other, through matched collectives.
fn groups(Job { processes, matches, .. }: &Job) -> Vec<Vec<usize>> {
    let mut leaders = Vec::from_iter(0..processes.len());
    for participants in matches.iter().map(|it| &it.participants) {
        for &(log, _) in &participants[1..] {
            let (kept, merged) = (leaders[participants[0].0], leaders[log]);
            if kept != merged {
                leaders.iter_mut().filter(|it| **it == merged).for_each(|it| *it = kept);
            }
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    leaders
        .into_iter()
        .enumerate()
        .for_each(|(log, leader)| groups.entry(leader).or_default().push(log));
    groups.into_values().collect()
}

fn spent(work: &Work, process: &Participant, waits: &Waits) -> DeviceTime {
    let kernels = || {
        work.kernels
            .iter()
            .map(|&it| (&process.collectives.kernels[it as usize], waits[it as usize]))
    };
    let is_known =
        kernels().all(|(kernel, wait)| wait.is_some() || !kernel.function.is_some_and(is_barrier));
    // Sends and receives wait too, for a time that nothing tells.
    let is_known = is_known && (work.kernels.is_empty() || kernels().any(|it| it.1.is_some()));
    let wait_ns = times::sum(kernels().filter_map(|(_, wait)| wait));
    DeviceTime {
        compute_ns: work.compute_ns,
        communication_ns: work.communication_ns.map(|it| it.saturating_sub(wait_ns)),
        wait_ns: work.communication_ns.filter(|_| is_known).map(|_| wait_ns),
    }
}

fn cycles_of(process: &Participant, used: &Utilization, waits: &Waits) -> Vec<Cycle> {
    let kernels = &process.collectives.kernels;
    let ends = (0..kernels.len()).filter_map(|it| Some((it, used.until(it)?, waits[it]?)));
    let mut ends = Vec::from_iter(ends);
    ends.sort_by_key(|(_, [_, end], _)| end.whole_ns);
    let cycles = ends.iter().zip(ends.iter().skip(1)).map(
        |(&(_, [_, last_end], _), &(kernel, [seen_from, end], wait_ns))| {
            let operations_before =
                kernels[kernel].position - kernels[..kernel].last().map_or(0, |it| it.position);
            let start = std::cmp::max_by_key(last_end, seen_from, |it| it.whole_ns);
            (
                (kernels[kernel].function, operations_before),
                Cycle { split: end.combined(start, u64::saturating_sub), wait_ns, collectives: 1 },
            )
        },
    );
    stragglers::in_iterations(&Vec::from_iter(cycles))
}

/// The number of collectives in the median step among those that have any.
fn collectives_per_step(used: &Utilization, waits: &Waits) -> Option<u64> {
    let counts = used.steps.iter().map(|step| {
        step.work.kernels.iter().filter(|&&it| waits[it as usize].is_some()).count() as u64
    });
    Times::from_iter(counts.filter(|&count| count > 0)).median_ns
}

fn steps_agree(Job { processes, matches, .. }: &Job, used: &[Utilization]) -> bool {
    let steps_of = |(process, used): (&Participant, &Utilization)| {
        let mut steps = vec![None; process.collectives.kernels.len()];
        for step in &used.steps {
            step.work.kernels.iter().for_each(|&it| steps[it as usize] = Some(step.number));
        }
        steps
    };
    let steps = Vec::from_iter(processes.iter().zip(used).map(steps_of));
    matches.iter().all(|it| {
        let numbers =
            it.participants.iter().filter_map(|(log, kernels)| steps[*log][kernels.start as usize]);
        numbers.clone().min() == numbers.max()
    })
}
