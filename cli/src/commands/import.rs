//! `cuwake import`.

use crate::input::{self, each_found};
use crate::render::text::{self, counted};
use anyhow::{Context, Result, ensure};
use cuwake_analysis::{Info, Log, LogFiles, find_logs};
use cuwake_format::EXTENSION;
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Traces of torch.profiler (.json or .json.gz), folders of them, or - for the standard input
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    /// The folder for the logs, which is created if needed
    #[arg(short, long, value_name = "LOGS")]
    output: PathBuf,
}

pub fn run(Arguments { traces, output }: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let mut written = BTreeSet::new();
    let status = each_found(&input::find(traces), ("writing", 1), |files, _| {
        let info = match Log::open(files).and_then(Log::finish) {
            Ok(info) => info,
            Err(error) => return Ok(Err(error)),
        };
        ensure!(info.is_imported(), "{}: this is a log already", files.path().display());
        let is_free = |path: &PathBuf| !written.contains(path) && may_replace(path, &info);
        let path =
            names(files.path()).map(|it| output.join(it)).find(is_free).expect("they never end");
        write(files, output, &path).with_context(|| format!("cannot write {}", path.display()))?;
        for warning in &info.warnings {
            text::print_message(format_args!("{}: {}", files.path().display(), warning.message));
        }
        let operations = counted(info.operations(), "operation", "operations");
        writeln!(out, "{}: {operations}", text::escaped(path.display()))?;
        written.insert(path);
        Ok(Ok(()))
    })?;
    if !written.is_empty() {
        writeln!(
            out,
            "next: cuwake report {}",
            text::shell_words([&*output.to_string_lossy()].into_iter())
        )?;
    }
    Ok(status)
}

/// The trace's own name first, and then that with a number.
fn names(trace: &Path) -> impl Iterator<Item = String> {
    let mut stem =
        PathBuf::from(trace.file_name().filter(|&it| it != "-").unwrap_or("trace".as_ref()));
    for ending in ["gz", "json"] {
        if stem.extension().is_some_and(|it| it.eq_ignore_ascii_case(ending)) {
            stem.set_extension("");
        }
    }
    (1..).map(move |number| match number {
        1 => format!("{}.{EXTENSION}", stem.display()),
        _ => format!("{}-{number}.{EXTENSION}", stem.display()),
    })
}

/// Only an earlier import of the same trace is replaced.
fn may_replace(path: &Path, new: &Info) -> bool {
    let is_same = |files: &LogFiles| {
        let old = Log::open(files).and_then(Log::finish);
        old.is_ok_and(|it| {
            (&it.process, it.start_ns()) == (&new.process, new.start_ns())
                && it.records <= new.records
        })
    };
    !path.exists() || path.is_file() && find_logs(&[path.into()]).0.iter().all(is_same)
}

fn write(log: &LogFiles, folder: &Path, path: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut log.read_all()?, &mut file)?;
    Ok(file.persist(path).map(drop)?)
}
