//! Tells a log from JSON by its first bytes, which a pipe gives only once.

use super::files::{LogFiles, Opened, Source};
use super::find::usual_name;
use super::sources::Tee;
use cuwake_format::{EXTENSION, FILE_HEADER, ReadError, Reader};
use std::fs::File;
use std::io::{self, Read};

/// JSON does not begin with more white space than this.
const SEEN_BYTES: u64 = 4096;

pub enum Content {
    /// It is no JSON. Opening it tells whether it is a log.
    Log,
    /// It came from a pipe, and is now in a temporary file.
    CopiedLog(LogFiles),
    Json(Box<dyn Read>),
}

impl LogFiles {
    pub fn look_inside(&self) -> Result<Content, ReadError> {
        let is_named_as_log = self.path().extension().is_some_and(|it| it == EXTENSION);
        if self.all().len() > 1 || !self.is_pipe() && (is_named_as_log || !self.can_reopen()) {
            return Ok(Content::Log);
        }
        let (mut source, mut start) = (Opened::new(self.path())?.into_source(), Vec::new());
        source.by_ref().take(SEEN_BYTES).read_to_end(&mut start)?;
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
        // Text in a file that is named as JSON gets the message that says where it is not.
        let is_named_as_json = usual_name(self.path()).ends_with(".json");
        let is_json = text
            .first()
            .is_some_and(|it| b"{[".contains(it) || is_named_as_json && *it != FILE_HEADER[0]);
        let whole = Box::new(io::Cursor::new(start).chain(source));
        Ok(match (is_json, self.can_reopen()) {
            (true, _) => Content::Json(whole),
            (false, true) => Content::Log,
            (false, false) => Content::CopiedLog(self.with_content(copy_of_log(whole)?)),
        })
    }
}

pub(super) fn copy_of_log(source: Source) -> Result<File, ReadError> {
    let copy = tempfile::tempfile()?;
    let mut source = Tee { source, copy: copy.try_clone()? };
    // The header is checked first, because input that is not a log may never end.
    Reader::new(&mut source)?;
    io::copy(&mut source, &mut io::sink())?;
    Ok(copy)
}
