//! The framing of a log: [`FILE_HEADER`], then blocks. `docs/format.md` has the bytes.

use crate::codec::bytes::{Cursor, Malformed};
use std::io::{self, Write};
use zstd::stream::raw::CParameter;

pub const FORMAT_VERSION: u32 = 2;
pub(crate) const MAGIC: &[u8] = FILE_HEADER.split_at(8).0;
/// The magic, then the format version.
pub const FILE_HEADER: [u8; 12] = *b"\x89CUWAKE\n\x02\0\0\0";

/// Whether the bytes begin with the file header of a format that this version reads.
pub(crate) fn starts_file(bytes: &[u8]) -> bool {
    let version = bytes.strip_prefix(MAGIC).map(|version| Cursor(version).u32());
    matches!(version, Some(Ok(1..=FORMAT_VERSION)))
}

const MARKER: [u8; 4] = *b"\xB1\x0CCW";
pub(crate) const HEADER_BYTES: usize = 50;
pub(crate) const MAX_PAYLOAD_BYTES: usize = 32 << 20;
/// These two tie a reader's work to the size of the file. The writer pads a block to meet them.
const MAX_UNPACKED_PER_BYTE: usize = 64;
pub(crate) const MAX_ROWS_PER_BYTE: usize = 4;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
/// Most planes are noise or nearly constant, so searching harder for matches gains nothing.
const ZSTD_LEVEL: i32 = 1;
/// A hash table of 16 KiB stays in the L1 cache, and compresses as well as the level's larger one.
const ZSTD_HASH_LOG: u32 = 12;

pub(crate) const METADATA: u8 = 1;
pub(crate) const ACTIVITIES: u8 = 2;
pub(crate) const END: u8 = 3;
pub(crate) const CONTINUED: u8 = 4;
pub(crate) const PACKED_ACTIVITIES: u8 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Label {
    pub kind: u8,
    pub restates: bool,
    pub segment: u32,
    pub number: u32,
    pub window: Option<u32>,
    pub times: [u64; 2],
}

impl Label {
    pub fn cover(&mut self, time_ns: u64) {
        let [earliest, latest] = self.times;
        self.times =
            [if earliest == 0 { time_ns } else { earliest.min(time_ns) }, latest.max(time_ns)];
    }
}

/// A block's content before compression.
#[derive(Default)]
pub(crate) struct Payload {
    pub bytes: Vec<u8>,
    breaks: Vec<usize>,
}

impl Payload {
    /// Says that the bytes to come look different, so zstd should build new code tables for them.
    pub fn statistics_change(&mut self) {
        const WORTH_ITS_OWN_TABLES: usize = 2048;
        if self.bytes.len() - self.breaks.last().unwrap_or(&0) >= WORTH_ITS_OWN_TABLES {
            self.breaks.push(self.bytes.len());
        }
    }
}

pub(crate) struct BlockWriter {
    zstd: zstd::zstd_safe::CCtx<'static>,
    stored: Vec<u8>,
}

impl BlockWriter {
    pub fn new() -> Self {
        Self { zstd: zstd::zstd_safe::CCtx::create(), stored: Vec::new() }
    }

    /// Appends one block to `out`, with a zstd frame for each payload, and empties those.
    pub fn write(
        &mut self,
        label: Label,
        payloads: &mut [Payload],
        rows: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        self.stored.clear();
        let unpacked_bytes: usize = payloads.iter().map(|payload| payload.bytes.len()).sum();
        payloads.iter_mut().try_for_each(|payload| self.add_frame(payload))?;

        let least =
            unpacked_bytes.div_ceil(MAX_UNPACKED_PER_BYTE).max(rows.div_ceil(MAX_ROWS_PER_BYTE));
        if let Some(padding @ 1..) = least.checked_sub(HEADER_BYTES + self.stored.len()) {
            self.stored
                .extend([SKIPPABLE_FRAME, padding as u32].map(u32::to_le_bytes).as_flattened());
            self.stored.resize(self.stored.len() + padding, 0);
        }

        let header_start = out.len();
        out.extend(MARKER);
        out.extend([label.kind, label.restates.into()]);
        let window = label.window.map_or(0, |index| index.wrapping_add(1));
        out.extend([label.segment, label.number, window].map(u32::to_le_bytes).as_flattened());
        out.extend(label.times.map(u64::to_le_bytes).as_flattened());
        let lengths = [self.stored.len() as u32, unpacked_bytes as u32];
        out.extend(lengths.map(u32::to_le_bytes).as_flattened());
        out.extend(crc32fast::hash(&self.stored).to_le_bytes());
        out.extend(crc32fast::hash(&out[header_start..]).to_le_bytes());
        out.extend(&self.stored);
        Ok(())
    }

    fn add_frame(&mut self, payload: &mut Payload) -> io::Result<()> {
        let mut frame = zstd::Encoder::with_context(&mut self.stored, &mut self.zstd);
        frame.set_parameter(CParameter::CompressionLevel(ZSTD_LEVEL))?;
        frame.set_parameter(CParameter::HashLog(ZSTD_HASH_LOG))?;
        frame.set_pledged_src_size(Some(payload.bytes.len() as u64))?;
        let mut start = 0;
        for end in payload.breaks.drain(..) {
            frame.write_all(&payload.bytes[start..end])?;
            frame.flush()?;
            start = end;
        }
        frame.write_all(&payload.bytes[start..])?;
        frame.finish()?;
        payload.bytes.clear();
        Ok(())
    }
}

pub(crate) struct Header {
    pub label: Label,
    pub stored_bytes: usize,
    pub unpacked_bytes: usize,
    pub checksum: u32,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor(bytes);
        if input.array()? != MARKER {
            return Err(Malformed);
        }
        let label = Label {
            kind: input.u8()?,
            restates: input.u8()? != 0,
            segment: input.u32()?,
            number: input.u32()?,
            window: input.u32()?.checked_sub(1),
            times: [input.u64()?, input.u64()?],
        };
        let header = Self {
            label,
            stored_bytes: input.length()?,
            unpacked_bytes: input.length()?,
            checksum: input.u32()?,
        };
        let intact = input.u32()? == crc32fast::hash(&bytes[..HEADER_BYTES - 4]);
        let within_limits = header.stored_bytes.max(header.unpacked_bytes) <= MAX_PAYLOAD_BYTES
            && header.unpacked_bytes
                <= (HEADER_BYTES + header.stored_bytes) * MAX_UNPACKED_PER_BYTE;
        if intact && within_limits { Ok(header) } else { Err(Malformed) }
    }
}
