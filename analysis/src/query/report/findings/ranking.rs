//! The order of the findings: what ended or stopped the run, then by the time at stake, with each cause above its symptoms.

use super::{Evidence, Finding, NOTABLE, reaches};
use std::cmp::Reverse;
use std::mem::discriminant;

/// Memory that fills the device within this many steps, or within this time, matters more than any lost time.
const SOON_STEPS: u64 = 20_000;
const SOON_NS: u64 = 3_600_000_000_000;

/// Keeps the largest of each kind.
pub(in crate::query::report) fn ranked(mut all: Vec<Finding>) -> Vec<Finding> {
    all.sort_by_key(|it| (urgency(it), Reverse(it.saving_ns)));
    let mut kept = Vec::<Finding>::new();
    for finding in all {
        match kept
            .iter_mut()
            .find(|other| discriminant(&other.evidence) == discriminant(&finding.evidence))
        {
            Some(larger) => larger.also_in += 1,
            None => {
                let place = kept.iter().position(|other| explains(&finding, other));
                kept.insert(place.unwrap_or(kept.len()), finding);
            }
        }
    }
    kept
}

/// Whether the GPU is busy, and nothing else is wrong.
pub(in crate::query::report) fn is_healthy(findings: &[Finding], devices: usize) -> bool {
    let is_busy = |it: &Finding| {
        matches!(it.evidence, Evidence::GpuBound) && it.also_in + 1 == devices as u64
    };
    let is_harmless = |it: &Finding| {
        it.evidence.is_of_work()
            || matches!(it.evidence, Evidence::Throttled { is_at_default_limit: true, .. })
    };
    findings.iter().any(is_busy) && findings.iter().all(is_harmless)
}

fn explains(cause: &Finding, symptom: &Finding) -> bool {
    use Evidence::*;
    let is_comparable = reaches(cause.saving_ns, 33, symptom.saving_ns);
    let is_on_same_line = cause.location.is_some() && cause.location == symptom.location;
    match (&cause.evidence, &symptom.evidence) {
        (_, OutOfMemory { .. } | Stalled { .. })
        | (Throttled { is_at_default_limit: true, .. }, _) => false,
        (SharedGpu { .. }, MemoryGrowth { .. }) => reaches(cause.saving_ns, 20, cause.of_ns),
        (SharedGpu { .. } | Throttled { .. }, QueuedIdle | OutlierStep { .. }) => true,
        (SharedGpu { .. } | Throttled { .. } | MemoryGrowth { .. }, symptom) => {
            symptom.is_of_work()
        }
        (
            Straggler { .. },
            ExposedCommunication { .. } | Synchronization { .. } | Readback { .. },
        ) => is_comparable,
        (Straggler { .. }, other) if other.is_of_work() => {
            reaches(cause.saving_ns, NOTABLE, cause.of_ns)
        }
        (Straggler { .. }, other) => other.is_of_host() && is_comparable,
        (Readback { .. }, HostCode { .. }) => is_comparable && is_on_same_line,
        (Readback { .. }, LaunchBound { .. } | Synchronization { .. } | PageableCopies { .. })
        | (InputPipeline { .. }, Readback { .. } | Synchronization { .. })
        | (PageableCopies { .. } | AllocationInLoop { .. }, Synchronization { .. }) => {
            is_comparable && cause.log == symptom.log
        }
        // A collective lasts until the last rank joins it.
        (other, ExposedCommunication { .. }) => {
            other.is_of_host()
                && cause.log != symptom.log
                && reaches(cause.saving_ns, 50, symptom.saving_ns)
        }
        (LaunchBound { .. }, OutlierStep { .. }) => false,
        // New shapes also make the libraries plan and load kernels, which is not seen as compiling.
        (Compilation { .. }, OutlierStep { .. } | HostCode { .. })
            if is_on_same_line && is_comparable =>
        {
            true
        }
        (other, OutlierStep { .. }) => {
            other.is_of_host() && reaches(cause.saving_ns, 50, symptom.saving_ns)
        }
        _ => false,
    }
}

fn urgency(finding: &Finding) -> u8 {
    match finding.evidence {
        Evidence::OutOfMemory { .. } => 0,
        // A rank whose work does not finish may only be waiting for one that has launched nothing more.
        Evidence::Stalled { has_unfinished_work, .. } => 1 + u8::from(has_unfinished_work),
        Evidence::MemoryGrowth { steps, steps_until_full: Some(left), .. }
            if left <= SOON_STEPS || left.saturating_mul(finding.of_ns / steps) <= SOON_NS =>
        {
            3
        }
        _ => 4,
    }
}

impl Evidence {
    /// Whether it only says where the time of a busy device goes.
    fn is_of_work(&self) -> bool {
        matches!(self, Self::GpuBound | Self::DominantKernel { .. })
    }

    /// Whether the device waits for its own host.
    pub(super) fn is_of_host(&self) -> bool {
        use Evidence::*;
        matches!(
            self,
            LaunchBound { .. }
                | HostCode { .. }
                | SlowCalls { .. }
                | AllocationInLoop { .. }
                | InputPipeline { .. }
                | Compilation { .. }
                | GarbageCollection
                | Gil { .. }
        )
    }
}
