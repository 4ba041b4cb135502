//! What most likely costs the time, each with the figures that say so.

use super::devices::Device;
use super::idle::{Idle, IdleCause};
use super::ranges::StepRow;
use crate::times::sum;
use crate::trace::{CallKind, Class, Job, NamedJob, Operation, Trace};
use crate::{Span, Times};
use cuwake_format::{DeviceId, Direction};
use foldhash::{HashMap, HashSet};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The most that a cure could save. Findings can share their time, so these do not add up.
    pub at_stake_ns: u64,
    /// What that is a part of: the device's period after start-up, or for steps their sum.
    pub of_ns: u64,
    /// Where most is at stake.
    pub log: usize,
    pub device: Option<DeviceId>,
    /// In how many other logs or devices the same was found.
    pub also_in: u64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", content = "evidence", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Evidence {
    /// The device runs each operation sooner than the host launches the next.
    #[non_exhaustive]
    LaunchBound {
        operations: u64,
        graph_nodes: u64,
        late_launches: u64,
        median_operation_ns: u64,
        median_interval_ns: u64,
    },
    /// The device waits through long pauses between the host's calls.
    #[non_exhaustive]
    HostCode { pauses: u64 },
    /// The device waits through long calls.
    #[non_exhaustive]
    SlowCalls { calls: u64 },
    /// At stake is the idle time after each wait, up to its length: what a host that ran ahead would hide.
    #[non_exhaustive]
    Synchronization { waits: u64, waiting_ns: u64, most_in: String },
    #[non_exhaustive]
    PageableCopies { copies: u64, bytes: u64, device_ns: u64, call_ns: u64 },
    /// At stake is the time in which the device was idle during those calls.
    #[non_exhaustive]
    AllocationInLoop { allocations: u64, frees: u64, call_ns: u64 },
    #[non_exhaustive]
    DominantKernel { readable_name: String, class: Class, count: u64, busy_ns: u64 },
    /// At stake is what the outliers took beyond the median.
    #[non_exhaustive]
    OutlierStep {
        step: u64,
        is_first: bool,
        step_ns: u64,
        busy_ns: Option<u64>,
        median_ns: u64,
        median_busy_ns: Option<u64>,
        outliers: u64,
        steps: u64,
    },
    /// The device nearly always has work that goes at its own pace. At stake is the time of that.
    GpuBound,
    /// Work that had been launched did not start.
    QueuedIdle,
    /// The device is idle, and the log has no calls to say why.
    UnexplainedIdle,
}

/// Shares of the period, in per cent, from which something is a finding.
const NOTABLE: u64 = 5;
const LARGE: u64 = 20;
const GPU_BOUND: u64 = 85;
/// A dominant kernel has this share of the busy time, and this share of the runner-up's time.
const DOMINANT: u64 = 40;
const AHEAD: u64 = 150;
/// What happens less often is no loop.
const MIN_REPEATS: u64 = 3;
const MIN_LAUNCHES: u64 = 20;
const MIN_STEPS: usize = 5;

fn reaches(part: u64, percent: u64, whole: u64) -> bool {
    part > 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// The time at stake, and why.
type Found = Option<(u64, Evidence)>;

struct Search<'a> {
    trace: &'a Trace,
    device: &'a Device<'a>,
    idle: &'a Idle,
    period_ns: u64,
    busy_ns: u64,
    /// Those in the period, of the threads that launch on the device.
    calls: Vec<usize>,
}

/// `idle` is that of the period after start-up.
pub(super) fn on_device(device: &Device, idle: &Idle, log: usize) -> Vec<Finding> {
    let trace = device.view.trace;
    let launches = device.operations().filter_map(|(_, operation)| operation.call());
    let threads: HashSet<_> = launches.map(|call| trace.caller(call).thread).collect();
    let mut calls: Vec<_> = device.steady.iter().flat_map(|span| trace.calls_in(span)).collect();
    calls.retain(|&call| {
        threads.contains(&trace.caller(call).thread) && !trace.caller(call).is_nested
    });
    let (period_ns, busy_ns) = (device.steady.total_ns(), device.busy.overlap_ns(&device.steady));
    let search = Search { trace, device, idle, period_ns, busy_ns, calls };
    let found = [
        search.gpu_bound(),
        search.launch_bound(),
        search.idle_through(
            IdleCause::HostCode,
            Evidence::HostCode { pauses: idle.count(IdleCause::HostCode) },
        ),
        search.idle_through(
            IdleCause::SlowCall,
            Evidence::SlowCalls { calls: idle.count(IdleCause::SlowCall) },
        ),
        search.idle_through(IdleCause::Queued, Evidence::QueuedIdle),
        search.idle_through(IdleCause::Unknown, Evidence::UnexplainedIdle),
        search.synchronization(),
        search.pageable_copies(),
        search.allocation(),
        search.dominant_kernel(),
    ];
    let finding = |(at_stake_ns, evidence)| Finding {
        evidence,
        at_stake_ns,
        of_ns: period_ns,
        log,
        device: Some(device.id),
        also_in: 0,
    };
    found.into_iter().flatten().map(finding).collect()
}

impl Search<'_> {
    fn operations(&self) -> impl Iterator<Item = (Span, &Operation)> {
        self.device
            .operations()
            .filter(|(span, _)| self.device.steady.around(span.start_ns).is_some())
    }

    /// Those in the period that pass the filter.
    fn chosen(&self) -> impl Iterator<Item = (Span, &Operation)> {
        self.operations().filter(|(_, operation)| self.device.view.passes_at_any_time(operation))
    }

    fn idle_within(&self, span: Span) -> u64 {
        let pieces = self.device.steady.pieces_within(span);
        pieces.map(|piece| piece.length_ns() - self.device.busy.total_within(piece)).sum()
    }

    fn idle_through(&self, cause: IdleCause, evidence: Evidence) -> Found {
        let idle_ns = self.idle.time_ns(cause);
        reaches(idle_ns, LARGE, self.period_ns).then_some((idle_ns, evidence))
    }

    /// A pageable copy goes at the host's pace, and a collective waits for other hosts.
    fn gpu_bound(&self) -> Found {
        let is_its_own = |operation: &Operation| {
            let NamedJob { job, class, .. } = self.trace.job(operation);
            *class != Class::Communication && !job.is_pageable_copy()
        };
        let own_ns = reaches(self.busy_ns, GPU_BOUND, self.period_ns)
            .then(|| self.device.running(is_its_own).overlap_ns(&self.device.steady))?;
        reaches(own_ns, GPU_BOUND, self.period_ns).then_some((own_ns, Evidence::GpuBound))
    }

    fn launch_bound(&self) -> Found {
        let (idle_ns, late_launches) =
            (self.idle.time_ns(IdleCause::Launching), self.idle.late_launches);
        if !reaches(idle_ns, LARGE, self.period_ns) || late_launches < MIN_LAUNCHES {
            return None;
        }
        let durations: Times = self.operations().map(|(span, _)| span.length_ns()).collect();
        let launches = self.calls.iter().filter(|&&call| !self.trace.places_of(call).is_empty());
        let starts_ns = launches.map(|&call| self.trace.calls[call].start_ns);
        let intervals: Times =
            starts_ns.clone().zip(starts_ns.skip(1)).map(|(a, b)| b - a).collect();
        let evidence = Evidence::LaunchBound {
            operations: durations.count,
            graph_nodes: self
                .operations()
                .filter(|(_, it)| self.trace.shape(it).graph.is_some())
                .count() as u64,
            late_launches,
            median_operation_ns: durations.median_ns?,
            median_interval_ns: intervals.median_ns?,
        };
        Some((idle_ns, evidence))
    }

    /// When a call waited for earlier work. A copy to the host does so if it returns only after its end.
    fn wait_in(&self, call: usize) -> Option<Span> {
        let span = self.trace.calls[call].span();
        if self.trace.caller(call).kind.waits() {
            return Some(span);
        }
        let [copy] = self.trace.operations_of(call) else { return None };
        let (ran, job) = (copy.span()?, &self.trace.job(copy).job);
        let is_to_host = matches!(job, Job::Copy { direction: Direction::DEVICE_TO_HOST, .. });
        let may_block = job.is_pageable_copy() || is_to_host && !self.trace.shape(copy).async_call;
        Some(Span::new(span.start_ns, ran.start_ns))
            .filter(|_| may_block && ran.start_ns <= span.end_ns)
    }

    fn synchronization(&self) -> Found {
        let mut by_thread = HashMap::<_, Vec<_>>::default();
        for &call in &self.calls {
            let waited_ns = self.wait_in(call).map_or(0, |span| {
                self.device
                    .steady
                    .pieces_within(span)
                    .map(|it| self.device.busy.total_within(it))
                    .sum()
            });
            if waited_ns > 0 {
                by_thread
                    .entry(self.trace.caller(call).thread)
                    .or_default()
                    .push((call, waited_ns));
            }
        }
        let total_ns = |waits: &[(usize, u64)]| sum(waits.iter().map(|wait| wait.1));
        let (_, waits) =
            by_thread.into_iter().max_by_key(|(thread, waits)| (total_ns(waits), *thread))?;
        let next_starts_ns = waits.iter().skip(1).map(|&(call, _)| self.trace.calls[call].start_ns);
        let at_stake_ns = sum(waits.iter().zip(next_starts_ns.chain([u64::MAX])).map(
            |(&(call, waited_ns), next_ns)| {
                waited_ns.min(self.idle_within(Span::new(self.trace.calls[call].start_ns, next_ns)))
            },
        ));
        let mut by_caller = HashMap::<_, u64>::default();
        for &(call, waited_ns) in &waits {
            let total_ns = by_caller.entry(self.trace.calls[call].caller_index()).or_default();
            *total_ns = total_ns.saturating_add(waited_ns);
        }
        let (most_in, _) =
            by_caller.into_iter().max_by_key(|&(caller, total_ns)| (total_ns, caller))?;
        let (count, waiting_ns) = (waits.len() as u64, total_ns(&waits));
        let matters = reaches(at_stake_ns, NOTABLE, self.period_ns)
            || reaches(waiting_ns, LARGE, self.period_ns);
        let most_in = self.trace.callers[most_in].readable_name();
        (matters && count >= MIN_REPEATS).then_some((
            at_stake_ns,
            Evidence::Synchronization { waits: count, waiting_ns, most_in },
        ))
    }

    fn pageable_copies(&self) -> Found {
        let is_pageable = |operation: &Operation| self.trace.job(operation).job.is_pageable_copy();
        let copies: Vec<_> =
            self.chosen().filter(|(_, operation)| is_pageable(operation)).collect();
        let mut calls: Vec<_> = copies.iter().filter_map(|(_, copy)| copy.call()).collect();
        calls.sort_unstable();
        calls.dedup();
        let running_ns = self.device.running(is_pageable).overlap_ns(&self.device.steady);
        let at_stake_ns = running_ns + self.idle.time_ns(IdleCause::PageableCopy);
        let evidence = Evidence::PageableCopies {
            copies: copies.len() as u64,
            bytes: sum(copies.iter().map(|(_, copy)| self.trace.shape(copy).bytes)),
            device_ns: sum(copies.iter().map(|(span, _)| span.length_ns())),
            call_ns: sum(calls.iter().map(|&call| self.trace.calls[call].span().length_ns())),
        };
        (!copies.is_empty() && reaches(at_stake_ns, NOTABLE, self.period_ns))
            .then_some((at_stake_ns, evidence))
    }

    /// A caching allocator that grows only allocates. A loop also frees, again and again between launches.
    fn allocation(&self) -> Found {
        let (mut allocations, mut frees, mut call_ns) = (0, 0, 0u64);
        let (mut rounds, mut has_launched) = (0, false);
        for &call in &self.calls {
            match self.trace.caller(call).kind {
                CallKind::Allocate => allocations += 1,
                CallKind::Free => {
                    frees += 1;
                    rounds += u64::from(std::mem::take(&mut has_launched));
                }
                kind => {
                    has_launched |= kind.gives_work();
                    continue;
                }
            }
            call_ns = call_ns.saturating_add(self.trace.calls[call].span().length_ns());
        }
        (rounds.min(allocations) >= MIN_REPEATS && reaches(call_ns, NOTABLE, self.period_ns)).then(
            || {
                (
                    self.idle.time_ns(IdleCause::Allocating),
                    Evidence::AllocationInLoop { allocations, frees, call_ns },
                )
            },
        )
    }

    fn dominant_kernel(&self) -> Found {
        let mut sums = vec![(0u64, 0); self.trace.jobs.len()];
        for (span, operation) in
            self.chosen().filter(|(_, it)| self.trace.job(it).class != Class::Memory)
        {
            let (total_ns, count) = &mut sums[self.trace.shape(operation).job as usize];
            (*total_ns, *count) = (total_ns.saturating_add(span.length_ns()), *count + 1);
        }
        let (job, &(total_ns, count)) = sums.iter().enumerate().max_by_key(|&(_, sums)| sums)?;
        let others = sums.iter().enumerate().filter(|&(other, _)| other != job);
        let runner_up_ns = others.map(|(_, sums)| sums.0).max().unwrap_or(0);
        if !reaches(total_ns, DOMINANT, self.busy_ns) || !reaches(total_ns, AHEAD, runner_up_ns) {
            return None;
        }
        let running =
            self.device.running(|operation| self.trace.shape(operation).job as usize == job);
        let (running_ns, job) = (running.overlap_ns(&self.device.steady), &self.trace.jobs[job]);
        let evidence = Evidence::DominantKernel {
            readable_name: job.readable_name.clone(),
            class: job.class,
            count,
            busy_ns: self.busy_ns,
        };
        (reaches(running_ns, DOMINANT, self.busy_ns) && reaches(running_ns, LARGE, self.period_ns))
            .then_some((running_ns, evidence))
    }
}

/// An outlier is half as long again as the median, and far outside the steps' usual scatter.
pub(super) fn among_steps(steps: &[StepRow]) -> Option<Finding> {
    let whole: Vec<_> = steps.iter().filter(|step| !step.partial).collect();
    let times: Times = whole.iter().map(|step| step.time_ns()).collect();
    let median_ns = times.median_ns.filter(|_| whole.len() >= MIN_STEPS)?;
    let scatter_ns =
        Times::from_iter(times.each_ns.iter().map(|it| it.abs_diff(median_ns))).median_ns?;
    let limit_ns = median_ns.saturating_add((median_ns / 2).max(scatter_ns.saturating_mul(9)));
    let outliers: Vec<_> = whole.iter().filter(|step| step.time_ns() > limit_ns).collect();
    // A slow first step is expected, and must not hide a later one.
    let is_first = |step: &StepRow| step.step <= 1 && step.span == steps[0].span;
    let worst = outliers.iter().max_by_key(|step| (!is_first(step), step.time_ns()))?;
    let counted = outliers.iter().filter(|step| is_first(step) == is_first(worst));
    let evidence = Evidence::OutlierStep {
        step: worst.step,
        is_first: is_first(worst),
        step_ns: worst.time_ns(),
        busy_ns: worst.busy_ns,
        median_ns,
        median_busy_ns: Times::from_iter(whole.iter().filter_map(|step| step.busy_ns)).median_ns,
        outliers: outliers.len() as u64,
        steps: times.count,
    };
    let at_stake_ns = sum(counted.map(|step| step.time_ns() - median_ns));
    Some(Finding {
        evidence,
        at_stake_ns,
        of_ns: times.total_ns,
        log: worst.log,
        device: None,
        also_in: 0,
    })
}

/// Keeps the largest of each kind, the largest first.
pub(super) fn ranked(mut all: Vec<Finding>) -> Vec<Finding> {
    all.sort_by_key(|finding| std::cmp::Reverse(finding.at_stake_ns));
    let mut kept = Vec::<Finding>::new();
    for finding in all {
        let kind = std::mem::discriminant(&finding.evidence);
        match kept.iter_mut().find(|other| std::mem::discriminant(&other.evidence) == kind) {
            Some(larger) => larger.also_in += 1,
            None => kept.push(finding),
        }
    }
    kept
}
