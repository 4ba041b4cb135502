//! Finds the operations whose call is not in the log, for `cuwake dump`.
//!
//! Unlike the join that the queries use, this works on the records in the order of the file and in a single pass,
//! so it also gets through a log with blocks that cannot be decoded.

use super::call_kinds::CallKinds;
use super::correlation::Unwrapper;
use super::log::Block;
use cuwake_format::{Activity, CallKind, Level};
use foldhash::HashMap;
use roaring::RoaringTreemap;
use std::collections::BTreeMap;

/// A call is forgotten after so many later ids or windows, unless its operation has not arrived yet.
const RECENT_IDS: u64 = 1 << 24;
const RECENT_WINDOWS: usize = 16;

/// Matches the operations of one log with their calls, either of which can come first. It looks only
/// within a window: an operation that was launched as capture began may carry any id.
///
/// It keeps a `T` for each operation that is waiting for its call.
pub struct CallMatcher<T> {
    windows: BTreeMap<Option<u32>, InWindow<T>>,
    kinds: CallKinds,
}

struct InWindow<T> {
    unwrapper: Unwrapper,
    recent: RoaringTreemap,
    /// The launches whose operation has not arrived, and all graph launches, which can have any number.
    expected: RoaringTreemap,
    waiting: HashMap<u64, Vec<T>>,
}

impl<T> Default for CallMatcher<T> {
    fn default() -> Self {
        Self { windows: BTreeMap::new(), kinds: CallKinds::default() }
    }
}

impl<T> CallMatcher<T> {
    /// Takes a block's calls, and returns what was waiting for them.
    pub fn add_calls(&mut self, block: &Block) -> Vec<T> {
        if block.batch.follows_removed_files {
            self.windows.values_mut().for_each(|window| window.unwrapper.follow(block.batch));
        }
        let InWindow { unwrapper, recent, expected, waiting } = Self::of(&mut self.windows, block);
        let mut matched = Vec::new();
        for activity in block.activities() {
            if let Activity::Call(call) = activity {
                let (id, kind) = (unwrapper.unwrap(call.correlation), self.kinds.of(call));
                let waited = waiting.remove(&id);
                if kind == CallKind::GraphLaunch || kind.gives_work() && waited.is_none() {
                    expected.insert(id);
                }
                recent.insert(id);
                matched.extend(waited.into_iter().flatten());
            }
        }
        recent.remove_range(..recent.max().unwrap_or(0).saturating_sub(RECENT_IDS));
        self.windows
            .values_mut()
            .rev()
            .nth(RECENT_WINDOWS)
            .into_iter()
            .for_each(|old| old.recent.clear());
        matched
    }

    /// Keeps what `keep` makes, if this is an operation whose call may yet come. Returns whether it did.
    pub fn hold(&mut self, block: &Block, activity: &Activity, keep: impl FnOnce() -> T) -> bool {
        let Some(operation) = activity.operation().filter(|_| block.level() != Some(Level::Gpu))
        else {
            return false;
        };
        let InWindow { unwrapper, recent, expected, waiting } = Self::of(&mut self.windows, block);
        let id = unwrapper.unwrap(operation.correlation);
        let was_expected =
            if operation.graph.is_some() { expected.contains(id) } else { expected.remove(id) };
        let must_wait = !was_expected && !recent.contains(id);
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

    fn of<'a>(
        windows: &'a mut BTreeMap<Option<u32>, InWindow<T>>,
        block: &Block,
    ) -> &'a mut InWindow<T> {
        let new = || InWindow {
            unwrapper: Unwrapper::default(),
            recent: RoaringTreemap::new(),
            expected: RoaringTreemap::new(),
            waiting: HashMap::default(),
        };
        windows.entry(block.batch.window).or_insert_with(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Info;
    use cuwake_format::{Batch, Call, Correlation, Kernel};

    #[test]
    fn a_launch_is_remembered_until_its_kernel_comes_and_the_others_are_not() {
        let (mut matcher, info) = (CallMatcher::default(), Info::default());
        let mut must_wait = |activity: Activity| {
            let mut batch = Batch::default();
            batch.activities.push(activity);
            let block = Block { batch: &batch, info: &info };
            matcher.add_calls(&block);
            matcher.hold(&block, &batch.activities[0], || ())
        };
        let launch = |id| {
            Call {
                correlation: Correlation(id),
                name: Some("cuLaunchKernel".into()),
                ..Call::default()
            }
            .into()
        };
        let kernel = |id| Kernel { correlation: Correlation(id), ..Kernel::default() }.into();
        let early = [launch(1), launch(2), kernel(2), launch(1 << 25)];
        assert_eq!(early.map(&mut must_wait), [false; 4]);
        assert_eq!([kernel(1), kernel(3)].map(must_wait), [false, true]);
        assert_eq!(matcher.windows[&None].recent.len(), 1);
    }
}
