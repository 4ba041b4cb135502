//! The error of every API.

use std::fmt::Display;

/// What went wrong, with a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The numbers are those of the C API's `cuwake_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, or a `CUWAKE_` variable, is wrong or over its limit.
    InvalidArgument = 1,
    /// The program has another window open.
    WindowOpen = 2,
    /// That window is not open, or never was.
    NoWindow = 3,
    /// This process cannot record: it has no driver or CUPTI, another profiler has CUPTI, it is a
    /// forked child, or its recording has stopped.
    Unavailable = 4,
    /// The log cannot be created or written.
    Output = 5,
    TimedOut = 6,
    /// The timer's stream is being captured into a graph. The capture is intact.
    StreamCapturing = 7,
    /// The timer was stopped before. Only C and Python can try that.
    TimerStopped = 8,
    /// A CUDA call failed.
    Cuda = 9,
    /// A bug in cuwake.
    Internal = 10,
}

impl ErrorKind {
    /// A code from a later copy of cuwake counts as `Internal`.
    pub(crate) fn from_code(code: u32) -> Self {
        use ErrorKind::*;
        let known = [
            InvalidArgument,
            WindowOpen,
            NoWindow,
            Unavailable,
            Output,
            TimedOut,
            StreamCapturing,
            TimerStopped,
            Cuda,
        ];
        known.into_iter().find(|&kind| kind as u32 == code).unwrap_or(Internal)
    }

    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn unavailable(cause: impl Display) -> Error {
    ErrorKind::Unavailable.because(cause)
}

pub(crate) fn invalid(cause: impl Display) -> Error {
    ErrorKind::InvalidArgument.because(cause)
}
