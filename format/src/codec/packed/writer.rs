//! Gathers a block's packed records: picks out the routine records, and numbers their shapes.

use super::{Row, columns};
use crate::codec::block::Payload;
use crate::codec::names::NameNumbers;
use crate::codec::packed::index::IndexEntry;
use crate::codec::table::Tables;
use crate::model::activity::{Activity, Call, Kernel, Status};
use crate::model::calls::CallKind;
use foldhash::fast::FixedState;
use hashbrown::HashTable;
use std::hash::{BuildHasher, Hasher};

/// Stands for a shape until its block is full or cut.
#[derive(Clone, Copy, Debug)]
pub struct ShapeId {
    block: u64,
    place: u32,
    entry: u16,
    is_call: bool,
}

#[derive(Default)]
pub(crate) struct PackedWriter {
    /// How many have been written.
    blocks: u64,
    shapes: Vec<Activity>,
    ids: HashTable<ShapeId>,
    index: Vec<IndexEntry>,
    /// The operations, and the calls.
    rows: [Vec<Row>; 2],
    columns: columns::Writer,
}

/// Whether a reader that skips this record misses nothing but its time. Failed calls, unloads and stream captures
/// change how other records are read, so they are not packed.
fn is_routine(shape: &Activity) -> bool {
    let Activity::Call(Call { name, return_code, .. }) = shape else {
        return shape.operation().is_some_and(|it| !it.times_estimated) && shape.count() == 1;
    };
    let kind = CallKind::of(name.as_ref());
    !Call::is_failure(*return_code)
        && !matches!(kind, CallKind::Unload | CallKind::BeginCapture | CallKind::EndCapture)
}

#[inline]
fn is_timed(row: &Row) -> bool {
    (1..=row.end_ns).contains(&row.start_ns)
}

fn hash_of_shape(activity: &Activity) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    activity.hash_shape(&mut hasher);
    hasher.finish()
}

impl PackedWriter {
    /// Takes only a routine record.
    pub fn push(&mut self, activity: &Activity, names: &mut NameNumbers) -> Option<ShapeId> {
        let row = Row::of(activity, 0).filter(is_timed)?;
        let is_same = |id: &ShapeId| self.shapes[id.place as usize].has_shape_of(activity);
        let id = match self.ids.find(hash_of_shape(activity), is_same) {
            Some(&id) => id,
            None => is_routine(activity).then(|| self.add_shape(activity, &row, names))?,
        };
        self.push_row(id, row).then_some(id)
    }

    #[inline(always)]
    pub fn push_row(&mut self, id: ShapeId, row: Row) -> bool {
        let fits = id.block == self.blocks && is_timed(&row);
        if fits {
            self.index[usize::from(id.entry)].count(&row);
            self.rows[usize::from(id.is_call)].push(Row { shape: id.place, ..row });
        }
        fits
    }

    #[inline]
    pub fn shape(&self, id: ShapeId) -> &Activity {
        &self.shapes[id.place as usize]
    }

    fn add_shape(&mut self, activity: &Activity, row: &Row, names: &mut NameNumbers) -> ShapeId {
        if let Activity::Kernel(Kernel { name: Some(name), .. })
        | Activity::Call(Call { name: Some(name), .. }) = activity
        {
            names.number(name);
        }
        activity.stack().map(|stack| names.number_of_stack(stack));
        let new = IndexEntry::begin(activity, row);
        let entry = self.index.iter().position(|it| it.is_of_same(&new)).unwrap_or_else(|| {
            self.index.push(new);
            self.index.len() - 1
        });
        let (place, is_call) = (self.shapes.len() as u32, new.device().is_none());
        let id = ShapeId { block: self.blocks, place, entry: entry as u16, is_call };
        self.shapes.push(Row::default().with(activity));
        let rehash = |id: &ShapeId| hash_of_shape(&self.shapes[id.place as usize]);
        *self.ids.insert_unique(hash_of_shape(activity), id, rehash).get()
    }

    pub fn index(&self) -> &[IndexEntry] {
        &self.index
    }

    /// Writes the rows pushed so far, and forgets them. The tables must be empty.
    pub fn write(&mut self, tables: &mut Tables, names: &mut NameNumbers, out: &mut Payload) {
        // A reader meets the shapes table by table.
        let mut in_order = Vec::from_iter(self.shapes.iter().enumerate());
        in_order.sort_by_key(|(_, shape)| shape.table());
        let mut numbers = vec![0; in_order.len()];
        for ((place, shape), number) in in_order.into_iter().zip(0..) {
            numbers[place] = number;
            tables.push(shape, Status::Final, names);
        }
        let [operations, calls] = &self.rows;
        self.columns.write(calls, operations, &numbers, out);
        tables.write(out);

        self.blocks += 1;
        self.shapes.clear();
        self.ids.clear();
        self.index.clear();
        self.rows.iter_mut().for_each(Vec::clear);
    }
}
