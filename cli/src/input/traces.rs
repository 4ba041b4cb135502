//! Finds logs and torch.profiler's traces alike. A trace is converted to a temporary log, once for each command.

use crate::os::raise_file_limit;
use cuwake_analysis::{Content, Error, LogFiles, find_logs_or_json};
use cuwake_interchange::{ImportError, import_kineto};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

#[derive(Clone)]
enum Outcome {
    Log(LogFiles),
    OtherJson(String),
    Failed(String),
}

/// Commands look for their logs several times, and a pipe can be read only once.
static OUTCOMES: Mutex<BTreeMap<PathBuf, Outcome>> = Mutex::new(BTreeMap::new());

/// As [`cuwake_analysis::find_logs`]. The other JSON files of a folder are passed over.
pub fn find(paths: &[PathBuf]) -> (Vec<LogFiles>, Vec<Error>) {
    let ((found, mut errors), mut logs) = (find_logs_or_json(paths), Vec::new());
    let mut passed_over = Vec::new();
    for files in found {
        let path = files.path().to_owned();
        match outcome_of(files) {
            Outcome::Log(log) => logs.push(log),
            Outcome::OtherJson(_) if !paths.contains(&path) => passed_over.push(path),
            Outcome::OtherJson(why) | Outcome::Failed(why) => {
                errors.push(Error::Unreadable { path, cause: io::Error::other(why).into() })
            }
        }
    }
    for folder in paths.iter().filter(|path| passed_over.iter().any(|it| it.starts_with(path))) {
        if !logs.iter().any(|it| it.path().starts_with(folder)) {
            errors.push(Error::no_logs(folder));
        }
    }
    (logs, errors)
}

fn outcome_of(files: LogFiles) -> Outcome {
    let mut outcomes = OUTCOMES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = outcomes.get(files.path()) {
        return known.clone();
    }
    let outcome = match files.look_inside() {
        Ok(Content::Log) => return Outcome::Log(files),
        Ok(Content::CopiedLog(copy)) => Outcome::Log(copy),
        Ok(Content::Json(json)) => match convert(&files, json) {
            Ok(log) => Outcome::Log(log),
            Err(error @ ImportError::NotATrace(_)) => Outcome::OtherJson(error.to_string()),
            Err(error) => Outcome::Failed(error.to_string()),
        },
        Err(error) => Outcome::Failed(error.to_string()),
    };
    outcomes.entry(files.path().into()).or_insert(outcome).clone()
}

fn convert(files: &LogFiles, json: impl Read) -> Result<LogFiles, ImportError> {
    // Each converted trace stays open.
    raise_file_limit();
    let style = ProgressStyle::with_template("reading a trace: {bytes}").expect("it is valid");
    let progress = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let log = tempfile::tempfile()?;
    import_kineto(progress.wrap_read(json), BufWriter::new(&log))?;
    Ok(files.with_content(log))
}
