//! The likely causes of lost time, each with the figures that show it. Each kind of finding has a file of its own.

mod allocation_in_loop;
mod compilation;
mod dominant_kernel;
mod evidence;
mod exposed_communication;
mod garbage_collection;
mod gil;
mod gpu_bound;
mod host_code;
mod host_functions;
mod input_pipeline;
mod launch_bound;
mod memory_growth;
mod out_of_memory;
mod outlier_step;
mod pageable_copies;
mod queued_idle;
mod ranking;
mod readback;
mod shared_gpu;
mod slow_calls;
mod stalled;
mod straggler;
mod stream_waits;
mod synchronization;
mod throttled;
mod unexplained_idle;
mod unrecorded_work;

pub use evidence::{Evidence, Finding};
pub(super) use outlier_step::among_steps;
pub(super) use ranking::{is_healthy, ranked};
pub(crate) use stalled::is_long_enough_for_stall;
pub(super) use straggler::{HostTime, among_ranks};

use super::Report;
use super::causes::{IdleCause, MIN_REPEATS};
use super::code::{WorkBySite, top_location};
use super::idle::Idle;
use super::idle_code::IdleByStack;
use super::period::{Period, Timed};
use super::steps::StepRow;
use crate::read::{LogSummary, NamedType, Shape, Trace};
use crate::scope::{Filter, View};
use crate::span::{Span, Union};
use crate::stacks::{HostActivity, Location};
use crate::times::sum;
use cuwake_format::{CallKind, DeviceId, ThreadId, ThreadState};
use evidence::Found;
use foldhash::HashMap;

/// Looks for one kind of finding on one device, in its period after start-up.
trait Detector: Send {
    /// Takes the activity of each trace in turn. A finding that needs only the totals can ignore it.
    fn add(&mut self, _activity: &DeviceActivity) {}

    fn finish(&mut self, totals: &DeviceTotals) -> Option<Found>;
}

/// Looks for one kind of finding in a whole log, start-up included.
trait LogDetector: Send {
    fn add(&mut self, view: &View);

    /// `view` is the last of the log.
    fn finish(&mut self, view: &View, log: usize, steps: &[StepRow]) -> Option<Finding>;
}

pub(super) struct LogDetectors(Vec<Box<dyn LogDetector>>);

impl LogDetectors {
    /// They are about the run as a whole, so there are none if the filter picks out a part of it.
    pub fn new(summary: &LogSummary, filter: &Filter, finds_stalls: bool) -> Self {
        if filter.narrows() {
            return Self(Vec::new());
        }
        let mut all: Vec<Box<dyn LogDetector>> = vec![
            Box::<out_of_memory::OutOfMemory>::default(),
            Box::new(memory_growth::MemoryGrowth::new(summary)),
            Box::<compilation::Compilation>::default(),
        ];
        if finds_stalls {
            all.push(Box::<stalled::Stalled>::default());
        }
        Self(all)
    }

    pub fn add(&mut self, view: &View) {
        self.0.iter_mut().for_each(|detector| detector.add(view));
    }

    pub fn finish(&mut self, view: &View, log: usize, steps: &[StepRow]) -> Vec<Finding> {
        self.0.iter_mut().filter_map(|detector| detector.finish(view, log, steps)).collect()
    }
}

/// All detectors for a device. Their order settles ties between findings.
pub(super) struct Detectors(Vec<Box<dyn Detector>>);

impl Default for Detectors {
    fn default() -> Self {
        Self(vec![
            Box::<gpu_bound::GpuBound>::default(),
            Box::new(input_pipeline::InputPipeline),
            Box::<readback::Readback>::default(),
            Box::<garbage_collection::GarbageCollection>::default(),
            Box::<gil::Gil>::default(),
            Box::<exposed_communication::ExposedCommunication>::default(),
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
        found.map(|found| Finding::new(found, totals.period_ns, log, Some(device))).collect()
    }
}

/// What one device and the threads that launch on it did in one span of time.
pub(super) struct DeviceActivity<'a> {
    pub view: &'a View<'a>,
    pub time: Span,
    /// Sorted by their start, whether they pass the filter or not.
    pub operations: &'a [Timed<'a>],
    /// The calls that start in the device's period, without the nested ones.
    pub calls: &'a [CallOfDevice],
    /// When each thread first launched on the device.
    pub launchers_ns: &'a HashMap<ThreadId, u64>,
    pub period: &'a Period,
    /// The busy time as it stood before each operation, and after the last.
    pub busy: &'a [Union],
}

/// It has what the detectors need to pass over a plain launch.
#[derive(Clone, Copy)]
pub(super) struct CallOfDevice {
    pub index: u32,
    pub kind: CallKind,
    pub has_operations: bool,
}

impl CallOfDevice {
    fn launches_kernel(self) -> bool {
        matches!(self.kind, CallKind::Launch | CallKind::ExtendedLaunch) && self.has_operations
    }
}

impl DeviceActivity<'_> {
    /// How long the device has been busy up to a time in the span.
    fn busy_before_ns(&self, time_ns: u64) -> u64 {
        let started = self.operations.partition_point(|it| it.span.start_ns < time_ns);
        self.busy[started].before(self.period.at(time_ns))
    }

    /// Adds the operations to a union that has had all earlier ones, except those whose shape is left out.
    fn add_all_but(&self, union: &mut Union, is_left_out: impl Fn(&Shape) -> bool) {
        if *union == self.busy[0] && !self.view.trace.shapes.iter().any(&is_left_out) {
            return *union = self.busy[self.operations.len()];
        }
        self.operations
            .iter()
            .filter(|it| !is_left_out(it.shape))
            .for_each(|it| union.add(it.in_period));
    }

    /// Goes through the operations only if one of them has such a shape.
    fn operations_with(
        &self,
        accepts: impl Fn(&Shape) -> bool,
    ) -> impl Iterator<Item = &Timed<'_>> {
        let all = if self.view.trace.shapes.iter().any(&accepts) { self.operations } else { &[] };
        all.iter().filter(move |it| accepts(it.shape))
    }

    /// Whether it starts in the device's period and passes the filter.
    pub fn is_chosen(&self, timed: &Timed) -> bool {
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
    pub is_filtered: bool,
    pub busy_ns: u64,
}

/// The shares of the period, in per cent, from which something is worth a finding.
const NOTABLE: u64 = 5;
const LARGE: u64 = 20;

/// What a pause of the host was for, where that has a finding of its own.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    Compiling,
    CollectingGarbage,
    WaitingForGil,
    Input,
}

impl Pause {
    fn of(row: &IdleByStack) -> Option<Self> {
        let is_pause = row.cause == IdleCause::HostCode || row.state.is_some();
        match (row.site.activity, row.state) {
            (Some(HostActivity::Compiling(_)), _) => Some(Self::Compiling),
            (_, Some(ThreadState::COLLECTING_GARBAGE)) => Some(Self::CollectingGarbage),
            (_, Some(ThreadState::WAITING_FOR_GIL)) => Some(Self::WaitingForGil),
            (Some(HostActivity::LoadingData), _) if is_pause => Some(Self::Input),
            (None, _) if row.is_before_input && row.cause == IdleCause::HostCode => {
                Some(Self::Input)
            }
            _ => None,
        }
    }
}

impl DeviceTotals<'_> {
    /// The idle time in the rows that are accepted, and the line that has the most of it.
    fn idle_where(&self, accepts: impl Fn(&IdleByStack) -> bool) -> (u64, Option<Location>) {
        let rows = || self.idle_by_stack.iter().filter(|it| accepts(it));
        (sum(rows().map(|it| it.idle_ns)), top_location(rows().map(|it| (&*it.site, it.idle_ns))))
    }

    /// The idle time with this cause that no more specific finding explains, and its line.
    fn unexplained_idle(&self, cause: IdleCause) -> (u64, Option<Location>) {
        let explained_ns = match self.idle_by_stack {
            [] if cause == IdleCause::HostCode => self.idle.causes.before_input().0,
            _ => self.idle_where(|it| it.cause == cause && Pause::of(it).is_some()).0,
        };
        let (_, location) = self.idle_where(|it| it.cause == cause && Pause::of(it).is_none());
        (self.idle.causes.time_ns(cause).saturating_sub(explained_ns), location)
    }

    fn steady_steps(&self) -> Option<u64> {
        let (steps, from_ns) = (&self.trace.summary.steps, self.trace.summary.steady_from_ns());
        let start_up = steps.partition_point(|it| {
            self.period_ns < self.whole_period_ns && Some(it.span.start_ns) < from_ns
        });
        Some((steps.len() - start_up) as u64).filter(|&it| it > 0 && !self.is_filtered)
    }

    /// A finding if the device was idle for this cause in a large share of its period. `evidence` gets the number of
    /// times.
    fn idle_because(&self, cause: IdleCause, evidence: fn(u64) -> Evidence) -> Option<Found> {
        let (idle_ns, location) = self.unexplained_idle(cause);
        reaches(idle_ns, LARGE, self.period_ns)
            .then(|| (idle_ns, evidence(self.idle.causes.count(cause)), location))
    }

    /// The line whose operations of these types took the most time.
    fn location_of_work(&self, accepts: impl Fn(&NamedType) -> bool) -> Option<Location> {
        self.work.top_location(self.trace, accepts)
    }
}

fn reaches(part: u64, percent: u64, whole: u64) -> bool {
    part > 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// Those that need the telemetry and the devices of all logs.
pub(super) fn of_telemetry(report: &Report) -> Vec<Finding> {
    let devices = report.telemetry.iter().filter_map(|row| {
        Some((row, report.devices.iter().find(|it| (it.log, it.device) == (row.log, row.device))?))
    });
    let found = devices.flat_map(|(row, device)| {
        let found = [throttled::find(row, device), shared_gpu::find(row, device, report)];
        found
            .into_iter()
            .flatten()
            .map(|it| Finding::new(it, device.steady().0, row.log, Some(row.device)))
    });
    found.collect()
}
