//! Reads the function, the file and the line of a frame from its code object.

use super::frames::RawFrame;
use super::interpreter::Python;
use super::layout::{BYTES_CONTENT, OBJECT_SIZE, OBJECT_TYPE, STRING_STATE};
use super::memory::Memory;
use cuwake_format::{Frame, FrameKind, Name};
use foldhash::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

const MAX_CACHED: usize = 4096;
const MAX_LETTERS: usize = 4096;
const MAX_LINE_TABLE_BYTES: usize = 16 << 20;

/// The frames that have been described, by their position and the generation of their code. A frame that has not
/// begun to run is `None`, as the interpreter's own tracebacks leave it out too.
#[derive(Default)]
pub struct FrameCache(HashMap<(RawFrame, u32), Option<Arc<Frame>>>);

impl FrameCache {
    /// The frame must have been on a stack after `generation` was read. Fails if its code has been freed since.
    pub(super) fn describe(
        &mut self,
        python: &Python,
        memory: &mut impl Memory,
        (frame, generation): (RawFrame, u32),
    ) -> Option<Option<Arc<Frame>>> {
        if let Some(known) = self.0.get(&(frame, generation)) {
            return Some(known.clone());
        }
        let described = describe(python, memory, frame)?.map(Arc::new);
        (python.generation(frame.code).load(SeqCst) == generation).then_some(())?;
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        self.0.insert((frame, generation), described.clone());
        Some(described)
    }
}

fn describe(python: &Python, memory: &mut impl Memory, frame: RawFrame) -> Option<Option<Frame>> {
    let (layout, code) = (&python.layout, frame.code);
    (memory.word(code, OBJECT_TYPE)? == python.code_type).then_some(())?;
    // It counts instructions of two bytes, and is -1 before the first.
    let index = match layout.minor {
        10 => frame.instruction.cast_signed(),
        _ => {
            frame.instruction.wrapping_sub(code.wrapping_add(layout.instructions)).cast_signed()
                >> 1
        }
    };
    if layout.minor > 10
        && !frame.is_generator
        && index < memory.int(code, layout.first_traceable)? as isize
    {
        return Some(None);
    }
    let (first_line, table) =
        (memory.int(code, layout.first_line)?.into(), memory.word(code, layout.line_table)?);
    let length =
        memory.word(table, OBJECT_SIZE).filter(|&length| length <= MAX_LINE_TABLE_BYTES)?;
    let table = memory.bytes(table, BYTES_CONTENT, length)?;
    let line = match (usize::try_from(index), layout.minor) {
        (Err(_), _) => Some(first_line),
        (Ok(index), 10) => line_in_3_10(&table, first_line, index),
        (Ok(index), _) => line_in_location_table(&table, first_line, index),
    };
    let [function, file] = [layout.name, layout.file].map(|field| {
        let string = memory.word(code, field)?;
        text(python, memory, string)
    });
    Some(Some(Frame {
        kind: FrameKind::PYTHON,
        function,
        file,
        line: line.and_then(|line| u32::try_from(line).ok()).filter(|&line| line > 0),
        ..Frame::default()
    }))
}

/// Reads a compact string, which every instance of `str` itself is.
fn text(python: &Python, memory: &mut impl Memory, string: usize) -> Option<Name> {
    let (length, state) =
        (memory.word(string, OBJECT_SIZE)?.min(MAX_LETTERS), memory.byte(string, STRING_STATE)?);
    let (width, is_compact, is_ascii) =
        (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
    (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
    let start = if is_ascii { python.layout.ascii } else { python.layout.compact };
    let bytes = memory.bytes(string, start, length * width)?;
    let letter = |unit: &[u8]| {
        char::from_u32(unit.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte)))
    };
    let letters =
        bytes.chunks(width).map(|unit| letter(unit).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(String::from_iter(letters).as_str().into())
}

/// The table is pairs of a length in bytes and a change of line, as in CPython's `Objects/lnotab_notes.txt`.
fn line_in_3_10(table: &[u8], mut line: i64, index: usize) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let mut end = 0;
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&it| it != NO_LINE);
        (end, line) = (end + usize::from(length), line + i64::from(change.unwrap_or(0)));
        if index < end / 2 {
            return change.map(|_| line);
        }
    }
    None
}

/// From 3.11, as in CPython's `InternalDocs/code_objects.md`. Only the first byte of an entry has its top bit set.
fn line_in_location_table(table: &[u8], mut line: i64, index: usize) -> Option<i64> {
    const NO_LOCATION: u8 = 15;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += usize::from(entry[0] & 7) + 1;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        if index < end {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Six bits to a byte, the lowest first. The lowest bit of the result is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take_while(|&&byte| byte & 64 != 0).count() + 1;
    let groups = bytes.iter().take(length.min(6)).rev();
    let value = groups.fold(0, |sum, &byte| sum << 6 | i64::from(byte & 63));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
