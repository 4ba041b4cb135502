//! What a finding says.

use crate::query::ranks::Cause;
use crate::query::report::steps::SlowStepCause;
use crate::query::report::telemetry::ThrottleReason;
use crate::read::Class;
use crate::stacks::Location;
use cuwake_format::{DeviceId, ThreadState};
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
        cause: SlowStepCause,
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
    /// The device waits while the host loads or prepares data. `copies` counts the pauses that end with a copy of it.
    #[non_exhaustive]
    InputPipeline { copies: u64, in_loader_ns: u64 },
    /// Small copies to the host, for each of which the host waits.
    #[non_exhaustive]
    Readback { readbacks: u64, per_step: Option<u64>, bytes: u64, waiting_ns: u64 },
    /// Compilations that follow each other closely, or fall in one step, count as one.
    #[non_exhaustive]
    Compilation {
        compiler: &'static str,
        compilations: u64,
        after_start_up: u64,
        compiling_ns: u64,
        after_start_up_ns: u64,
    },
    /// The device waits while the launching thread runs Python's cycle collector, or waits for a thread that does.
    GarbageCollection,
    /// The device waits while the launching thread waits for the GIL. The location is that of the thread that ran most meanwhile.
    #[non_exhaustive]
    Gil { waiting_at: Option<Location> },
    /// The other ranks wait for this one.
    #[non_exhaustive]
    Straggler {
        rank: Option<u32>,
        cause: Cause,
        steady: bool,
        per_step_ns: Option<u64>,
        per_collective_ns: u64,
        /// What its host spends at the finding's line. The others wait less if its GPU is busy for a part of that.
        at_line_per_step_ns: Option<u64>,
        groups_inferred: bool,
    },
    /// The saving is the time in which only communication kernels ran.
    #[non_exhaustive]
    ExposedCommunication { communication_ns: u64, kernels: u64 },
    /// Nothing was launched or allocated after this allocation failed.
    #[non_exhaustive]
    OutOfMemory {
        call: String,
        bytes: Option<u64>,
        allocated_bytes: Option<u64>,
        device_bytes: Option<u64>,
    },
    /// The sizes are absent if the log has only the calls.
    #[non_exhaustive]
    MemoryGrowth { allocations: u64, bytes: Option<u64>, steps: u64, steps_until_full: Option<u64> },
    /// The saving is what the work would gain if its speed followed the clock.
    #[non_exhaustive]
    Throttled {
        reason: ThrottleReason,
        samples: u64,
        busy_samples: u64,
        sm_clock_mhz: u64,
        max_sm_clock_mhz: u64,
        power_limit_w: Option<u32>,
        is_at_default_limit: bool,
    },
    /// More processes ran kernels on the device than the logs are of. The saving assumes that all get equal shares of it.
    #[non_exhaustive]
    SharedGpu { other_processes: u64, shared_samples: u64, samples: u64 },
    /// The log has no clean end, and no operation has finished in its last `idle_ns`.
    #[non_exhaustive]
    Stalled {
        idle_ns: u64,
        median_step_ns: Option<u64>,
        has_unfinished_work: bool,
        state: Option<ThreadState>,
    },
}

impl Finding {
    pub(super) fn new(
        (saving_ns, evidence, location): Found,
        of_ns: u64,
        log: usize,
        device: Option<DeviceId>,
    ) -> Self {
        Self { evidence, saving_ns, of_ns, log, device, also_in: 0, location }
    }
}

/// The most time that a fix could save, the evidence, and the line to look at.
pub(super) type Found = (u64, Evidence, Option<Location>);
