//! Writes one Parquet file for each kind of record. `docs/tables.md` describes the schema.

mod appender;
mod column;
mod dictionary;
mod metadata;
mod records;
mod table;
#[cfg(test)]
mod tests;

use crate::source::{self, Error, IndexedLog, Request, Rows, Source, Written};
use appender::{Appender, RowGroup};
use cuwake_analysis::Span;
use parquet::errors::ParquetError;
use std::fs::File;
use std::io;
use table::Table;

type FromRows = fn(Target, &Rows);
type FromMetadata = fn(Target, Option<Span>);

/// The row group that a table's rows are appended to, and the log that they come from.
struct Target<'a> {
    group: &'a mut RowGroup,
    source: &'a Source<'a>,
}

impl<'a> Target<'a> {
    /// Fills the columns that every table has. `window_and_step` returns a row's window and step.
    fn add<Row>(
        self,
        rows: &'a [Row],
        window_and_step: impl Fn(&Row) -> (Option<u32>, Option<u64>) + Copy + 'a,
    ) -> Appender<'a, Row> {
        let (mut table, summary) = (self.group.append(rows), self.source.summary);
        table.constant_text("host", summary.process.host.clone());
        table.constant_text("process", summary.process_name());
        table.constant_integer("pid", summary.process.pid);
        table.constant_integer("rank", summary.process.rank);
        table.integer("window", move |row| window_and_step(row).0);
        table.integer("step", move |row| window_and_step(row).1);
        table
    }
}

/// Writes one Parquet file for each table. `create` is given the table's name, and opens its file.
pub fn write_parquet(
    log: IndexedLog,
    create: impl FnMut(&str) -> io::Result<File>,
    request: Request,
) -> Result<Written, Error> {
    source::export(log, request, |source| Writer::begin(source, create))
}

struct Writer<Create> {
    create: Create,
    /// The tables of records, which stay open while the log is read.
    tables: Vec<(Table, FromRows)>,
}

impl<Create: FnMut(&str) -> io::Result<File>> Writer<Create> {
    fn begin(source: &Source, create: Create) -> io::Result<Self> {
        let mut writer = Self { create, tables: Vec::new() };
        for &(name, fill) in records::TABLES {
            let table = writer.create(name, source, |target| fill(target, &Rows::default()))?;
            writer.tables.push((table, fill));
        }
        Ok(writer)
    }

    fn create(&mut self, name: &str, source: &Source, fill: impl Fn(Target)) -> io::Result<Table> {
        Table::create((self.create)(name)?, name, |group| fill(Target { group, source }))
            .map_err(cause)
    }
}

impl<Create: FnMut(&str) -> io::Result<File>> source::Writer for Writer<Create> {
    const IS_TIMELINE: bool = false;

    fn add(&mut self, source: &Source, rows: &Rows) -> io::Result<()> {
        self.tables.iter_mut().try_for_each(|(table, fill)| {
            table.append(|group| fill(Target { group, source }, rows)).map_err(cause)
        })
    }

    fn finish(mut self, source: &Source, extent: Option<Span>) -> io::Result<()> {
        for &(name, fill) in metadata::TABLES {
            self.create(name, source, |target| fill(target, extent))?.finish().map_err(cause)?;
        }
        self.tables.into_iter().try_for_each(|(table, _)| table.finish().map_err(cause))
    }
}

/// Unwraps an I/O error, such as a full disk, so that the message does not begin with the library's own wording.
fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause),
        other => other.into(),
    }
}
