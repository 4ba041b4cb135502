//! Finds the operations whose call is not in the log.

use crate::Part;
use crate::correlations::Laps;
use cuwake_format::{Activity, Level};
use foldhash::HashMap;
use roaring::RoaringTreemap;
use std::collections::BTreeMap;

/// Matches the operations of one log with their calls, either of which can come first. It looks only
/// within a window: an operation that was launched as capture began may carry any id.
///
/// Of each operation that waits for its call, it keeps a `T`.
pub struct CallMatcher<T> {
    windows: BTreeMap<Option<u32>, InWindow<T>>,
}

struct InWindow<T> {
    laps: Laps,
    called: RoaringTreemap,
    waiting: HashMap<u64, Vec<T>>,
}

impl<T> Default for CallMatcher<T> {
    fn default() -> Self {
        Self { windows: BTreeMap::new() }
    }
}

impl<T> CallMatcher<T> {
    /// Takes a part's calls, and returns what was waiting for them.
    pub fn add_calls(&mut self, part: &Part) -> Vec<T> {
        let InWindow { laps, called, waiting } = self.of(part);
        let mut matched = Vec::new();
        for activity in part.activities() {
            if let Activity::Call(call) = activity {
                let id = laps.unwrap(call.correlation);
                called.insert(id);
                matched.extend(waiting.remove(&id).into_iter().flatten());
            }
        }
        matched
    }

    /// Keeps what `keep` makes, if this is an operation whose call may yet come. Returns whether it did.
    pub fn hold(&mut self, part: &Part, activity: &Activity, keep: impl FnOnce() -> T) -> bool {
        let Some(operation) = activity.operation().filter(|_| part.level() != Some(Level::Gpu))
        else {
            return false;
        };
        let InWindow { laps, called, waiting } = self.of(part);
        let id = laps.unwrap(operation.correlation);
        let must_wait = !called.contains(id);
        if must_wait {
            waiting.entry(id).or_default().push(keep());
        }
        must_wait
    }

    /// What is still waiting, window by window and in the order of the launches.
    pub fn unmatched(self) -> impl Iterator<Item = T> {
        self.windows
            .into_values()
            .flat_map(|window| BTreeMap::from_iter(window.waiting).into_values().flatten())
    }

    fn of(&mut self, part: &Part) -> &mut InWindow<T> {
        let new = || InWindow {
            laps: Laps::default(),
            called: RoaringTreemap::new(),
            waiting: HashMap::default(),
        };
        self.windows.entry(part.batch.window).or_insert_with(new)
    }
}
