//! Finds the call of each operation and detail, by its capture window and correlation id.

use super::Trace;
use super::records::{Call, Caller, IndexSet, Operation, Shape};
use crate::read::chunks::Chunk;
use crate::span::Span;
use cuwake_format::Activity;

/// The calls that are not nested, in the order of their keys.
pub(super) struct CallsByKey {
    indexes: Vec<u32>,
    /// The [`window_key`] of each caller that there was before the nested calls got their own.
    windows: Vec<u64>,
}

impl CallsByKey {
    /// Sorts the calls by their start, and marks the nested ones.
    pub fn of(calls: &mut [Call], callers: &mut IndexSet<Caller>) -> Self {
        let windows = Vec::from_iter(callers.iter().map(|caller| window_key(caller.window)));
        let key_of = |call: &Call| sort_key(windows[call.caller_index()], call.correlation);
        let mut indexes = Vec::from_iter(0..calls.len() as u32);
        let is_in_order =
            |a: &Call, b: &Call| a.start_ns <= b.start_ns && a.correlation < b.correlation;
        if are_equal(&windows) && calls.is_sorted_by(is_in_order) {
            return Self { indexes, windows };
        }
        sort(calls, |call| call.start_ns);
        sort(&mut indexes, |&index| key_of(&calls[index as usize]));

        // Of the calls that share an id, the outermost began first.
        indexes.dedup_by(|&mut inner, &mut outer| {
            let is_nested = key_of(&calls[inner as usize]) == key_of(&calls[outer as usize]);
            if is_nested {
                let call = &mut calls[inner as usize];
                let nested = Caller { is_nested: true, ..callers[call.caller_index()].clone() };
                call.caller = callers.insert_full(nested).0 as u32;
            }
            is_nested
        });
        Self { indexes, windows }
    }

    fn key_of(&self, call: &Call) -> SortKey {
        sort_key(self.windows[call.caller_index()], call.correlation)
    }

    /// Leaves the operations in the order of their calls.
    pub fn join(&self, operations: &mut [Operation], shapes: &[Shape], calls: &mut [Call]) {
        let windows = Vec::from_iter(shapes.iter().map(|shape| window_key(shape.window)));
        // Nearly always, the ids alone are enough, and they compare twice as quickly.
        if are_equal(&[&windows[..], &self.windows].concat()) {
            self.merge(operations, calls, |it| it.correlation, |it| it.correlation);
        } else {
            let key_of = |it: &Operation| sort_key(windows[it.shape_index()], it.correlation);
            self.merge(operations, calls, key_of, |it| self.key_of(it));
        }
        let mut total = 0;
        for call in &mut *calls {
            total += call.operations_end;
            call.operations_end = total;
        }
        if total as usize != operations.len() || !self.indexes.is_sorted() {
            sort(operations, |operation| operation.call);
        }
    }

    /// A merge join. It sets the call of each operation, and counts the operations of each call.
    #[inline(never)]
    fn merge<Key: Ord>(
        &self,
        operations: &mut [Operation],
        calls: &mut [Call],
        key_of: impl Fn(&Operation) -> Key,
        key_of_call: impl Fn(&Call) -> Key,
    ) {
        if !operations.is_sorted_by(|a, b| key_of(a) < key_of(b)) {
            sort(operations, |operation| (key_of(operation), operation.start_ns));
        }
        let mut later = operations;
        for &index in &self.indexes {
            let call = &mut calls[index as usize];
            while later.first().is_some_and(|it| key_of(it) <= key_of_call(call))
                && let Some(operation) = later.split_off_first_mut()
            {
                if key_of(operation) == key_of_call(call) {
                    (operation.call, call.operations_end) = (index, call.operations_end + 1);
                }
            }
        }
    }

    /// An event, a wait or a command without its call is left out, as nothing tells when it entered its stream. So is
    /// the allocation of a module's variable.
    pub fn join_details(&self, chunk: &Chunk, trace: &mut Trace) {
        for detail in &chunk.details {
            let key = detail.key.map(|(window, id)| sort_key(window_key(window), id));
            let key_of = |&index: &u32| Some(self.key_of(&trace.calls[index as usize]));
            let found = self.indexes.binary_search_by_key(&key, key_of);
            match (&detail.activity, found.ok().map(|place| self.indexes[place] as usize)) {
                (Activity::Event(it), Some(call)) => trace.events.push((call, it.clone())),
                (Activity::StreamCommand(it), Some(call)) => {
                    trace.commands.push((call, it.clone()))
                }
                (Activity::Synchronization(it), Some(call)) => trace.waits.push((call, it.clone())),
                (Activity::Synchronization(it), None) if it.return_code == Some(0) => {
                    trace.polls.extend(Span::between(it.start_ns, it.end_ns));
                }
                (Activity::Allocation(it), Some(call)) => {
                    trace.allocations.push((call, it.clone()))
                }
                (Activity::LiveTensors(it), _) => trace.tensors.push(it.clone()),
                (Activity::Telemetry(it), _) => trace.telemetry.push(it.clone()),
                (Activity::Timer(it), _) => trace.timers.push((it.clone(), detail.window)),
                (Activity::Collective(it), _) => trace.collectives.push(it.clone()),
                _ => {}
            }
        }
        sort(&mut trace.events, |it| it.0);
        sort(&mut trace.waits, |it| it.0);
        sort(&mut trace.allocations, |it| it.0);
        sort(&mut trace.commands, |it| it.0);
    }
}

/// A [`Key`](crate::read::correlation::Key) as one number, which compares more quickly.
type SortKey = u128;

fn sort_key(window_key: u64, id: u64) -> SortKey {
    u128::from(window_key) << 64 | u128::from(id)
}

fn window_key(window: Option<u32>) -> u64 {
    window.map_or(0, |index| u64::from(index) + 1)
}

fn are_equal(windows: &[u64]) -> bool {
    windows.is_sorted_by(|a, b| a == b)
}

/// A stable sort. Most input is sorted already, and then needs no scratch memory.
fn sort<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if !items.is_sorted_by_key(&key) {
        items.sort_by_key(key);
    }
}
