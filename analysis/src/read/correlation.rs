//! Makes correlation ids unique. CUPTI's have 32 bits, so they wrap after 72 minutes at a million calls a second.

use cuwake_format::{Activity, Batch, Correlation};
use std::collections::BTreeMap;

/// Identifies a call by its capture window and its unwrapped correlation id. An operation that was launched just as
/// a window opened can carry any id, so an id means nothing outside its window.
pub(crate) type Key = (Option<u32>, u64);

/// Extends ids to 64 bits by choosing the value nearest to the highest so far. That is right for every record that
/// arrives fewer than 2^31 calls early or late.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unwrapper {
    highest: Option<u64>,
}

impl Unwrapper {
    pub fn unwrap(&mut self, id: Correlation) -> u64 {
        // Starting at 2^32 leaves room for an id from before a wrap.
        let highest = self.highest.get_or_insert(1 << 32 | u64::from(id.0));
        let unwrapped = nearest(id, *highest);
        *highest = unwrapped.max(*highest);
        unwrapped
    }

    /// Any number of calls were made in removed files, so the ids after them are put above all earlier ones.
    pub fn follow(&mut self, batch: &Batch) {
        if batch.follows_removed_files {
            self.highest = self.highest.map(|highest| highest.wrapping_add(1 << 33));
        }
    }
}

pub(super) fn nearest(Correlation(id): Correlation, to: u64) -> u64 {
    to.wrapping_add_signed(id.wrapping_sub(to as u32).cast_signed().into())
}

/// An [`Unwrapper`] for each capture window of a log.
#[derive(Clone, Default)]
pub(super) struct Unwrappers(BTreeMap<Option<u32>, Unwrapper>);

impl Unwrappers {
    /// Keeps only the latest windows, since older ones get no more records.
    pub fn recent(&self) -> Self {
        Self(self.0.iter().rev().take(16).map(|(&window, &it)| (window, it)).collect())
    }

    /// Returns an unwrapped id near all those of the batch. The batch does not have to be unpacked.
    pub fn near(&mut self, batch: &Batch) -> u64 {
        if batch.follows_removed_files {
            self.0.values_mut().for_each(|unwrapper| unwrapper.follow(batch));
        }
        let first = batch.index.first().map(|entry| entry.correlations[0]);
        let first = first.or_else(|| batch.activities.iter().find_map(correlation_of));
        first.map_or(0, |id| self.0.entry(batch.window).or_default().unwrap(id))
    }
}

pub(super) fn correlation_of(activity: &Activity) -> Option<Correlation> {
    match activity {
        Activity::Call(call) => Some(call.correlation),
        Activity::Event(event) => Some(event.correlation),
        Activity::Synchronization(wait) => Some(wait.correlation),
        Activity::StreamCommand(command) => Some(command.correlation),
        // A module's variables have the id 0.
        Activity::Allocation(allocation) => Some(allocation.correlation).filter(|id| id.0 != 0),
        Activity::Overhead(overhead) => overhead.correlation,
        _ => Some(activity.operation()?.correlation),
    }
}
