//! The processes of one job, taken together.

mod answer;
pub(crate) mod collectives;
mod load;
pub(crate) mod matching;
mod roll;
mod stragglers;

pub use answer::{ClockRow, RankRow, RankStep, Ranks, Spent};
pub use matching::{Ambiguity, Matching, Method, Refusal};
pub use roll::{Property, Roll, Variant};
pub use stragglers::{Cause, Extra, Straggler};

use crate::clocks::{Clocks, Evidence, Interval, Tolerance};
use crate::{Info, Trace, View};
use collectives::Collectives;
use cuwake_format::DeviceId;
use load::Load;
use matching::Match;
use std::collections::BTreeSet;

/// What is kept of one log, which is little beside its collectives and steps.
pub struct Member {
    pub(crate) info: Info,
    pub(crate) collectives: Collectives,
    /// How far its device's times were seen to be off.
    device_error_ns: u64,
    used_devices: BTreeSet<DeviceId>,
    load: Load,
}

impl Member {
    /// The filter narrows what its waits and steps are taken from, but not the evidence on its clock.
    pub fn of(view: &View) -> Self {
        let member = Self::of_collectives(view.trace);
        Self { load: Load::of(view, &member.collectives), ..member }
    }

    /// For questions about clocks alone.
    pub fn of_collectives(trace: &Trace) -> Self {
        Self {
            info: trace.info().clone(),
            collectives: Collectives::of(trace),
            device_error_ns: trace.device_error_ns,
            used_devices: trace.shapes.iter().map(|shape| shape.device).collect(),
            load: Load::default(),
        }
    }

    pub fn info(&self) -> &Info {
        &self.info
    }
}

/// The members with their collectives matched and their clocks related.
pub(crate) struct World {
    pub members: Vec<Member>,
    pub matches: Vec<Match>,
    pub matching: Matching,
    pub clocks: Clocks,
}

/// The log of the lowest rank, or else the first.
pub(crate) fn lowest_rank(members: &[Member]) -> Option<usize> {
    (0..members.len()).min_by_key(|&log| members[log].info.rank().map_or(u64::MAX, u64::from))
}

impl World {
    /// `reference` is the member against whose clock the others are bounded.
    pub fn of(members: Vec<Member>, reference: usize, tolerance: Tolerance) -> Self {
        let (mut matches, mut matching) = matching::of(&members);
        let (mut evidence, found) = (Evidence::of(members.iter().map(Member::info)), matches.len());
        matches.retain(|Match { seats, .. }| {
            evidence.add_collective(seats.iter().filter_map(|(log, kernels)| {
                let Member { collectives, device_error_ns, .. } = &members[*log];
                let allowance_ns = tolerance.device_allowance_ns.max(*device_error_ns);
                Some((*log, Interval::of_span(collectives.span_of(kernels)?).widened(allowance_ns)))
            }))
        });
        if let collectives @ 1.. = (found - matches.len()) as u64 {
            matching.refusals.push(Refusal::Impossible { collectives });
            // Then the order is wrong, and so are the others that it gave.
            matches.retain(|_| matching.method == Some(Method::Communicator));
        }
        matching.matched = matches.len() as u64;
        matching.complete = matches.iter().filter(|it| it.is_complete).count() as u64;
        Self { clocks: evidence.seen_from(reference, tolerance), members, matches, matching }
    }
}
