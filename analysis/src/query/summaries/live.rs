//! Follows the log of a process while it is written. It begins near the end, and keeps only the last minute.

use super::figures::{Figures, KernelNames, SummaryRow, Sums};
use super::step_pattern::StepPattern;
use crate::query::report::{Report, ReportBuilder, is_long_enough_for_stall};
use crate::read::{Error, IndexedLog, Log, LogFiles, ReadOptions, at};
use crate::scope::{Filter, FilterCheck};
use cuwake_format::internal::{PeriodSummary, Summarizer};
use cuwake_format::{
    Activity, Batch, DeviceId, Heartbeat, Metadata, Process, Reader, Telemetry, Trigger, Window,
    place_in_series,
};
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::Read;
use std::time::{Duration, Instant};

const PERIOD_NS: u64 = 2_000_000_000;
/// The figures are those of the last ten seconds, or of up to a minute if that is needed for this many steps.
const SHORTEST_NS: u64 = 10_000_000_000;
const LONGEST_NS: u64 = 60_000_000_000;
const ENOUGH_STEPS: f64 = 20.0;
/// A process that is alive writes at least every five seconds.
const DEAD_AFTER: Duration = Duration::from_secs(20);
/// How often the steps of a process are looked for while they are not known.
const SEARCH_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Running,
    /// It has run no operation for a while, and nothing says that it should.
    Idle,
    /// It had steps or has unfinished work, and no operation has finished for a while.
    Stalled,
    /// It is alive, but no capture window is open.
    NotRecording,
    /// Its log has stopped growing without a clean end. It may also be suspended, or cut off from the disk.
    Dead,
    Exited,
}

impl ProcessState {
    pub const ALL: [Self; 6] =
        [Self::Running, Self::Idle, Self::Stalled, Self::NotRecording, Self::Dead, Self::Exited];

    pub fn is_alive(self) -> bool {
        !matches!(self, Self::Dead | Self::Exited)
    }
}

impl std::fmt::Display for ProcessState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProcessStatus {
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub state: ProcessState,
    /// Since its log last grew.
    pub silent_ns: u64,
    /// For how long it has been recorded without finishing an operation.
    pub quiet_ns: u64,
    /// How long ago its oldest unfinished operation was launched.
    pub unfinished_ns: u64,
    /// Since the process started. A loss of unknown size counts as one.
    pub all_lost_records: u64,
    /// The collector's estimate of the time that it adds, if it is sampling.
    pub overhead: Option<f64>,
    /// The time that the figures and the rows are about, recorded or not.
    pub period_ns: u64,
    #[serde(flatten)]
    pub figures: Figures,
    pub kernels: Vec<SummaryRow>,
    pub lines: Vec<SummaryRow>,
}

/// What the newest records say, apart from the summaries.
#[derive(Default)]
struct Latest {
    window: Option<Window>,
    heartbeat: Heartbeat,
    telemetry: BTreeMap<DeviceId, Telemetry>,
    /// The end of the last operation, or the time from which the log has been read.
    worked_ns: u64,
    first_operation_ns: Option<u64>,
    has_steps: bool,
}

pub struct LiveProcess {
    files: LogFiles,
    process: Process,
    reader: Reader<Box<dyn Read>>,
    summarizer: Summarizer,
    ended: BTreeMap<u64, PeriodSummary>,
    latest: Latest,
    /// When the log was last seen to grow, and how old its newest file was then.
    grew: (Instant, Duration),
    pattern: StepPattern,
    searched_at: Option<Instant>,
    names: KernelNames,
    step_ns: Option<u64>,
}

impl LiveProcess {
    /// `None` if the log does not name its process yet.
    pub fn open(files: &LogFiles) -> Result<Option<Self>, Error> {
        let Some(process) = Log::open(files)?.head()?.process else { return Ok(None) };
        let age = files
            .path()
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.elapsed().ok());
        let mut live = Self {
            files: files.clone(),
            process,
            reader: files.follow()?,
            summarizer: Summarizer::new(PERIOD_NS),
            ended: BTreeMap::new(),
            latest: Latest::default(),
            grew: (Instant::now(), Duration::ZERO),
            pattern: StepPattern::default(),
            searched_at: None,
            names: KernelNames::default(),
            step_ns: None,
        };
        live.read_on()?;
        live.grew.1 = age.unwrap_or_default();
        Ok(Some(live))
    }

    /// Takes the files that its log has now.
    pub fn set_files(&mut self, files: &LogFiles) -> Result<(), Error> {
        let part = |files: &LogFiles| place_in_series(files.path()).1;
        // Rotation has removed the file that the reader is waiting for.
        if part(files) > part(&self.files) && self.silent() >= DEAD_AFTER / 4 {
            self.reader = files.follow()?;
            (self.summarizer, self.ended) = (Summarizer::new(PERIOD_NS), BTreeMap::new());
        }
        // NCCL can tell the rank a little after the start.
        if self.process.rank.is_none() && self.files.bytes() < 1 << 20 {
            self.process =
                Log::open(files)?.head()?.process.unwrap_or_else(|| self.process.clone());
        }
        self.files = files.clone();
        Ok(())
    }

    /// Reads what has been written since the last call.
    pub fn read_on(&mut self) -> Result<(), Error> {
        while let Some(batch) =
            self.summarizer.add_next(&mut self.reader).map_err(at(self.files.path()))?
        {
            self.latest.add(batch);
            self.grew = (Instant::now(), Duration::ZERO);
            for summary in self.summarizer.take_ended() {
                self.ended
                    .entry(summary.start_ns)
                    .and_modify(|it| it.add(&summary))
                    .or_insert(summary);
            }
            self.ended = self.ended.split_off(&self.summarizer.now_ns().saturating_sub(LONGEST_NS));
        }
        Ok(())
    }

    fn silent(&self) -> Duration {
        self.grew.0.elapsed() + self.grew.1
    }

    /// Whether its steps cannot be counted, and have not been looked for lately.
    pub fn needs_steps(&self) -> bool {
        self.searched_at.is_none_or(|it| it.elapsed() >= SEARCH_PERIOD)
            && !self.has_step_count(&self.pattern)
    }

    fn has_step_count(&self, pattern: &StepPattern) -> bool {
        let (recent, _) = self.recent();
        recent.steps > 0 || pattern.count_steps(&recent).is_some()
    }

    /// Takes the steps of another process if they fit, as they do for the ranks of most jobs. Otherwise it looks
    /// through the newest part of the log, which takes a fraction of a second.
    pub fn find_steps<'a>(
        &mut self,
        others: impl IntoIterator<Item = &'a Self>,
    ) -> Result<(), Error> {
        const SMALL_BYTES: u64 = 256 << 10;
        // A program that has only just started is looked at again soon.
        self.searched_at = (self.files.bytes() > SMALL_BYTES).then(Instant::now);
        let alike = others
            .into_iter()
            .filter(|it| it.process.command == self.process.command && !it.pattern.is_empty());
        self.pattern = match alike.take(1).find(|it| self.has_step_count(&it.pattern)) {
            Some(other) => other.pattern.clone(),
            None => StepPattern::find(&self.files)?,
        };
        self.latest.has_steps |= !self.pattern.is_empty();
        Ok(())
    }

    /// The sum of the last periods, and their length.
    fn recent(&self) -> (PeriodSummary, u64) {
        let unfinished = Vec::from_iter(self.summarizer.unfinished());
        let mut all = Vec::from_iter(self.ended.values().chain(&unfinished));
        all.sort_by_key(|it| it.start_ns);
        // The period of the first operation is part of start-up.
        let has_work = |it: &&PeriodSummary| !it.operations.is_empty();
        let first_ns = self.latest.first_operation_ns.unwrap_or(0);
        if all.iter().copied().rfind(has_work).is_some_and(|it| it.start_ns > first_ns) {
            all.retain(|it| it.start_ns > first_ns);
        }
        let (now_ns, mut sum) = (self.summarizer.now_ns(), PeriodSummary::default());
        let mut length_ns = 0;
        for summary in all.into_iter().rev() {
            let steps =
                if sum.steps > 0 { Some(sum.steps as f64) } else { self.pattern.count_steps(&sum) };
            let is_enough = steps
                .map_or(!self.latest.has_steps && sum.recorded_ns > 0, |it| it >= ENOUGH_STEPS);
            if length_ns >= SHORTEST_NS && is_enough {
                break;
            }
            length_ns = now_ns.saturating_sub(summary.start_ns);
            sum.add(summary);
        }
        (sum, length_ns)
    }

    pub fn status(&mut self) -> ProcessStatus {
        let (now_ns, (recent, period_ns)) = (self.summarizer.now_ns(), self.recent());
        let sums = Sums::of(recent, &self.pattern, &mut self.names);
        let (mut figures, Latest { window, heartbeat, telemetry, worked_ns, .. }) =
            (sums.figures(), &self.latest);
        figures.memory_used_bytes = telemetry
            .values()
            .filter_map(|it| it.memory_used_mib)
            .max()
            .map(|it| u64::from(it) << 20);
        let opened_ns = window.as_ref().filter(|it| it.end_ns.is_none()).and_then(|it| it.start_ns);
        let quiet_ns = opened_ns.map_or(0, |it| now_ns.saturating_sub(it.get().max(*worked_ns)));
        if quiet_ns < PERIOD_NS {
            self.step_ns = figures.step_ns.or(self.step_ns);
        }
        let Process { rank, ref host, pid, .. } = self.process;
        ProcessStatus {
            rank,
            host: host.clone(),
            pid,
            state: self.state(quiet_ns),
            silent_ns: self.silent().as_nanos() as u64,
            quiet_ns,
            unfinished_ns: heartbeat
                .backlogs
                .iter()
                .map(|it| it.waited_ns)
                .max()
                .filter(|_| !self.reader.condition().ended_cleanly)
                .unwrap_or(0),
            all_lost_records: heartbeat.lost_records,
            overhead: window.as_ref().and_then(|it| it.sampling).map(|it| it.mean_overhead()),
            period_ns,
            kernels: SummaryRow::merged(
                sums.summary
                    .operations
                    .iter()
                    .map(|it| SummaryRow::of_operations(it, &mut self.names))
                    .collect(),
            ),
            lines: SummaryRow::merged(sums.summary.lines.iter().map(SummaryRow::of_line).collect()),
            figures,
        }
    }

    fn state(&self, quiet_ns: u64) -> ProcessState {
        let Latest { window, heartbeat, telemetry, has_steps, .. } = &self.latest;
        let has_budget = window.as_ref().is_some_and(|it| it.trigger == Trigger::Budget);
        // What was launched between two samples is seen only by NVML.
        let has_unfinished_work = !heartbeat.backlogs.is_empty()
            || has_budget && telemetry.values().any(|it| it.utilization_percent > Some(0));
        let may_be_resting = self.process.settings.contains_key("max-overhead") || has_budget;
        match window {
            _ if self.reader.condition().ended_cleanly => ProcessState::Exited,
            _ if self.silent() >= DEAD_AFTER => ProcessState::Dead,
            None | Some(Window { end_ns: Some(_), .. }) if !may_be_resting => {
                ProcessState::NotRecording
            }
            _ if !is_long_enough_for_stall(quiet_ns, self.step_ns) => ProcessState::Running,
            _ if *has_steps || has_unfinished_work => ProcessState::Stalled,
            _ => ProcessState::Idle,
        }
    }
}

impl Report {
    /// The report on the newest part of a log, which takes a fraction of a second however long the log is.
    pub fn of_newest_part(files: &LogFiles) -> Result<Self, Error> {
        let (log, mut builder) = (
            IndexedLog::open(&files.newest_part()?, &ReadOptions::default())?,
            ReportBuilder::default(),
        );
        builder.add(&log, &Filter::default(), &mut FilterCheck::default())?;
        Ok(builder.finish())
    }
}

impl Latest {
    fn add(&mut self, batch: &Batch) {
        for metadata in &batch.metadata {
            match metadata {
                Metadata::Window(new)
                    if self.window.as_ref().is_none_or(|it| it.index <= new.index) =>
                {
                    self.window = Some(new.clone())
                }
                Metadata::Heartbeat(heartbeat) => {
                    if batch.restates {
                        self.worked_ns = heartbeat.time_ns.map_or(0, u64::from);
                    }
                    self.heartbeat = heartbeat.clone();
                }
                _ => {}
            }
        }
        let packed = batch.index.iter().filter(|it| it.device().is_some()).map(|it| it.last_end_ns);
        let others = batch.activities.iter().filter_map(|it| Some(it.operation()?.end_ns?.get()));
        let ends_ns = packed.chain(others);
        self.first_operation_ns = self.first_operation_ns.or(ends_ns.clone().min());
        self.worked_ns = ends_ns.fold(self.worked_ns, u64::max);
        for activity in &batch.activities {
            match activity {
                Activity::Telemetry(sample) => {
                    _ = self.telemetry.insert(sample.device, sample.clone())
                }
                Activity::Step(_) => self.has_steps = true,
                Activity::Marker(marker) => {
                    self.has_steps |=
                        marker.name.as_ref().is_some_and(|it| it.profiler_step().is_some())
                }
                _ => {}
            }
        }
    }
}
