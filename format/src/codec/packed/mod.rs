//! The routine calls and operations of a block, which are nearly all of a log. Each is a small [`Row`]
//! and a shape that it shares with others.

mod columns;
pub mod index;
mod writer;

pub(crate) use writer::PackedWriter;
pub use writer::ShapeId;

use crate::codec::bytes::{Cursor, Malformed};
use crate::codec::names::NameList;
use crate::codec::packed::index::IndexEntry;
use crate::codec::table::read_tables;
use crate::model::activity::*;
use crate::model::values::{Correlation, DeviceId};
use columns::Stored;
use foldhash::HashMap;
use std::num::NonZeroU64;

/// What differs among the records of one shape. A time or node that is absent is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub start_ns: u64,
    pub end_ns: u64,
    pub graph_node: u64,
    pub correlation: Correlation,
    /// A place among the shapes.
    pub shape: u32,
}

/// Calls and operations, in the order in which they were written.
#[derive(Debug, Default)]
pub struct PackedRecords {
    /// Only those of their fields count that a [`Row`] lacks.
    pub shapes: Vec<Activity>,
    pub calls: Vec<Row>,
    pub operations: Vec<Row>,
}

impl Row {
    /// `None` unless it is a call or an operation.
    #[inline]
    pub fn of(activity: &Activity, shape: u32) -> Option<Self> {
        let (correlation, graph_node) = match *activity {
            Activity::Kernel(Kernel { correlation, graph_node, .. })
            | Activity::Memcpy(Memcpy { correlation, graph_node, .. })
            | Activity::Memset(Memset { correlation, graph_node, .. }) => (correlation, graph_node),
            Activity::Replay(Replay { correlation, .. })
            | Activity::Call(Call { correlation, .. }) => (correlation, None),
            _ => return None,
        };
        let [start_ns, end_ns] = activity.times();
        let [start_ns, end_ns, graph_node] =
            [start_ns, end_ns, graph_node].map(|it| it.map_or(0, NonZeroU64::get));
        Some(Self { start_ns, end_ns, graph_node, correlation, shape })
    }

    /// The whole record.
    fn with(&self, shape: &Activity) -> Activity {
        let mut activity = shape.clone();
        if let Activity::Kernel(Kernel { start_ns, end_ns, correlation, .. })
        | Activity::Memcpy(Memcpy { start_ns, end_ns, correlation, .. })
        | Activity::Memset(Memset { start_ns, end_ns, correlation, .. })
        | Activity::Replay(Replay { start_ns, end_ns, correlation, .. })
        | Activity::Call(Call { start_ns, end_ns, correlation, .. }) = &mut activity
        {
            [*start_ns, *end_ns] = [self.start_ns, self.end_ns].map(NonZeroU64::new);
            *correlation = self.correlation;
        }
        if let Activity::Kernel(Kernel { graph_node, .. })
        | Activity::Memcpy(Memcpy { graph_node, .. })
        | Activity::Memset(Memset { graph_node, .. }) = &mut activity
        {
            *graph_node = NonZeroU64::new(self.graph_node);
        }
        activity
    }
}

impl PackedRecords {
    pub(crate) fn read(
        input: &mut Cursor,
        index: &[IndexEntry],
        names: &NameList,
    ) -> Result<Self, Malformed> {
        let counts = [true, false].map(|of_calls| {
            let such = index.iter().filter(|it| it.device().is_none() == of_calls);
            such.map(|it| it.rows as usize).sum()
        });
        let (stored, mut shapes) = (Stored::take(input, counts)?, Vec::new());
        match read_tables(input, names, counts.iter().sum(), &[], |shape, _| shapes.push(shape))? {
            0 => Some(stored.with(shapes)).filter(|it| it.fit(index)).ok_or(Malformed),
            _ => Err(Malformed),
        }
    }

    /// Whether each row has a shape of its kind, and the calls and the operations of each device begin and end when the index
    /// says. Readers take a device's period from the index, so any difference would count as idle time.
    fn fit(&self, index: &[IndexEntry]) -> bool {
        let hull = |a: [u64; 2], b: [u64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        let widen = |all: &mut HashMap<_, _>, device, new| {
            all.entry(device).and_modify(|it| *it = hull(*it, new)).or_insert(new);
        };
        let (mut claimed, mut found) = Default::default();
        for it in index {
            widen(&mut claimed, it.device(), [it.first_start_ns, it.last_end_ns]);
        }
        for (mut rows, are_calls) in [(&self.calls[..], true), (&self.operations[..], false)] {
            let device_of = |shape: &Activity| match shape {
                Activity::Call(_) => are_calls.then_some(0),
                _ => shape.operation().filter(|_| !are_calls).map(|it| it.device.0),
            };
            // One number compares more quickly than an `Option`.
            let devices =
                Vec::from_iter(self.shapes.iter().map(|it| device_of(it).map_or(-1, i64::from)));
            while let Some(first) = rows.first() {
                let Some(&device @ 0..) = devices.get(first.shape as usize) else { return false };
                let mut times = [u64::MAX, 0];
                while let [row, later @ ..] = rows
                    && devices.get(row.shape as usize) == Some(&device)
                {
                    (times, rows) = (hull(times, [row.start_ns, row.end_ns]), later);
                }
                widen(&mut found, (!are_calls).then_some(DeviceId(device as u32)), times);
            }
        }
        found == claimed
    }

    pub(crate) fn activities(&self) -> impl Iterator<Item = Activity> {
        let rows = self.operations.iter().chain(&self.calls);
        rows.map(|row| row.with(&self.shapes[row.shape as usize]))
    }
}
