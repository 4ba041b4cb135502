//! Which process a log is from, what it holds and what it is missing.

use super::fault::Fault;
use super::selection::Selection;
use super::unloads::{STALE_NAMES, Unloads};
use crate::span::{Span, Spans};
use cuwake_format::*;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The path of its newest file.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub files: usize,
    pub bytes: u64,
    #[serde(skip)]
    pub(crate) first_block: u32,
    /// Absent only if the log lost its start and has no later segment.
    pub process: Option<Process>,
    pub devices: Vec<Device>,
    /// The capture windows that were selected.
    pub windows: Vec<WindowInfo>,
    #[serde(serialize_with = "indexes")]
    pub windows_left_out: Vec<Window>,
    #[serde(skip)]
    pub selection: Selection,
    pub last_clock_sample: Option<ClockSample>,
    pub clock_steps: Vec<ClockStep>,
    /// Their wall times go on as if the clock had never been set, as all times in the log do.
    #[serde(skip)]
    pub(crate) clock_samples: Vec<ClockSample>,
    #[serde(serialize_with = "count")]
    pub round_trips: Vec<RoundTrip>,
    /// NCCL's communicators, each as it was last described.
    pub communicators: Vec<Communicator>,
    #[serde(skip)]
    pub first_heartbeat_ns: Timestamp,
    pub last_heartbeat: Option<Heartbeat>,
    pub fault: Option<Fault>,
    /// The records in the whole log, as CUPTI counts them: a device is one, and a range is two or three.
    pub records: u64,
    /// The operations in all capture windows, before the latest block and including it.
    #[serde(skip)]
    pub(crate) operations_read: [u64; 2],
    /// The records in the selected capture windows.
    pub counts: Counts,
    pub untimed_operations: u64,
    /// The operations whose times cuwake read from the device while CUPTI was holding them back.
    pub estimated_operations: u64,
    /// The records that were unfinished where the log ends, as far as it lists them.
    pub provisional_records: u64,
    /// The latest time in the log.
    pub last_ns: Timestamp,
    /// From this time on, CUPTI may have given a kernel the name of one that was unloaded.
    pub kernel_names_in_doubt_from_ns: Timestamp,
    #[serde(skip)]
    pub(crate) unloads: Unloads,
    /// The periods whose files were removed from the middle of the log, each between the operations that are left.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<Span>,
    /// When the latest operation ends, unless there has been none since files were removed.
    #[serde(skip)]
    pub(crate) last_operation_ns: Timestamp,
    pub losses: Vec<Loss>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_stacks: Option<DroppedStacks>,
    /// The collector's warnings.
    #[serde(rename = "troubles")]
    pub warnings: Vec<Warning>,
    #[serde(flatten)]
    pub condition: Condition,
}

/// The wall clock was set between two samples. The step is taken out of all later times as they are read.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct ClockStep {
    pub before_ns: Timestamp,
    pub after_ns: Timestamp,
    pub by_ns: i64,
    /// The sum of this step and all earlier ones.
    #[serde(skip)]
    total_ns: i64,
}

impl ClockStep {
    /// The time in which it happened. CUPTI's mapping of a device's times cannot be trusted there.
    pub(crate) fn span(&self) -> Span {
        Span::between(self.before_ns, self.after_ns).unwrap_or_default()
    }
}

/// A capture window or a device is described at most this far out of order. The limit keeps a hostile log from
/// making the lists quadratic.
const MAX_DISORDER: usize = 256;
/// The collector follows no more than this.
const MAX_COMMUNICATORS: usize = 1024;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WindowInfo {
    #[serde(flatten)]
    pub window: Window,
    pub operations: u64,
    pub counts: Counts,
}

/// Records by the `kind` that `cuwake dump` gives them.
type Counts = BTreeMap<&'static str, u64>;

fn indexes<S: Serializer>(windows: &[Window], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(windows.iter().map(|window| window.index))
}

fn count<S: Serializer>(trips: &[RoundTrip], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(trips.len() as u64)
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Info {
    pub fn count(&self, kind: &str) -> u64 {
        self.counts.get(kind).copied().unwrap_or(0)
    }

    pub fn rank(&self) -> Option<u32> {
        self.process.as_ref()?.rank
    }

    /// Whether it was converted from a trace, which does not say whether records were lost.
    pub fn is_imported(&self) -> bool {
        self.process.as_ref().is_some_and(|it| it.imported_from.is_some())
    }

    /// Whether it has the last operations that were launched. A trace ends without waiting for them.
    pub(crate) fn has_last_operations(&self) -> bool {
        self.condition.ended_cleanly && !self.is_imported()
    }

    /// Logs with the same id were timed by the same clock.
    pub fn clock_id(&self) -> Option<ClockId> {
        let process = self.process.as_ref()?;
        Some(ClockId::of(&process.host, process.boot_id.as_ref()?))
    }

    /// How far its times are ahead of another log's that has the same [clock](Self::clock_id). That is not 0 if
    /// the clock was set between their starts.
    pub fn ahead_of_ns(&self, other: &Self) -> i64 {
        let samples = self.clock_samples.first().zip(other.clock_samples.first());
        samples.and_then(|(own, other)| own.step_since(other)).unwrap_or(0)
    }

    /// By how much the wall clock had been set at this time, in all.
    pub(crate) fn clock_set_by_ns(&self, time: Timestamp) -> i64 {
        let passed =
            &self.clock_steps[..self.clock_steps.partition_point(|it| it.after_ns <= time)];
        passed.last().map_or(0, |step| step.total_ns)
    }

    /// From the opening of its first selected window to the close of its last.
    pub fn recorded(&self) -> Span {
        let from_ns = self.windows.first().and_then(|it| it.window.start_ns);
        let from_ns = from_ns.max(self.first_heartbeat_ns.filter(|_| self.condition.starts_late));
        let to_ns = self.windows.last().and_then(|it| it.window.end_ns).or(self.last_ns);
        let [from_ns, to_ns] =
            [from_ns.or(to_ns), to_ns.or(from_ns)].map(|it| it.map_or(0, u64::from));
        Span::new(from_ns.min(to_ns), from_ns.max(to_ns))
    }

    pub fn operations(&self) -> u64 {
        operations_in(&self.counts)
    }

    /// The last heartbeat of a log that breaks off. At a clean end every operation is in the log, and
    /// a heartbeat is out of date.
    pub fn heartbeat_at_break(&self) -> Option<&Heartbeat> {
        self.last_heartbeat.as_ref().filter(|_| !self.condition.ended_cleanly)
    }

    pub fn backlogs_at_break(&self) -> &[Backlog] {
        self.heartbeat_at_break().map_or(&[], |heartbeat| &heartbeat.backlogs)
    }

    /// Whether blocks are missing inside it.
    pub fn has_holes(&self) -> bool {
        self.condition.damaged_bytes + self.condition.missing_blocks > 0
    }

    /// Whether records are known to be missing inside it.
    pub fn lacks_records(&self) -> bool {
        self.has_holes() || !self.losses.is_empty() || self.condition.unknown_records > 0
    }

    pub(crate) fn was_clock_set(&self, during: Span) -> bool {
        self.clock_steps.iter().any(|step| step.span().overlaps(during))
    }

    /// When records may be missing. What was dropped can be up to a flush or two older than its loss.
    pub(crate) fn spans_with_losses(&self) -> Spans {
        const AGE_NS: u64 = 1_000_000_000;
        let dropped = self
            .losses
            .iter()
            .filter(|loss| loss.cause != LossCause::OtherProfiler)
            .map(span_of_loss);
        let dropped =
            dropped.map(|span| Span::new(span.start_ns.saturating_sub(AGE_NS), span.end_ns));
        // Nothing tells the time of a block that is damaged, or missing with no loss to show for it.
        let is_anywhere =
            self.condition.damaged_bytes > 0 || self.has_holes() && self.losses.is_empty();
        dropped.chain(is_anywhere.then_some(Span::ALWAYS)).collect()
    }

    /// Whether the files of some part of the run are gone.
    pub fn lacks_files(&self) -> bool {
        self.condition.starts_late || !self.removed.is_empty()
    }

    /// When the log has nothing, because another profiler was using CUPTI or its files were removed.
    pub(crate) fn spans_unrecorded(&self) -> Spans {
        self.losses
            .iter()
            .filter(|loss| loss.cause == LossCause::OtherProfiler)
            .map(span_of_loss)
            .chain(self.removed.iter().copied())
            .collect()
    }

    /// The parts of these spans that were recorded and lie within `time`.
    pub(crate) fn recorded_within(&self, spans: &Spans, time: Option<Span>) -> Spans {
        let recorded = spans.intersection(&self.spans_unrecorded().complement());
        recorded.pieces_within(time.unwrap_or(Span::ALWAYS)).collect()
    }

    /// When its first capture window opened, whether that is selected or not.
    pub fn start_ns(&self) -> Timestamp {
        let first = self
            .windows
            .first()
            .map(|info| &info.window)
            .into_iter()
            .chain(self.windows_left_out.first());
        first.min_by_key(|window| window.index)?.start_ns
    }

    pub(crate) fn spans_without_calls(&self) -> Spans {
        let windows = self
            .windows
            .iter()
            .map(|info| &info.window)
            .filter(|window| window.level == Level::Gpu);
        windows.map(|it| Span::open(it.start_ns, it.end_ns)).collect()
    }

    /// When the log may not show all that was launched.
    pub(crate) fn spans_incomplete(&self) -> Spans {
        let all = [self.spans_without_calls(), self.spans_with_losses(), self.spans_unrecorded()];
        all.iter().flat_map(Spans::iter).collect()
    }

    /// From this time to the end of the log.
    pub fn time_since(&self, time: Timestamp) -> Option<u64> {
        duration_ns(time, self.last_ns)
    }

    /// Whether the records of this window, or of none, are read.
    pub fn selects(&self, window: Option<u32>) -> bool {
        let Some(index) = window else { return self.selection.windows.is_empty() };
        let is_left_out =
            || self.windows_left_out.binary_search_by_key(&index, |window| window.index).is_ok();
        // Of a window whose description was lost, only the number is known.
        self.window(index).is_some()
            || !is_left_out() && self.selection.includes(&Window { index, ..Window::default() })
    }

    pub(crate) fn window(&self, index: u32) -> Option<&WindowInfo> {
        self.windows.get(self.place_of(index).ok()?)
    }

    pub(crate) fn level(&self, window: Option<u32>) -> Option<Level> {
        Some(self.window(window?)?.window.level)
    }

    /// The selected window that was open at this time.
    pub fn window_at(&self, time_ns: u64) -> Option<u32> {
        let opened = self
            .windows
            .partition_point(|it| it.window.start_ns.is_none_or(|start| start.get() <= time_ns));
        let Window { index, start_ns, end_ns, .. } = self.windows[..opened].last()?.window;
        Span::open(start_ns, end_ns).holds(time_ns).then_some(index)
    }

    fn place_of(&self, index: u32) -> Result<usize, usize> {
        self.windows.binary_search_by_key(&index, |info| info.window.index)
    }

    pub(crate) fn add(&mut self, batch: &Batch) {
        if batch.follows_removed_files {
            let start_ns = self.last_operation_ns.take().or(self.last_ns).map_or(0, u64::from);
            self.removed.push(Span::new(start_ns, start_ns));
        }
        batch.metadata.iter().for_each(|metadata| self.add_metadata(metadata));
        self.follow_operations(batch);

        let uncorrected = self.process.as_ref().filter(|it| !it.kernel_names_from_callbacks);
        let cupti_version = uncorrected.and_then(|process| process.cupti_version);
        if cupti_version.is_some_and(|version| STALE_NAMES.contains(&version)) {
            self.kernel_names_in_doubt_from_ns = self.unloads.add(batch);
        }

        let activities = batch.unindexed();
        self.records += activities.len() as u64;
        self.operations_read[0] = self.operations_read[1];
        let is_selected = self.selects(batch.window);
        if batch.provisional && is_selected {
            self.provisional_records += activities.len() as u64;
        }
        for entry in &batch.index {
            self.records += u64::from(entry.rows);
            self.operations_read[1] += entry.device().map_or(0, |_| u64::from(entry.rows));
            self.reach(entry.last_end_ns.try_into().ok());
            if is_selected {
                self.count_more(batch.window, entry.kind(), entry.rows as usize);
            }
        }
        for activity in activities {
            let [start_ns, end_ns] = activity.times();
            self.reach(end_ns);
            if let Activity::Call(call) = activity {
                Fault::keep_first(&mut self.fault, call);
            }
            let Some(operation) = activity.operation() else { continue };
            self.operations_read[1] += 1;
            if is_selected && !batch.provisional {
                self.untimed_operations += u64::from(duration_ns(start_ns, end_ns).is_none());
                self.estimated_operations += u64::from(operation.times_estimated);
            }
        }
        let runs = activities.chunk_by(|a, b| discriminant(a) == discriminant(b));
        for run in runs.filter(|run| is_selected || run[0].is_setup()) {
            let window = batch.window.filter(|_| !run[0].is_setup());
            match run[0] {
                Activity::Marker(_) => {
                    for (kind, edge) in [("range", Edge::START), ("mark", Edge::INSTANT)] {
                        let has_edge = |activity: &&Activity| matches!(activity, Activity::Marker(marker) if marker.edge == edge);
                        self.count_more(window, kind, run.iter().filter(has_edge).count());
                    }
                }
                Activity::MarkerData(_) => {}
                ref activity => {
                    let count = run.iter().map(|it| it.count() as usize).sum();
                    self.count_more(window, activity.kind(), count);
                }
            }
        }
    }

    fn follow_operations(&mut self, batch: &Batch) {
        let packed = batch.index.iter().filter(|it| it.device().is_some());
        let others = batch.unindexed().iter().filter_map(Activity::operation);
        let spans = others.filter_map(|it| Span::between(it.start_ns, it.end_ns));
        let all = spans
            .chain(packed.map(|it| Span::new(it.first_start_ns, it.last_end_ns)))
            .reduce(Span::hull);
        if let (Some(removed), None) = (self.removed.last_mut(), self.last_operation_ns) {
            let restated_ns =
                self.last_ns.filter(|_| batch.restates || removed.length_ns() == 0).map(u64::from);
            removed.end_ns =
                all.map(|it| it.start_ns).or(restated_ns).unwrap_or(0).max(removed.end_ns);
        }
        self.last_operation_ns =
            self.last_operation_ns.max(all.and_then(|it| it.end_ns.try_into().ok()));
    }

    fn reach(&mut self, time_ns: Timestamp) {
        self.last_ns = self.last_ns.max(time_ns);
    }

    fn count_more(&mut self, window: Option<u32>, kind: &'static str, count: usize) {
        if count == 0 {
            return;
        }
        *self.counts.entry(kind).or_default() += count as u64;
        if let Some(Ok(place)) = window.map(|index| self.place_of(index)) {
            let WindowInfo { counts, operations, .. } = &mut self.windows[place];
            *counts.entry(kind).or_default() += count as u64;
            *operations = operations_in(counts);
        }
    }

    fn add_metadata(&mut self, metadata: &Metadata) {
        match metadata.clone() {
            Metadata::Process(process) => {
                if self
                    .process
                    .as_ref()
                    .is_some_and(|other| (&other.host, other.pid) != (&process.host, process.pid))
                {
                    let message = "it joins the logs of several processes, whose records are now mixed up; read them as separate files";
                    self.add_metadata(&Metadata::Warning(Warning { message: message.into() }));
                }
                self.process = Some(*process)
            }
            Metadata::Device(device) => {
                self.records +=
                    u64::from(!replace_or_add(&mut self.devices, device, |device| device.device));
            }
            Metadata::Window(window) if !self.selection.includes(&window) => {
                replace_or_add(&mut self.windows_left_out, window, |window| window.index);
            }
            Metadata::Window(window) => match self.place_of(window.index) {
                Ok(place) => self.windows[place].window = window,
                Err(place) if self.windows.len() - place > MAX_DISORDER => {}
                Err(place) => self
                    .windows
                    .insert(place, WindowInfo { window, operations: 0, counts: Counts::new() }),
            },
            Metadata::DroppedStacks(dropped) => self.dropped_stacks = Some(dropped),
            Metadata::RoundTrip(trip) => self.round_trips.push(trip),
            Metadata::Communicator(new) => match self
                .communicators
                .iter_mut()
                .rev()
                .take(MAX_COMMUNICATORS)
                .find(|it| it.id == new.id)
            {
                Some(old) => *old = new,
                None => self.communicators.push(new),
            },
            Metadata::Clock(sample) => {
                self.reach(sample.time_ns);
                let mut total_ns = self.clock_steps.last().map_or(0, |step| step.total_ns);
                if let Some(last) = self.last_clock_sample.replace(sample.clone())
                    && let Some(by_ns) = sample.step_since(&last)
                {
                    let (before_ns, after_ns) = (last.time_ns, sample.time_ns);
                    total_ns = total_ns.wrapping_add(by_ns);
                    self.clock_steps.push(ClockStep { before_ns, after_ns, by_ns, total_ns });
                }
                let wall_ns = sample.wall_ns.wrapping_sub_signed(total_ns);
                self.clock_samples.push(ClockSample { wall_ns, ..sample });
            }
            Metadata::Heartbeat(heartbeat) => {
                self.reach(heartbeat.time_ns);
                self.first_heartbeat_ns = self.first_heartbeat_ns.or(heartbeat.time_ns);
                self.last_heartbeat = Some(heartbeat);
            }
            Metadata::Loss(loss) => {
                let is_its_start = |earlier: &&mut Loss| {
                    loss.cause == LossCause::OtherProfiler
                        && **earlier == Loss { end_ns: None, ..loss }
                };
                match self.losses.iter_mut().rev().take(MAX_DISORDER).find(is_its_start) {
                    Some(earlier) => *earlier = loss,
                    None => self.losses.push(loss),
                }
            }
            // Each segment restates them.
            Metadata::Warning(new)
                if !self.warnings.iter().rev().take(MAX_DISORDER).any(|it| *it == new) =>
            {
                self.warnings.push(new)
            }
            _ => {}
        }
    }
}

fn span_of_loss(loss: &Loss) -> Span {
    Span::open(loss.start_ns, loss.end_ns)
}

fn operations_in(counts: &Counts) -> u64 {
    ["kernel", "memcpy", "memset", "graph"].iter().filter_map(|kind| counts.get(kind)).sum()
}

/// Keeps `items` sorted by key, and returns whether an item was replaced.
fn replace_or_add<T, Key: Ord>(items: &mut Vec<T>, item: T, key: impl Fn(&T) -> Key) -> bool {
    let place = items.binary_search_by_key(&key(&item), &key);
    match place {
        Ok(index) => items[index] = item,
        Err(index) if items.len() - index <= MAX_DISORDER => items.insert(index, item),
        Err(_) => {}
    }
    place.is_ok()
}
