//! The rows of one kind of activity within a block, stored by column.

use crate::codec::block::Payload;
use crate::codec::bytes::{Cursor, Malformed};
use crate::codec::names::{NameList, NameNumbers};
use crate::codec::planes::{self, Planes, unzigzag, zigzag};
use crate::codec::row::{Coding, RowReader, RowWriter};
use crate::model::activity::{Activity, Status};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::BuildHasher;

/// The most rows in one block, over all its tables.
pub(crate) const MAX_ROWS: usize = 1 << 16;

struct Column {
    coding: Coding,
    values: Vec<u64>,
    previous: u64,
}

impl Column {
    fn new(coding: Coding) -> Self {
        Self { coding, values: Vec::new(), previous: 0 }
    }
}

/// What the columns of a table share to predict times. Writer and reader update it alike.
#[derive(Default)]
struct Predictor {
    time: u64,
    duration_by_shape: Vec<u64>,
}

impl Predictor {
    #[inline(always)]
    fn predict(&self, column: &Column, shape: usize) -> u64 {
        match column.coding {
            Coding::Shape | Coding::Delta => column.previous,
            Coding::Start | Coding::Duration => self.time,
            Coding::End => self.time.wrapping_add(self.duration_by_shape[shape]),
        }
    }

    #[inline(always)]
    fn learn(&mut self, column: &mut Column, shape: usize, value: u64) {
        match column.coding {
            Coding::Shape | Coding::Delta => column.previous = value,
            Coding::Start | Coding::Duration => self.time = value,
            Coding::End => {
                self.duration_by_shape[shape] = value.wrapping_sub(self.time);
                self.time = value;
            }
        }
    }

    fn store(&mut self, column: &mut Column, shape: usize, value: u64) {
        column.values.push(zigzag(value.wrapping_sub(self.predict(column, shape))));
        self.learn(column, shape, value);
    }

    fn load(&mut self, column: &mut Column, shape: usize, row: usize) -> u64 {
        let value = self.predict(column, shape).wrapping_add(unzigzag(column.values[row]));
        self.learn(column, shape, value);
        value
    }
}

/// A writer for each table.
pub(crate) struct Tables {
    /// Indexed by table number, less one.
    writers: Vec<TableWriter>,
    words: Vec<u64>,
}

impl Tables {
    pub fn new() -> Self {
        let writer = |&table| TableWriter::new(table, Activity::codings(table));
        Self { writers: Activity::TABLES.iter().map(writer).collect(), words: Vec::new() }
    }

    pub fn push(&mut self, activity: &Activity, status: Status, names: &mut NameNumbers) {
        self.words.clear();
        activity.write(&mut RowWriter { words: &mut self.words, names });
        self.writers[usize::from(activity.table()) - 1].push(&self.words, status);
    }

    /// Writes the rows pushed so far, and forgets them.
    pub fn write(&mut self, out: &mut Payload) {
        self.writers.iter_mut().for_each(|table| table.write(out));
    }
}

/// Numbers the shapes of a table. They lie end to end, so that a new one needs no allocation of its own.
#[derive(Default)]
struct Shapes {
    words: Vec<u64>,
    numbers: HashTable<usize>,
    hasher: RandomState,
}

impl Shapes {
    /// A new shape gets the next number.
    fn number(&mut self, shape: impl Iterator<Item = u64>) -> usize {
        let (end, next) = (self.words.len(), self.numbers.len());
        self.words.extend(shape);
        let width = self.words.len() - end;
        let words = |number: usize| &self.words[number * width..][..width];
        let hash = |&number: &usize| self.hasher.hash_one(words(number));
        let entry = self.numbers.entry(hash(&next), |&it| words(it) == words(next), hash);
        let number = *entry.or_insert(next).get();
        self.words.truncate(self.numbers.len() * width);
        number
    }

    fn len(&self) -> usize {
        self.numbers.len()
    }

    fn clear(&mut self) {
        self.words.clear();
        self.numbers.clear();
    }
}

struct TableWriter {
    number: u8,
    shapes: Shapes,
    shape_of_row: Vec<u64>,
    status: Column,
    columns: Vec<Column>,
    predictor: Predictor,
}

impl TableWriter {
    fn new(number: u8, codings: Vec<Coding>) -> Self {
        Self {
            number,
            shapes: Shapes::default(),
            shape_of_row: Vec::new(),
            status: Column::new(Coding::Delta),
            columns: codings.into_iter().map(Column::new).collect(),
            predictor: Predictor::default(),
        }
    }

    fn push(&mut self, row: &[u64], status: Status) {
        let in_shape =
            self.columns.iter().zip(row).filter(|(column, _)| column.coding == Coding::Shape);
        let known = self.shapes.len();
        let shape = self.shapes.number(in_shape.map(|(_, &word)| word));
        if shape == known {
            self.predictor.duration_by_shape.push(0);
        }

        self.shape_of_row.push(shape as u64);
        self.predictor.store(&mut self.status, shape, status.to_word());
        for (column, &word) in self.columns.iter_mut().zip(row) {
            match column.coding {
                Coding::Shape if shape < known => {}
                Coding::Shape => column.values.push(word),
                _ => self.predictor.store(column, shape, word),
            }
        }
    }

    fn write(&mut self, out: &mut Payload) {
        if self.shape_of_row.is_empty() {
            return;
        }
        out.bytes.extend([self.number, self.columns.len() as u8]);
        out.bytes.extend((self.shape_of_row.len() as u32).to_le_bytes());
        out.bytes.extend((self.shapes.len() as u32).to_le_bytes());
        let mut planes = planes::Column::default();
        let mut drain = |values: &mut Vec<u64>, out: &mut Payload| {
            planes.add(values);
            planes.write(out);
            values.clear();
        };
        drain(&mut self.shape_of_row, out);
        drain(&mut self.status.values, out);
        for column in &mut self.columns {
            out.bytes.push(column.coding as u8);
            drain(&mut column.values, out);
            column.previous = 0;
        }
        self.status.previous = 0;
        self.shapes.clear();
        self.predictor = Predictor::default();
    }
}

/// Reads the tables that fill the rest of a block. Returns how many rows it had to skip because a
/// later version of cuwake wrote them. It passes over the tables of the `unwanted` [kinds](Activity::kind).
pub(crate) fn read_tables(
    input: &mut Cursor,
    names: &NameList,
    max_rows: usize,
    unwanted: &[&str],
    mut deliver: impl FnMut(Activity, Status),
) -> Result<u64, Malformed> {
    let (mut rows_left, mut skipped) = (max_rows, 0);
    while !input.0.is_empty() {
        let (number, column_count) = (input.u8()?, usize::from(input.u8()?));
        let (rows, shapes) = (input.length()?, input.length()?);
        if shapes == 0 || shapes > rows || rows > rows_left {
            return Err(Malformed);
        }
        rows_left -= rows;

        let (shape_of_row, status) = (Planes::take(input, rows)?, Planes::take(input, rows)?);
        let known_columns = Activity::codings(number).len();
        let mut columns = Vec::new();
        for index in 0..column_count {
            let coding = Coding::from_byte(input.u8()?);
            let count = if coding == Some(Coding::Shape) { shapes } else { rows };
            let planes = Planes::take(input, count)?;
            columns.extend((index < known_columns).then_some((coding, planes)));
        }
        if unwanted.contains(&Activity::kind_of_table(number)) {
            continue;
        }
        let column =
            |coding, planes: Planes| Column { values: planes.join(), ..Column::new(coding) };
        let (shape_of_row, mut status) = (shape_of_row.join(), column(Coding::Delta, status));
        let columns = columns.into_iter().map(|(coding, planes)| Some(column(coding?, planes)));
        let Some(mut columns) = columns.collect::<Option<Vec<_>>>() else {
            skipped += rows as u64;
            continue;
        };

        let mut predictor = Predictor { time: 0, duration_by_shape: vec![0; shapes] };
        // Each shape has a row of its own, in which only the other columns change.
        let width = columns.len();
        let in_shape = |column: &Column, shape: usize| {
            if column.coding == Coding::Shape { column.values[shape] } else { 0 }
        };
        let mut shape_rows = Vec::from_iter(
            (0..shapes).flat_map(|shape| columns.iter().map(move |it| in_shape(it, shape))),
        );
        let mut changing = Vec::from_iter(
            columns.iter_mut().enumerate().filter(|(_, it)| it.coding != Coding::Shape),
        );
        for (row, &shape) in shape_of_row.iter().enumerate() {
            let shape =
                usize::try_from(shape).ok().filter(|&shape| shape < shapes).ok_or(Malformed)?;
            let status = Status::from_word(predictor.load(&mut status, shape, row));
            let words = &mut shape_rows[shape * width..][..width];
            for (place, column) in &mut changing {
                words[*place] = predictor.load(column, shape, row);
            }
            match Activity::read(number, &mut RowReader { words: words.iter(), names }) {
                Some(activity) => deliver(activity, status),
                None => skipped += 1,
            }
        }
    }
    Ok(skipped)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, ContextId, DeviceId, StreamId};

    const CONTEXT: u8 = 11;

    fn table(number: u8, row: &[u64]) -> Vec<u8> {
        let mut writer = TableWriter::new(number, vec![Coding::Delta; row.len()]);
        writer.push(row, Status::Final);
        let mut payload = Payload::default();
        writer.write(&mut payload);
        payload.bytes
    }

    fn read(bytes: &[u8]) -> Result<(Vec<Activity>, u64), Malformed> {
        let mut activities = Vec::new();
        let skipped =
            read_tables(&mut Cursor(bytes), &NameList::default(), MAX_ROWS, &[], |row, _| {
                activities.push(row)
            })?;
        Ok((activities, skipped))
    }

    fn context(context: u32, device: u32, stream: u32) -> Activity {
        Context {
            context: ContextId(context),
            device: DeviceId(device),
            default_stream: StreamId(stream),
        }
        .into()
    }

    #[test]
    fn columns_from_a_later_version_are_skipped_and_missing_ones_are_zero() {
        let bytes = [table(CONTEXT, &[1, 2, 3, 4, 5]), table(CONTEXT, &[6])].concat();
        assert_eq!(read(&bytes).unwrap(), (vec![context(1, 2, 3), context(6, 0, 0)], 0));
    }

    #[test]
    fn an_unknown_table_is_skipped_and_counted() {
        let bytes = [table(200, &[9, 9]), table(CONTEXT, &[1, 2, 3])].concat();
        assert_eq!(read(&bytes).unwrap(), (vec![context(1, 2, 3)], 1));
    }

    #[test]
    fn a_known_column_in_an_unknown_coding_yields_no_row() {
        let mut bytes = table(CONTEXT, &[1, 2, 3]);
        assert_eq!(bytes[12], Coding::Delta as u8);
        bytes[12] = 99;
        assert_eq!(read(&bytes).unwrap(), (vec![], 1));
    }

    #[test]
    fn no_changed_byte_makes_the_reader_panic_or_multiply_rows() {
        let bytes = table(CONTEXT, &[1, 70_000, 3]);
        for index in 0..bytes.len() {
            for byte in 0..=255 {
                let mut changed = bytes.clone();
                changed[index] = byte;
                assert!(read(&changed).map_or(0, |(rows, _)| rows.len()) <= 1);
            }
        }
    }
}
