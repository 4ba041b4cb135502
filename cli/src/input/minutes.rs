//! Reads the summaries of the minutes of some logs.

use super::filters::{RankCheck, RankFlag};
use super::logs;
use anyhow::Result;
use cuwake_analysis::{History, HistoryBuilder, Minutes, Span};
use std::path::PathBuf;
use std::process::ExitCode;

/// Hands over each log that has a chosen rank.
pub fn each(
    paths: &[PathBuf],
    ranks: &RankFlag,
    mut take: impl FnMut(Minutes) -> Result<()>,
) -> Result<ExitCode> {
    let mut ranks = RankCheck::new(ranks);
    let status = logs::each_log(paths, ("summarising", 1), |files, _| {
        if ranks.skips(files) {
            return Ok(Ok(()));
        }
        match Minutes::read(files) {
            Ok(minutes) if ranks.keeps(&minutes.head) => take(minutes).map(Ok),
            other => Ok(other.map(drop)),
        }
    })?;
    ranks.finish().map(|()| status)
}

pub fn history(
    paths: &[PathBuf],
    ranks: &RankFlag,
    time: Option<Span>,
) -> Result<(ExitCode, History)> {
    let mut builder = HistoryBuilder::default();
    let status = each(paths, ranks, |minutes| Ok(builder.add(&minutes, time)?))?;
    Ok((status, builder.finish()))
}
