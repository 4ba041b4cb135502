//! The flags that filter what a command looks at, and the functions that read logs through those
//! filters.

use super::parse::first_and_last;
use super::{logs, windows};
use crate::render::style::Origin;
use anyhow::{Result, bail, ensure};
use cuwake_analysis::{
    Filter, FilterCheck, IndexedLog, Info, LogFiles, ReadOptions, Selection, SourceLine, Span,
};
use cuwake_format::{DeviceId, StreamId};
use cuwake_settings::parse_duration;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;

const HEADING: &str = "Filters";

#[derive(clap::Args)]
pub struct RankFlag {
    /// Only these ranks, such as 3 or 0,2-5
    #[arg(long, help_heading = HEADING, value_name = "RANKS", value_delimiter = ',', value_parser = numbers::<u32>)]
    rank: Vec<RangeInclusive<u32>>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct TimeFlags {
    /// Only from this time on: either a time since the recording began, such as 1.5s, or a date
    /// such as 2026-01-31T09:30:00Z
    #[arg(long, help_heading = HEADING, value_name = "TIME", value_parser = time)]
    from: Option<Time>,
    /// Only up to this time
    #[arg(long, help_heading = HEADING, value_name = "TIME", value_parser = time)]
    to: Option<Time>,
}

#[derive(clap::Args)]
pub struct FilterFlags {
    #[command(flatten)]
    pub ranks: RankFlag,
    /// Only operations on these devices
    #[arg(long, help_heading = HEADING, value_name = "IDS", value_delimiter = ',', value_parser = number::<u32>)]
    device: Vec<u32>,
    /// Only operations in these streams
    #[arg(long, help_heading = HEADING, value_name = "IDS", value_delimiter = ',', value_parser = number::<u32>)]
    stream: Vec<u32>,
    #[command(flatten)]
    pub time: TimeFlags,
    /// Only the work that was launched inside ranges of this name. Can be repeated
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_parser = name)]
    range: Vec<String>,
    /// Only operations whose name contains this text. Can be repeated
    #[arg(long, help_heading = HEADING, value_name = "TEXT", value_parser = name)]
    name: Vec<String>,
    /// Only the work that has this line on its stack, such as train.py:42, or any line of this file. Can be repeated
    #[arg(long, help_heading = HEADING, value_name = "FILE[:LINE]", value_parser = source_line)]
    line: Vec<SourceLine>,
    /// Only the work that has this function on its stack. Can be repeated
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_parser = name)]
    function: Vec<String>,
    /// Only the work of this PyTorch operator, such as aten::mm. Can be repeated
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_parser = name)]
    operator: Vec<String>,
    #[command(flatten)]
    steps: StepFlags,
}

#[derive(clap::Args)]
pub struct StepFlags {
    /// Only the work that was launched in these steps, such as 7 or 100-110
    #[arg(long, help_heading = HEADING, value_name = "STEPS", value_parser = numbers::<u64>)]
    step: Option<RangeInclusive<u64>>,
    /// Use the ranges of this name as the steps [default: the step marker, or else ProfilerStep#N]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub step_range: Option<String>,
}

#[derive(Clone, Copy)]
enum Time {
    SinceStart(u64),
    Absolute(u64),
}

fn number<T: std::str::FromStr>(typed: &str) -> Result<T, &'static str> {
    typed.trim().parse().map_err(|_| "it must be a list of whole numbers")
}

fn numbers<T: std::str::FromStr + Ord>(typed: &str) -> Result<RangeInclusive<T>, &'static str> {
    let numbers = first_and_last(typed).ok_or("it must be a number, or a range such as 2-5")?;
    if numbers.is_empty() { Err("the lower number must come first") } else { Ok(numbers) }
}

fn name(typed: &str) -> Result<String, &'static str> {
    if typed.trim().is_empty() { Err("it must not be blank") } else { Ok(typed.into()) }
}

/// It also takes a whole location as a report prints it, such as `train.py:42 in step`.
fn source_line(typed: &str) -> Result<SourceLine, &'static str> {
    let numbered = typed.rmatch_indices(':').find_map(|(colon, _)| {
        let number = typed[colon + 1..].split(" in ").next()?;
        Some((&typed[..colon], Some(number.trim().parse().ok()?)))
    });
    let (file, line) = numbered.unwrap_or((typed, None));
    if file.trim().is_empty() || file.trim().parse::<u32>().is_ok() {
        return Err("it must be a file, or a file and a line, such as train.py:42");
    }
    Ok(SourceLine { file: file.trim().into(), line })
}

fn time(typed: &str) -> Result<Time, String> {
    match typed.trim().parse::<jiff::Timestamp>() {
        Ok(moment) => Ok(Time::Absolute(moment.as_nanosecond().clamp(0, u64::MAX.into()) as u64)),
        Err(_) => parse_duration(typed)
            .map(|time| Time::SinceStart(time.as_nanos() as u64))
            .map_err(|expected| {
                format!(
                    "it must be {expected}, or a date with a time zone, such as \
                     2026-01-31T09:30:00Z"
                )
            }),
    }
}

/// Which logs a command reads, and how.
pub struct Reading<'a> {
    pub ranks: &'a RankFlag,
    pub selection: &'a Selection,
    pub step_range: Option<&'a str>,
    pub max_calls_to_detect: u64,
    /// How many passes the command makes over each log, for the progress bar.
    pub passes: u64,
}

impl Reading<'_> {
    /// Hands over each log that has a chosen rank, and returns their descriptions. `verb` labels the progress bar.
    pub fn each(
        &self,
        paths: &[PathBuf],
        verb: &str,
        mut take: impl FnMut(IndexedLog) -> Result<()>,
    ) -> Result<(ExitCode, Vec<Info>)> {
        let (mut ranks, mut infos) = (RankCheck::new(self.ranks), Vec::new());
        let mut options = read_options(self.selection, self.step_range);
        options.max_calls_to_detect = self.max_calls_to_detect;
        let status = logs::each_log(paths, (verb, self.passes), |files, progress| {
            if ranks.skips(files) {
                return Ok(Ok(()));
            }
            let progress = progress.clone();
            options.number = ranks.logs_seen();
            match IndexedLog::open_through(files, &options, move |bytes| progress.wrap_read(bytes))
            {
                Ok(log) if ranks.keeps(log.info()) => {
                    infos.push(log.info().clone());
                    take(log).map(Ok)
                }
                other => Ok(other.map(drop)),
            }
        })?;
        ranks.finish()?;
        windows::check_found(self.selection, &infos).map(|()| (status, infos))
    }

    /// Also hands over the filter, with its time. Fails if a part of the filter matches none of the logs.
    pub fn each_filtered(
        &self,
        paths: &[PathBuf],
        time: &TimeFlags,
        mut filter: Filter,
        mut take: impl FnMut(&IndexedLog, &Filter, &mut FilterCheck) -> Result<()>,
    ) -> Result<(ExitCode, Origin)> {
        let (mut origin, mut check) = (origin_of(paths), FilterCheck::default());
        let (status, _) = self.each(paths, "reading", |log| {
            filter.time = time.span(*origin.get_or_insert_with(|| Origin::of_log(log.info())))?;
            take(&log, &filter, &mut check)
        })?;
        check.finish(&filter)?;
        Ok((status, origin.unwrap_or_default()))
    }
}

pub fn read_options(selection: &Selection, step_range: Option<&str>) -> ReadOptions {
    let mut options = ReadOptions::default();
    (options.selection, options.step_range) = (selection.clone(), step_range.map(Into::into));
    options
}

/// Selects the logs of the chosen ranks, and checks that each chosen rank has a log.
pub struct RankCheck<'a> {
    chosen: &'a [RangeInclusive<u32>],
    seen: Vec<Option<u32>>,
}

impl<'a> RankCheck<'a> {
    pub fn new(flag: &'a RankFlag) -> Self {
        Self { chosen: &flag.rank, seen: Vec::new() }
    }

    /// How many logs have been seen, which is also the number of the next log.
    pub fn logs_seen(&self) -> usize {
        self.seen.len()
    }

    /// Whether the start of a log already shows that it need not be read. Otherwise
    /// [`keeps`](Self::keeps) decides after it has been read.
    pub fn skips(&mut self, files: &LogFiles) -> bool {
        let head = (!self.chosen.is_empty()).then(|| logs::head(files)).flatten();
        head.is_some_and(|head| !self.is_chosen(&head) && !self.keeps(&head))
    }

    pub fn keeps(&mut self, info: &Info) -> bool {
        self.seen.push(info.rank());
        self.is_chosen(info)
    }

    pub fn is_chosen(&self, info: &Info) -> bool {
        self.chosen.is_empty()
            || info.rank().is_some_and(|rank| self.chosen.iter().any(|it| it.contains(&rank)))
    }

    pub fn finish(self) -> Result<()> {
        let ranks: BTreeSet<_> = self.seen.iter().flatten().copied().collect();
        let is_missing = |asked: &&RangeInclusive<u32>| {
            !self.seen.is_empty() && ranks.range((*asked).clone()).next().is_none()
        };
        match (self.chosen.iter().find(is_missing), ranks.first().zip(ranks.last())) {
            (None, _) => Ok(()),
            (Some(_), None) => bail!("none of these logs has a rank"),
            (Some(asked), Some((first, last))) => {
                bail!(
                    "no log has the rank {}; the lowest rank is {first} and the highest is {last}",
                    asked.start()
                )
            }
        }
    }
}

impl TimeFlags {
    /// Parses `FROM..TO`, of which either may be left out.
    pub fn parse(typed: &str) -> Result<Self, String> {
        let (from, to) =
            typed.split_once("..").ok_or("it must be two periods, such as 1h..2h,50h..51h")?;
        let [from, to] =
            [from, to].map(|it| Some(it).filter(|it| !it.trim().is_empty()).map(time).transpose());
        Ok(Self { from: from?, to: to? })
    }

    pub fn span(&self, origin: Origin) -> Result<Option<Span>> {
        let absolute = |time| match time {
            Time::SinceStart(time_ns) => origin.0.saturating_add(time_ns),
            Time::Absolute(time_ns) => time_ns,
        };
        let span = Span::new(self.from.map_or(0, absolute), self.to.map_or(u64::MAX, absolute));
        ensure!(
            span.length_ns() > 0,
            "a period must begin before it ends, so --from must be earlier than --to"
        );
        Ok(self.from.or(self.to).map(|_| span))
    }
}

impl StepFlags {
    pub fn narrow(&self, mut filter: Filter) -> Filter {
        filter.steps = self.step.clone();
        filter
    }
}

impl FilterFlags {
    /// Returns the filter without its time span, which depends on when the logs begin.
    pub fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        filter.devices = self.device.iter().copied().map(DeviceId).collect();
        filter.streams = self.stream.iter().copied().map(StreamId).collect();
        (filter.ranges, filter.names) = (self.range.clone(), self.name.clone());
        (filter.lines, filter.functions) = (self.line.clone(), self.function.clone());
        filter.operators = self.operator.clone();
        self.steps.narrow(filter)
    }

    pub fn reading<'a>(&'a self, selection: &'a Selection, passes: u64) -> Reading<'a> {
        /// Detecting the steps takes a pass over the whole log, where a short period of a long one needs only its index.
        const MAX_CALLS_FOR_A_PART: u64 = 2_000_000;
        let reads_a_part = self.time.from.or(self.time.to).is_some() && !self.filter().narrows();
        Reading {
            ranks: &self.ranks,
            selection,
            step_range: self.steps.step_range.as_deref(),
            max_calls_to_detect: if reads_a_part { MAX_CALLS_FOR_A_PART } else { u64::MAX },
            passes: passes + u64::from(self.steps.step_range.is_none()),
        }
    }

    /// Hands over each log for a report, which takes one more pass if the filter picks out some of the work.
    pub fn read_for_report(
        &self,
        paths: &[PathBuf],
        selection: &Selection,
        take: impl FnMut(&IndexedLog, &Filter, &mut FilterCheck) -> Result<()>,
    ) -> Result<(ExitCode, Origin)> {
        self.read_period_for_report(paths, selection, &self.time, take)
    }

    pub fn read_period_for_report(
        &self,
        paths: &[PathBuf],
        selection: &Selection,
        time: &TimeFlags,
        take: impl FnMut(&IndexedLog, &Filter, &mut FilterCheck) -> Result<()>,
    ) -> Result<(ExitCode, Origin)> {
        let reading = self.reading(selection, 2 + u64::from(self.filter().narrows()));
        reading.each_filtered(paths, time, self.filter(), take)
    }

    pub fn narrows(&self) -> bool {
        self.filter().narrows() || self.time.from.or(self.time.to).is_some()
    }
}

/// Returns `None` if the logs can be read only once, as from a pipe.
pub fn origin_of(paths: &[PathBuf]) -> Option<Origin> {
    logs::heads(paths).filter_map(|(_, head)| head.start_ns()).min().map(|it| Origin(it.get()))
}
