//! One column of a table, encoded by the `parquet` crate.
//!
//! A file stores a row group column after column, but rows arrive with all of their columns at once. Each column is
//! therefore encoded and compressed into a buffer of its own, and the buffers are copied to the file in turn.

use super::dictionary::{Dictionary, text_metadata};
use bytes::Bytes;
use parquet::basic::{
    Compression, Encoding, LogicalType, PageType, Repetition, Type as Physical, ZstdLevel,
};
use parquet::column::page::{CompressedPage, PageWriteSpec, PageWriter};
use parquet::column::writer::{
    ColumnCloseResult, ColumnWriter, get_column_writer, get_typed_column_writer_mut,
};
use parquet::data_type::{AsBytes, BoolType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type};
use std::fs::File;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Values are passed to the library this many at a time, so that they stay in the processor's cache.
pub const SLICE_ROWS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Float,
    Boolean,
    /// Its values are integers, which are indexes into the column's dictionary.
    Text,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Integer(i64),
    /// Its bits, which tell 0 from -0.
    Float(u64),
    Boolean(bool),
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self::Float(value.to_bits())
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

/// One value in a number of rows.
#[derive(Clone, Copy, Default, PartialEq)]
struct Run {
    value: Value,
    rows: usize,
}

/// Many columns have one value throughout, such as the device or the stream. Such a column is encoded only once, and the
/// following row groups reuse that chunk.
pub struct Column {
    name: &'static str,
    kind: Kind,
    pub descriptor: ColumnDescPtr,
    writer: ColumnWriter<'static>,
    buffer: PageBuffer,
    pub dictionary: Dictionary,
    /// All its rows, for as long as they are equal. They have not been passed to the writer.
    run: Option<Run>,
    /// The previous row group's chunk, if that was one run.
    previous: Option<Chunk>,
}

/// The encoded rows of a column in one row group.
struct Chunk {
    run: Option<Run>,
    dictionary: Dictionary,
    pages: Bytes,
    closed: ColumnCloseResult,
}

impl Column {
    pub fn new(name: &'static str, kind: Kind) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let properties = match kind {
            // Deltas suit timestamps and ids, and are several times faster to write than a dictionary.
            Kind::Integer => {
                properties.set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED)
            }
            // The minimum and maximum would be those of the indexes. At the limit the crate would stop using a dictionary.
            Kind::Text => properties
                .set_statistics_enabled(EnabledStatistics::None)
                .set_dictionary_page_size_limit(usize::MAX),
            Kind::Float | Kind::Boolean => properties,
        };
        let buffer = PageBuffer::new();
        let writer = get_column_writer(
            descriptor(name, if kind == Kind::Text { Kind::Integer } else { kind })?,
            properties.build().into(),
            Box::new(buffer.clone()),
        );
        Ok(Self {
            name,
            kind,
            descriptor: descriptor(name, kind)?,
            writer,
            buffer,
            dictionary: Dictionary::default(),
            run: Some(Run::default()),
            previous: None,
        })
    }

    /// Each row has a level, which is 0 for a null and 1 for a row that takes the next of the values.
    pub fn write<T: DataType<T: Copy + Into<Value>>>(
        &mut self,
        values: &[T::T],
        levels: &[i16],
    ) -> Result<()> {
        let all_equal = |first: &T::T| values.iter().all(|it| it.as_bytes() == first.as_bytes());
        match values.first() {
            None => self.repeat(Value::Null, levels.len()),
            Some(first)
                if self.run.is_some() && values.len() == levels.len() && all_equal(first) =>
            {
                self.repeat((*first).into(), levels.len())
            }
            Some(_) => self.end_run().and_then(|_| self.encode::<T>(values, levels)),
        }
    }

    pub fn repeat(&mut self, value: Value, rows: usize) -> Result<()> {
        match &mut self.run {
            Some(run) if run.rows == 0 || run.value == value => {
                *run = Run { value, rows: run.rows + rows };
                Ok(())
            }
            _ => self.end_run().and_then(|_| self.encode_run(Run { value, rows })),
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.lock().written.bytes_written() + self.dictionary.bytes
    }

    /// Moves all that was written into the row group, and leaves the column empty.
    pub fn flush(&mut self, group: &mut SerializedRowGroupWriter<File>) -> Result<()> {
        let mut full = mem::replace(self, Self::new(self.name, self.kind)?);
        let chunk = match full.previous.take() {
            Some(it) if it.run == full.run && it.dictionary.texts == full.dictionary.texts => it,
            _ => full.close()?,
        };
        group.append_column(&chunk.pages, chunk.closed.clone())?;
        self.previous = Some(chunk).filter(|it| it.run.is_some());
        Ok(())
    }

    fn close(mut self) -> Result<Chunk> {
        let run = self.end_run()?;
        let closed = if self.kind == Kind::Text {
            self.buffer.lock().dictionary_page = Some(self.dictionary.page()?);
            let closed = self.writer.close()?;
            ColumnCloseResult {
                metadata: text_metadata(self.descriptor, &closed.metadata)?,
                ..closed
            }
        } else {
            self.writer.close()?
        };
        let pages = mem::take(self.buffer.lock().written.inner_mut()).into();
        Ok(Chunk { run, dictionary: self.dictionary, pages, closed })
    }

    /// Passes the run to the writer, and returns it.
    fn end_run(&mut self) -> Result<Option<Run>> {
        self.run.take().map(|run| self.encode_run(run).map(|()| run)).transpose()
    }

    fn encode_run(&mut self, Run { value, rows }: Run) -> Result<()> {
        match (value, self.kind) {
            (Value::Integer(it), _) => self.encode_repeated::<Int64Type>(Some(it), rows),
            (Value::Float(it), _) => {
                self.encode_repeated::<DoubleType>(Some(f64::from_bits(it)), rows)
            }
            (Value::Boolean(it), _) => self.encode_repeated::<BoolType>(Some(it), rows),
            (Value::Null, Kind::Integer | Kind::Text) => {
                self.encode_repeated::<Int64Type>(None, rows)
            }
            (Value::Null, Kind::Float) => self.encode_repeated::<DoubleType>(None, rows),
            (Value::Null, Kind::Boolean) => self.encode_repeated::<BoolType>(None, rows),
        }
    }

    fn encode_repeated<T: DataType>(&mut self, value: Option<T::T>, rows: usize) -> Result<()> {
        let levels = vec![value.is_some().into(); rows];
        let values = value.map_or(Vec::new(), |value| vec![value; rows.min(SLICE_ROWS)]);
        levels.chunks(SLICE_ROWS).try_for_each(|levels| self.encode::<T>(&values, levels))
    }

    fn encode<T: DataType>(&mut self, values: &[T::T], levels: &[i16]) -> Result<()> {
        let writer = get_typed_column_writer_mut::<T>(&mut self.writer);
        writer.write_batch(values, Some(levels), None).map(drop)
    }
}

/// Every column is nullable.
fn descriptor(name: &str, kind: Kind) -> Result<ColumnDescPtr> {
    let (physical, logical) = match kind {
        Kind::Integer => (Physical::INT64, None),
        Kind::Float => (Physical::DOUBLE, None),
        Kind::Boolean => (Physical::BOOLEAN, None),
        Kind::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let field = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    let field = field.with_repetition(Repetition::OPTIONAL).build()?;
    Ok(ColumnDescriptor::new(field.into(), 1, 0, name.into()).into())
}

/// The column writer owns its page writer and never gives it back, so the two share the buffer.
#[derive(Clone)]
struct PageBuffer(Arc<Mutex<Pages>>);

struct Pages {
    written: TrackedWrite<Vec<u8>>,
    /// Written in place of the crate's own.
    dictionary_page: Option<CompressedPage>,
}

impl PageBuffer {
    fn new() -> Self {
        let pages = Pages { written: TrackedWrite::new(Vec::new()), dictionary_page: None };
        Self(Arc::new(Mutex::new(pages)))
    }

    fn lock(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PageWriter for PageBuffer {
    fn write_page(&mut self, page: CompressedPage) -> Result<PageWriteSpec> {
        let mut pages = self.lock();
        let own = pages.dictionary_page.take_if(|_| page.page_type() == PageType::DICTIONARY_PAGE);
        SerializedPageWriter::new(&mut pages.written).write_page(own.unwrap_or(page))
    }

    fn close(&mut self) -> Result<()> {
        SerializedPageWriter::new(&mut self.lock().written).close()
    }
}
