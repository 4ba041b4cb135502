//! The bytes of a log as one stream, and a snapshot of them that can be read again.

use super::files::{Opened, ReadAt, Source};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::rc::Rc;

/// Reads the sources one after another.
pub(super) fn concatenate(sources: impl IntoIterator<Item = Source>) -> Source {
    Box::new(Concatenated(sources.into_iter().collect()))
}

struct Concatenated(VecDeque<Source>);

impl Read for Concatenated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(source) = self.0.front_mut() {
            match source.read(buffer)? {
                // The last one stays, as it may grow.
                0 if !buffer.is_empty() && self.0.len() > 1 => self.0.pop_front(),
                count => return Ok(count),
            };
        }
        Ok(0)
    }
}

/// Writes everything that is read from a pipe or a gzipped file to a temporary copy.
pub(super) struct Tee {
    pub source: Source,
    pub copy: File,
}

impl Read for Tee {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let failed =
            |cause| io::Error::other(format!("cannot keep a temporary copy of it: {cause}"));
        self.copy.write_all(&buffer[..count]).map_err(failed)?;
        Ok(count)
    }
}

/// The files of a log with the lengths that they had when they were opened. Every pass sees the same bytes, even
/// if the log has grown or rotated since.
pub(super) struct Snapshot(Vec<(Rc<File>, u64)>);

impl Snapshot {
    /// Also returns the source for the first pass, which must be read to its end before any other.
    pub fn of(files: Vec<Opened>) -> io::Result<(Self, Source)> {
        let split = |opened| -> io::Result<((Rc<File>, u64), Source)> {
            Ok(match opened {
                Opened::Seekable(file) => {
                    let (length, file) = (file.metadata()?.len(), Rc::new(file));
                    ((Rc::clone(&file), length), Box::new(ReadAt(file, 0).take(length)))
                }
                Opened::Stream(source) => {
                    let copy = tempfile::tempfile()?;
                    ((copy.try_clone()?.into(), u64::MAX), Box::new(Tee { source, copy }))
                }
            })
        };
        let (files, sources): (_, Vec<_>) =
            files.into_iter().map(split).collect::<Result<_, _>>()?;
        Ok((Self(files), concatenate(sources)))
    }

    pub fn read_from(&self, mut offset: u64) -> io::Result<Source> {
        let rest_of = |(file, length): &(Rc<File>, u64)| {
            let length = file.metadata()?.len().min(*length);
            let skipped = offset.min(length);
            offset -= skipped;
            Ok(Box::new(ReadAt(Rc::clone(file), skipped).take(length - skipped)) as Source)
        };
        self.0.iter().map(rest_of).collect::<io::Result<Vec<_>>>().map(concatenate)
    }
}
