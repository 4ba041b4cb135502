//! A place in the program's code.

use crate::names;
use cuwake_format::internal::{origin::file_name, text};
use cuwake_format::{Frame, FrameKind};
use serde::Serialize;
use std::fmt;

/// A place in the code. Native code without debug information has only its function.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// The work ran in the backward pass, and this is the code that it was inferred to belong to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
}

impl Location {
    /// A function without a name is given as its library and the address in that.
    pub fn of_frame(frame: &Frame) -> Self {
        let function = match (&frame.function, frame.kind) {
            (Some(name), FrameKind::NATIVE | FrameKind::OPERATOR) => Some(names::function(name)),
            (Some(name), _) => Some(name.to_text().into()),
            (None, _) => {
                frame.address.map(|it| format!("{}+{it:#x}", file_name(&text(&frame.module))))
            }
        };
        let file = frame.file.as_ref().map(|file| file.to_text().into());
        Self { file, line: frame.line, function, inferred: false }
    }

    /// The same with only the last part of its path.
    pub fn shortened(&self) -> Self {
        Self { file: self.file.as_deref().map(|path| file_name(path).into()), ..self.clone() }
    }
}

/// As `train.py:12 in step`.
impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(file) = &self.file {
            formatter.write_str(file)?;
            self.line.map_or(Ok(()), |line| write!(formatter, ":{line}"))?;
        }
        match (&self.file, &self.function) {
            (Some(_), Some(function)) => write!(formatter, " in {function}"),
            (Some(_), None) => Ok(()),
            (None, function) => formatter.write_str(function.as_deref().unwrap_or(names::UNNAMED)),
        }
    }
}
