//! One Parquet file.

use super::columns::{Column, Columns, Values};
use super::dictionary::Chunk;
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;
use std::fs::File;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A row group ends once it has this many rows, or bytes of text.
const GROUP_ROWS: usize = 100_000;
const GROUP_TEXT_BYTES: usize = 32 << 20;
/// Longer texts are left out of the statistics.
const SHORT_TEXT_BYTES: usize = 64;

pub(super) struct Table {
    pub columns: Columns,
    writer: SerializedFileWriter<File>,
}

impl Table {
    /// The columns must have been filled once, be it with no row.
    pub fn create(file: File, name: &str, columns: Columns) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_created_by(format!("cuwake version {}", env!("CARGO_PKG_VERSION")));
        let mut fields = Vec::new();
        for Column { name, values, .. } in &columns.columns {
            let field = |physical| {
                Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL)
            };
            let field = match values {
                Values::Integers(_) => {
                    properties = properties
                        .set_column_dictionary_enabled((*name).into(), false)
                        .set_column_encoding((*name).into(), Encoding::DELTA_BINARY_PACKED);
                    field(Physical::INT64)
                }
                Values::Floats(_) => field(Physical::DOUBLE),
                Values::Flags(_) => field(Physical::BOOLEAN),
                Values::Texts(..) => {
                    field(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String))
                }
            };
            fields.push(Arc::new(field.build()?));
        }
        let schema = Type::group_type_builder(name).with_fields(fields).build()?;
        Ok(Self {
            columns,
            writer: SerializedFileWriter::new(file, schema.into(), properties.build().into())?,
        })
    }

    pub fn write_if_full(&mut self) -> Result<()> {
        let is_full =
            self.columns.rows() >= GROUP_ROWS || self.columns.text_bytes >= GROUP_TEXT_BYTES;
        if is_full { self.write_group() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        if self.columns.rows() > 0 {
            self.write_group()?;
        }
        self.writer.close().map(drop)
    }

    fn write_group(&mut self) -> Result<()> {
        let descriptions = self.writer.schema_descr().columns().to_vec();
        let (mut group, mut zstd) =
            (self.writer.next_row_group()?, zstd::bulk::Compressor::new(1)?);
        for (column, description) in self.columns.columns.iter_mut().zip(descriptions) {
            let Column { present, values, distinct, .. } = column;
            match values {
                Values::Integers(all) => {
                    match narrow(all) {
                        Some((range, places)) => of_integers(range, present, &places).append_to(
                            &mut group,
                            description,
                            &mut zstd,
                        )?,
                        None => write::<Int64Type>(&mut group, present, all)?,
                    }
                    all.clear();
                }
                Values::Floats(all) => write::<DoubleType>(&mut group, present, &mem::take(all))?,
                Values::Flags(all) => write::<BoolType>(&mut group, present, &mem::take(all))?,
                Values::Texts(all) if all.is_empty() => {
                    write::<ByteArrayType>(&mut group, present, &[])?
                }
                Values::Texts(all) => {
                    let distinct = Vec::from_iter(distinct.drain(..));
                    of_texts(&distinct, present, all).append_to(
                        &mut group,
                        description,
                        &mut zstd,
                    )?;
                    all.clear();
                }
            }
            present.clear();
        }
        self.columns.text_bytes = 0;
        group.close().map(drop)
    }
}

/// For integers that lie close together: from where to where, and the place of each in that.
fn narrow(all: &[i64]) -> Option<(RangeInclusive<i64>, Vec<u32>)> {
    let first = *all.first()?;
    let (min, max) = all.iter().fold((first, first), |(min, max), &it| (min.min(it), max.max(it)));
    let places = || all.iter().map(|it| (it - min) as u32).collect();
    (max.abs_diff(min) <= all.len() as u64 / 64).then(|| (min..=max, places()))
}

fn of_integers<'a>(range: RangeInclusive<i64>, present: &'a [i16], places: &'a [u32]) -> Chunk<'a> {
    let nulls = Some((present.len() - places.len()) as u64);
    let statistics =
        Statistics::int64(Some(*range.start()), Some(*range.end()), None, nulls, false);
    let entries = Vec::from_iter(range.flat_map(i64::to_le_bytes));
    Chunk { entry_count: entries.len() / 8, entries, present, places, statistics }
}

fn of_texts<'a>(distinct: &[String], present: &'a [i16], places: &'a [u32]) -> Chunk<'a> {
    let nulls = Some((present.len() - places.len()) as u64);
    let are_short = distinct.iter().all(|text| text.len() <= SHORT_TEXT_BYTES);
    let [min, max] = [distinct.iter().min(), distinct.iter().max()]
        .map(|text| text.filter(|_| are_short).map(|text| ByteArray::from(text.as_str())));
    let statistics = Statistics::byte_array(min, max, None, nulls, false);
    let mut entries = Vec::new();
    for text in distinct {
        entries.extend((text.len() as u32).to_le_bytes());
        entries.extend(text.as_bytes());
    }
    Chunk { entries, entry_count: distinct.len(), present, places, statistics }
}

fn write<T: DataType>(
    group: &mut SerializedRowGroupWriter<File>,
    present: &[i16],
    values: &[T::T],
) -> Result<()> {
    let Some(mut column) = group.next_column()? else { return Ok(()) };
    column.typed::<T>().write_batch(values, Some(present), None)?;
    column.close()
}
