//! How a run changed over time: the stored summaries of its minutes, and those of the detail that follows them.

use super::comparison::Comparison;
use super::figures::{Figures, KernelNames, Sums};
use super::slowdowns::{self, MIN_MINUTES};
use super::step_pattern::StepPattern;
use crate::query::report::StepRow;
use crate::read::{Error, Info, Log, LogFiles, at};
use crate::span::Span;
use cuwake_format::Reader;
use cuwake_format::internal::{
    MINUTE_NS, PeriodSummary, Summarizer, compress_summaries, read_summaries,
};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::slice;

/// The run is shown in at most this many periods, of one of these lengths in minutes or of whole weeks.
const MAX_PERIODS: u64 = 14;
const PERIOD_MINUTES: [u64; 13] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880];
const MAX_SLOWDOWNS: usize = 3;

/// The summaries of one log. They stay in files, since those of a week would take much memory.
pub struct Minutes {
    /// The start of the log.
    pub head: Info,
    files: Vec<(PathBuf, File)>,
    pattern: StepPattern,
    /// The starts of the minutes whose steps are counted by their kernels. Those may all be in a later summary of the
    /// minute than its recorded time is.
    counted: BTreeSet<u64>,
}

impl Minutes {
    /// It reads only the part of the log that has not been summarised. The log must not be a pipe.
    pub fn read(log: &LogFiles) -> Result<Self, Error> {
        let (head, mut files, mut stored) =
            (Log::open(log)?.head()?, Vec::new(), Stored::default());
        for path in log.summaries() {
            let file = File::open(&path).map_err(at(&path))?;
            read_summaries(&file, |it| stored.add(&it)).map_err(at(&path))?;
            files.push((path, file));
        }
        files.push((log.path().into(), summarize_rest(log, stored)?));
        let (pattern, mut counted) = (StepPattern::find(log)?, BTreeSet::new());
        read_each(&files, |it| {
            if it.steps == 0 && pattern.count_steps(&it).is_some() {
                counted.insert(it.start_ns);
            }
        })?;
        Ok(Self { head, files, pattern, counted })
    }

    /// If some files of the log have been removed, the time from which it has all its detail.
    pub fn detail_from_ns(log: &LogFiles) -> Result<Option<u64>, Error> {
        let head = log
            .files_before_gap()
            .map(|files| Log::open(&log.starting_at(files))?.head())
            .transpose()?;
        Ok(head.map(|it| it.first_heartbeat_ns.map_or(0, u64::from)))
    }

    /// Compares the minutes of a period of some logs with those of another. `None` if a side has none.
    pub fn compare(sides: [(&[Self], Span); 2]) -> Result<Option<Comparison>, Error> {
        let mut sums = [Sums::default(), Sums::default()];
        for (sums, (logs, span)) in sums.iter_mut().zip(sides) {
            for log in logs {
                sums.add(&log.add_up(slice::from_ref(&span))?[0]);
            }
        }
        Ok(sums
            .iter()
            .all(|it| it.summary.recorded_ns > 0)
            .then(|| Comparison::of(sums.each_ref())))
    }

    fn for_each(&self, mut take: impl FnMut(u64, Sums)) -> Result<(), Error> {
        let mut names = KernelNames::default();
        read_each(&self.files, |it| {
            let (start_ns, mut sums) = (it.start_ns, Sums::of(it, &self.pattern, &mut names));
            if sums.summary.steps == 0 && self.counted.contains(&start_ns) {
                sums.steps_ns = sums.summary.recorded_ns as f64;
            }
            take(start_ns, sums);
        })
    }

    fn add_up(&self, spans: &[Span]) -> Result<Vec<Sums>, Error> {
        let mut sums = vec![Sums::default(); spans.len()];
        self.for_each(|start_ns, minute| {
            sums.iter_mut()
                .zip(spans)
                .filter(|it| is_mostly_in(start_ns, *it.1))
                .for_each(|it| it.0.add(&minute));
        })?;
        Ok(sums)
    }
}

fn read_each(files: &[(PathBuf, File)], mut take: impl FnMut(PeriodSummary)) -> Result<(), Error> {
    files.iter().try_for_each(|(path, file)| {
        (&*file).rewind().and_then(|()| read_summaries(file, &mut take)).map_err(at(path))
    })
}

fn is_mostly_in(minute_ns: u64, span: Span) -> bool {
    span.holds(minute_ns.saturating_add(MINUTE_NS / 2))
}

/// The time of a step in each minute. Steps that are not marked are counted to within one, so slow ones take several
/// minutes together.
fn step_times(minutes: &BTreeMap<u64, Sums>) -> (Vec<Span>, Vec<f64>) {
    const MIN_COUNTED_STEPS: f64 = 30.0;
    let (mut times_ns, mut sums, mut span) = (Vec::new(), Sums::default(), None);
    // The first minute holds the start-up, and one with a loss lacks some of its steps.
    for (&start_ns, minute) in
        minutes.iter().skip(1).filter(|it| it.1.summary.losses == 0 && it.1.steps > 0.0)
    {
        Span::new(start_ns, start_ns.saturating_add(MINUTE_NS)).widen(&mut span);
        sums.add(minute);
        if sums.summary.steps > 0 || sums.steps >= MIN_COUNTED_STEPS {
            times_ns.extend(span.take().zip(std::mem::take(&mut sums).step_ns()));
        }
    }
    times_ns.into_iter().unzip()
}

/// The stored summaries hold what the log has up to this block about the minutes before this time. Later blocks can
/// have more about those minutes, as CUPTI may hold records back for long.
#[derive(Clone, Copy, Default)]
struct Stored {
    until_ns: u64,
    last_block: u32,
    first_open_block: u32,
}

impl Stored {
    fn add(&mut self, summary: &PeriodSummary) {
        self.until_ns = self.until_ns.max(summary.start_ns.saturating_add(MINUTE_NS));
        self.last_block = self.last_block.max(summary.last_block);
        self.first_open_block = self.first_open_block.max(summary.first_open_block);
    }

    fn holds(self, summary: &PeriodSummary) -> bool {
        summary.start_ns < self.until_ns && summary.last_block <= self.last_block
    }
}

/// Writes the summaries that are not stored to a temporary file.
fn summarize_rest(log: &LogFiles, stored: Stored) -> Result<File, Error> {
    let files = log.each_file();
    let begins_before = |file: &LogFiles| {
        Log::open(file)
            .and_then(Log::head)
            .is_ok_and(|it| it.first_block <= stored.first_open_block)
    };
    let first = files.iter().rposition(begins_before).unwrap_or(0);
    let mut reader = Reader::new(log.starting_at(first).read_all()?).map_err(at(log.path()))?;
    let mut summarize = || -> io::Result<File> {
        let (mut summarizer, mut file) = (Summarizer::new(MINUTE_NS), tempfile::tempfile()?);
        let mut write = |mut summaries: Vec<PeriodSummary>| {
            summaries.retain(|it| !stored.holds(it));
            if summaries.is_empty() {
                Ok(())
            } else {
                file.write_all(&compress_summaries(&mut summaries, usize::MAX)?)
            }
        };
        while summarizer.add_next(&mut reader)?.is_some() {
            write(summarizer.take_ended())?;
        }
        write(summarizer.unfinished().collect()).map(|()| file)
    };
    summarize().map_err(at(log.path()))
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct History {
    /// All the processes together. A period in which nothing was recorded is left out.
    pub periods: Vec<HistoryPeriod>,
    /// Those that cost the most time come first.
    pub slowdowns: Vec<Slowdown>,
    /// Whether some process has enough minutes with steps to show a slowdown.
    pub has_steps: bool,
}

impl History {
    /// Whether the steps of some process slowed down for several minutes. That is far quicker to tell than why.
    pub fn shows_slowdown(steps: &[StepRow]) -> bool {
        steps.chunk_by(|a, b| a.log == b.log).any(|steps| {
            let steady = Vec::from_iter(steps.iter().filter(|it| it.is_steady()));
            let minute_of = |it: &StepRow| it.span.end_ns / MINUTE_NS;
            let times_ns = steady.chunk_by(|a, b| minute_of(a) == minute_of(b)).map(|steps| {
                steps.iter().map(|it| it.host_ns.max(1) as f64).sum::<f64>() / steps.len() as f64
            });
            slowdowns::levels(&Vec::from_iter(times_ns)).windows(2).any(|it| it[1].1 > it[0].1)
        })
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryPeriod {
    #[serde(flatten)]
    pub span: Span,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The steps were slower than before for several minutes in a row.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Slowdown {
    /// Of the processes that slowed down together, this is the one whose wait for the others grew least.
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    pub also_in: u64,
    pub before: Span,
    pub during: Span,
    /// Whether the run ended, or is still going on, at that speed.
    pub lasts: bool,
    /// How much less time the same steps would have taken at the earlier speed.
    pub lost_ns: u64,
    /// A is the time before, and B the time during it.
    #[serde(flatten)]
    pub comparison: Comparison,
}

impl Slowdown {
    fn added_communication_ns(&self) -> f64 {
        let per_step_ns =
            |it: &Figures| it.communication.unwrap_or(0.0) * it.step_ns.unwrap_or(0) as f64;
        per_step_ns(&self.comparison.b) - per_step_ns(&self.comparison.a)
    }
}

#[derive(Default)]
pub struct HistoryBuilder {
    minutes: BTreeMap<u64, Sums>,
    history: History,
}

impl HistoryBuilder {
    pub fn add(&mut self, log: &Minutes, time: Option<Span>) -> Result<(), Error> {
        let mut minutes = BTreeMap::<_, Sums>::new();
        log.for_each(|start_ns, minute| {
            if time.is_none_or(|time| is_mostly_in(start_ns, time)) {
                minutes.entry(start_ns).or_default().add(&minute.without_rows());
            }
        })?;
        minutes
            .iter()
            .for_each(|(&start_ns, it)| self.minutes.entry(start_ns).or_default().add(it));

        let (spans, times_ns) = step_times(&minutes);
        self.history.has_steps |= times_ns.len() >= 2 * MIN_MINUTES;
        let levels = slowdowns::levels(&times_ns);
        let span = |level: &slowdowns::Level| spans[level.0.start].hull(spans[level.0.end - 1]);
        let lost_ns = |pair: &[slowdowns::Level]| {
            (span(&pair[1]).length_ns() as f64 * (1.0 - pair[0].1 / pair[1].1)) as u64
        };
        let mut slower = Vec::from_iter(levels.windows(2).filter(|pair| pair[1].1 > pair[0].1));
        slower.sort_by_key(|pair| std::cmp::Reverse(lost_ns(pair)));
        slower.truncate(MAX_SLOWDOWNS);
        if slower.is_empty() {
            return Ok(());
        }
        let sums =
            log.add_up(&Vec::from_iter(slower.iter().flat_map(|pair| pair.iter().map(span))))?;
        for (pair, [before, during]) in slower.into_iter().zip(sums.as_chunks().0) {
            self.add_slowdown(Slowdown {
                rank: log.head.rank(),
                pid: log.head.process.as_ref().map(|it| it.pid),
                also_in: 0,
                before: span(&pair[0]),
                during: span(&pair[1]),
                lasts: pair[1].0.end == times_ns.len(),
                lost_ns: lost_ns(pair),
                comparison: Comparison::of([before, during]),
            });
        }
        Ok(())
    }

    fn add_slowdown(&mut self, new: Slowdown) {
        let is_same = |it: &&mut Slowdown| {
            it.during.start_ns.abs_diff(new.during.start_ns) <= MIN_MINUTES as u64 * MINUTE_NS
        };
        let Some(known) = self.history.slowdowns.iter_mut().find(is_same) else {
            return self.history.slowdowns.push(new);
        };
        known.also_in += 1;
        if new.added_communication_ns() < known.added_communication_ns() {
            *known = Slowdown { also_in: known.also_in, ..new };
        }
    }

    pub fn finish(self) -> History {
        let Self { minutes, mut history } = self;
        history.slowdowns.sort_by_key(|it| std::cmp::Reverse(it.lost_ns));
        history.slowdowns.truncate(MAX_SLOWDOWNS);
        let recorded =
            Vec::from_iter(minutes.into_iter().filter(|it| it.1.summary.recorded_ns > 0));
        let (Some(&(first_ns, _)), Some(&(last_ns, _))) = (recorded.first(), recorded.last())
        else {
            return history;
        };
        let least = ((last_ns - first_ns) / MINUTE_NS).div_ceil(MAX_PERIODS);
        let minutes = PERIOD_MINUTES
            .into_iter()
            .find(|&it| it >= least)
            .unwrap_or(least.next_multiple_of(7 * 1440));
        let period_of = |start_ns: u64| (start_ns - first_ns) / (minutes * MINUTE_NS);
        for alike in recorded.chunk_by(|a, b| period_of(a.0) == period_of(b.0)) {
            let mut sums = Sums::default();
            alike.iter().for_each(|it| sums.add(&it.1));
            let span = Span::new(alike[0].0, alike[alike.len() - 1].0.saturating_add(MINUTE_NS));
            history.periods.push(HistoryPeriod { span, figures: sums.figures() });
        }
        history
    }
}
