//! Why a log could not be read.

use cuwake_format::{EXTENSION, ReadError};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: ReadError },
    #[error("{}: no .{EXTENSION} file and no trace is in this folder, or up to {depth} levels below it", path.display())]
    NoLogs { path: PathBuf, depth: usize },
    #[error("{}: a block has a valid checksum but cannot be decoded; `cuwake dump` reads the other blocks", .0.display())]
    Corrupt(PathBuf),
}

/// How far below a folder logs are looked for. It is enough for `logs/HOST/tmp/cuwake-logs`, and keeps `cuwake report ~`
/// from searching for long.
pub(super) const MAX_DEPTH: usize = 3;

impl Error {
    pub fn no_logs(folder: &Path) -> Self {
        Self::NoLogs { path: folder.into(), depth: MAX_DEPTH }
    }
}

/// Attaches the path to an error.
pub(crate) fn at<Cause: Into<ReadError>>(path: &Path) -> impl Fn(Cause) -> Error {
    |cause| Error::Unreadable { path: path.into(), cause: cause.into() }
}
