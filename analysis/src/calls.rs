//! Finds the operations whose call is not in the log.

use crate::Part;
use cuwake_format::{Activity, Correlation, Level};
use foldhash::HashMap;
use roaring::RoaringBitmap;
use std::collections::BTreeMap;

/// Matches the operations of one log with their calls, either of which can come first. It looks only
/// within a window: an operation that was launched as capture began may carry any id.
///
/// Of each operation that waits for its call, it keeps a `T`.
pub struct CallMatcher<T> {
    windows: BTreeMap<Option<u32>, InWindow<T>>,
}

struct InWindow<T> {
    called: RoaringBitmap,
    waiting: HashMap<Correlation, Vec<T>>,
}

impl<T> Default for CallMatcher<T> {
    fn default() -> Self {
        Self { windows: BTreeMap::new() }
    }
}

impl<T> CallMatcher<T> {
    /// Takes a part's calls, and returns what was waiting for them.
    pub fn add_calls(&mut self, part: &Part) -> Vec<T> {
        let InWindow { called, waiting } = self.of(part);
        let mut matched = Vec::new();
        for activity in part.activities() {
            if let Activity::Call(call) = activity {
                called.insert(call.correlation.0);
                matched.extend(waiting.remove(&call.correlation).into_iter().flatten());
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
        let InWindow { called, waiting } = self.of(part);
        let must_wait = !called.contains(operation.correlation.0);
        if must_wait {
            waiting.entry(operation.correlation).or_default().push(keep());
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
        let new = || InWindow { called: RoaringBitmap::new(), waiting: HashMap::default() };
        self.windows.entry(part.batch.window).or_insert_with(new)
    }
}
