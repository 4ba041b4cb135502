//! The index of a block's packed records, with which a reader can count or skip them without unpacking them.

use crate::codec::bytes::{Cursor, Malformed};
use crate::codec::packed::Row;
use crate::model::activity::Activity;
use crate::model::values::{Correlation, DeviceId};

const CALLS: u8 = 4;
const TABLES: [u8; 5] = [1, 2, 3, CALLS, 17];

/// The calls in a block's packed records, or its operations of one kind on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    table: u8,
    device: DeviceId,
    pub rows: u32,
    /// The first and the last, which is the lower if the ids have wrapped.
    pub correlations: [Correlation; 2],
    pub first_start_ns: u64,
    pub last_start_ns: u64,
    pub last_end_ns: u64,
}

impl IndexEntry {
    /// As [`Activity::kind`].
    pub fn kind(&self) -> &'static str {
        Activity::kind_of_table(self.table)
    }

    /// `None` for calls.
    pub fn device(&self) -> Option<DeviceId> {
        (self.table != CALLS).then_some(self.device)
    }

    /// For records such as this one, which it has yet to count.
    pub(crate) fn begin(activity: &Activity, row: &Row) -> Self {
        Self {
            table: activity.table(),
            device: activity.operation().map(|it| it.device).unwrap_or_default(),
            rows: 0,
            correlations: [row.correlation; 2],
            first_start_ns: row.start_ns,
            last_start_ns: row.start_ns,
            last_end_ns: row.end_ns,
        }
    }

    pub(crate) fn is_of_same(&self, other: &Self) -> bool {
        (self.table, self.device) == (other.table, other.device)
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, row: &Row) {
        let [Correlation(first), Correlation(last)] = &mut self.correlations;
        let id = row.correlation.0;
        if id.wrapping_sub(*first) > last.wrapping_sub(*first) {
            *if id.wrapping_sub(*last) <= first.wrapping_sub(id) { last } else { first } = id;
        }
        self.rows += 1;
        self.first_start_ns = self.first_start_ns.min(row.start_ns);
        self.last_start_ns = self.last_start_ns.max(row.start_ns);
        self.last_end_ns = self.last_end_ns.max(row.end_ns);
    }

    pub(crate) fn write_all(index: &[Self], out: &mut Vec<u8>) {
        out.extend((index.len() as u32).to_le_bytes());
        for it in index {
            let [first, last] = it.correlations;
            out.push(it.table);
            out.extend(
                [it.device.0, it.rows, first.0, last.0].map(u32::to_le_bytes).as_flattened(),
            );
            let times = [it.first_start_ns, it.last_start_ns, it.last_end_ns];
            out.extend(times.map(u64::to_le_bytes).as_flattened());
        }
    }

    /// Takes their rows from those that the block has left.
    pub(crate) fn read_all(
        input: &mut Cursor,
        rows_left: &mut usize,
    ) -> Result<Vec<Self>, Malformed> {
        let count = input.u32()?;
        let read = |_| {
            let entry = Self {
                table: input.u8()?,
                device: DeviceId(input.u32()?),
                rows: input.u32()?,
                correlations: [input.u32()?, input.u32()?].map(Correlation),
                first_start_ns: input.u64()?,
                last_start_ns: input.u64()?,
                last_end_ns: input.u64()?,
            };
            *rows_left = rows_left.checked_sub(entry.rows as usize).ok_or(Malformed)?;
            let times = [1, entry.first_start_ns, entry.last_start_ns, entry.last_end_ns];
            let makes_sense = TABLES.contains(&entry.table) && entry.rows > 0 && times.is_sorted();
            if makes_sense { Ok(entry) } else { Err(Malformed) }
        };
        (0..count).map(read).collect()
    }
}
