//! Chooses among the runs that a folder holds.

use super::traces;
use crate::render::text::{self, counted};
use anyhow::{Result, ensure};
use cuwake_analysis::{Error, LogFiles, find_runs};
use cuwake_format::Timestamp;
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct RunFlag {
    /// Which run to read if there are several: a number from `cuwake info`, or all [default: each
    /// folder's newest]
    #[arg(long, value_name = "RUN", value_parser = Choice::parse)]
    pub run: Option<Choice>,
}

#[derive(Clone, Copy)]
pub enum Choice {
    /// Runs are numbered from 1, oldest first.
    Number(usize),
    All,
}

impl Choice {
    pub fn parse(typed: &str) -> Result<Self, &'static str> {
        match typed.trim().parse() {
            Ok(number @ 1..) => Ok(Self::Number(number)),
            _ if typed.trim().eq_ignore_ascii_case("all") => Ok(Self::All),
            _ => Err("it must be a number from 1 upwards, or all"),
        }
    }
}

pub struct Chosen {
    /// What to read in place of the paths that were given.
    pub paths: Vec<PathBuf>,
    pub runs: Vec<RunRow>,
    /// The warning that there are other runs. [`choose`] prints it on stderr.
    pub warning: Option<String>,
}

#[derive(Serialize)]
pub struct RunRow {
    pub number: usize,
    pub start_ns: Timestamp,
    pub command: Vec<String>,
    pub paths: Vec<String>,
    #[serde(rename = "read")]
    pub is_read: bool,
}

impl RunFlag {
    pub fn choose(&self, paths: &[PathBuf]) -> Result<Chosen> {
        choose(paths, self.run)
    }
}

pub fn choose(paths: &[PathBuf], choice: Option<Choice>) -> Result<Chosen> {
    choose_silently(paths, choice)
        .inspect(|chosen| chosen.warning.iter().for_each(text::print_message))
}

pub fn choose_silently(paths: &[PathBuf], choice: Option<Choice>) -> Result<Chosen> {
    let (logs, errors) = traces::find(paths);
    let runs = find_runs(&logs);
    let folders = Vec::from_iter(paths.iter().filter(|path| path.is_dir()));
    let is_in = |log: usize, folder: &PathBuf| logs[log].path().starts_with(folder);
    let chosen: BTreeSet<_> = match choice {
        Some(Choice::All) => (0..runs.len()).collect(),
        Some(Choice::Number(number)) => {
            let count = counted(runs.len() as u64, "run", "runs");
            ensure!(
                number <= runs.len().max(1),
                "there is no run {number}: these logs hold {count}"
            );
            [number - 1].into()
        }
        None => {
            let newest = |folder| {
                runs.iter().rposition(|run| run.logs.iter().any(|&log| is_in(log, folder)))
            };
            folders.iter().copied().filter_map(newest).collect()
        }
    };
    // A file that was named is read, unless --run says otherwise.
    let is_named = |log: usize| {
        choice.is_none()
            && (paths.iter().any(|it| it == logs[log].path())
                || !folders.iter().any(|it| is_in(log, it)))
    };
    let others = runs.iter().enumerate().filter(|(index, _)| !chosen.contains(index));
    let left_out = BTreeSet::from_iter(
        others.flat_map(|(_, run)| &run.logs).copied().filter(|&log| !is_named(log)),
    );

    let rows = Vec::from_iter(runs.into_iter().zip(1..).map(|(run, number)| RunRow {
        number,
        start_ns: run.start_ns,
        paths: run.logs.iter().map(|&log| logs[log].path().display().to_string()).collect(),
        is_read: run.logs.iter().any(|log| !left_out.contains(log)),
        command: run.command,
    }));
    if left_out.is_empty() {
        return Ok(Chosen { paths: paths.into(), runs: rows, warning: None });
    }
    let kept = logs.iter().enumerate().filter(|(log, _)| !left_out.contains(log));
    let files = kept.flat_map(|(_, files)| LogFiles::all(files)).cloned();
    // Paths that failed are kept, so that their errors are reported when they are read.
    let failed = errors.into_iter().filter_map(|error| match error {
        Error::Unreadable { path, .. } | Error::NoLogs { path, .. } => Some(path),
        _ => None,
    });
    let warning = choice.is_none().then(|| other_runs(&rows));
    Ok(Chosen { paths: files.chain(failed).collect(), runs: rows, warning })
}

fn other_runs(runs: &[RunRow]) -> String {
    let read = runs.iter().filter(|run| run.is_read);
    let read =
        Vec::from_iter(read.map(|run| {
            format!("run {}, started at {}", run.number, text::timestamp(run.start_ns))
        }));
    format!(
        "these logs hold {}, and only the newest in a folder is read ({}); use `cuwake info` to \
         list them, and --run N or --run all to read others",
        counted(runs.len() as u64, "run", "runs"),
        read.join("; ")
    )
}
