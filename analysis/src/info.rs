//! What a log is of, what it holds and what it lacks.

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
    pub windows: Vec<Window>,
    pub last_clock_sample: Option<ClockSample>,
    /// As CUPTI counts them: a device is one, and a range is two or three.
    pub records: u64,
    /// By the `kind` that `cuwake dump` gives them.
    pub counts: BTreeMap<&'static str, u64>,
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

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Info {
    pub fn count(&self, kind: &str) -> u64 {
        self.counts.get(kind).copied().unwrap_or(0)
    }

    pub fn operations(&self) -> u64 {
        self.count("kernel") + self.count("memcpy") + self.count("memset")
    }

    pub(crate) fn add(&mut self, batch: &Batch) {
        batch.notes.iter().for_each(|note| self.add_note(note));

        let cupti_version = self.process.as_ref().and_then(|process| process.cupti_version);
        if cupti_version.is_some_and(|version| STALE_NAMES.contains(&version)) {
            self.kernel_names_in_doubt_from_ns = self.unloads.add(batch);
        }

        self.records += batch.activities.len() as u64;
        if batch.provisional {
            self.provisional_records += batch.activities.len() as u64;
        }
        for activity in &batch.activities {
            let [start_ns, end_ns] = activity.times();
            self.last_ns = self.last_ns.max(end_ns);
            if (start_ns.is_none() || end_ns.is_none()) && activity.operation().is_some() {
                self.untimed_operations += 1;
            }
        }
        for run in batch.activities.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
            match run[0] {
                Activity::Marker(_) => {
                    for (kind, edge) in [("range", Edge::START), ("mark", Edge::INSTANT)] {
                        let has_edge = |activity: &&Activity| matches!(activity, Activity::Marker(marker) if marker.edge == edge);
                        self.count_more(kind, run.iter().filter(has_edge).count());
                    }
                }
                Activity::MarkerData(_) => {}
                ref activity => self.count_more(activity.kind(), run.len()),
            }
        }
    }

    fn count_more(&mut self, kind: &'static str, count: usize) {
        if count > 0 {
            *self.counts.entry(kind).or_default() += count as u64;
        }
    }

    fn add_note(&mut self, note: &Note) {
        match note.clone() {
            Note::Process(process) => self.process = Some(*process),
            Note::Device(device) => {
                self.records +=
                    u64::from(!replace_or_add(&mut self.devices, device, |device| device.device));
            }
            Note::Window(window) => {
                _ = replace_or_add(&mut self.windows, window, |window| window.index)
            }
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

/// Keeps `items` sorted by key, and returns whether an item was replaced.
fn replace_or_add<T, Key: Ord>(items: &mut Vec<T>, item: T, key: impl Fn(&T) -> Key) -> bool {
    let place = items.binary_search_by_key(&key(&item), &key);
    match place {
        Ok(index) => items[index] = item,
        Err(index) => items.insert(index, item),
    }
    place.is_ok()
}
