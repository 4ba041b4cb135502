//! What the APIs ask of the primary copy, apart from the calls that must be fast. The two ends can be of different
//! versions, so a field must not be renamed, and a new one must be optional.

use crate::error::{ErrorKind, Result, unavailable};
use crate::session::{Recording, Session};
use cuwake_format::{Level, Window};
use cuwake_settings::protocol::capture::WindowStatus;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub enum Request {
    HookNvtx,
    /// The reply is the window's index.
    Open(WindowOptions),
    Close {
        index: u32,
    },
    /// The reply is a [`WindowReport`], as soon as the window is complete or the time is up.
    Report {
        index: u32,
        within: Duration,
    },
    Flush {
        within: Duration,
    },
    Record {
        max_overhead: f64,
        /// The path is absolute.
        output: Option<OsString>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WindowOptions {
    pub label: String,
    /// The path is absolute.
    pub output: Option<OsString>,
    pub level: Option<Level>,
    pub warmup: bool,
    pub synchronize: bool,
    pub values: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
pub struct WindowReport {
    pub progress: WindowStatus,
    pub path: OsString,
}

pub(super) fn serve(session: &'static Session, json: &[u8]) -> Result<Value> {
    let request = serde_json::from_slice(json).map_err(|error| {
        let version = env!("CARGO_PKG_VERSION");
        unavailable(format_args!(
            "the cuwake {version} that records this process is too old for that: {error}"
        ))
    })?;
    Ok(match request {
        Request::HookNvtx => json!(session.nvtx.late.request()),
        Request::Open(options) => json!(open(session, options)?),
        Request::Close { index } => json!(recording_with(session, index)?.close(index)?),
        Request::Report { index, within } => {
            let recording = recording_with(session, index)?;
            json!(WindowReport {
                progress: recording.window_status(index, within)?,
                path: recording.disk.path()?.into()
            })
        }
        Request::Record { max_overhead, output } => {
            session.nvtx.late.request();
            json!(session.record_within(max_overhead, output.as_ref().map(Path::new))?)
        }
        Request::Flush { within } => {
            json!(session.recording.get().map_or(Ok(()), |recording| recording?.flush(within))?)
        }
    })
}

fn open(session: &'static Session, options: WindowOptions) -> Result<u32> {
    let WindowOptions { label, output, level, warmup, synchronize, values } = options;
    session.nvtx.late.request();
    let recording = session.start_for_code(output.as_ref().map(Path::new))?;
    recording.open(Window {
        label: Some(label).filter(|label| !label.is_empty()),
        level: level.unwrap_or(recording.level),
        warmup,
        synchronized_start: synchronize,
        values,
        ..Window::default()
    })
}

fn recording_with(session: &Session, index: u32) -> Result<&'static Recording> {
    let never_opened = || {
        Err(ErrorKind::NoWindow
            .because(format_args!("there is no window {index}: none has been opened")))
    };
    session.recording.get().unwrap_or_else(never_opened)
}
