//! Follows the logs of a running job, and notices those that appear later.

use super::runs::{self, RunFlag};
use super::traces;
use anyhow::{Result, bail, ensure};
use cuwake_analysis::{Error, LiveProcess, LogFiles, ProcessState, ProcessStatus, find_logs};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const SEARCH_PERIOD: Duration = Duration::from_secs(5);
/// How long one update may spend on finding the steps of processes.
const TIME_FOR_STEPS: Duration = Duration::from_millis(200);
/// The processes that exited longest ago are left out beyond this many.
const MAX_EXITED: usize = 1024;

#[derive(clap::Args)]
#[group(id = "job")]
pub struct Arguments {
    /// Log files, or folders of them
    #[arg(required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    run: RunFlag,
}

pub struct Followed {
    pub files: LogFiles,
    pub status: ProcessStatus,
    /// It is dropped once the process has exited.
    live: Option<LiveProcess>,
}

pub struct Job<'a> {
    arguments: &'a Arguments,
    /// By the first file of each log.
    processes: BTreeMap<PathBuf, Followed>,
    /// The logs that were there when the run was last chosen, and those of that run.
    seen: BTreeSet<PathBuf>,
    chosen: BTreeSet<PathBuf>,
    searched_at: Instant,
    /// Why some logs cannot be read.
    pub warnings: Vec<String>,
}

impl<'a> Job<'a> {
    /// Reads the newest part of each log. Unless it `waits`, a job without any log is an error.
    pub fn open(arguments: &'a Arguments, waits: bool) -> Result<Self> {
        for files in &find_logs(&arguments.logs).0 {
            let path = files.path().display();
            ensure!(!files.is_pipe(), "{path}: a pipe cannot be followed; name a folder or a file");
        }
        let (processes, seen, chosen, warnings) = Default::default();
        let mut job =
            Self { arguments, processes, seen, chosen, searched_at: Instant::now(), warnings };
        job.search()?;
        job.read(Duration::MAX);
        match job.warnings.first().cloned() {
            _ if waits || !job.processes.is_empty() => Ok(job),
            Some(why) => bail!(why),
            None => bail!("the logs do not name their processes yet"),
        }
    }

    pub fn update(&mut self) -> Result<()> {
        if self.searched_at.elapsed() >= SEARCH_PERIOD || self.processes.is_empty() {
            self.search()?;
        }
        self.read(TIME_FOR_STEPS);
        Ok(())
    }

    /// By their ranks.
    pub fn processes(&self) -> Vec<&Followed> {
        let mut all = Vec::from_iter(self.processes.values());
        all.sort_by_key(|it| {
            (it.status.rank.is_none(), it.status.rank, &it.status.host, it.status.pid)
        });
        all
    }

    fn search(&mut self) -> Result<()> {
        let Arguments { logs: paths, run } = self.arguments;
        let (logs, errors) = traces::find(paths);
        (self.searched_at, self.warnings) =
            (Instant::now(), errors.iter().map(Error::to_string).collect());
        let all = BTreeSet::from_iter(logs.iter().map(LogFiles::first_of_series));
        if all != self.seen {
            let chosen = traces::find(&runs::choose_silently(paths, run.run)?.paths).0;
            (self.seen, self.chosen) =
                (all, chosen.iter().map(LogFiles::first_of_series).collect());
            self.processes.retain(|first, _| self.chosen.contains(first));
        }
        for files in logs.into_iter().filter(|it| self.chosen.contains(&it.first_of_series())) {
            let outcome = match self.processes.get_mut(&files.first_of_series()) {
                Some(Followed { live: None, .. }) => Ok(()),
                Some(Followed { live: Some(live), files: known, .. }) => {
                    live.set_files(&files).map(|()| *known = files)
                }
                None => LiveProcess::open(&files).map(|opened| match opened {
                    Some(mut live) => {
                        let first = files.first_of_series();
                        self.processes.insert(
                            first,
                            Followed { files, status: live.status(), live: Some(live) },
                        );
                    }
                    // Its run is not known yet either.
                    None => self.seen.clear(),
                }),
            };
            self.warnings.extend(outcome.err().map(|error| error.to_string()));
        }
        Ok(())
    }

    fn read(&mut self, time_for_steps: Duration) {
        let mut spent = Duration::ZERO;
        for first in Vec::from_iter(self.processes.keys().cloned()) {
            let Some(mut live) = self.processes.get_mut(&first).and_then(|it| it.live.take())
            else {
                continue;
            };
            let mut outcome = live.read_on();
            if spent < time_for_steps && live.needs_steps() {
                let since = Instant::now();
                outcome = outcome.and(
                    live.find_steps(self.processes.values().filter_map(|it| it.live.as_ref())),
                );
                spent += since.elapsed();
            }
            self.warnings.extend(
                outcome.err().map(|it| it.to_string()).filter(|it| !self.warnings.contains(it)),
            );
            let status = live.status();
            // An `exec` that fails marks an end too, for a moment.
            let has_exited = status.state == ProcessState::Exited
                && status.silent_ns > SEARCH_PERIOD.as_nanos() as u64;
            self.processes.entry(first).and_modify(|it| {
                (it.status, it.live) = (status, Some(live).filter(|_| !has_exited))
            });
        }
        let exited = self.processes.iter().filter(|it| it.1.live.is_none());
        let mut exited =
            Vec::from_iter(exited.map(|(first, it)| (it.status.silent_ns, first.clone())));
        exited.sort();
        for (_, first) in exited.into_iter().skip(MAX_EXITED) {
            self.processes.remove(&first);
            self.chosen.remove(&first);
        }
    }
}
