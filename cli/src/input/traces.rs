//! Finds logs and torch.profiler's traces alike. A trace is converted to a temporary log, once for each command.

use crate::os::raise_file_limit;
use cuwake_analysis::{Content, Error, LogFiles, find_logs_or_json};
use cuwake_format::EXTENSION;
use cuwake_interchange::{ImportError, import_kineto};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

/// How many traces are converted at a time. Each takes memory in proportion to its size.
const AT_ONCE: usize = 4;

type Progress = LazyLock<ProgressBar>;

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
    let progress = Progress::new(|| {
        let style = ProgressStyle::with_template("reading traces: {bytes}").expect("it is valid");
        ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
    });
    convert_ahead(&found, &progress);
    for files in found {
        let path = files.path().to_owned();
        match outcome_of(&files, &progress) {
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

/// Converts the traces of several ranks side by side. One that gets no thread is converted when it is needed.
fn convert_ahead(found: &[LogFiles], progress: &Progress) {
    let may_be_trace = |it: &&LogFiles| it.path().extension().is_none_or(|it| it != EXTENSION);
    for some in Vec::from_iter(found.iter().filter(may_be_trace)).chunks(AT_ONCE) {
        thread::scope(|threads| {
            for files in &some[1..] {
                _ = thread::Builder::new().spawn_scoped(threads, || outcome_of(files, progress));
            }
            outcome_of(some[0], progress);
        });
    }
}

fn outcome_of(files: &LogFiles, progress: &Progress) -> Outcome {
    let outcomes = || OUTCOMES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = outcomes().get(files.path()) {
        return known.clone();
    }
    let outcome = match files.look_inside() {
        Ok(Content::Log) => return Outcome::Log(files.clone()),
        Ok(Content::CopiedLog(copy)) => Outcome::Log(copy),
        Ok(Content::Json(json)) => match convert(files, progress.wrap_read(json)) {
            Ok(log) => Outcome::Log(log),
            Err(error @ ImportError::NotATrace(_)) => Outcome::OtherJson(error.to_string()),
            Err(error) => Outcome::Failed(error.to_string()),
        },
        Err(error) => Outcome::Failed(error.to_string()),
    };
    outcomes().entry(files.path().into()).or_insert(outcome).clone()
}

fn convert(files: &LogFiles, json: impl Read) -> Result<LogFiles, ImportError> {
    // Each converted trace stays open.
    raise_file_limit();
    let log = tempfile::tempfile()?;
    import_kineto(json, BufWriter::new(&log))?;
    Ok(files.with_content(log))
}
