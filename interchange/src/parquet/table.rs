//! One Parquet file.

use super::appender::RowGroup;
use super::column::Column;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use std::fs::File;

/// A row group ends early once its compressed pages and its dictionaries take this much memory.
const GROUP_BYTES: usize = 32 << 20;

pub struct Table {
    group: RowGroup,
    writer: SerializedFileWriter<File>,
}

impl Table {
    /// `first_batch` appends the first batch, whose columns become the schema. It may be empty.
    pub fn create(file: File, name: &str, first_batch: impl Fn(&mut RowGroup)) -> Result<Self> {
        let mut group = RowGroup::default();
        first_batch(&mut group);
        let properties = WriterProperties::builder()
            .set_offset_index_disabled(true)
            .set_created_by(format!("cuwake version {}", env!("CARGO_PKG_VERSION")));
        let fields = group.columns.iter().map(|column| column.descriptor.self_type_ptr());
        let schema = Type::group_type_builder(name).with_fields(fields.collect()).build()?;
        let writer = SerializedFileWriter::new(file, schema.into(), properties.build().into())?;
        let mut table = Self { group, writer };
        table.flush_full_groups(first_batch)?;
        Ok(table)
    }

    /// `batch` appends one batch. It is called again for each further row group that the batch reaches into.
    pub fn append(&mut self, batch: impl Fn(&mut RowGroup)) -> Result<()> {
        batch(&mut self.group);
        self.flush_full_groups(batch)
    }

    fn flush_full_groups(&mut self, batch: impl Fn(&mut RowGroup)) -> Result<()> {
        while self.group.resume_at.is_some() {
            self.flush()?;
            batch(&mut self.group);
        }
        let bytes: usize = self.group.columns.iter().map(Column::buffered_bytes).sum();
        if bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.writer.close().map(drop)
    }

    fn flush(&mut self) -> Result<()> {
        self.group.error.take().map_or(Ok(()), Err)?;
        if std::mem::take(&mut self.group.rows) > 0 {
            let mut group = self.writer.next_row_group()?;
            self.group.columns.iter_mut().try_for_each(|column| column.flush(&mut group))?;
            group.close()?;
        }
        Ok(())
    }
}
