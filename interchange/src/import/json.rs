//! Hands a large JSON text to serde_json one value at a time.
//!
//! serde_json is several times as fast on a slice as on a reader, and a slice also limits what one value can take.

use super::error::{ImportError, Position};
use serde::Deserialize;
use std::io::Read;

/// The limits of one event, or of one field of the metadata.
const MAX_VALUE_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;
const READ_BYTES: usize = 1 << 20;
/// With this much in the buffer, a number or a word cannot seem to end early.
const LOOKAHEAD_BYTES: usize = 1 << 14;

pub(super) struct Json<R> {
    source: R,
    buffer: Vec<u8>,
    at: usize,
    /// Of the start of the buffer.
    start: Position,
    has_all: bool,
}

/// Parses the value at the start of the text, and gives its length.
pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(text))?;
    Ok((value, values.byte_offset()))
}

fn count(byte: u8, text: &[u8]) -> usize {
    memchr::memchr_iter(byte, text).count()
}

impl<R: Read> Json<R> {
    pub fn new(source: R) -> Result<Self, ImportError> {
        let start = Position { line: 1, byte: 1 };
        let mut json = Self { source, buffer: Vec::new(), at: 0, start, has_all: false };
        json.read_more()?;
        let byte_order_mark = "\u{feff}".as_bytes();
        json.at = if json.buffer.starts_with(byte_order_mark) { byte_order_mark.len() } else { 0 };
        Ok(json)
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Result<Option<u8>, ImportError> {
        loop {
            self.at = self.buffer.len() - self.buffer[self.at..].trim_ascii_start().len();
            if self.has_all || self.buffer.len() - self.at >= LOOKAHEAD_BYTES {
                return Ok(self.buffer.get(self.at).copied());
            }
            self.read_more()?;
        }
    }

    /// Skips the punctuation if it comes next.
    pub fn takes(&mut self, byte: u8) -> Result<bool, ImportError> {
        let is_next = self.peek()? == Some(byte);
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    pub fn expect(&mut self, byte: u8) -> Result<(), ImportError> {
        match self.takes(byte)? {
            true => Ok(()),
            false => Err(self.damaged(self.at, format!("expected `{}`", char::from(byte)))),
        }
    }

    pub fn expect_end(&mut self) -> Result<(), ImportError> {
        match self.peek()? {
            None => Ok(()),
            Some(_) => Err(self.damaged(self.at, "more text follows the trace".into())),
        }
    }

    /// Calls `each` at each member of an array or an object, whose opening bracket has been taken.
    pub fn members(
        &mut self,
        closing: u8,
        mut each: impl FnMut(&mut Self) -> Result<(), ImportError>,
    ) -> Result<(), ImportError> {
        while !self.takes(closing)? {
            each(self)?;
            if self.peek()? != Some(closing) {
                self.expect(b',')?;
            }
        }
        Ok(())
    }

    /// `read` [parses](parse) the next value. It is called again with more text if that ends inside the value.
    pub fn value<T>(
        &mut self,
        mut read: impl FnMut(&[u8]) -> serde_json::Result<(T, usize)>,
    ) -> Result<T, ImportError> {
        self.peek()?;
        loop {
            let text = &self.buffer[self.at..];
            let error = match read(text) {
                Ok((value, bytes)) => {
                    self.check_limits(bytes)?;
                    self.at += bytes;
                    return Ok(value);
                }
                Err(error) => error,
            };
            let lines =
                text.split_inclusive(|&it| it == b'\n').take(error.line().saturating_sub(1));
            let bytes = (lines.map(<[u8]>::len).sum::<usize>() + error.column()).min(text.len());
            let is_at_end = error.is_eof() || bytes == text.len();
            self.check_limits(bytes)?;
            if is_at_end && self.has_all {
                return Err(ImportError::Cut(self.position(self.buffer.len())));
            } else if is_at_end {
                self.read_more()?;
            } else if !self.replace_infinity(self.at + bytes.saturating_sub(1)) {
                let why = error.to_string();
                let why = why.rsplit_once(" at line ").map_or(&*why, |it| it.0);
                return Err(self.damaged(self.at + bytes.saturating_sub(1), why.into()));
            }
        }
    }

    /// Kineto prints the bandwidth of a copy that took no time as `inf`, which is not JSON.
    fn replace_infinity(&mut self, within: usize) -> bool {
        let before = self.buffer[..within].iter().rev().take_while(|it| it.is_ascii_alphabetic());
        let start = within - before.count();
        let word = self.buffer[start..].split_mut(|it| !it.is_ascii_alphabetic()).next();
        let is_known = |word: &&mut [u8]| {
            ["inf", "infinity", "nan"].iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
        };
        let Some(word) = word.filter(is_known) else { return false };
        word.fill(b' ');
        word[0] = b'0';
        true
    }

    /// Checks the value that begins here and has at least so many bytes. serde_json has no limit on what it skips.
    fn check_limits(&self, bytes: usize) -> Result<(), ImportError> {
        let text = &self.buffer[self.at..][..bytes];
        let (mut depth, mut in_string, mut is_escaped) = (0usize, false, false);
        // Each level takes two brackets, so most events need no counting.
        let may_be_deep =
            bytes > 2 * MAX_DEPTH && count(b'[', text) + count(b'{', text) > MAX_DEPTH;
        for (offset, &byte) in text.iter().enumerate().take_while(|_| may_be_deep) {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b']' | b'}' => depth = depth.saturating_sub(1),
                b'[' | b'{' => depth += 1,
                _ => {}
            }
            if depth > MAX_DEPTH {
                let why = format!("a value is nested more than {MAX_DEPTH} levels deep");
                return Err(self.damaged(self.at + offset, why));
            }
        }
        if bytes > MAX_VALUE_BYTES {
            let why = format!("an event or a string is longer than {} MiB", MAX_VALUE_BYTES >> 20);
            return Err(self.damaged(self.at, why));
        }
        Ok(())
    }

    /// What is left doubles, so that a long value is parsed only a few times.
    fn read_more(&mut self) -> Result<(), ImportError> {
        self.start = self.position(self.at);
        self.buffer.drain(..std::mem::take(&mut self.at));
        let wanted = self.buffer.len().min(MAX_VALUE_BYTES.saturating_sub(self.buffer.len()));
        let wanted = wanted.max(READ_BYTES);
        self.buffer.reserve_exact(wanted);
        self.has_all =
            (&mut self.source).take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    fn position(&self, at: usize) -> Position {
        let lines = count(b'\n', &self.buffer[..at]);
        Position { line: self.start.line + lines as u64, byte: self.start.byte + at as u64 }
    }

    fn damaged(&self, at: usize, why: String) -> ImportError {
        let position = self.position(at);
        if at == self.buffer.len() {
            ImportError::Cut(position)
        } else {
            ImportError::Damaged { why, position }
        }
    }
}
