//! The event model of cuwake, and the writer and reader of its logs.
//!
//! A log holds [`Activity`] records, which are many and stored in columns, and [`Metadata`] records,
//! which are few and stored as JSON. An [`Encoder`] turns both into bytes and a [`Reader`] turns those
//! back. `docs/format.md` specifies the bytes.
//!
//! Later releases add fields to records. So build one with `..Default::default()`, and match it with `..`.
//!
//! ```
//! use cuwake_format::{Activity, Encoder, Kernel, Name, Reader};
//!
//! let kernel = Activity::Kernel(Kernel { name: Some(Name::from("saxpy")), ..Kernel::default() });
//! let mut encoder = Encoder::new();
//! encoder.push(&kernel)?;
//! let log = [cuwake_format::FILE_HEADER.as_slice(), &encoder.finish()?.bytes].concat();
//!
//! let mut reader = Reader::new(log.as_slice())?;
//! assert_eq!(reader.next_batch()?.unwrap().activities, [kernel]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod codec;
mod file;
mod model;
mod summary;

pub use codec::block::{FILE_HEADER, FORMAT_VERSION};
pub use file::encoder::{Chunk, Encoder};
pub use file::reader::{Batch, Condition, ReadError, Reader};
pub use file::series::{name_of_part, place_in_series};
pub use model::activity::*;
pub use model::calls::{CallKind, OUT_OF_MEMORY};
pub use model::metadata::*;
pub use model::name::Name;
pub use model::stack::{Frame, Stack};
pub use model::values::*;

/// The fast paths for cuwake's other crates. Like everything that is hidden from these docs, they can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::codec::packed::index::IndexEntry;
    pub use crate::codec::packed::{PackedRecords, Row, ShapeId};
    pub use crate::file::reader::Bookmark;
    pub use crate::file::scanner::last_segment_start;
    pub use crate::model::name::text;
    pub use crate::model::{origin, pytorch};
    pub use crate::summary::file::{SummaryFiles, compress_summaries, read_summaries};
    pub use crate::summary::record::{DeviceSummary, MINUTE_NS, PeriodSummary, Total};
    pub use crate::summary::summarizer::Summarizer;
}

/// The extension of a log's file name.
pub const EXTENSION: &str = "cuwake";
