//! The calls and operations of one block of a log, in the compact form that the join takes.

use super::correlation::{Key, Unwrappers, nearest};
use super::log::Block;
use cuwake_format::internal::{IndexEntry, PackedRecords, Row};
use cuwake_format::{Activity, Correlation};
use std::mem;
use std::sync::Arc;

pub(crate) const IDS_PER_LOG: u64 = 1_000_000_000_000;

/// The id that `cuwake dump` prints for an operation: the number of its log among those given times 10^12, plus
/// the number of [operations before it](Block::operations_before) in that log.
pub fn operation_id(log: usize, operations_before: u64) -> u64 {
    log as u64 * IDS_PER_LOG + operations_before
}

#[derive(Clone, Default)]
pub(crate) struct RowBlock {
    pub window: Option<u32>,
    /// Whether its operations were unfinished where the log ends.
    pub provisional: bool,
    /// An unwrapped correlation id that is near those of all its rows.
    near: u64,
    /// The fields that many rows have in common. Each row refers to one.
    pub shapes: Arc<Vec<Activity>>,
    pub calls: Vec<Row>,
    pub operations: Vec<Row>,
    /// The [id](operation_id) of each operation.
    pub ids: Vec<u64>,
    /// The id of the operation that follows them in the log.
    next_id: u64,
    /// The lowest and the highest key among its rows.
    pub keys: [Key; 2],
    /// The lowest start among its calls with an upper bound on the highest, and the lowest start among its operations. The
    /// lowest are of those that have one.
    pub call_starts_ns: [u64; 2],
    pub first_operation_ns: u64,
}

impl RowBlock {
    /// Takes the calls and operations that the block does not have packed. `log` is the log's number.
    pub(super) fn of(block: &Block, unwrappers: &mut Unwrappers, log: usize) -> Self {
        let mut rows = Self {
            window: block.batch.window,
            provisional: block.batch.provisional,
            near: unwrappers.near(block.batch),
            next_id: operation_id(log, block.operations_before()),
            ..Self::default()
        };
        let mut shapes = Vec::new();
        for activity in block.activities() {
            let Some(row) = Row::of(activity, shapes.len() as u32) else { continue };
            shapes.push(activity.clone());
            if let Activity::Call(_) = activity {
                rows.calls.push(row);
            } else {
                rows.operations.push(row);
                rows.ids.push(rows.next_id);
                rows.next_id += 1;
            }
        }
        Self { shapes: shapes.into(), ..rows }.with_extremes()
    }

    /// Takes the packed records of the same block, and their index.
    pub(super) fn followed_by(
        &self,
        PackedRecords { shapes, calls, operations }: PackedRecords,
        index: &[IndexEntry],
    ) -> Self {
        let ids = (self.next_id..).take(operations.len()).collect();
        let mut rows = Self { shapes: shapes.into(), calls, operations, ids, ..*self };
        // A stray id can make an entry's range of ids wrap around, so that its ends are not the extremes.
        if !index.iter().all(|it| self.keys_of_entry(it).is_sorted()) {
            return rows.with_extremes();
        }
        let [of_calls, of_operations] = [false, true].map(|has_device| {
            let entries = index.iter().filter(move |it| it.device().is_some() == has_device);
            entries
                .flat_map(|it| it.correlations.into_iter().zip([it.first_start_ns, it.last_end_ns]))
        });
        (rows.keys, rows.call_starts_ns, rows.first_operation_ns) =
            self.extremes([of_calls, of_operations]);
        rows
    }

    fn with_extremes(self) -> Self {
        let rows = [&self.calls, &self.operations]
            .map(|rows| rows.iter().map(|it| (it.correlation, it.start_ns)));
        let (keys, call_starts_ns, first_operation_ns) = self.extremes(rows);
        Self { keys, call_starts_ns, first_operation_ns, ..self }
    }

    /// Takes the ids and starts of the calls, and those of the operations.
    fn extremes(
        &self,
        all: [impl Iterator<Item = (Correlation, u64)>; 2],
    ) -> ([Key; 2], [u64; 2], u64) {
        let (mut low, mut high) = (u64::MAX, 0);
        let [call_starts_ns, [first_operation_ns, _]] = all.map(|rows| {
            // Taking 1 away puts a missing start after all others.
            let (mut first_ns, mut last_ns) = (u64::MAX, 0);
            for (id, start_ns) in rows.map(|(id, start_ns)| (self.key(id).1, start_ns)) {
                (low, high) = (id.min(low), id.max(high));
                (first_ns, last_ns) =
                    (start_ns.wrapping_sub(1).min(first_ns), start_ns.max(last_ns));
            }
            [first_ns.saturating_add(1), last_ns]
        });
        ([low, high].map(|id| (self.window, id)), call_starts_ns, first_operation_ns)
    }

    /// Takes out the rows with a lower key, if there are any.
    pub fn extract_below(&mut self, limit: Key) -> Option<Self> {
        if self.keys[0] >= limit {
            return None;
        }
        // The window alone decides, or else the id alone.
        let (is_earlier, limit) = (self.window < limit.0, limit.1);
        self.extract(|(_, id)| is_earlier || id < limit)
    }

    pub fn len(&self) -> usize {
        self.calls.len() + self.operations.len()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.calls.iter().chain(&self.operations)
    }

    pub fn key(&self, id: Correlation) -> Key {
        (self.window, nearest(id, self.near))
    }

    pub fn key_of(&self, row: &Row) -> Key {
        self.key(row.correlation)
    }

    /// The keys of its lowest and its highest correlation id.
    pub fn keys_of_entry(&self, entry: &IndexEntry) -> [Key; 2] {
        entry.correlations.map(|id| self.key(id))
    }

    /// Takes out the rows whose key is accepted, if there are any.
    pub fn extract(&mut self, accepts: impl Fn(Key) -> bool) -> Option<Self> {
        let empty = Self {
            shapes: self.shapes.clone(),
            calls: vec![],
            operations: vec![],
            ids: vec![],
            ..*self
        };
        let is_taken = |row: &Row| accepts(empty.key_of(row));
        let [for_calls, for_operations] =
            [&self.calls, &self.operations].map(|rows| Vec::from_iter(rows.iter().map(is_taken)));
        let (calls, operations, ids) = (
            extract(&mut self.calls, &for_calls),
            extract(&mut self.operations, &for_operations),
            extract(&mut self.ids, &for_operations),
        );
        *self = mem::take(self).with_extremes();
        Some(Self { calls, operations, ids, ..empty }.with_extremes())
            .filter(|taken| taken.len() > 0)
    }

    /// Drops the spare capacity and the shapes that no row refers to, for a block that is kept for a long time.
    pub fn compact(mut self) -> Self {
        let (mut shapes, mut places) = (Vec::new(), vec![None; self.shapes.len()]);
        for Row { shape, .. } in self.calls.iter_mut().chain(&mut self.operations) {
            *shape = *places[*shape as usize].get_or_insert_with(|| {
                shapes.push(self.shapes[*shape as usize].clone());
                shapes.len() as u32 - 1
            });
        }
        [&mut self.calls, &mut self.operations].into_iter().for_each(Vec::shrink_to_fit);
        self.ids.shrink_to_fit();
        Self { shapes: shapes.into(), ..self }
    }
}

/// Takes out the items that are marked. Those are mostly the first ones, which can stay where they are.
fn extract<T>(items: &mut Vec<T>, are_taken: &[bool]) -> Vec<T> {
    let leading = are_taken.iter().take_while(|&&it| it).count();
    let rest = items.split_off(leading);
    let mut taken = mem::replace(items, rest);
    if are_taken[leading..].contains(&true) {
        let mut marks = are_taken[leading..].iter();
        taken.extend(items.extract_if(.., |_| marks.next() == Some(&true)));
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuwake_format::{Call, Encoder, FILE_HEADER, Reader};

    #[test]
    fn the_index_gives_the_keys_of_the_rows_even_with_stray_ids() {
        const NEAR: u64 = 1 << 32;
        for ids in [[5, 7, 6], [u32::MAX, 0, 1], [5, 0x7000_0000, 0x9000_0000]] {
            let mut encoder = Encoder::new();
            for correlation in ids.map(Correlation) {
                let [start_ns, end_ns] = [1000, 1100].map(std::num::NonZeroU64::new);
                encoder
                    .push(&Call { start_ns, end_ns, correlation, ..Call::default() }.into())
                    .unwrap();
            }
            let log = [&FILE_HEADER[..], &encoder.cut().unwrap().bytes].concat();
            let mut reader = Reader::new(&log[..]).unwrap();
            let index = reader.next_indexed_batch().unwrap().unwrap().index.clone();
            let empty = RowBlock { near: NEAR, ..RowBlock::default() };
            let block = empty.followed_by(reader.take_packed().unwrap(), &index);
            let mut keys = ids.map(|id| (None, nearest(Correlation(id), NEAR)));
            keys.sort();
            assert_eq!((block.keys, block.call_starts_ns[0]), ([keys[0], keys[2]], 1000));
        }
    }
}
