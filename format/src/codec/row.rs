//! A record as a row of 64-bit words. Zero always stands for "absent", so a column that an older
//! log lacks reads as absent.

use crate::codec::names::{NameList, NameNumbers};
use crate::model::activity::*;
use crate::model::name::Name;
use crate::model::stack::Stack;
use crate::model::values::*;
use crate::model::word::Word;
use std::num::NonZeroU64;

pub(crate) struct RowWriter<'a> {
    pub words: &'a mut Vec<u64>,
    pub names: &'a mut NameNumbers,
}

pub(crate) struct RowReader<'a> {
    pub words: std::slice::Iter<'a, u64>,
    pub names: &'a NameList,
}

/// A part of a record that takes a fixed number of columns.
pub(crate) trait Field {
    const COLUMNS: usize = 1;
    fn write(&self, row: &mut RowWriter);
    fn read(row: &mut RowReader) -> Self;
}

impl<T: Word> Field for T {
    fn write(&self, row: &mut RowWriter) {
        row.words.push(self.to_word());
    }
    fn read(row: &mut RowReader) -> Self {
        Self::from_word(row.words.next().copied().unwrap_or(0))
    }
}

impl Field for Option<Name> {
    fn write(&self, row: &mut RowWriter) {
        row.words.push(self.as_ref().map_or(0, |name| row.names.number(name)));
    }
    fn read(row: &mut RowReader) -> Self {
        row.names.get(u64::read(row))
    }
}

impl Field for Option<Stack> {
    fn write(&self, row: &mut RowWriter) {
        row.words.push(self.as_ref().map_or(0, |stack| row.names.number_of_stack(stack)));
    }
    fn read(row: &mut RowReader) -> Self {
        row.names.stack(u64::read(row))
    }
}

impl Field for [u32; 3] {
    const COLUMNS: usize = 3;
    fn write(&self, row: &mut RowWriter) {
        row.words.extend(self.map(u64::from));
    }
    fn read(row: &mut RowReader) -> Self {
        std::array::from_fn(|_| u32::read(row))
    }
}

/// No dimension can be 0, so three zeros stand for none.
impl Field for Option<[u32; 3]> {
    const COLUMNS: usize = 3;
    fn write(&self, row: &mut RowWriter) {
        self.unwrap_or_default().write(row);
    }
    fn read(row: &mut RowReader) -> Self {
        Some(Field::read(row)).filter(|&sizes| sizes != [0; 3])
    }
}

/// How a column is stored. All but `Shape` store the zigzagged difference from a prediction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coding {
    /// Repeats from row to row. Each distinct combination of these columns, a *shape*, is stored once.
    Shape = 0,
    /// Predicted by the row before.
    Delta = 1,
    /// Predicted by the time before it in the table, usually the end of the row before.
    Start = 2,
    /// Predicted by the time before it, which is its own row's start.
    Duration = 3,
    /// Predicted by its own row's start plus the duration of the last row with the same shape.
    End = 4,
}

impl Coding {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Shape, Self::Delta, Self::Start, Self::Duration, Self::End]
            .get(usize::from(byte))
            .copied()
    }
}

/// Turns the records of [`activities`] into rows and back.
macro_rules! implement_rows {
    ($(
        $(#[$doc:meta])*
        $number:literal $kind:literal $record:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $coding:ident,)*
        }
    )*) => {
        impl Activity {
            #[inline]
            pub(crate) fn has_shape_of(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$record(one), Self::$record(other)) => {
                        $((Coding::$coding != Coding::Shape || one.$field == other.$field))&&*
                    })*
                    _ => false,
                }
            }

            #[inline]
            pub(crate) fn hash_shape(&self, state: &mut impl std::hash::Hasher) {
                match self {
                    $(Self::$record(record) => {$(
                        if Coding::$coding == Coding::Shape {
                            std::hash::Hash::hash(&record.$field, state);
                        }
                    )*})*
                }
            }

            pub(crate) fn codings(table: u8) -> Vec<Coding> {
                let mut codings = Vec::new();
                match table {
                    $($number => {$(codings.extend([Coding::$coding; <$type as Field>::COLUMNS]);)*})*
                    _ => {}
                }
                codings
            }

            pub(crate) fn write(&self, row: &mut RowWriter) {
                match self {
                    $(Self::$record(record) => {
                        $(record.$field.write(row);)*
                    })*
                }
            }

            pub(crate) fn read(table: u8, row: &mut RowReader) -> Option<Self> {
                match table {
                    $($number => Some(Self::$record($record { $($field: Field::read(row),)* })),)*
                    _ => None,
                }
            }
        }
    };
}

activities!(implement_rows);
