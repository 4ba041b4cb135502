//! Windows, and what is known of them afterwards.

use super::flush::flush;
use super::primary::{self, Request, WindowOptions, WindowReport};
use super::timers;
use crate::error::{ErrorKind, Result, invalid};
use cuwake_format::Level;
use cuwake_settings::protocol::capture::{Counts, WindowStatus, WindowTotals};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// For a window's label and values together. Each segment of the log repeats them.
const MAX_DESCRIPTION_BYTES: usize = 16 << 10;

/// A number, a truth value or a text to store with a window.
#[derive(Clone, Debug, PartialEq)]
pub struct Value(serde_json::Value);

macro_rules! values_from {
    ($($type:ty),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self(value.into())
            }
        }
    )*};
}

values_from!(bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, &str, String);

impl From<f64> for Value {
    /// JSON has no infinity or NaN, so those are stored as text.
    fn from(value: f64) -> Self {
        Self(if value.is_finite() { value.into() } else { value.to_string().into() })
    }
}

impl From<f32> for Value {
    fn from(value: f32) -> Self {
        f64::from(value).into()
    }
}

/// Describes a window. It can open any number of them, one after another.
#[derive(Clone, Debug)]
#[must_use]
pub struct WindowBuilder(pub(crate) WindowOptions);

impl WindowBuilder {
    /// The folder for the process's one log, so the first window decides. The default is
    /// `CUWAKE_OUTPUT`, or else `cuwake-logs`. Under `cuwake run` or a preload, their folder is used.
    pub fn output(self, folder: impl AsRef<Path>) -> Self {
        Self(WindowOptions { output: Some(folder.as_ref().into()), ..self.0 })
    }

    /// The default is `CUWAKE_LEVEL`, or else [`Level::Standard`].
    pub fn level(self, level: Level) -> Self {
        Self(WindowOptions { level: Some(level), ..self.0 })
    }

    /// Readers leave a warm-up window out unless asked.
    pub fn warmup(self, warmup: bool) -> Self {
        Self(WindowOptions { warmup, ..self.0 })
    }

    /// Waits for the GPUs to go idle, just before opening and just before closing.
    pub fn synchronize(self, synchronize: bool) -> Self {
        Self(WindowOptions { synchronize, ..self.0 })
    }

    pub fn value(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.values.insert(key.into(), value.into().0);
        self
    }

    /// The first window of a process loads CUPTI, which waits for the work that is on the GPU then.
    pub fn open(&self) -> Result<Window> {
        let WindowOptions { label, values, output, .. } = &self.0;
        let bytes = serde_json::to_vec(&(label, values)).map_or(0, |json| json.len());
        if bytes > MAX_DESCRIPTION_BYTES {
            return Err(invalid(format_args!(
                "a window's label and values take {bytes} bytes, and the limit is {MAX_DESCRIPTION_BYTES}"
            )));
        }
        let output = absolute_output(output.as_deref())?;
        let index =
            primary::get().request(&Request::Open(WindowOptions { output, ..self.0.clone() }))?;
        Ok(Window(Capture { index }))
    }
}

pub(super) fn absolute_output(folder: Option<&OsStr>) -> Result<Option<OsString>> {
    let folder = folder.map(cuwake_settings::absolute).transpose();
    Ok(folder
        .map_err(|expected| invalid(format_args!("the output must be {expected}")))?
        .map(Into::into))
}

/// An open window: what any thread launches now is recorded. Dropping it closes it.
///
/// ```no_run
/// let window = cuwake::Window::builder("decode").value("batch", 8).open()?;
/// // Launch work.
/// let summary = window.close()?.wait(std::time::Duration::from_secs(10))?;
/// println!("{} kernels in {}", summary.kernels, summary.path.display());
/// # Ok::<(), cuwake::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the window closes when this is dropped"]
pub struct Window(Capture);

impl Window {
    pub fn builder(label: impl Into<String>) -> WindowBuilder {
        WindowBuilder(WindowOptions { label: label.into(), ..WindowOptions::default() })
    }

    /// Returns at once, unless the window synchronises. Operations that are still running will reach
    /// the log when they end.
    pub fn close(self) -> Result<Capture> {
        let capture = self.into_capture();
        capture.close().map(|()| capture)
    }

    pub(crate) fn into_capture(self) -> Capture {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        _ = self.0.close();
    }
}

/// A window that has closed.
#[derive(Clone, Copy, Debug)]
pub struct Capture {
    pub(crate) index: u32,
}

/// What a window holds. Until it is `complete`, the counts are of what has reached the log so far.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The window's number, as `--window` takes it.
    pub index: u32,
    pub path: PathBuf,
    /// Whether all of it is in the file, so that the counts are final.
    pub complete: bool,
    /// Operations that the GPU has not finished.
    pub unfinished: u64,
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub calls: u64,
    pub ranges: u64,
    /// Records that were lost while some of this window's were on their way. `None` if an unknown
    /// number was.
    pub lost_records: Option<u64>,
}

impl Capture {
    /// What is known now. It waits for neither the GPU nor the disk.
    pub fn summary(&self) -> Result<Summary> {
        Ok(self.summary_within(Duration::ZERO)?.0)
    }

    /// Waits until the window is complete. After [`ErrorKind::TimedOut`] it can be called again.
    pub fn wait(&self, timeout: Duration) -> Result<Summary> {
        let since = Instant::now();
        let (summary, still_open) = self.summary_within(timeout)?;
        let Summary { index, unfinished, .. } = summary;
        if still_open {
            return Err(ErrorKind::WindowOpen
                .because(format_args!("window {index} is still open; close it before waiting")));
        }
        if !summary.complete {
            return Err(ErrorKind::TimedOut.because(format_args!(
                "window {index} is not complete yet; unfinished operations: {unfinished}"
            )));
        }
        // The timers around the window's last operations have only just finished.
        if timers::are_in_use() {
            _ = flush(timeout.saturating_sub(since.elapsed()));
        }
        Ok(summary)
    }

    pub(crate) fn close(&self) -> Result<()> {
        primary::get().request(&Request::Close { index: self.index })
    }

    /// Also tells whether the window is still open.
    fn summary_within(&self, within: Duration) -> Result<(Summary, bool)> {
        let WindowReport { progress, path } =
            primary::get().request(&Request::Report { index: self.index, within })?;
        let WindowStatus {
            index,
            unfinished,
            still_open,
            totals: WindowTotals { complete, counts, lost_records },
        } = progress;
        let Counts { kernels, copies, memsets, calls, ranges } = counts;
        let path = path.into();
        Ok((
            Summary {
                index,
                path,
                complete,
                unfinished,
                kernels,
                copies,
                memsets,
                calls,
                ranges,
                lost_records,
            },
            still_open,
        ))
    }
}
