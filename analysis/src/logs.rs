//! Finding logs and reading them through.

use crate::Info;
use cuwake_format::{Batch, EXTENSION, ReadError, Reader};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: ReadError },
    #[error("{}: no .{EXTENSION} file is directly in this folder", .0.display())]
    NoLogs(PathBuf),
}

fn at<Cause: Into<ReadError>>(path: &Path) -> impl Fn(Cause) -> Error {
    |cause| Error::Unreadable { path: path.into(), cause: cause.into() }
}

/// The files named, and the logs directly in the folders named, each once; and why any folder gave none.
pub fn find_logs(paths: &[PathBuf]) -> (Vec<PathBuf>, Vec<Error>) {
    let (mut logs, mut errors) = (Vec::new(), Vec::new());
    for path in paths {
        match if path.is_dir() { logs_in(path) } else { Ok(vec![path.clone()]) } {
            Ok(found) if found.is_empty() => errors.push(Error::NoLogs(path.clone())),
            Ok(found) => logs.extend(found),
            Err(cause) => errors.push(at(path)(cause)),
        }
    }
    let mut seen = HashSet::new();
    logs.retain(|log| seen.insert(log.canonicalize().unwrap_or_else(|_| log.clone())));
    (logs, errors)
}

fn logs_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut logs =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    logs.retain(|log| log.extension().is_some_and(|extension| extension == EXTENSION));
    // Comparing the length of the first word puts rank2 before rank10.
    let first_word =
        |log: &Path| log.file_name()?.as_encoded_bytes().iter().position(|&byte| byte == b'-');
    logs.sort_by_cached_key(|log| (first_word(log), log.clone()));
    Ok(logs)
}

/// One log being read.
pub struct Log {
    reader: Reader<Box<dyn Read>>,
    info: Info,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_through(path, |file| file)
    }

    /// Reads through a wrapper around the file, such as one that shows progress.
    pub fn open_through<R: Read + 'static>(
        path: &Path,
        wrap: impl FnOnce(File) -> R,
    ) -> Result<Self, Error> {
        let file = File::open(path).map_err(at(path))?;
        let bytes = file.metadata().map_err(at(path))?.len();
        let reader = Reader::new(Box::new(wrap(file)) as Box<dyn Read>).map_err(at(path))?;
        Ok(Self { reader, info: Info { path: path.into(), bytes, ..Info::default() } })
    }

    pub fn next_batch(&mut self) -> Result<Option<&Batch>, Error> {
        let batch = self.reader.next_batch().map_err(at(&self.info.path))?;
        Ok(batch.inspect(|batch| self.info.add(batch)))
    }

    /// What is known from the batches read so far.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Reads whatever is left.
    pub fn finish(mut self) -> Result<Info, Error> {
        while self.next_batch()?.is_some() {}
        Ok(Info { condition: self.reader.condition().clone(), ..self.info })
    }
}
