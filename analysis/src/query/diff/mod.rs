//! What changed from one run to another, and whether by more than noise.

mod code;
mod estimate;
mod whole;

pub use code::CodeChange;
pub use whole::IdleChange;

use super::report::{CopyRow, MemsetRow, Report, StepRow};
use crate::names;
use crate::read::{CallKind, Class, Info, steps::StepSource};
use crate::times::{Times, sum};
use estimate::Group;
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// One run cannot show how much runs differ, so each interval is widened by a share and by a time.
/// `docs/measurements.md` has the runs behind these.
const DEVICE_NOISE: (f64, f64) = (0.01, 50.0);
const HOST_NOISE: (f64, f64) = (0.05, 2_000.0);
const TRANSFER_NOISE: (f64, f64) = (0.25, 200.0);
/// Host code slows down at least as much as the launch calls do when its process gets a worse core.
const HOST_SPEED_POWER: f64 = 1.5;
/// Stands in for the ratio of the launch calls' times, either way, if there are none.
const UNKNOWN_HOST_RATIO: f64 = 1.5;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Those of the steps and of the whole run come first, and then the most time gained or lost.
    pub changes: Vec<Change>,
    /// How many kernels ran in A and in B, and their time in all.
    pub kernels: [u64; 2],
    pub kernels_ns: [u64; 2],
    pub idle_causes: Vec<IdleChange>,
    /// Whether the steps of the two runs are compared.
    pub has_steps: bool,
    /// Whether the runs share a kernel, a copy, a range or a marked step.
    #[serde(skip)]
    pub have_something_in_common: bool,
    pub lines: Vec<CodeChange>,
    pub operators: Vec<CodeChange>,
    /// Only in B.
    pub appeared: Vec<Presence>,
    /// Only in A.
    pub vanished: Vec<Presence>,
    /// Of the driver, the GPUs, the settings and the like.
    pub differences: Vec<Difference>,
    /// The median time of the commonest launch call in B over that in A: a gauge of the hosts' speeds.
    pub launch_call_ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Topic {
    Kernel,
    /// Copies and memsets.
    Memory,
    Range,
    Step,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Measure {
    /// A kernel's duration. For a range or step, the sum over its kernels, except those that communicate.
    Device,
    /// That of copies, memsets and kernels that communicate. They depend on the bus, this host and others.
    Transfer,
    Host,
    /// From the end of one step to the end of the next, on the host or the device.
    Wall,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    pub topic: Topic,
    pub name: String,
    pub measure: Measure,
    pub a_count: u64,
    pub b_count: u64,
    /// The mean of one, without the most extreme batches.
    pub a_ns: u64,
    pub b_ns: u64,
    /// As a fraction: 0.1 is 10% slower.
    pub change: f64,
    /// Its 99% confidence interval, widened by the noise between runs. Absent if a side has one duration.
    pub interval: Option<[f64; 2]>,
}

impl Change {
    /// Whether its whole interval lies above this fraction.
    pub fn is_slower_by(&self, fraction: f64) -> bool {
        self.interval.is_some_and(|[low, _]| low > fraction)
    }

    pub fn is_faster(&self) -> bool {
        self.interval.is_some_and(|[_, high]| high < 0.0)
    }
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Presence {
    pub topic: Topic,
    pub name: String,
    pub count: u64,
    /// On the host for a range or step, and otherwise on the device.
    pub total_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    pub what: String,
    pub a: BTreeSet<String>,
    pub b: BTreeSet<String>,
}

#[derive(Default)]
struct Series {
    /// Including those that are untimed.
    count: u64,
    total_ns: u64,
    groups: Vec<Group>,
}

type AllSeries = IndexMap<(Topic, String, Measure), Series>;

impl Diff {
    pub fn of(a: &Report, b: &Report) -> Self {
        let launch_call_ratio = launch_call_ratio(a, b);
        let has_steps = whole::have_like_steps([a, b]);
        let (series_a, series_b) = (series_of(a, has_steps), series_of(b, has_steps));
        let changes = series_a
            .iter()
            .filter_map(|(key, a)| change(key, [a, series_b.get(key)?], launch_call_ratio));
        let mut changes: Vec<_> = changes.collect();
        let is_marked =
            [a, b].iter().any(|it| it.steps.iter().any(|it| it.source != StepSource::Detected));
        let have_something_in_common =
            changes.iter().any(|it| it.topic != Topic::Step || is_marked);
        changes.extend(whole::total([a, b], has_steps));
        changes.sort_by_key(|it| {
            let place =
                [it.measure != Measure::Wall, it.topic != Topic::Step, it.topic != Topic::Run];
            (place, std::cmp::Reverse(it.a_ns.abs_diff(it.b_ns).saturating_mul(it.b_count)))
        });
        let (mut facts_a, mut facts_b) = (facts_of(&a.logs), facts_of(&b.logs));
        let all: BTreeSet<_> = facts_a.keys().chain(facts_b.keys()).cloned().collect();
        let differences = all.into_iter().filter_map(|what| {
            let [a, b] =
                [&mut facts_a, &mut facts_b].map(|facts| facts.remove(&what).unwrap_or_default());
            (a != b).then_some(Difference { what, a, b })
        });
        // A trace has only the line where each function begins.
        let is_trace = |report: &Report| report.logs.iter().any(Info::is_imported);
        let total = |figure: fn(&Times) -> u64| {
            [a, b].map(|report| sum(report.kernels.iter().map(|row| figure(&row.times.device))))
        };
        Self {
            changes,
            kernels: total(|times| times.count),
            kernels_ns: total(|times| times.total_ns),
            idle_causes: whole::idle([a, b], has_steps),
            has_steps,
            have_something_in_common,
            lines: if is_trace(a) == is_trace(b) { code::lines([a, b]) } else { Vec::new() },
            operators: code::operators([a, b]),
            appeared: only_in(&series_b, &series_a),
            vanished: only_in(&series_a, &series_b),
            differences: differences.collect(),
            launch_call_ratio,
        }
    }
}

/// Kernels go by their readable names, as a mangled one can hold a hash of the build.
fn series_of(report: &Report, has_steps: bool) -> AllSeries {
    let mut all = AllSeries::new();
    let mut add = |topic, name: &str, measure, count, times: &Times| {
        let series = all.entry((topic, name.into(), measure)).or_default();
        series.count += count;
        series.total_ns = series.total_ns.saturating_add(times.total_ns);
        series.groups.extend(times.groups());
    };
    // Overloads share a readable name, and must follow each other in the same order in both runs.
    let mut kernels = Vec::from_iter(&report.kernels);
    kernels.sort_by_key(|row| row.name.as_ref().map(|name| name.as_bytes()));
    for row in kernels {
        let measure =
            if row.class == Class::Communication { Measure::Transfer } else { Measure::Device };
        let (name, times) =
            (row.readable_name.as_deref().unwrap_or(names::UNNAMED), &row.times.device);
        add(Topic::Kernel, name, measure, times.count, times);
    }
    for MemsetRow { memory, times, .. } in &report.memsets {
        let name = format!("memset ({memory})");
        add(Topic::Memory, &name, Measure::Transfer, times.device.count, &times.device);
    }
    for row in &report.ranges {
        for (measure, times) in [
            (Measure::Host, &row.host),
            (Measure::Device, &row.compute),
            (Measure::Transfer, &row.transfers),
        ] {
            add(Topic::Range, &row.readable_name(), measure, row.host.count, times);
        }
    }
    let steps = Vec::from_iter(report.steps.iter().filter(|row| row.is_steady()));
    let timed = || steps.iter().filter(|row| row.busy_ns.is_some());
    for (measure, times) in [
        (Measure::Wall, steps.iter().map(|row| row.wall_ns).collect()),
        (Measure::Host, steps.iter().map(|row| row.host_ns).collect()),
        (Measure::Device, timed().map(|row| row.compute_ns).collect()),
        (Measure::Transfer, timed().map(|row| row.transfers_ns).collect()),
    ] {
        // The host's part of a detected step shows only how far ahead of the device it ran.
        let is_shown = |it: &&StepRow| {
            it.source != StepSource::Detected || has_steps && measure != Measure::Host
        };
        if steps.first().is_some_and(is_shown) {
            add(Topic::Step, "step", measure, steps.len() as u64, &times);
        }
    }
    for CopyRow { direction, source, destination, times, .. } in &report.copies {
        let name = format!("{} ({source} to {destination})", names::of_copy(*direction));
        add(Topic::Memory, &name, Measure::Transfer, times.device.count, &times.device);
    }
    all
}

fn change(
    (topic, name, measure): &(Topic, String, Measure),
    [a, b]: [&Series; 2],
    host_ratio: Option<f64>,
) -> Option<Change> {
    let has_time = |series: &Series| series.total_ns > 0;
    let estimate =
        estimate::compare(&a.groups, &b.groups).filter(|_| has_time(a) && has_time(b))?;
    let ratio = estimate.b_ns / estimate.a_ns;
    let for_hosts =
        host_ratio.map_or([UNKNOWN_HOST_RATIO; 2], |it| [it.max(1.0), it.recip().max(1.0)]);
    let ((share, time_ns), [slower, faster]) = match measure {
        Measure::Device => (DEVICE_NOISE, [1.0; 2]),
        Measure::Transfer => (TRANSFER_NOISE, for_hosts),
        Measure::Host | Measure::Wall => (HOST_NOISE, for_hosts),
    };
    let interval = estimate.margin.map(|margin| {
        let factor = margin.exp() * (1.0 + share + time_ns / estimate.a_ns);
        let low = ratio / factor / slower.powf(HOST_SPEED_POWER);
        let high = (ratio * factor * faster.powf(HOST_SPEED_POWER)).min(f64::MAX);
        // A slow period that was trimmed is not a certain regression, but it must not read as no change.
        [low - 1.0, high.max(estimate.plain_ratio) - 1.0]
    });
    Some(Change {
        topic: *topic,
        name: name.clone(),
        measure: *measure,
        a_count: a.count,
        b_count: b.count,
        a_ns: estimate.a_ns.round() as u64,
        b_ns: estimate.b_ns.round() as u64,
        change: ratio - 1.0,
        interval,
    })
}

fn only_in(these: &AllSeries, those: &AllSeries) -> Vec<Presence> {
    let is_main = |(topic, _, measure): &(Topic, String, Measure)| {
        matches!(topic, Topic::Kernel | Topic::Memory) || *measure == Measure::Host
    };
    let only = these.iter().filter(|(key, _)| is_main(key) && !those.contains_key(*key));
    let mut only: Vec<_> = only
        .map(|((topic, name, _), series)| Presence {
            topic: *topic,
            name: name.clone(),
            count: series.count,
            total_ns: series.total_ns,
        })
        .collect();
    only.sort_by_key(|it| std::cmp::Reverse(it.total_ns));
    only
}

fn launch_call_ratio(a: &Report, b: &Report) -> Option<f64> {
    let launches = a.calls.iter().filter(|row| CallKind::of(row.name.as_ref()).is_launch());
    let in_both = launches.filter_map(|in_a| {
        Some((in_a, b.calls.iter().find(|in_b| in_b.readable_name == in_a.readable_name)?))
    });
    let (in_a, in_b) = in_both.max_by_key(|(in_a, in_b)| in_a.times.count.min(in_b.times.count))?;
    Some(in_b.times.median_ns?.max(1) as f64 / in_a.times.median_ns?.max(1) as f64)
}

fn facts_of(logs: &[Info]) -> BTreeMap<String, BTreeSet<String>> {
    let mut facts = BTreeMap::<_, BTreeSet<_>>::new();
    let mut add =
        |what: &str, value: Option<String>| facts.entry(what.into()).or_default().extend(value);
    add("processes", Some(logs.len().to_string()));
    for info in logs {
        info.devices.iter().for_each(|device| add("GPU", Some(device.name.clone())));
        info.windows.iter().for_each(|info| add("level", Some(info.window.level.to_string())));
        let Some(process) = &info.process else { continue };
        add("profiler", Some(process.imported_from.as_deref().unwrap_or("cuwake").into()));
        add("host", Some(process.host.clone()));
        add("command", Some(process.command.join(" ")).filter(|it| !it.is_empty()));
        add("driver", process.driver_version.clone());
        add("driver's CUDA", process.driver_cuda_version.map(|it| it.to_string()));
        add("CUDA runtime", process.runtime_version.clone());
        add("CUPTI", process.cupti_version.map(|it| it.to_string()));
        add("cuwake", Some(process.cuwake_version.clone()));
        // Each run has its own folder, and the others are told above.
        let settings = process
            .settings
            .iter()
            .filter(|(flag, _)| !["output", "level", "host", "cupti"].contains(&flag.as_str()));
        settings.for_each(|(flag, value)| add(&format!("--{flag}"), Some(value.clone())));
    }
    facts
}
