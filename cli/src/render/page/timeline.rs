//! The page's data over time: slices, counters, and the time by stack.

use super::code::{Code, ends, relative};
use crate::render::code;
use crate::render::report::idle_while;
use crate::render::style::Style;
use crate::render::text::{self, escaped};
use cuwake_analysis::{Label, LaunchConfig, Leaf, Place, Report, Slice, Span};
use cuwake_format::{StreamAction, Telemetry};
use serde_json::{Value, json};

type Figure = (&'static str, &'static str, fn(&Telemetry) -> Option<u32>);

const FIGURES: [Figure; 8] = [
    ("memory used", "MiB", |it| it.memory_used_mib),
    ("utilisation", "%", |it| it.utilization_percent),
    ("SM activity", "%", |it| it.sm_percent),
    ("tensor activity", "%", |it| it.tensor_percent),
    ("DRAM activity", "%", |it| it.dram_percent),
    ("SM clock", "MHz", |it| it.sm_clock_mhz),
    ("power", "W", |it| it.power_w),
    ("temperature", "C", |it| it.temperature_c),
];

pub fn tracks(report: &Report, style: &Style, period: Option<Span>, code: &mut Code) -> Value {
    let timeline = &report.timeline;
    let tracks = timeline.tracks.iter().map(|track| {
        let (kind, label, thread) = match track.place {
            Place::Ranges(thread) => ("range", format!("thread {thread} ranges"), Some(thread)),
            Place::Calls(thread) => ("call", format!("thread {thread} calls"), Some(thread)),
            Place::Stream(device, stream) => {
                ("operation", format!("GPU {device} stream {stream}"), None)
            }
        };
        let rows =
            Vec::from_iter(track.rows.iter().map(|row| numbers(row, thread.is_none(), style)));
        let device = if let Place::Stream(device, _) = track.place { Some(device) } else { None };
        let label = escaped(style.in_log(track.log, label));
        json!({"log": track.log, "label": label, "kind": kind, "thread": thread, "device": device, "rows": rows})
    });
    json!({
        "tracks": Vec::from_iter(tracks),
        "labels": Vec::from_iter(timeline.labels.iter().map(|it| label(it, code))),
        "period": period.map(|it| ends(it, style)),
        "steady": steady_span(report).map(|it| ends(it, style)),
        "hasMerged": timeline.resolution_ns > 0,
        "reduced": reduced(report),
        "notes": notes(report),
    })
}

/// Each number is a small difference, which keeps the page small.
fn numbers(row: &[Slice], has_operations: bool, style: &Style) -> Vec<i64> {
    let (mut numbers, mut last_ns, mut last_id) = (Vec::new(), 0, 0);
    for &Slice { span, label, count, busy_ns, id, call, .. } in row {
        let [start_ns, end_ns] = ends(span, style);
        let idle_ns = (span.length_ns() - busy_ns).cast_signed();
        numbers.extend([
            start_ns - last_ns,
            end_ns - start_ns,
            label.into(),
            count.into(),
            idle_ns,
        ]);
        if has_operations {
            let call = call.map(|it| ends(it, style));
            numbers.push(id.wrapping_sub(last_id).cast_signed());
            numbers.extend(
                call.map_or([0, -1], |[from_ns, to_ns]| [start_ns - from_ns, to_ns - from_ns]),
            );
        }
        (last_ns, last_id) = (end_ns, id);
    }
    numbers
}

fn label(label: &Label, code: &mut Code) -> Value {
    let mut facts = Vec::new();
    if let Some(LaunchConfig { grid, block, cluster, registers_per_thread, shared_bytes, .. }) =
        label.config
    {
        let sizes = |[x, y, z]: [u32; 3]| format!("{x} x {y} x {z}");
        facts.extend([("Grid", sizes(grid)), ("Block", sizes(block))]);
        facts.extend(cluster.map(|it| ("Cluster", sizes(it))));
        facts.push(("Registers", format!("{registers_per_thread} per thread")));
        facts.push(("Shared memory", text::bytes(shared_bytes.into())));
    }
    facts.extend((label.bytes > 0).then(|| ("Bytes", text::number(label.bytes))));
    facts.extend(
        label
            .times_estimated
            .then(|| ("Start", "an estimate, as a long kernel held up CUPTI".into())),
    );
    let blocker = label.blocked_by.map(|action| match action {
        StreamAction::HOST_FUNCTION => "a host function",
        StreamAction::PREFETCH => "a prefetch",
        StreamAction::DECOMPRESS => "a decompression",
        _ => "a wait for a value in memory or a semaphore",
    });
    let facts =
        facts.iter().map(|(name, value)| [code.name(name), code.name(value)]).collect::<Vec<_>>();
    let mut value = json!({
        "name": code.name(&label.name),
        "group": label.group.as_ref().map(|it| code.name(it)),
        "stack": code.stack(&label.site),
        "color": label.class,
        "waits": label.waits.then_some(true),
        "facts": Some(facts).filter(|it| !it.is_empty()),
        "call": label.call.as_ref().map(|(name, thread)| json!([code.name(name), thread])),
        "blocker": blocker,
    });
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    value
}

/// From the end of start-up to the last step, or without steps to the last operation. That leaves out the exit.
fn steady_span(report: &Report) -> Option<Span> {
    let steps = report.steps.iter().filter(|it| it.is_steady());
    let of_steps =
        steps.map(|it| it.device_span.map_or(it.span, |on_device| on_device.hull(it.span)));
    of_steps.reduce(Span::hull).or_else(|| {
        let streams =
            report.timeline.tracks.iter().filter(|it| matches!(it.place, Place::Stream(..)));
        let rows = streams
            .flat_map(|it| &it.rows)
            .filter_map(|row| Some(row.first()?.span.hull(row.last()?.span)));
        let all = rows.reduce(Span::hull)?;
        let starts_ns =
            report.devices.iter().filter_map(|it| Some(it.after_start_up.as_ref()?.start_ns));
        Some(Span::new(starts_ns.min().unwrap_or(all.start_ns), all.end_ns))
    })
}

/// What was done to keep the page small.
fn reduced(report: &Report) -> Option<String> {
    Some(match (report.timeline.resolution_ns, report.profile_resolution_ns) {
        (0, 0) if !report.timeline.is_thinned => return None,
        (0, 0) => "the counters have only some of their points".into(),
        (slices_ns, 0) => {
            format!("neighbouring slices are merged into slices of up to {}", text::time(slices_ns))
        }
        (0, flame_ns) => format!(
            "the flame graph estimates the {} at each end of a period",
            text::time(flame_ns)
        ),
        (slices_ns, flame_ns) => format!(
            "neighbouring slices are merged into slices of up to {}, and the flame graph estimates the {} at each end of a period",
            text::time(slices_ns),
            text::time(flame_ns)
        ),
    })
}

fn notes(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    if let count @ 1.. = report.timeline.tracks_left_out {
        notes.push(format!(
            "{count} tracks are left out. Use --rank and --stream to select others."
        ));
    }
    let mut clocks =
        report.logs.iter().filter_map(|log| log.process.as_ref()).map(|it| (&it.host, &it.boot_id));
    if clocks.next().is_some_and(|first| clocks.any(|other| other != first)) {
        notes.push(
            "These processes ran on different hosts, whose clocks are not aligned here.".into(),
        );
    }
    notes
}

pub fn counters(report: &Report, style: &Style) -> Vec<Value> {
    // The logs that have no tracks get no counters either.
    let last_log = report.timeline.tracks.last().map_or(0, |it| it.log);
    let counter = |log: usize, label: String, unit: &str, points: Vec<(u64, u64)>| {
        let points = Vec::from_iter(
            points.iter().map(|&(time_ns, value)| (relative(time_ns, style), value)),
        );
        (!points.is_empty() && log <= last_log)
            .then(|| json!({"log": log, "label": escaped(style.in_log(log, label)), "unit": unit, "points": points}))
    };
    let memory = report.timeline.memory.iter();
    let memory = memory
        .map(|it| counter(it.log, format!("GPU {} allocated", it.device), "B", it.points.clone()));
    let telemetry = FIGURES.iter().flat_map(|&(name, unit, figure)| {
        report.timeline.telemetry.iter().map(move |(log, samples)| {
            let points =
                samples.iter().filter_map(|it| Some((it.time_ns?.get(), figure(it)?.into())));
            counter(*log, format!("GPU {} {name}", samples.first()?.device), unit, points.collect())
        })
    });
    memory.chain(telemetry).flatten().collect()
}

pub fn profile(report: &Report, style: &Style, code: &mut Code) -> Vec<Value> {
    let rows = report.profile.iter().map(|row| {
        let stacks = row.stacks.iter().map(|(site, leaf, share)| {
            let leaf = match leaf {
                Leaf::Operation(name) => code.name(name),
                Leaf::Idle(cause, state) => {
                    code.name(state.and_then(code::state).unwrap_or(idle_while(*cause)))
                }
            };
            json!([code.stack(site), leaf, share])
        });
        let mut last_ns = 0;
        let pieces = row.pieces.iter().flat_map(|&(span, time_ns)| {
            let [start_ns, end_ns] = ends(span, style);
            let since_ns = start_ns - std::mem::replace(&mut last_ns, start_ns);
            [since_ns, end_ns - start_ns, (end_ns - start_ns).saturating_sub_unsigned(time_ns)]
        });
        json!([row.log, row.idle_device, Vec::from_iter(stacks), Vec::from_iter(pieces)])
    });
    rows.collect()
}
