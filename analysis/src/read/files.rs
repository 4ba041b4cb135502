//! The files of a log, and opening them: plain, gzipped or the standard input.

use super::error::{Error, at};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) type Source = Box<dyn Read>;

/// The files of one log, oldest first: one, unless it was rotated.
#[derive(Clone, Debug)]
pub struct LogFiles {
    paths: Vec<PathBuf>,
    /// A temporary file that is read in their place.
    content: Option<Arc<File>>,
}

impl LogFiles {
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths, content: None }
    }

    /// The same log under its own name, but with its records in another file.
    pub fn with_content(&self, content: File) -> Self {
        Self { content: Some(content.into()), ..self.clone() }
    }

    pub fn all(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Whether it is read from its own files.
    pub(super) fn is_plain(&self) -> bool {
        self.content.is_none() && self.can_reopen()
    }

    /// The newest file.
    pub fn path(&self) -> &Path {
        &self.paths[self.paths.len() - 1]
    }

    pub fn bytes(&self) -> u64 {
        match &self.content {
            Some(content) => content.metadata().map_or(0, |it| it.len()),
            None => self.paths.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum(),
        }
    }

    /// Whether it can be read more than once, unlike a pipe.
    pub fn can_reopen(&self) -> bool {
        self.content.is_some() || can_reopen(self.path())
    }

    /// A path that does not exist is no pipe, so that opening it reports that.
    pub fn is_pipe(&self) -> bool {
        !self.can_reopen() && (is_stdin(self.path()) || self.path().exists())
    }

    /// All at once, as a process that is running removes its oldest.
    pub(super) fn open(&self) -> Result<Vec<Opened>, Error> {
        if let Some(content) = &self.content {
            return Ok(vec![Opened::Seekable(content.try_clone().map_err(at(self.path()))?)]);
        }
        let mut opened = Vec::new();
        for path in self.all() {
            match Opened::new(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && path != self.path() => {}
                outcome => opened.push(outcome.map_err(at(path))?),
            }
        }
        Ok(opened)
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub(super) fn can_reopen(path: &Path) -> bool {
    !is_stdin(path) && path.is_file()
}

pub(super) enum Opened {
    Seekable(File),
    Stream(Source),
}

impl Opened {
    pub fn new(path: &Path) -> io::Result<Self> {
        let mut file = match is_stdin(path) {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open(path)?,
        };
        let mut magic = [0; 2];
        if file.metadata()?.is_file()
            && (file.read_exact_at(&mut magic, 0).is_err() || magic != GZIP_MAGIC)
        {
            return Ok(Self::Seekable(file));
        }
        let mut start = Vec::new();
        file.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let (is_gzipped, whole) = (start == GZIP_MAGIC, io::Cursor::new(start).chain(file));
        Ok(Self::Stream(match is_gzipped {
            true => Box::new(Gunzip(MultiGzDecoder::new(whole))),
            false => Box::new(whole),
        }))
    }

    pub fn into_source(self) -> Source {
        match self {
            Self::Seekable(file) => Box::new(ReadAt(file.into(), 0)),
            Self::Stream(source) => source,
        }
    }
}

/// Reads a file from an offset of its own, so that several readers can share one handle.
pub(super) struct ReadAt(pub Rc<File>, pub u64);

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

/// A gzipped log that was cut reads like any other that was cut.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match self.0.read(room) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            outcome => outcome,
        }
    }
}
