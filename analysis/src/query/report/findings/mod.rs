//! The likely causes of lost time, each with the figures that show it. Each kind of finding has a file of its own.

mod allocation_in_loop;
mod dominant_kernel;
mod gpu_bound;
mod host_code;
mod host_functions;
mod launch_bound;
mod outlier_step;
mod pageable_copies;
mod queued_idle;
mod slow_calls;
mod stream_waits;
mod synchronization;
mod unexplained_idle;
mod unrecorded_work;

pub(super) use outlier_step::among_steps;

use super::busy::{Period, Timed, Union};
use super::causes::IdleCause;
use super::code::{WorkBySite, top_location};
use super::idle::Idle;
use super::idle_code::IdleByStack;
use crate::read::{Class, NamedType, Trace};
use crate::scope::View;
use crate::span::Span;
use crate::stacks::Location;
use cuwake_format::DeviceId;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The most time that a fix could save. Findings can overlap, so these do not add up.
    #[serde(rename = "at_stake_ns")]
    pub saving_ns: u64,
    /// The time that this is a part of: the device's period after start-up, or for steps their sum.
    pub of_ns: u64,
    /// The log and the device where the most could be saved.
    pub log: usize,
    pub device: Option<DeviceId>,
    /// In how many other logs or devices the same was found.
    pub also_in: u64,
    /// The line that accounts for the most of that time.
    pub location: Option<Location>,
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
    /// The host waits for the device. The saving is the idle time after each wait, up to the length of that wait, which
    /// a host that ran ahead would hide.
    #[non_exhaustive]
    Synchronization { waits: u64, waiting_ns: u64, most_in: String },
    #[non_exhaustive]
    PageableCopies { copies: u64, bytes: u64, device_ns: u64, call_ns: u64 },
    /// The saving is the time in which the device was idle during those calls.
    #[non_exhaustive]
    AllocationInLoop { allocations: u64, frees: u64, call_ns: u64 },
    #[non_exhaustive]
    DominantKernel { readable_name: String, class: Class, count: u64, busy_ns: u64 },
    /// The saving is what the outliers took beyond the median.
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
    /// The device nearly always runs work whose speed does not depend on a host.
    GpuBound,
    /// Work that had been launched did not start.
    QueuedIdle,
    /// Launched work waited in its stream for a host function.
    #[non_exhaustive]
    HostFunctions { waits: u64 },
    /// Launched work waited in its stream for a value in memory, an external semaphore or a graphics API.
    #[non_exhaustive]
    StreamWaits { waits: u64 },
    /// Launched work waited in its stream for a prefetch or a decompression.
    #[non_exhaustive]
    UnrecordedWork { waits: u64 },
    /// The device is idle, and the log has no calls to say why.
    UnexplainedIdle,
}

/// Looks for one kind of finding on one device, in its period after start-up.
trait Detector: Send {
    /// Takes the activity of each trace in turn. A finding that needs only the totals can ignore it.
    fn add(&mut self, _activity: &DeviceActivity) {}

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found>;
}

/// The most time that a fix could save, the evidence, and the line to look at.
type Found = (u64, Evidence, Option<Location>);

/// All detectors. Their order settles ties between findings.
pub(super) struct Detectors(Vec<Box<dyn Detector>>);

impl Default for Detectors {
    fn default() -> Self {
        Self(vec![
            Box::<gpu_bound::GpuBound>::default(),
            Box::<launch_bound::LaunchBound>::default(),
            Box::new(host_code::HostCode),
            Box::new(slow_calls::SlowCalls),
            Box::new(queued_idle::QueuedIdle),
            Box::new(host_functions::HostFunctions),
            Box::new(stream_waits::StreamWaits),
            Box::new(unrecorded_work::UnrecordedWork),
            Box::new(unexplained_idle::UnexplainedIdle),
            Box::<synchronization::Synchronization>::default(),
            Box::<pageable_copies::PageableCopies>::default(),
            Box::<allocation_in_loop::AllocationInLoop>::default(),
            Box::<dominant_kernel::DominantKernel>::default(),
        ])
    }
}

impl Detectors {
    pub fn add(&mut self, activity: &DeviceActivity) {
        self.0.iter_mut().for_each(|detector| detector.add(activity));
    }

    pub fn finish(mut self, totals: &DeviceTotals, log: usize, device: DeviceId) -> Vec<Finding> {
        let found = self.0.iter_mut().filter_map(|detector| detector.finish(totals));
        let finding = |(saving_ns, evidence, location)| Finding {
            location,
            evidence,
            saving_ns,
            of_ns: totals.period_ns,
            log,
            device: Some(device),
            also_in: 0,
        };
        found.map(finding).collect()
    }
}

/// What one device and the threads that launch on it did in one span of time.
pub(super) struct DeviceActivity<'a> {
    pub view: &'a View<'a>,
    pub time: Span,
    /// Sorted by their start, whether they pass the filter or not.
    pub operations: &'a [Timed<'a>],
    /// The calls that start in the device's period, without the nested ones.
    pub calls: &'a [usize],
    pub period: &'a Period,
    /// The busy time as it stood before each operation, and after the last.
    pub busy: &'a [Union],
}

impl DeviceActivity<'_> {
    /// How long the device has been busy up to a time in the span.
    fn busy_before_ns(&self, time_ns: u64) -> u64 {
        let started = self.operations.partition_point(|it| it.span.start_ns < time_ns);
        self.busy[started].before(self.period.at(time_ns))
    }

    /// Whether it starts in the device's period and passes the filter.
    fn is_chosen(&self, timed: &Timed) -> bool {
        timed.is_counted && self.view.passes_at_any_time(timed.operation)
    }
}

/// The totals of one device after start-up.
pub(super) struct DeviceTotals<'a> {
    /// The last of the log.
    pub trace: &'a Trace,
    pub work: &'a WorkBySite,
    pub idle_by_stack: &'a [IdleByStack],
    pub idle: &'a Idle,
    pub period_ns: u64,
    /// With start-up.
    pub whole_period_ns: u64,
    pub busy_ns: u64,
}

/// The shares of the period, in per cent, from which something is worth a finding.
const NOTABLE: u64 = 5;
const LARGE: u64 = 20;
/// Something that happens less often is not in a loop.
const MIN_REPEATS: u64 = 3;

impl DeviceTotals<'_> {
    /// A finding if the device was idle for this cause in a large share of its period. `evidence` gets the number of
    /// times.
    fn idle_because(&self, cause: IdleCause, evidence: fn(u64) -> Evidence) -> Option<Found> {
        let idle_ns = self.idle.causes.time_ns(cause);
        reaches(idle_ns, LARGE, self.period_ns).then(|| {
            (idle_ns, evidence(self.idle.causes.count(cause)), self.location_of_idle(cause))
        })
    }

    /// The line where the host spent the most time while the device was idle for this cause.
    fn location_of_idle(&self, cause: IdleCause) -> Option<Location> {
        top_location(
            self.idle_by_stack
                .iter()
                .filter(|it| it.cause == cause)
                .map(|it| (&*it.site, it.idle_ns)),
        )
    }

    /// The line whose operations of these types took the most time.
    fn location_of_work(&self, accepts: impl Fn(&NamedType) -> bool) -> Option<Location> {
        self.work.top_location(self.trace, accepts)
    }
}

fn reaches(part: u64, percent: u64, whole: u64) -> bool {
    part > 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// Keeps the largest of each kind, the largest first, except that a cause goes ahead of its effect on other ranks.
pub(super) fn ranked(mut all: Vec<Finding>) -> Vec<Finding> {
    all.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
    let mut kept = Vec::<Finding>::new();
    for finding in all {
        let kind = std::mem::discriminant(&finding.evidence);
        match kept.iter_mut().find(|other| std::mem::discriminant(&other.evidence) == kind) {
            Some(larger) => larger.also_in += 1,
            None => kept.push(finding),
        }
    }
    // A collective lasts until the last rank joins it. If another rank's GPU is idle for much of that time, what
    // holds that rank up is the cause.
    let communicates = |it: &Finding| {
        matches!(it.evidence, Evidence::DominantKernel { class: Class::Communication, .. })
    };
    if let Some(waiting) = kept.iter().position(communicates) {
        let Finding { log, saving_ns, .. } = kept[waiting];
        let explains = |it: &Finding| {
            it.log != log && it.evidence.is_of_host() && reaches(it.saving_ns, 50, saving_ns)
        };
        if let Some(cause) = kept[waiting..].iter().position(explains) {
            kept[waiting..=waiting + cause].rotate_right(1);
        }
    }
    kept
}

impl Evidence {
    /// Whether the device waits for its own host.
    fn is_of_host(&self) -> bool {
        use Evidence::*;
        matches!(
            self,
            LaunchBound { .. } | HostCode { .. } | SlowCalls { .. } | AllocationInLoop { .. }
        )
    }
}
