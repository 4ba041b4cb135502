//! What a log is of, what it holds and what it lacks.

use crate::Selection;
use crate::unloads::{STALE_NAMES, Unloads};
use cuwake_format::*;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Info {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub bytes: u64,
    /// Absent only if the log lost its start and has no later segment.
    pub process: Option<Process>,
    pub devices: Vec<Device>,
    /// Those that were selected.
    pub windows: Vec<WindowInfo>,
    #[serde(serialize_with = "indexes")]
    pub windows_left_out: Vec<Window>,
    #[serde(skip)]
    pub(crate) selection: Selection,
    pub last_clock_sample: Option<ClockSample>,
    /// In the whole log, as CUPTI counts them: a device is one, and a range is two or three.
    pub records: u64,
    /// In the selected windows.
    pub counts: Counts,
    pub untimed_operations: u64,
    /// Records that CUPTI had not released when the log ended.
    pub provisional_records: u64,
    /// The latest time that the log tells of.
    pub last_ns: Timestamp,
    /// From this time on, CUPTI may have given a kernel the name of one that was unloaded.
    pub kernel_names_in_doubt_from_ns: Timestamp,
    #[serde(skip)]
    pub(crate) unloads: Unloads,
    pub losses: Vec<Loss>,
    pub troubles: Vec<Trouble>,
    #[serde(flatten)]
    pub condition: Condition,
}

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

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Info {
    pub fn count(&self, kind: &str) -> u64 {
        self.counts.get(kind).copied().unwrap_or(0)
    }

    pub fn operations(&self) -> u64 {
        operations_in(&self.counts)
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

    fn place_of(&self, index: u32) -> Result<usize, usize> {
        self.windows.binary_search_by_key(&index, |info| info.window.index)
    }

    pub(crate) fn add(&mut self, batch: &Batch) {
        batch.notes.iter().for_each(|note| self.add_note(note));

        let cupti_version = self.process.as_ref().and_then(|process| process.cupti_version);
        if cupti_version.is_some_and(|version| STALE_NAMES.contains(&version)) {
            self.kernel_names_in_doubt_from_ns = self.unloads.add(batch);
        }

        self.records += batch.activities.len() as u64;
        let is_selected = self.selects(batch.window);
        if batch.provisional && is_selected {
            self.provisional_records += batch.activities.len() as u64;
        }
        for activity in &batch.activities {
            let [start_ns, end_ns] = activity.times();
            self.last_ns = self.last_ns.max(end_ns);
            if is_selected
                && (start_ns.is_none() || end_ns.is_none())
                && activity.operation().is_some()
            {
                self.untimed_operations += 1;
            }
        }
        let runs = batch.activities.chunk_by(|a, b| discriminant(a) == discriminant(b));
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
                ref activity => self.count_more(window, activity.kind(), run.len()),
            }
        }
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

    fn add_note(&mut self, note: &Note) {
        match note.clone() {
            Note::Process(process) => self.process = Some(*process),
            Note::Device(device) => {
                self.records +=
                    u64::from(!replace_or_add(&mut self.devices, device, |device| device.device));
            }
            Note::Window(window) if !self.selection.includes(&window) => {
                replace_or_add(&mut self.windows_left_out, window, |window| window.index);
            }
            Note::Window(window) => match self.place_of(window.index) {
                Ok(place) => self.windows[place].window = window,
                Err(place) => self
                    .windows
                    .insert(place, WindowInfo { window, operations: 0, counts: Counts::new() }),
            },
            Note::Clock(sample) => {
                self.last_ns = self.last_ns.max(sample.time_ns);
                self.last_clock_sample = Some(sample);
            }
            Note::Loss(loss) => self.losses.push(loss),
            Note::Trouble(trouble) => self.troubles.push(trouble),
            _ => {}
        }
    }
}

fn operations_in(counts: &Counts) -> u64 {
    ["kernel", "memcpy", "memset"].iter().filter_map(|kind| counts.get(kind)).sum()
}

/// Keeps `items` sorted by key, and returns whether an item was replaced.
fn replace_or_add<T, Key: Ord>(items: &mut Vec<T>, item: T, key: impl Fn(&T) -> Key) -> bool {
    let place = items.binary_search_by_key(&key(&item), &key);
    match place {
        Ok(index) => items[index] = item,
        Err(index) => items.insert(index, item),
    }
    place.is_ok()
}
