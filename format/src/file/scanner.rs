//! Finds the intact blocks in a stream of bytes.

use crate::codec::block::{FILE_HEADER, HEADER_BYTES, Header, MAX_PAYLOAD_BYTES, starts_file};
use foldhash::HashSet;
use std::io::{self, Read};
use zstd::zstd_safe::find_frame_compressed_size;

const READ_AHEAD_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Frames {
    All,
    First,
    Rest,
}

pub(crate) struct Scanner<R> {
    source: R,
    /// Its bytes from `position` up to `filled` are yet to be scanned.
    window: Vec<u8>,
    position: usize,
    filled: usize,
    exhausted: bool,
    /// How many more bytes may be checksummed in vain. Each byte that is passed earns a few, so
    /// headers that claim large payloads cannot make the search quadratic.
    credit: usize,
    /// The number and checksum of each block so far, as damage can repeat a stretch of a file.
    seen: HashSet<(u32, u32)>,
    zstd: zstd::bulk::Decompressor<'static>,
    payload: Vec<u8>,
    /// How many bytes `next` has passed over since this was last reset.
    pub skipped_bytes: u64,
    /// How many bytes of the log lie behind it.
    pub offset: u64,
    /// Whether the block that `next` last returned is the first of its file.
    pub starts_file: bool,
    /// The source may have more after its end, so a block that is not whole yet is waited for.
    pub is_following: bool,
}

/// Where the last segment begins that has a block before it in these bytes, which can be any part of a log's file.
pub fn last_segment_start(bytes: &[u8]) -> Option<u64> {
    let (mut blocks, mut segment, mut start) = (Scanner::new(bytes).ok()?, None, None);
    while let Some(Header { label, stored_bytes, .. }) = blocks.next().ok()? {
        if segment.replace(label.segment).is_some_and(|it| it != label.segment) && label.restates {
            start = Some(blocks.offset - (HEADER_BYTES + stored_bytes) as u64);
        }
    }
    start
}

impl<R: Read> Scanner<R> {
    pub fn new(source: R) -> io::Result<Self> {
        Ok(Self {
            source,
            window: Vec::new(),
            position: 0,
            filled: 0,
            exhausted: false,
            credit: 4 * MAX_PAYLOAD_BYTES,
            seen: HashSet::default(),
            zstd: zstd::bulk::Decompressor::new()?,
            payload: Vec::new(),
            skipped_bytes: 0,
            offset: 0,
            starts_file: false,
            is_following: false,
        })
    }

    /// The next bytes: as many as are wanted, or all that are left. The first end that it meets stays
    /// the end, so a log that is still growing reads as cut there.
    pub fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        if self.filled - self.position < wanted && !self.exhausted {
            self.window.copy_within(self.position..self.filled, 0);
            (self.position, self.filled) = (0, self.filled - self.position);
            // Twice as much, so that moving what is left takes no longer than scanning it.
            let room = 2 * wanted + READ_AHEAD_BYTES;
            self.window.resize(self.window.len().max(room), 0);
            while self.filled < wanted && !self.exhausted {
                match self.source.read(&mut self.window[self.filled..room]) {
                    Ok(0) => self.exhausted = true,
                    Ok(count) => self.filled += count,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
        }
        let rest = &self.window[self.position..self.filled];
        Ok(&rest[..wanted.min(rest.len())])
    }

    pub fn next(&mut self) -> io::Result<Option<Header>> {
        self.starts_file = false;
        if self.is_following {
            self.exhausted = false;
            self.seen.clear();
        }
        loop {
            if self.is_following && !self.has_whole_block()? {
                return Ok(None);
            }
            let ahead = self.peek(HEADER_BYTES)?;
            if ahead.is_empty() {
                return Ok(None);
            }
            // It also stands between the files of a series.
            if starts_file(ahead) {
                self.pass(FILE_HEADER.len());
                self.starts_file = true;
                continue;
            }
            let header = Header::parse(ahead).ok();
            let length = match header {
                Some(header) if self.is_intact(&header)? => {
                    let length = HEADER_BYTES + header.stored_bytes;
                    if self.seen.insert((header.label.number, header.checksum)) {
                        self.pass(length);
                        return Ok(Some(header));
                    }
                    length
                }
                _ => 1,
            };
            self.pass(length);
            self.skipped_bytes += length as u64;
        }
    }

    /// The content of the block that `next` last returned.
    pub fn unpack(&mut self, header: &Header, frames: Frames) -> Option<&[u8]> {
        let stored = &self.window[self.position - header.stored_bytes..self.position];
        let halves = || stored.split_at_checked(find_frame_compressed_size(stored).ok()?);
        let stored = match frames {
            Frames::All => stored,
            Frames::First => halves()?.0,
            Frames::Rest => halves()?.1,
        };
        self.payload.resize(self.payload.len().max(header.unpacked_bytes), 0);
        let room = &mut self.payload[..header.unpacked_bytes];
        let length = self.zstd.decompress_to_buffer(stored, room).ok()?;
        (length == room.len() || frames != Frames::All).then_some(&room[..length])
    }

    /// Bytes that begin no block count as whole, so that they are passed over.
    fn has_whole_block(&mut self) -> io::Result<bool> {
        let header = Header::parse(self.peek(HEADER_BYTES)?);
        let length = HEADER_BYTES + header.map_or(0, |it| it.stored_bytes);
        Ok(self.peek(length)?.len() == length)
    }

    fn is_intact(&mut self, header: &Header) -> io::Result<bool> {
        if header.stored_bytes > self.credit {
            return Ok(false);
        }
        let stored = &self.peek(HEADER_BYTES + header.stored_bytes)?[HEADER_BYTES..];
        if stored.len() < header.stored_bytes {
            return Ok(false);
        }
        let is_intact = crc32fast::hash(stored) == header.checksum;
        self.credit -= if is_intact { 0 } else { header.stored_bytes };
        Ok(is_intact)
    }

    fn pass(&mut self, length: usize) {
        self.position += length;
        self.offset += length as u64;
        self.credit = self.credit.saturating_add(8 * length);
    }
}
