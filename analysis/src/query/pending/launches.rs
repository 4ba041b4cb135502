//! The recent calls and ranges of a log, to tell when and from where an operation was launched.

use crate::read::{Nvtx, Range, RangeJoiner};
use cuwake_format::{Batch, Call, ThreadId, Timestamp};
use foldhash::{HashMap, HashSet};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem;

/// An unfinished operation is in the log within a second of its call, so older calls can go.
const RECENT: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Launches {
    /// By unwrapped correlation id: the newest, and the ones before them. Few are ever looked up, and ids come almost in
    /// order, so sorting is far quicker than hashing.
    calls: [Vec<(u64, Call)>; 2],
    ranges: [Vec<Range>; 2],
    /// Older calls that are still asked for, and the ranges around them.
    kept_calls: HashMap<u64, Call>,
    kept_ranges: Vec<Range>,
    joiner: RangeJoiner,
}

impl Launches {
    pub fn add_call(&mut self, id: u64, call: &Call) {
        self.calls[0].push((id, call.clone()));
    }

    /// Lets the calls that have been added be looked up. Of those with one id, the last is kept.
    pub fn sort(&mut self) {
        self.calls[0].sort_by_key(|it| it.0);
        self.calls[0].dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            if is_same {
                mem::swap(later, kept);
            }
            is_same
        });
    }

    pub fn add_ranges(&mut self, batch: &Batch) {
        self.ranges[0].extend(only_ranges(self.joiner.add(batch)));
    }

    pub fn is_full(&self) -> bool {
        self.calls[0].len().max(self.ranges[0].len()) >= RECENT
    }

    /// Forgets the older half, but for the calls with these ids and their ranges.
    pub fn forget_old(&mut self, wanted: HashSet<u64>) {
        self.calls.swap(0, 1);
        self.ranges.swap(0, 1);
        self.kept_calls.extend(self.calls[0].drain(..).filter(|(id, _)| wanted.contains(id)));
        self.kept_calls.retain(|id, _| wanted.contains(id));

        let calls = wanted.iter().filter_map(|&id| self.call(id));
        let launches: BTreeSet<_> = calls.map(|call| (call.thread, call.start_ns)).collect();
        self.kept_ranges.append(&mut self.ranges[0]);
        self.kept_ranges.retain(|range| {
            let Some(thread) = range.thread else { return false };
            let next = launches.range((thread, range.start_ns)..).next();
            next.is_some_and(|&(thread, time)| contains(range, thread, time))
        });
    }

    pub fn call(&self, id: u64) -> Option<&Call> {
        let mut recent = self.calls.iter();
        let found = recent.find_map(|it| it.get(it.binary_search_by_key(&id, |it| it.0).ok()?));
        found.map(|it| &it.1).or_else(|| self.kept_calls.get(&id))
    }

    /// All that are kept, with their ids, in no particular order.
    pub fn calls(&self) -> impl Iterator<Item = (u64, &Call)> {
        let recent = self.calls.iter().flatten().map(|(id, call)| (*id, call));
        recent.chain(self.kept_calls.iter().map(|(&id, call)| (id, call)))
    }

    /// For after the last batch.
    pub fn finish(&mut self) {
        self.kept_ranges.extend(only_ranges(mem::take(&mut self.joiner).finish()));
        self.kept_ranges.extend(self.ranges.iter_mut().flat_map(mem::take));
        self.kept_ranges.retain(|range| range.thread.is_some());
        let order = |it: &Range| (it.thread, it.start_ns, it.end_ns.map(Reverse), it.id);
        self.kept_ranges.sort_by_key(order);
    }

    /// Those that are kept, by thread and start.
    pub fn ranges(&self) -> &[Range] {
        &self.kept_ranges
    }

    /// The ranges that the call's thread had begun by then.
    pub fn begun_before(&self, call: &Call) -> &[Range] {
        let before = |time| {
            self.kept_ranges
                .partition_point(|it| (it.thread, it.start_ns) <= (Some(call.thread), time))
        };
        &self.kept_ranges[before(None)..before(call.start_ns)]
    }
}

fn contains(range: &Range, thread: ThreadId, time: Timestamp) -> bool {
    range.thread == Some(thread)
        && range.start_ns <= time
        && (range.end_ns.is_none() || time <= range.end_ns)
}

fn only_ranges(joined: Vec<Nvtx>) -> impl Iterator<Item = Range> {
    joined.into_iter().filter_map(|it| if let Nvtx::Range(range) = it { Some(range) } else { None })
}
