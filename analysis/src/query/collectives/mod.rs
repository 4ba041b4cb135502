//! The NCCL collectives of several processes: which kernels ran each of them, and what that says about the clocks.

mod inferred;
mod kernels;
mod matching;

pub use kernels::Participant;
pub(crate) use kernels::{
    CollectivesBuilder, CommunicatorUse, Kernel, function_of_kernel, is_barrier, is_nccl_domain,
};
pub use matching::{Ambiguity, MatchFailure, Matching, Method};
pub(crate) use matching::{Match, method_by_order};

use super::clocks::{Clocks, Evidence, Interval, Tolerance};
use std::collections::BTreeSet;

/// The processes of a job, with their collectives matched and their clocks related.
pub(crate) struct Job {
    pub processes: Vec<Participant>,
    pub matches: Vec<Match>,
    pub matching: Matching,
    pub clocks: Clocks,
}

/// The log of the lowest rank, or else the first.
pub(crate) fn lowest_rank(processes: &[Participant]) -> Option<usize> {
    (0..processes.len()).min_by_key(|&log| processes[log].info.rank().map_or(u64::MAX, u64::from))
}

impl Job {
    /// `reference` is the process against whose clock the others are bounded.
    pub fn of(processes: Vec<Participant>, reference: usize, tolerance: Tolerance) -> Self {
        let (mut matches, mut matching) = matching::of(&processes);
        let (mut evidence, found) =
            (Evidence::of(processes.iter().map(|it| &it.info)), matches.len());
        matches.retain(|Match { participants, .. }| {
            evidence.add_collective(participants.iter().filter_map(|(log, kernels)| {
                let Participant { collectives, device_error_ns, .. } = &processes[*log];
                let times = Interval::of_span(collectives.span_of(kernels)?);
                Some((*log, times.widened(tolerance.for_device_ns(*device_error_ns))))
            }))
        });
        if let collectives @ 1.. = (found - matches.len()) as u64 {
            matching.failures.push(MatchFailure::Impossible { collectives });
            // If they were matched by their order, that order is wrong, and so are the other matches.
            matches.retain(|_| matching.method == Some(Method::Communicator));
        }
        matching.matched = matches.len() as u64;
        matching.complete = matches.iter().filter(|it| it.is_complete).count() as u64;
        Self { clocks: evidence.seen_from(reference, tolerance), processes, matches, matching }
    }

    /// If nothing could be matched because the communicators are not known, it [infers](inferred) them.
    pub fn with_inferred_groups(mut self, tolerance: Tolerance) -> Self {
        let lacks_groups = matches!(
            self.matching.failures[..],
            [MatchFailure::Unnumbered {
                because: Ambiguity::Communicators | Ambiguity::Sequences,
                ..
            }]
        );
        let ranks = BTreeSet::from_iter(self.processes.iter().filter_map(|it| it.info.rank()));
        let is_one_job = ranks.len() == self.processes.len()
            && self.processes.iter().all(|it| matching::is_whole(&it.info));
        if self.matching.method.is_none() && lacks_groups && is_one_job {
            self.matches = inferred::matches(&self.processes, tolerance);
            if let matched @ 1.. = self.matches.len() as u64 {
                let complete = self.matches.iter().filter(|it| it.is_complete).count() as u64;
                self.matching = Matching {
                    method: Some(Method::Inferred),
                    matched,
                    complete,
                    failures: Vec::new(),
                };
            }
        }
        self
    }
}
