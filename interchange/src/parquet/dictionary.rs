//! The distinct texts of a column in one row group.
//!
//! Given texts, the `parquet` crate would hash and compare a long kernel name for every row. It is given each text's
//! index instead, as a dictionary-encoded integer. The data pages of such a column are the same for every type, so only
//! its dictionary page and its metadata have to be replaced.

use indexmap::IndexSet;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

#[derive(Default)]
pub struct Dictionary {
    /// In the order of their first rows, which is also how the crate orders its dictionary of their indexes.
    pub texts: IndexSet<String, foldhash::fast::RandomState>,
    pub bytes: usize,
}

impl Dictionary {
    pub fn index_of(&mut self, text: String) -> i64 {
        let bytes = text.len();
        let (index, is_new) = self.texts.insert_full(text);
        self.bytes += if is_new { bytes } else { 0 };
        index as i64
    }

    pub fn page(&self) -> Result<CompressedPage> {
        let mut plain = Vec::new();
        for text in &self.texts {
            plain.extend((text.len() as u32).to_le_bytes());
            plain.extend(text.as_bytes());
        }
        let page = Page::DictionaryPage {
            buf: zstd::bulk::compress(&plain, 1)?.into(),
            num_values: self.texts.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        Ok(CompressedPage::new(page, plain.len()))
    }
}

/// The metadata of a chunk of indexes, as that of the text column.
pub fn text_metadata(
    column: ColumnDescPtr,
    indexes: &ColumnChunkMetaData,
) -> Result<ColumnChunkMetaData> {
    ColumnChunkMetaData::builder(column)
        .set_compression(indexes.compression())
        .set_encodings_mask(*indexes.encodings_mask())
        .set_page_encoding_stats(indexes.page_encoding_stats().cloned().unwrap_or_default())
        .set_num_values(indexes.num_values())
        .set_total_compressed_size(indexes.compressed_size())
        .set_total_uncompressed_size(indexes.uncompressed_size())
        .set_dictionary_page_offset(indexes.dictionary_page_offset())
        .set_data_page_offset(indexes.data_page_offset())
        .build()
}
