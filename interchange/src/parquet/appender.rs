//! Appends a batch of rows to the columns of a table.

use super::column::{Column, Kind, SLICE_ROWS, Value};
use super::dictionary::Dictionary;
use foldhash::HashMap;
use parquet::data_type::{BoolType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use std::hash::{Hash, Hasher};
use std::iter::zip;

/// A row group is held in memory until it has exactly this many rows, unless it grows too large first.
const GROUP_ROWS: usize = 250_000;

/// The rows of the open row group. The first batch defines the columns, even if it is empty.
#[derive(Default)]
pub struct RowGroup {
    pub columns: Vec<Column>,
    pub rows: usize,
    /// The first error is kept for the table, so that the definition of a column needs no error handling.
    pub error: Option<ParquetError>,
    /// Set if the last batch did not fit, to the number of its rows that have been appended so far.
    pub resume_at: Option<usize>,
}

impl RowGroup {
    /// Takes as many rows of the batch as fit.
    pub fn append<'a, Row>(&'a mut self, batch: &'a [Row]) -> Appender<'a, Row> {
        let start = self.resume_at.unwrap_or(0);
        let end = batch.len().min(start + GROUP_ROWS - self.rows);
        self.resume_at = (end < batch.len()).then_some(end);
        self.rows += end - start;
        Appender { group: self, rows: &batch[start..end], fills: Vec::new() }
    }
}

/// Appends some of the rows to one column.
type Fill<'a, Row> = Box<dyn FnMut(&'a [Row], &mut Column) -> Result<()> + 'a>;

/// Each method defines the next column. They must be called in the same order for every batch of a table. The rows are
/// appended when this is dropped.
pub struct Appender<'a, Row> {
    group: &'a mut RowGroup,
    rows: &'a [Row],
    fills: Vec<(&'static str, Kind, Fill<'a, Row>)>,
}

impl<Row> Drop for Appender<'_, Row> {
    fn drop(&mut self) {
        let result = self.append();
        self.group.error = self.group.error.take().or(result.err());
    }
}

impl<'a, Row> Appender<'a, Row> {
    /// A slice of rows goes into every column while it is in the processor's cache.
    fn append(&mut self) -> Result<()> {
        let columns = &mut self.group.columns;
        for &(name, kind, _) in &self.fills[columns.len()..] {
            columns.push(Column::new(name, kind)?);
        }
        for rows in self.rows.chunks(SLICE_ROWS) {
            zip(&mut self.fills, &mut *columns).try_for_each(|((.., fill), it)| fill(rows, it))?;
        }
        Ok(())
    }

    /// `value` returns `None` for a null.
    fn define<T: DataType<T: Copy + Into<Value>>>(
        &mut self,
        name: &'static str,
        kind: Kind,
        mut value: impl FnMut(&'a Row, &mut Dictionary) -> Option<T::T> + 'a,
    ) {
        let fill = move |rows: &'a [Row], column: &mut Column| {
            let (mut values, mut levels, mut count) =
                ([T::T::default(); SLICE_ROWS], [0; SLICE_ROWS], 0);
            for (row, level) in zip(rows, &mut levels) {
                if let Some(value) = value(row, &mut column.dictionary) {
                    (values[count], *level, count) = (value, 1, count + 1);
                }
            }
            column.write::<T>(&values[..count], &levels[..rows.len()])
        };
        self.fills.push((name, kind, Box::new(fill)));
    }

    pub fn integer<T: Integer>(&mut self, name: &'static str, value: impl Fn(&'a Row) -> T + 'a) {
        self.define::<Int64Type>(name, Kind::Integer, move |row, _| value(row).get());
    }

    pub fn float(&mut self, name: &'static str, value: impl Fn(&'a Row) -> Option<f64> + 'a) {
        self.define::<DoubleType>(name, Kind::Float, move |row, _| value(row));
    }

    pub fn flag(&mut self, name: &'static str, value: impl Fn(&'a Row) -> bool + 'a) {
        self.define::<BoolType>(name, Kind::Boolean, move |row, _| Some(value(row)));
    }

    /// A text that is formatted only once for each distinct key.
    fn cached_text<Key: Eq + Hash + 'a>(
        &mut self,
        name: &'static str,
        key: impl Fn(&'a Row) -> Option<Key> + 'a,
        format: impl Fn(&Key) -> String + 'a,
    ) {
        let mut indexes = HashMap::<Key, i64>::default();
        self.define::<Int64Type>(name, Kind::Text, move |row, dictionary| {
            Some(
                *indexes
                    .entry(key(row)?)
                    .or_insert_with_key(|key| dictionary.index_of(format(key))),
            )
        });
    }

    /// A text in one of the small tables, where an allocation for each row does not matter.
    pub fn text<T: AsRef<str>>(
        &mut self,
        name: &'static str,
        value: impl Fn(&'a Row) -> Option<T> + 'a,
    ) {
        self.define::<Int64Type>(name, Kind::Text, move |row, dictionary| {
            Some(dictionary.index_of(value(row)?.as_ref().to_owned()))
        });
    }

    pub fn constant_integer(&mut self, name: &'static str, value: impl Integer) {
        let value = value.get().map_or(Value::Null, Value::Integer);
        let fill = move |rows: &[Row], column: &mut Column| column.repeat(value, rows.len());
        self.fills.push((name, Kind::Integer, Box::new(fill)));
    }

    pub fn constant_text(&mut self, name: &'static str, text: String) {
        let fill = move |rows: &[Row], column: &mut Column| {
            let index = column.dictionary.index_of(text.clone());
            column.repeat(index.into(), rows.len())
        };
        self.fills.push((name, Kind::Text, Box::new(fill)));
    }

    /// A text that many rows borrow from one place. Invalid UTF-8 is replaced.
    pub fn name(&mut self, name: &'static str, value: impl Fn(&'a Row) -> Option<&'a [u8]> + 'a) {
        let format = |text: &ByAddress| String::from_utf8_lossy(text.0).into();
        self.cached_text(name, move |row| value(row).map(ByAddress), format);
    }

    /// One of CUPTI's enum values, written as its name.
    pub fn code<T: ToString + Eq + Hash + 'a>(
        &mut self,
        name: &'static str,
        value: impl Fn(&'a Row) -> T + 'a,
    ) {
        self.cached_text(name, move |row| Some(value(row)), T::to_string);
    }
}

/// Compares and hashes a text by its address, which is much faster for long kernel names.
#[derive(Clone, Copy, Eq)]
struct ByAddress<'a>(&'a [u8]);

impl PartialEq for ByAddress<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for ByAddress<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

/// Every integer is written as a signed 64-bit one, because all readers can compute with those.
pub trait Integer {
    fn get(self) -> Option<i64>;
}

macro_rules! integers {
    ($($type:ty: |$value:ident| $body:expr,)*) => {$(
        impl Integer for $type {
            fn get(self) -> Option<i64> {
                let $value = self;
                Some($body)
            }
        }
    )*};
}

integers! {
    i64: |it| it,
    i32: |it| it.into(),
    u32: |it| it.into(),
    u64: |it| it.cast_signed(),
    std::num::NonZeroU64: |it| it.get().cast_signed(),
    cuwake_format::Correlation: |it| it.0.into(),
    cuwake_format::ThreadId: |it| it.0.into(),
    cuwake_format::DeviceId: |it| it.0.into(),
    cuwake_format::ContextId: |it| it.0.into(),
    cuwake_format::StreamId: |it| it.0.into(),
    cuwake_format::EventId: |it| it.0.into(),
    cuwake_format::GraphId: |it| it.0.into(),
    cuwake_format::MarkerId: |it| it.0.into(),
}

impl<T: Integer> Integer for Option<T> {
    fn get(self) -> Option<i64> {
        self?.get()
    }
}
