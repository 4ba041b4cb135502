//! A table's rows, filled column by column. Its schema is whatever columns are filled first.

use foldhash::HashMap;
use indexmap::IndexSet;
use std::hash::{Hash, Hasher};
use std::mem;

pub(super) struct Column {
    pub name: &'static str,
    /// For each row, 1 if it has a value.
    pub present: Vec<i16>,
    pub values: Values,
    /// A column of texts has these.
    pub distinct: IndexSet<String, foldhash::fast::RandomState>,
}

pub(super) enum Values {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Flags(Vec<bool>),
    /// Each a place among the distinct ones.
    Texts(Vec<u32>),
}

/// The rows that are not written yet.
#[derive(Default)]
pub(super) struct Columns {
    pub columns: Vec<Column>,
    pub text_bytes: usize,
}

/// Adds some rows. Each call gives the next column, and they must come in the same order every time.
pub(super) struct Filler<'a, Row> {
    table: &'a mut Columns,
    rows: &'a [Row],
    next: usize,
}

/// Every integer is a signed one of 64 bits, which all readers can add up.
pub(super) trait Integer {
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

impl<'a, Row> Filler<'a, Row> {
    /// Adds to the next column the value of each row that has one.
    fn fill<T>(
        &mut self,
        all: impl Fn(&mut Values) -> Option<&mut Vec<T>>,
        mut value: impl FnMut(&'a Row) -> Option<T>,
    ) {
        let Column { present, values, .. } = &mut self.table.columns[self.next];
        self.next += 1;
        let (Some(all), first) = (all(values), present.len()) else { return };
        present.resize(first + self.rows.len(), 1);
        all.reserve(self.rows.len());
        for (row, present) in self.rows.iter().zip(&mut present[first..]) {
            match value(row) {
                Some(value) => all.push(value),
                None => *present = 0,
            }
        }
    }

    fn declare(&mut self, name: &'static str, empty: Values) -> &mut Column {
        if self.next == self.table.columns.len() {
            let distinct = IndexSet::default();
            self.table.columns.push(Column { name, present: Vec::new(), values: empty, distinct });
        }
        &mut self.table.columns[self.next]
    }

    pub fn integer<T: Integer>(&mut self, name: &'static str, value: impl Fn(&'a Row) -> T) {
        self.declare(name, Values::Integers(Vec::new()));
        self.fill(
            |it| if let Values::Integers(all) = it { Some(all) } else { None },
            |row| value(row).get(),
        );
    }

    pub fn float(&mut self, name: &'static str, value: impl Fn(&'a Row) -> Option<f64>) {
        self.declare(name, Values::Floats(Vec::new()));
        self.fill(|it| if let Values::Floats(all) = it { Some(all) } else { None }, value);
    }

    pub fn flag(&mut self, name: &'static str, value: impl Fn(&'a Row) -> bool) {
        self.declare(name, Values::Flags(Vec::new()));
        self.fill(
            |it| if let Values::Flags(all) = it { Some(all) } else { None },
            |row| Some(value(row)),
        );
    }

    /// A text that follows from a key, which is quicker to compare.
    pub fn repeated<Key: Clone + Eq + Hash>(
        &mut self,
        name: &'static str,
        key: impl Fn(&'a Row) -> Option<Key>,
        text: impl Fn(&Key) -> String,
    ) {
        let mut distinct = mem::take(&mut self.declare(name, Values::Texts(Vec::new())).distinct);
        let (mut places, mut last, mut bytes) = (HashMap::default(), None, 0);
        let place_of = |row| {
            let key = key(row)?;
            if last.as_ref().is_none_or(|(other, _)| *other != key) {
                let place = *places.entry(key.clone()).or_insert_with(|| {
                    let (place, is_new) = distinct.insert_full(text(&key));
                    bytes += if is_new { distinct[place].len() } else { 0 };
                    place as u32
                });
                last = Some((key, place));
            }
            last.as_ref().map(|&(_, place)| place)
        };
        self.fill(|it| if let Values::Texts(all) = it { Some(all) } else { None }, place_of);
        self.table.columns[self.next - 1].distinct = distinct;
        self.table.text_bytes += bytes;
    }

    pub fn text<T: AsRef<str>>(
        &mut self,
        name: &'static str,
        value: impl Fn(&'a Row) -> Option<T>,
    ) {
        self.repeated(name, |row| Some(value(row)?.as_ref().to_owned()), String::clone);
    }

    /// A text that many rows borrow from one place.
    pub fn name(&mut self, name: &'static str, value: impl Fn(&'a Row) -> Option<&'a [u8]>) {
        self.repeated(
            name,
            |row| value(row).map(ByAddress),
            |it| String::from_utf8_lossy(it.0).into(),
        );
    }

    /// One of CUPTI's codes, by its name.
    pub fn code<T: ToString + Clone + Eq + Hash>(
        &mut self,
        name: &'static str,
        value: impl Fn(&'a Row) -> T,
    ) {
        self.repeated(name, |row| Some(value(row)), T::to_string);
    }
}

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

impl Columns {
    pub fn add<'a, Row>(&'a mut self, rows: &'a [Row]) -> Filler<'a, Row> {
        Filler { table: self, rows, next: 0 }
    }

    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.present.len())
    }
}
