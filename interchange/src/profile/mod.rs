//! A report's time by stack, in the formats of pprof and of flame graphs.

mod pprof;

use cuwake_analysis::{IdleCause, Location, Report, names};
use inferno::flamegraph::{self, Options, color};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// The time that a profile shares out among the stacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// The durations of the operations, each below the stack that launched it.
    Gpu,
    /// The time for which a device was idle, below the stack that the host was at.
    Idle,
}

pub struct StackProfile {
    weight: Weight,
    /// The nanoseconds of each stack, which has its outermost frame first.
    stacks: BTreeMap<Vec<Location>, u64>,
}

/// A frame that is no code.
fn label(text: String) -> Location {
    let mut location = Location::default();
    location.function = Some(text);
    location
}

impl StackProfile {
    /// The time that has no stack goes below `[no stack]`, so that the total is that of the report.
    pub fn of(report: &Report, weight: Weight) -> Self {
        let mut stacks = BTreeMap::<_, u64>::new();
        let mut left_ns = match weight {
            Weight::Gpu => {
                let kernels = report.kernels.iter().map(|row| &row.times);
                let copies = report.copies.iter().map(|row| &row.times);
                let all = kernels.chain(copies).chain(report.memsets.iter().map(|row| &row.times));
                all.map(|it| it.device.total_ns).fold(0, u64::saturating_add)
            }
            Weight::Idle => report.devices.iter().map(|it| it.idle_ns).fold(0, u64::saturating_add),
        };
        let mut add = |stack: Vec<Location>, time_ns: u64| {
            let sum_ns = stacks.entry(stack).or_default();
            (*sum_ns, left_ns) = (sum_ns.saturating_add(time_ns), left_ns.saturating_sub(time_ns));
        };
        for row in report.work_by_stack.iter().filter(|_| weight == Weight::Gpu) {
            let operation = label(format!("[GPU] {}", names::shortened(&row.readable_name)));
            add([row.site.summary(), vec![operation]].concat(), row.device_ns);
        }
        for row in report.idle_by_stack.iter().filter(|_| weight == Weight::Idle) {
            let start_up = row.in_start_up.then(|| label("[start-up]".into()));
            let why = row.state.map_or_else(|| cause_name(row.cause), |state| state.to_string());
            let frames = start_up.into_iter().chain(row.site.summary());
            add(
                frames.chain([label(format!("[{}]", why.replace('_', " ")))]).collect(),
                row.idle_ns,
            );
        }
        stacks.insert(vec![label("[no stack]".into())], left_ns);
        stacks.retain(|_, time_ns| *time_ns > 0);
        Self { weight, stacks }
    }

    pub fn total_ns(&self) -> u64 {
        self.stacks.values().copied().fold(0, u64::saturating_add)
    }

    /// Writes one line for each stack: its frames with semicolons between them, a space, and its nanoseconds.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        self.folded().iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    /// Writes an SVG file. The profile must not be empty.
    pub fn write_flame_graph(&self, out: impl Write) -> io::Result<()> {
        let mut options = Options::default();
        let (title, colors) = match self.weight {
            Weight::Gpu => ("GPU time", color::BasicPalette::Hot),
            Weight::Idle => ("Time for which the GPU was idle", color::BasicPalette::Blue),
        };
        (options.title, options.colors) = (title.into(), color::Palette::Basic(colors));
        (options.count_name, options.hash) = ("ns".into(), true);
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        flamegraph::from_lines(&mut options, self.folded().iter().map(String::as_str), out)
    }

    /// Writes pprof's protobuf, which is usually gzipped afterwards.
    pub fn write_pprof(&self, mut out: impl Write) -> io::Result<()> {
        let name = if self.weight == Weight::Gpu { "gpu" } else { "idle" };
        out.write_all(&pprof::encode(name, &self.stacks))
    }

    fn folded(&self) -> Vec<String> {
        let mut lines = BTreeMap::<_, u64>::new();
        for (stack, &time_ns) in &self.stacks {
            let sum_ns =
                lines.entry(Vec::from_iter(stack.iter().map(folded_name)).join(";")).or_default();
            *sum_ns = sum_ns.saturating_add(time_ns);
        }
        lines.into_iter().map(|(stack, time_ns)| format!("{stack} {time_ns}")).collect()
    }
}

fn cause_name(cause: IdleCause) -> String {
    serde_json::to_value(cause).ok().and_then(|it| Some(it.as_str()?.into())).unwrap_or_default()
}

/// As `step (train.py:12)`. The format has no escapes, so the characters that mean something in it are replaced.
fn folded_name(frame: &Location) -> String {
    let mut place = frame.shortened();
    let function = place.function.take().unwrap_or_else(|| names::UNNAMED.into());
    let name = if place.file.is_some() { format!("{function} ({place})") } else { function };
    let name = if frame.inferred { name + " [backward]" } else { name };
    let name = name.replace(';', ",").replace(char::is_control, " ");
    // A number at the end would be taken for a count, and a `#` at the start for a comment.
    let ends_in_number = name.rsplit(' ').next().is_some_and(|word| word.parse::<f64>().is_ok());
    if ends_in_number || name.trim_start().starts_with('#') { format!("[{name}]") } else { name }
}
