//! How packed records are predicted and stored. `docs/format.md` lists the columns.

use super::{PackedRecords, Row};
use crate::codec::block::Payload;
use crate::codec::bytes::{Cursor, Malformed};
use crate::codec::planes::{self, AT_ONCE, Planes, unzigzag, zigzag};
use crate::model::activity::Activity;
use crate::model::values::Correlation;
use std::borrow::Cow;
use std::mem;

const CALL_COLUMNS: usize = 4;
const OPERATION_COLUMNS: usize = 6;
/// A device's clock goes in ticks of 32 ns, so the low bits of a gap between operations say little.
const TICK_BITS: u32 = 5;
const WITHIN_TICK: u64 = (1 << TICK_BITS) - 1;
const HALF_TICK_NS: u64 = 1 << TICK_BITS >> 1;

/// Predicts when an operation starts.
struct Launches<'a> {
    /// As [`by_id`] gives them.
    calls: &'a [Row],
    /// Behind the last one that was found, which is where the next usually is.
    next: usize,
}

/// The first call with each id, in the order of the ids.
fn by_id(calls: &[Row]) -> Cow<'_, [Row]> {
    let mut calls = Cow::from(calls);
    if !calls.is_sorted_by(|a, b| a.correlation < b.correlation) {
        calls.to_mut().sort_by_key(|call| call.correlation);
        calls.to_mut().dedup_by_key(|call| call.correlation);
    }
    calls
}

impl Launches<'_> {
    /// The end of the operation before it, or the last tick before its call's end if that is later.
    #[inline(always)]
    fn start_ns(&mut self, id: Correlation, last_end_ns: u64) -> u64 {
        let place = match self.calls.get(self.next) {
            Some(call) if call.correlation == id => Some(self.next),
            _ => find(self.calls, self.next, id),
        };
        let Some(place) = place else { return last_end_ns };
        self.next = place + 1;
        last_end_ns + (self.calls[place].end_ns.saturating_sub(last_end_ns) & !WITHIN_TICK)
    }
}

#[inline(never)]
fn find(calls: &[Row], near: usize, id: Correlation) -> Option<usize> {
    if id < calls.first()?.correlation || id > calls.last()?.correlation {
        return None;
    }
    let is_at = |&place: &usize| calls.get(place).is_some_and(|call| call.correlation == id);
    let near = (near.saturating_sub(1)..near + 4).find(is_at);
    near.or_else(|| calls.binary_search_by_key(&id, |call| call.correlation).ok())
}

#[derive(Default)]
pub(super) struct Writer {
    columns: [planes::Column; OPERATION_COLUMNS],
}

impl Writer {
    /// `numbers` are those under which the shapes are stored.
    pub fn write(&mut self, calls: &[Row], operations: &[Row], numbers: &[u64], out: &mut Payload) {
        let columns = &mut self.columns;
        let step = |last: &Row, row: &Row| {
            let step = row.correlation.0.wrapping_sub(last.correlation.0).cast_signed();
            zigzag(i64::from(step).cast_unsigned())
        };
        write_rows::<CALL_COLUMNS>(calls, columns, out, |last, row| {
            let gap = zigzag(row.start_ns.wrapping_sub(last.end_ns));
            [numbers[row.shape as usize], step(last, row), gap, row.end_ns - row.start_ns]
        });

        let mut launches = Launches { calls: &by_id(calls), next: 0 };
        let mut durations_ns = vec![0; numbers.len()];
        write_rows(operations, columns, out, |last, row| {
            let predicted_ns = launches.start_ns(row.correlation, last.end_ns);
            let miss_ns = row.start_ns.wrapping_sub(predicted_ns).wrapping_add(HALF_TICK_NS);
            let duration_ns = row.end_ns - row.start_ns;
            let last_duration_ns = mem::replace(&mut durations_ns[row.shape as usize], duration_ns);
            [
                numbers[row.shape as usize],
                step(last, row),
                zigzag((miss_ns.cast_signed() >> TICK_BITS).cast_unsigned()),
                miss_ns & WITHIN_TICK,
                zigzag(duration_ns.wrapping_sub(last_duration_ns)),
                zigzag(row.graph_node.wrapping_sub(last.graph_node)),
            ]
        });
    }
}

/// `values_of` is given the row before, and the row.
fn write_rows<const COLUMNS: usize>(
    rows: &[Row],
    columns: &mut [planes::Column],
    out: &mut Payload,
    mut values_of: impl FnMut(&Row, &Row) -> [u64; COLUMNS],
) {
    let Some(first) = rows.first() else { return };
    out.bytes.extend(first.start_ns.to_le_bytes());
    out.bytes.extend(first.correlation.0.to_le_bytes());
    let mut last = &Row { end_ns: first.start_ns, graph_node: 0, ..*first };
    let mut values = [[0; AT_ONCE]; COLUMNS];
    for rows in rows.chunks(AT_ONCE) {
        for (at, row) in rows.iter().enumerate() {
            let of_row = values_of(mem::replace(&mut last, row), row);
            values.iter_mut().zip(of_row).for_each(|(values, value)| values[at] = value);
        }
        columns
            .iter_mut()
            .zip(&values)
            .for_each(|(column, values)| column.add(&values[..rows.len()]));
    }
    columns[..COLUMNS].iter_mut().for_each(|column| column.write(out));
}

/// The calls and operations, as they are stored.
pub(super) struct Stored<'a>([StoredRows<'a>; 2]);

impl<'a> Stored<'a> {
    pub fn take(
        input: &mut Cursor<'a>,
        [calls, operations]: [usize; 2],
    ) -> Result<Self, Malformed> {
        let calls = StoredRows::take(input, calls, CALL_COLUMNS)?;
        Ok(Self([calls, StoredRows::take(input, operations, OPERATION_COLUMNS)?]))
    }

    /// The rows may refer to shapes that are missing or of the wrong kind.
    pub fn with(self, shapes: Vec<Activity>) -> PackedRecords {
        let Self([calls, operations]) = self;
        let calls = calls.rows(|row, [gap, duration_ns, ..]| {
            row.start_ns = row.end_ns.wrapping_add(unzigzag(gap));
            row.end_ns = row.start_ns.wrapping_add(duration_ns);
        });

        let sorted = by_id(&calls);
        let mut launches = Launches { calls: &sorted, next: 0 };
        let durations_ns = &mut *vec![0u64; shapes.len()];
        let operations = operations.rows(move |row, [ticks, rest, duration, node]| {
            let miss_ns = (unzigzag(ticks) << TICK_BITS | rest).wrapping_sub(HALF_TICK_NS);
            let Some(duration_ns) = durations_ns.get_mut(row.shape as usize) else { return };
            *duration_ns = duration_ns.wrapping_add(unzigzag(duration));
            row.start_ns = launches.start_ns(row.correlation, row.end_ns).wrapping_add(miss_ns);
            row.end_ns = row.start_ns.wrapping_add(*duration_ns);
            row.graph_node = row.graph_node.wrapping_add(unzigzag(node));
        });
        PackedRecords { shapes, calls, operations }
    }
}

#[derive(Default)]
struct StoredRows<'a> {
    /// Stands for the row before the first.
    before: Row,
    count: usize,
    columns: Vec<Planes<'a>>,
}

impl<'a> StoredRows<'a> {
    fn take(input: &mut Cursor<'a>, count: usize, columns: usize) -> Result<Self, Malformed> {
        if count == 0 {
            return Ok(Self::default());
        }
        let before =
            Row { end_ns: input.u64()?, correlation: Correlation(input.u32()?), ..Row::default() };
        let columns: Vec<_> =
            (0..columns).map(|_| Planes::take(input, count)).collect::<Result<_, _>>()?;
        // The first has the numbers of the shapes.
        (columns[0].width() <= size_of::<u32>())
            .then_some(Self { before, count, columns })
            .ok_or(Malformed)
    }

    /// `finish` turns the times of the row before into a row's own, by the columns after the first two. Inlined, its loop
    /// would run out of registers.
    #[inline(never)]
    fn rows(&self, mut finish: impl FnMut(&mut Row, [u64; 4])) -> Vec<Row> {
        let (mut rows, mut last) = (Vec::with_capacity(self.count), self.before);
        let mut columns = [[0; AT_ONCE]; OPERATION_COLUMNS];
        for first in (0..self.count).step_by(AT_ONCE) {
            let count = AT_ONCE.min(self.count - first);
            for (planes, values) in self.columns.iter().zip(&mut columns) {
                planes.join_into(&mut values[..count], first);
            }
            let [shapes, steps, a, b, c, d] = &columns;
            let (mut row, finish) = (last, &mut finish);
            rows.extend((0..count).map(move |at| {
                row.shape = shapes[at] as u32;
                row.correlation.0 = row.correlation.0.wrapping_add(unzigzag(steps[at]) as u32);
                finish(&mut row, [a[at], b[at], c[at], d[at]]);
                row
            }));
            last = rows[first + count - 1];
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_a_shape_must_fit_in_32_bits() {
        let is_taken = |number| {
            let mut out = Payload::default();
            Writer::default().write(&[Row::default()], &[], &[number], &mut out);
            Stored::take(&mut Cursor(&out.bytes), [1, 0]).is_ok()
        };
        assert_eq!([u32::MAX.into(), 1 << 32].map(is_taken), [true, false]);
    }
}
