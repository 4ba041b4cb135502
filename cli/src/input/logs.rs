//! Opens and reads logs, with a progress bar for large ones.

use super::traces;
use crate::render::text;
use anyhow::{Context, Result};
use cuwake_analysis::{Error, Info, Log, LogFiles, Selection};
use cuwake_format::Process;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::PathBuf;
use std::process::ExitCode;

/// Smaller inputs are read before a progress bar could be seen.
const PROGRESS_FROM_BYTES: u64 = 4 << 20;

/// Returns the process that wrote a log, reading only the start of the log.
pub fn process_of(files: &LogFiles) -> Result<Process> {
    let mut log = Log::open(files)?;
    log.next_block()?;
    let unnamed =
        || format!("{}: the log does not identify its process yet", files.path().display());
    log.info().process.clone().with_context(unnamed)
}

/// Opens a log once more, unless it is a pipe.
pub fn reopen(files: &LogFiles) -> Option<Log> {
    files.can_reopen().then(|| Log::open(files).ok()).flatten()
}

/// Returns the metadata at the start of a log, unless the log can be read only once.
pub fn head(files: &LogFiles) -> Option<Info> {
    reopen(files)?.head().ok()
}

/// Returns each log that has a [`head`], together with that head.
pub fn heads(paths: &[PathBuf]) -> impl Iterator<Item = (LogFiles, Info)> {
    traces::find(paths).0.into_iter().filter_map(|files| head(&files).map(|head| (files, head)))
}

/// The [`Info`] of each log that can be read, and the status that [`read_each`] gives.
pub fn infos(paths: &[PathBuf], selection: &Selection) -> Result<(Vec<Info>, ExitCode)> {
    let mut infos = Vec::new();
    let status = read_each(paths, selection, |log, _| {
        infos.push(log.finish()?);
        Ok(())
    })?;
    Ok((infos, status))
}

/// Hands each log to `read`. A path that is not a log is reported on stderr and makes the status a
/// failure, but does not keep the others from being read.
pub fn read_each(
    paths: &[PathBuf],
    selection: &Selection,
    mut read: impl FnMut(Log, &LogFiles) -> Result<()>,
) -> Result<ExitCode> {
    each_log(paths, ("reading", 1), |files, progress| {
        match Log::open_through(files, |file| progress.wrap_read(file)) {
            Ok(log) => read(log.select(selection.clone()), files).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    })
}

/// As [`read_each`], for a `read` that opens the log itself, and reads it `passes` times. Its inner
/// error means that the file is not a log.
pub fn each_log(
    paths: &[PathBuf],
    progress: (&str, u64),
    read: impl FnMut(&LogFiles, &ProgressBar) -> Result<Result<(), Error>>,
) -> Result<ExitCode> {
    each_found(&traces::find(paths), progress, read)
}

pub fn each_found(
    (logs, errors): &(Vec<LogFiles>, Vec<Error>),
    (verb, passes): (&str, u64),
    mut read: impl FnMut(&LogFiles, &ProgressBar) -> Result<Result<(), Error>>,
) -> Result<ExitCode> {
    let mut status = if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    errors.iter().for_each(text::print_message);
    let (total, mut done) = (logs.iter().map(LogFiles::bytes).sum::<u64>() * passes, 0);
    let is_small = total < PROGRESS_FROM_BYTES;
    let progress = if is_small { ProgressBar::hidden() } else { ProgressBar::new(total) }
        .with_style(ProgressStyle::with_template(&format!("{verb} {{wide_bar}} {{percent}}%"))?)
        .with_finish(ProgressFinish::AndClear);

    for files in logs {
        if let Err(error) = read(files, &progress)? {
            progress.suspend(|| text::print_message(error));
            status = ExitCode::FAILURE;
        }
        done += files.bytes() * passes;
        progress.set_position(done);
    }
    Ok(status)
}
