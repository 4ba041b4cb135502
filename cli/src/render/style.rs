//! The options that the tables of one command share: row limits, the form of names and the origin
//! of times.

use crate::render::{code, text};
use cuwake_analysis::{Info, Location, names};
use std::collections::HashSet;

/// The row limit of a list that the user explicitly asked for.
pub const MANY_ROWS: usize = 1000;
/// The maximum length of a name inside a sentence.
const NAME_WIDTH: usize = 70;

/// The time at which the first log began to record. Times in flags and in the output are relative
/// to it.
#[derive(Clone, Copy, Default)]
pub struct Origin(pub u64);

impl Origin {
    pub fn of_log(info: &Info) -> Self {
        Self(info.start_ns().map_or(0, Into::into))
    }

    pub fn at(self, time_ns: u64) -> String {
        text::seconds(i128::from(time_ns) - i128::from(self.0))
    }
}

#[derive(Clone)]
pub struct Style {
    pub rows: usize,
    pub few_rows: usize,
    pub many_rows: usize,
    pub full_names: bool,
    pub origin: Origin,
    /// A label for each process, or nothing if there is only one process.
    processes: Vec<String>,
}

impl Style {
    pub fn new(top: Option<usize>, full_names: bool, origin: Origin, logs: &[Info]) -> Self {
        Self {
            rows: top.unwrap_or(15),
            few_rows: top.unwrap_or(5),
            many_rows: top.unwrap_or(MANY_ROWS),
            full_names,
            origin,
            processes: process_labels(logs),
        }
    }

    pub fn kernel(&self, readable_name: &str) -> String {
        if self.full_names { readable_name.into() } else { names::shortened(readable_name) }
    }

    /// Shortens a name so that it fits into a sentence.
    pub fn short_name(&self, readable_name: &str) -> String {
        let width = if self.full_names { usize::MAX } else { NAME_WIDTH };
        console::truncate_str(&text::escaped(self.kernel(readable_name)), width, "...").into()
    }

    pub fn location(&self, location: &Location) -> String {
        code::location(location, self.full_names)
    }

    /// Returns the label of a log's process, or `None` if there is only one process.
    pub fn process(&self, log: usize) -> Option<&String> {
        self.processes.get(log)
    }

    /// Prefixes the label of the process, if there are several processes.
    pub fn in_log(&self, log: usize, thing: impl std::fmt::Display) -> String {
        self.process(log).map_or_else(|| thing.to_string(), |process| format!("{process}, {thing}"))
    }
}

fn process_labels(logs: &[Info]) -> Vec<String> {
    let ranks = || logs.iter().filter_map(Info::rank);
    let ranks_differ = ranks().collect::<HashSet<_>>().len() == ranks().count();
    let label =
        |(place, log): (usize, &Info)| match log.process.as_ref().map(|it| (it.rank, it.pid)) {
            Some((Some(rank), _)) if ranks_differ => format!("rank {rank}"),
            Some((_, pid)) => format!("pid {pid}"),
            None => format!("log {place}"),
        };
    logs.iter().enumerate().filter(|_| logs.len() > 1).map(label).collect()
}

/// Names the chosen logs by their ranks, or by their pids if one of them has no rank.
pub fn named_logs(logs: &[Info], chosen: &[usize]) -> String {
    let sorted = |number: fn(&Info) -> Option<u32>| {
        let mut numbers =
            chosen.iter().map(|&log| number(&logs[log])).collect::<Option<Vec<_>>>()?;
        numbers.sort_unstable();
        Some(numbers)
    };
    let pids = || {
        sorted(|log| Some(log.process.as_ref()?.pid))
            .map(|pids| format!("pid {}", text::number_ranges(&pids)))
    };
    let places = || {
        format!(
            "log {}",
            text::number_ranges(&Vec::from_iter(chosen.iter().map(|&log| log as u32)))
        )
    };
    sorted(Info::rank).map(|ranks| text::ranks(&ranks)).or_else(pids).unwrap_or_else(places)
}
