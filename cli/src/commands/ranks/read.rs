//! Reads the logs of a job on several threads, and keeps little of each.

use crate::input;
use anyhow::Result;
use cuwake_analysis::{Error, Filter, FilterCheck, IndexedLog, LogFiles, RankLog, ReadOptions};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

/// Each log that is being read takes some tens of megabytes, and two threads.
const MAX_LOGS_AT_ONCE: usize = 4;

/// Fails if a part of the filter matches none of the logs.
pub fn rank_logs(
    paths: &[PathBuf],
    options: &ReadOptions,
    filter: &Filter,
) -> Result<(Vec<RankLog>, ExitCode)> {
    let (found, mut check) = (input::find(paths), FilterCheck::default());
    let read = |files: &LogFiles| -> Result<_, Error> {
        let mut check = FilterCheck::default();
        Ok((RankLog::read(&IndexedLog::open(files, options)?, filter, &mut check)?, check))
    };
    let threads =
        thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_LOGS_AT_ONCE);
    let mut logs = Vec::new();
    let status = thread::scope(|scope| {
        // Each thread takes every nth log, so asking them in turn gives the logs in their order.
        let start = |first| {
            let ((results, receiver), own, read) =
                (mpsc::channel(), found.0.iter().skip(first).step_by(threads), &read);
            scope.spawn(move || own.map(read).try_for_each(|result| results.send(result).ok()));
            receiver
        };
        let (receivers, mut turn) = (Vec::from_iter((0..threads).map(start)), 0);
        input::each_found(&found, ("reading", 1), |_, _| {
            let result = receivers[turn].recv()?;
            turn = (turn + 1) % threads;
            Ok(result.map(|(log, its_check)| {
                logs.push(log);
                check.merge(its_check);
            }))
        })
    })?;
    check.finish(filter)?;
    Ok((logs, status))
}
