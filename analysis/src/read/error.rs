//! Why a log could not be read.

use cuwake_format::{EXTENSION, ReadError};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: ReadError },
    #[error("{}: no .{EXTENSION} file is in this folder, or up to {depth} levels below it", path.display())]
    NoLogs { path: PathBuf, depth: usize },
    #[error("{}: a block has a valid checksum but cannot be decoded; `cuwake dump` reads the other blocks", .0.display())]
    Corrupt(PathBuf),
}

/// Attaches the path to an error.
pub(crate) fn at<Cause: Into<ReadError>>(path: &Path) -> impl Fn(Cause) -> Error {
    |cause| Error::Unreadable { path: path.into(), cause: cause.into() }
}
