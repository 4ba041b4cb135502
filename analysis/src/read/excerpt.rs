//! Reads only the newest part of a log or its start, and follows one that is being written.

use super::error::{Error, at};
use super::files::{LogFiles, Opened, ReadAt, Source};
use super::sources::concatenate;
use cuwake_format::internal::{SummaryFiles, last_segment_start};
use cuwake_format::{Reader, name_of_part, place_in_series};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// An excerpt has at least this many bytes, which is more than half a million records.
const EXCERPT_BYTES: u64 = 2 << 20;
/// A segment is nearly always shorter than this.
const SEARCHED_BYTES: u64 = 4 << 20;

impl LogFiles {
    /// A copy of the newest part, which begins with a segment.
    pub(crate) fn newest_part(&self) -> Result<Self, Error> {
        self.copy_of(self.read_newest(false)?)
    }

    /// A copy of the start.
    pub(crate) fn oldest_part(&self) -> Result<Self, Error> {
        self.copy_of(self.read_all()?.take(EXCERPT_BYTES))
    }

    /// A reader that begins with the newest part, and goes on through all that is written later.
    pub(crate) fn follow(&self) -> Result<Reader<Source>, Error> {
        Reader::following(self.read_newest(true)?).map_err(at(self.path()))
    }

    /// It stays the same while the log grows and rotates.
    pub fn first_of_series(&self) -> PathBuf {
        place(self.path()).0
    }

    /// Each file as a log of its own.
    pub(crate) fn each_file(&self) -> Vec<Self> {
        match self.is_plain() {
            true => self.all().iter().map(|path| Self::new(vec![path.clone()])).collect(),
            false => vec![self.clone()],
        }
    }

    /// The log without the files before this one.
    pub(crate) fn starting_at(&self, file: usize) -> Self {
        if file == 0 { self.clone() } else { Self::new(self.all()[file..].into()) }
    }

    /// If some of its files have been removed, the number of files before the newest gap.
    pub(crate) fn files_before_gap(&self) -> Option<usize> {
        let parts = Vec::from_iter([0].into_iter().chain(self.all().iter().map(|it| place(it).1)));
        parts.windows(2).rposition(|pair| pair[0] + 1 != pair[1])
    }

    /// The files of summaries that lie beside the log, oldest first.
    pub fn summaries(&self) -> Vec<PathBuf> {
        let SummaryFiles { older, newer } = SummaryFiles::beside(&self.first_of_series());
        [older, newer].into_iter().filter(|it| it.is_file()).collect()
    }

    /// The bytes of all its files, unpacked.
    pub fn read_all(&self) -> Result<Source, Error> {
        Ok(concatenate(self.open()?.into_iter().map(Opened::into_source)))
    }

    fn copy_of(&self, mut source: impl Read) -> Result<Self, Error> {
        let copy = tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut source, &mut copy).map(|_| copy));
        Ok(self.with_content(copy.map_err(at(self.path()))?))
    }

    fn read_newest(&self, follows: bool) -> Result<Source, Error> {
        let (mut sources, mut wanted) = (Vec::<Source>::new(), EXCERPT_BYTES);
        for opened in self.open()?.into_iter().rev() {
            let Opened::Seekable(file) = opened else {
                sources.push(opened.into_source());
                break;
            };
            let length = file.metadata().map_err(at(self.path()))?.len();
            let offset =
                segment_before(&file, length.saturating_sub(wanted)).map_err(at(self.path()))?;
            let file = ReadAt(file.into(), offset);
            sources.push(match follows && sources.is_empty() && self.is_plain() {
                true => Box::new(Growing { file, place: place_in_series(self.path()) }),
                false => Box::new(file),
            });
            wanted = wanted.saturating_sub(length);
            if wanted == 0 {
                break;
            }
        }
        Ok(concatenate(sources.into_iter().rev()))
    }
}

fn place(file: &Path) -> (PathBuf, u64) {
    place_in_series(file.to_str().and_then(|it| it.strip_suffix(".gz")).map_or(file, Path::new))
}

/// Where the last segment begins that does so before this offset.
fn segment_before(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(SEARCHED_BYTES);
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        if let Some(offset) = last_segment_start(&bytes) {
            return Ok(start + offset);
        }
        end = start;
    }
    Ok(0)
}

/// The newest file of a series, and then each later one as it appears.
struct Growing {
    file: ReadAt,
    /// The first file of the series, and the number of this one.
    place: (PathBuf, u64),
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // A file is complete once the next exists, so that has to be known before its end is seen.
            let (first, part) = &mut self.place;
            let next = File::open(name_of_part(first, *part + 1));
            match (self.file.read(buffer)?, next) {
                (0, Ok(next)) => (self.file, *part) = (ReadAt(next.into(), 0), *part + 1),
                (count, _) => return Ok(count),
            }
        }
    }
}
