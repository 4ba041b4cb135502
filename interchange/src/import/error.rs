//! Why a trace could not be read.

use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is some other JSON, as far as it could be read.
    #[error("not a trace of torch.profiler: {0}")]
    NotATrace(String),
    #[error("{why}, at {position}")]
    Damaged { why: String, position: Position },
    #[error("it ends early, at {0}")]
    Cut(Position),
    #[error(
        "it has the CUDA calls of several processes, whose ids cannot be told apart; give the trace of each as a file of its own"
    )]
    SeveralProcesses,
}

/// In the JSON, after any decompression. Both count from 1.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub line: u64,
    pub byte: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "line {}, byte {}", self.line, self.byte)
    }
}
