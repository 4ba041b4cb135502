//! Finding logs and reading them through.

use crate::{Info, Selection};
use cuwake_format::{Activity, Batch, EXTENSION, Level, Note, ReadError, Reader};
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

/// One block of a log, as far as the selection wants it.
pub struct Part<'a> {
    /// All of it, selected or not.
    pub batch: &'a Batch,
    /// What is known with it.
    pub info: &'a Info,
}

impl<'a> Part<'a> {
    pub fn notes(&self) -> impl Iterator<Item = &'a Note> {
        let info = self.info;
        self.batch.notes.iter().filter(
            move |note| !matches!(note, Note::Window(window) if !info.selects(Some(window.index))),
        )
    }

    pub fn activities(&self) -> impl Iterator<Item = &'a Activity> + use<'a> {
        let is_selected = self.info.selects(self.batch.window);
        self.batch.activities.iter().filter(move |activity| is_selected || activity.is_setup())
    }

    /// Of its window, if that is selected and known.
    pub fn level(&self) -> Option<Level> {
        Some(self.info.window(self.batch.window?)?.window.level)
    }
}

/// One log being read. Warm-up is left out, unless [`select`](Self::select) says otherwise.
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

    /// For before the first part is read.
    pub fn select(self, selection: Selection) -> Self {
        Self { info: Info { selection, ..self.info }, ..self }
    }

    pub fn next_part(&mut self) -> Result<Option<Part<'_>>, Error> {
        let Some(batch) = self.reader.next_batch().map_err(at(&self.info.path))? else {
            return Ok(None);
        };
        self.info.add(batch);
        Ok(Some(Part { batch, info: &self.info }))
    }

    /// What is known from the parts read so far.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Reads whatever is left.
    pub fn finish(mut self) -> Result<Info, Error> {
        while self.next_part()?.is_some() {}
        Ok(Info { condition: self.reader.condition().clone(), ..self.info })
    }
}
