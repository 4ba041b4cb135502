//! A record in a buffer that CUPTI may still be writing.

use super::buffer::Buffer;
use crate::cuda::Cupti;
use crate::os::memory::MemoryReader;
use crate::os::memory::prefetch;
use cupti_sys::*;
use cuwake_format::{DeviceId, StreamId};
use std::mem::offset_of;

/// Set in a record's kind until a flush has filled in its times.
pub const UNFINISHED: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub buffer: &'a Buffer,
    kind: CUpti_ActivityKind,
    pub start: usize,
    pub end: usize,
    pub is_finished: bool,
}

/// The offsets of an operation's fields. The end time follows the start.
pub struct Fields {
    pub times: usize,
    device: usize,
    stream: usize,
    reserved: usize,
}

macro_rules! fields {
    ($record:ident) => {
        fields!($record, reserved0)
    };
    ($record:ident, $reserved:ident) => {
        Some(Fields {
            times: offset_of!($record, start),
            device: offset_of!($record, deviceId),
            stream: offset_of!($record, streamId),
            reserved: offset_of!($record, $reserved),
        })
    };
}

fn fields_of(kind: CUpti_ActivityKind) -> Option<Fields> {
    match kind {
        CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => fields!(CUpti_ActivityKernel9),
        CUPTI_ACTIVITY_KIND_MEMCPY => fields!(CUpti_ActivityMemcpy6),
        CUPTI_ACTIVITY_KIND_MEMCPY2 => fields!(CUpti_ActivityMemcpyPtoP4),
        CUPTI_ACTIVITY_KIND_MEMSET => fields!(CUpti_ActivityMemset4),
        CUPTI_ACTIVITY_KIND_GRAPH_TRACE => fields!(CUpti_ActivityGraphTrace2, reserved),
        _ => None,
    }
}

/// Whether this record from a completed buffer is an operation without a start time.
pub fn is_untimed(record: &[u8]) -> bool {
    let fields = record.first_chunk().and_then(|&kind| fields_of(u32::from_ne_bytes(kind)));
    fields.is_some_and(|it| record.get(it.times..it.times + 8) == Some(&[0; 8]))
}

/// Each record's address depends on the record before it, so without this the processor would wait for every one.
#[inline]
pub fn prefetch_beyond(record: &[u8]) {
    (32..35).for_each(|line| prefetch(record.as_ptr().addr() + 64 * line));
}

impl<'a> Record<'a> {
    pub fn at(cupti: &Cupti, buffer: &'a Buffer, start: usize) -> Option<Self> {
        let flagged = buffer.field_at(start).filter(|&kind| kind != 0)?;
        let kind = flagged & !UNFINISHED;
        let end = Some(start + cupti.record_size(kind)?).filter(|&end| end <= buffer.capacity())?;
        let mut record = Self { buffer, kind, start, end, is_finished: flagged == kind };
        // A flush on another thread may have filled in only half of it.
        record.is_finished = record.is_finished && record.times().is_none_or(|it| !it.contains(&0));
        Some(record)
    }

    pub fn all_from(cupti: &Cupti, buffer: &'a Buffer, start: usize) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::at(cupti, buffer, start), |last| {
            Self::at(cupti, buffer, last.end)
        })
    }

    pub fn operation(&self) -> Option<Fields> {
        fields_of(self.kind)
    }

    pub fn stream(&self) -> Option<(DeviceId, StreamId)> {
        let Fields { device, stream, .. } = self.operation()?;
        let field = |offset| self.buffer.field_at(self.start + offset);
        Some((DeviceId(field(device)?), StreamId(field(stream)?)))
    }

    pub fn times(&self) -> Option<[u64; 2]> {
        let times = self.operation()?.times;
        Some([self.word(times)?, self.word(times + 8)?])
    }

    /// The addresses of an unfinished operation's start and end timestamps on its device's clock. Each timestamp
    /// is 0 until it has happened. A reserved field leads to them, through structures that CUPTI frees as it
    /// finishes the record.
    pub fn timestamp_addresses(&self, memory: &mut MemoryReader) -> Option<[u64; 2]> {
        const BY_COPY_ENGINE: u8 = 1;
        const BY_KERNEL: u8 = 2;
        let reserved = self.word(self.operation()?.reserved)?;
        let mut word = |address: u64, index: u64| memory.word_at(address.checked_add(8 * index)?);
        let (holder, start) = match self.kind {
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL => (reserved, 0),
            kind => match (kind, word(reserved, 0)? as u8, word(reserved, 1)?) {
                (
                    CUPTI_ACTIVITY_KIND_MEMCPY | CUPTI_ACTIVITY_KIND_MEMSET,
                    BY_COPY_ENGINE,
                    holder,
                ) => (holder, 8),
                (CUPTI_ACTIVITY_KIND_MEMSET, BY_KERNEL, kernel) => (word(kernel, 0)?, 0),
                // This is a list of one kernel. From CUPTI 13 the list is circular.
                (CUPTI_ACTIVITY_KIND_MEMCPY, BY_KERNEL, list) if word(list, 2)? as u32 == 1 => {
                    let node = word(list, 0)?;
                    let index = if word(node, 0)? == list { 2 } else { 1 };
                    (word(node, index)?, 0)
                }
                _ => return None,
            },
        };
        let address = word(holder, 0)?;
        self.is_still_unfinished()
            .then_some([address.checked_add(start)?, address.checked_add(24)?])
    }

    pub fn is_still_unfinished(&self) -> bool {
        self.buffer.field_at(self.start).is_some_and(|kind| kind & UNFINISHED != 0)
    }

    fn word(&self, offset: usize) -> Option<u64> {
        self.buffer.words(self.start + offset..self.start + offset + 8).next()
    }
}

/// Returns where the records end. The flag is false if the walk stopped early, at a record of unknown size.
pub fn filled_end(cupti: &Cupti, buffer: &Buffer, from: usize) -> (usize, bool) {
    let end = Record::all_from(cupti, buffer, from).last().map_or(from, |record| record.end);
    let is_known = |kind| kind == 0 || cupti.record_size(kind & !UNFINISHED).is_some();
    (end, buffer.field_at(end).is_none_or(is_known))
}
