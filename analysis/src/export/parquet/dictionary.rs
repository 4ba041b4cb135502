//! A column chunk whose values are places in a dictionary already. The library would look each up again.

use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use prost::encoding::encode_varint;
use std::fs::File;

pub(super) struct Chunk<'a> {
    /// In the encoding `PLAIN`.
    pub entries: Vec<u8>,
    pub entry_count: usize,
    /// For each row, 1 if it has a value.
    pub present: &'a [i16],
    /// For each value.
    pub places: &'a [u32],
    pub statistics: Statistics,
}

impl Chunk<'_> {
    pub fn append_to(
        self,
        group: &mut SerializedRowGroupWriter<File>,
        column: ColumnDescPtr,
        zstd: &mut zstd::bulk::Compressor,
    ) -> Result<()> {
        let (mut sink, data) = (TrackedWrite::new(Vec::new()), self.data());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let dictionary = Page::DictionaryPage {
            buf: zstd.compress(&self.entries)?.into(),
            num_values: self.entry_count as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let first = pages.write_page(CompressedPage::new(dictionary, self.entries.len()))?;
        let values = Page::DataPage {
            buf: zstd.compress(&data)?.into(),
            num_values: self.present.len() as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let second = pages.write_page(CompressedPage::new(values, data.len()))?;

        let bytes = prost::bytes::Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(self.present.len() as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(
                (first.uncompressed_size + second.uncompressed_size) as i64,
            )
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(second.offset as i64)
            .set_statistics(self.statistics)
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.present.len() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&bytes, closed)
    }

    /// Both parts are in Parquet's hybrid of runs and packed bits: which rows have a value, and the places.
    fn data(&self) -> Vec<u8> {
        let mut levels = Vec::new();
        if self.places.len() == self.present.len() {
            add_run(&mut levels, self.present.len(), 1);
        } else {
            let runs = self.present.chunk_by(PartialEq::eq);
            runs.for_each(|run| add_run(&mut levels, run.len(), run[0] as u8));
        }
        let mut data = [&(levels.len() as u32).to_le_bytes()[..], &levels].concat();
        match self.entry_count {
            ..=1 => {
                data.push(8);
                add_run(&mut data, self.places.len(), 0);
            }
            2..=0x100 => add_packed::<1>(&mut data, self.places),
            0x101..=0x1_0000 => add_packed::<2>(&mut data, self.places),
            _ => add_packed::<3>(&mut data, self.places),
        }
        data
    }
}

fn add_run(out: &mut Vec<u8>, length: usize, value: u8) {
    encode_varint((length as u64) << 1, out);
    out.push(value);
}

/// In whole bytes, in which zstd finds what repeats.
fn add_packed<const BYTES: usize>(out: &mut Vec<u8>, places: &[u32]) {
    let groups = places.len().div_ceil(8);
    out.push(8 * BYTES as u8);
    encode_varint((groups as u64) << 1 | 1, out);
    let start = out.len();
    out.resize(start + 8 * groups * BYTES, 0);
    for (room, place) in out[start..].as_chunks_mut::<BYTES>().0.iter_mut().zip(places) {
        room.copy_from_slice(&place.to_le_bytes()[..BYTES]);
    }
}
