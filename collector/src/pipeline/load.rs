//! How much work the program has launched, from which the cost of recording it is estimated.

use cuwake_format::Activity;
use cuwake_format::internal::Row;
use std::collections::BTreeSet;
use std::mem;
use std::ops::AddAssign;

/// The program counts as working in each slot of this length in which it has a call or an operation.
const SLOT_NS: u64 = 1 << 21;
/// Records arrive at most this many slots late. That is 8 seconds.
const RECENT_SLOTS: usize = 4096;
/// A longer call waits, and so says nothing about the speed of the host.
const MAX_CALL_NS: u64 = 20_000;
/// Streams whose ids are equal modulo this count as one.
const STREAMS: usize = 61;

#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The calls, or at level `gpu` the operations that had a call of their own.
    pub calls: u64,
    pub in_calls_ns: u64,
    pub operations: u64,
    /// The time without the pauses. A server's overhead is a share of that, however long it waits for requests.
    pub working_ns: u64,
    /// The time of the operations in the busiest stream.
    pub busy_ns: u64,
}

impl AddAssign for Load {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.in_calls_ns += more.in_calls_ns;
        self.operations += more.operations;
        self.working_ns += more.working_ns;
        self.busy_ns = self.busy_ns.saturating_add(more.busy_ns);
    }
}

/// Its figures do not depend on the order in which the threads' records arrive.
pub struct LoadMeter {
    load: Load,
    launches: u64,
    by_stream_ns: [u64; STREAMS],
    /// The branches of a graph overlap in one stream, and count once.
    busy_until_ns: [u64; STREAMS],
    slots: BTreeSet<u64>,
    last_slot: u64,
}

impl Default for LoadMeter {
    fn default() -> Self {
        Self {
            load: Load::default(),
            launches: 0,
            by_stream_ns: [0; STREAMS],
            busy_until_ns: [0; STREAMS],
            slots: BTreeSet::new(),
            last_slot: 0,
        }
    }
}

impl LoadMeter {
    /// Only the row's times and node count, and all other fields of the record.
    pub fn add(&mut self, record: &Activity, row: &Row) {
        let Some(operation) = record.operation() else {
            self.load.calls += 1;
            self.load.in_calls_ns += row.end_ns.saturating_sub(row.start_ns).min(MAX_CALL_NS);
            return self.add_slots(row.start_ns, row.start_ns);
        };
        self.load.operations += 1;
        self.launches += u64::from(row.graph_node == 0);
        if (1..=row.end_ns).contains(&row.start_ns) {
            let stream = operation.stream.0 as usize % STREAMS;
            let until_ns = &mut self.busy_until_ns[stream];
            self.by_stream_ns[stream] += row.end_ns.saturating_sub(row.start_ns.max(*until_ns));
            *until_ns = row.end_ns.max(*until_ns);
            self.add_slots(row.start_ns, row.end_ns);
        }
    }

    fn add_slots(&mut self, start_ns: u64, end_ns: u64) {
        for slot in (start_ns / SLOT_NS..=end_ns / SLOT_NS).rev().take(RECENT_SLOTS) {
            if mem::replace(&mut self.last_slot, slot) != slot && self.slots.insert(slot) {
                self.load.working_ns += SLOT_NS;
                if self.slots.len() > RECENT_SLOTS {
                    self.slots.pop_first();
                }
            }
        }
    }

    /// Returns the load since the last call.
    pub fn take(&mut self) -> Load {
        let (load, by_stream_ns) =
            (mem::take(&mut self.load), mem::replace(&mut self.by_stream_ns, [0; STREAMS]));
        let busy_ns = by_stream_ns.into_iter().max().unwrap_or(0);
        Load { calls: load.calls.max(mem::take(&mut self.launches)), busy_ns, ..load }
    }
}
