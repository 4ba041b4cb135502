//! The tables that describe a process. They are small, and are written once all records have been read.

use super::{FromMetadata, Target};
use cuwake_analysis::Span;
use cuwake_format::{Object, Timestamp, duration_ns};
use serde::Serialize;

pub(super) const TABLES: &[(&str, FromMetadata)] = &[
    ("processes", processes),
    ("windows", windows),
    ("steps", steps),
    ("losses", losses),
    ("clocks", clocks),
    ("devices", devices),
    ("streams", streams),
    ("threads", threads),
];

fn as_json(value: &impl Serialize) -> Option<String> {
    serde_json::to_string(value).ok()
}

/// Returns the name that an enum's variant has in JSON.
fn variant_name(value: &impl Serialize) -> Option<String> {
    Some(serde_json::to_value(value).ok()?.as_str()?.into())
}

fn processes(target: Target, _: Option<Span>) {
    let source = target.source;
    let (info, rows) = (&target.source.summary.info, [&target.source.summary.process]);
    let mut table = target.add(&rows, |_| (None, None));
    table.text("path", |_| Some(info.path.to_string_lossy()));
    table.text("command", |it| as_json(&it.command));
    table.integer("world_size", |it| it.world_size);
    table.text("run_id", |it| it.run_id.as_ref());
    table.text("boot_id", |it| it.boot_id.as_ref());
    table.integer("start_ns", |_| info.start_ns());
    table.integer("last_ns", |_| info.last_ns);
    table.text("cuwake_version", |it| Some(&it.cuwake_version));
    table.integer("cupti_version", |it| it.cupti_version);
    table.text("driver_version", |it| it.driver_version.as_ref());
    table.integer("driver_cuda_version", |it| it.driver_cuda_version);
    table.text("runtime_version", |it| it.runtime_version.as_ref());
    table.text("settings", |it| as_json(&it.settings));
    table.flag("ended_cleanly", |_| info.condition.ended_cleanly);
    table.flag("lacks_records", |_| info.lacks_records() || info.lacks_files());
    table.flag("filtered", |_| source.filter.narrows() || !info.selection.windows.is_empty());
    table.text("fault", |_| info.fault.as_ref().map(|fault| &fault.error));
    table.text("warnings", |_| Some(source.warnings.join("\n")).filter(|all| !all.is_empty()));
}

fn windows(target: Target, _: Option<Span>) {
    let summary = target.source.summary;
    let rows = Vec::from_iter(summary.info.windows.iter().map(|it| &it.window));
    let step_at = |time: Timestamp| Some(summary.step_at(time?.get(), None)?.number);
    let mut table = target.add(&rows, |it| (Some(it.index), step_at(it.start_ns)));
    table.integer("start_ns", |it| it.start_ns);
    table.integer("end_ns", |it| it.end_ns);
    table.integer("duration_ns", |it| duration_ns(it.start_ns, it.end_ns));
    table.text("label", |it| it.label.as_ref());
    table.text("trigger", |it| Some(it.trigger.to_string()));
    table.text("level", |it| Some(it.level.to_string()));
    table.flag("warmup", |it| it.warmup);
    table.flag("synchronized_start", |it| it.synchronized_start);
    table.flag("synchronized_end", |it| it.synchronized_end);
    table.text("values", |it| as_json(&it.values));
}

fn steps(target: Target, _: Option<Span>) {
    let (info, rows) = (&target.source.summary.info, Vec::from_iter(target.source.steps()));
    let mut table = target.add(&rows, |it| (info.window_at(it.span.start_ns), Some(it.number)));
    table.integer("start_ns", |it| it.span.start_ns);
    table.integer("end_ns", |it| it.span.end_ns);
    table.integer("duration_ns", |it| it.span.length_ns());
    table.integer("thread", |it| it.thread);
    table.text("source", |it| variant_name(&it.source));
    table.flag("partial", |it| it.is_partial);
}

fn losses(target: Target, _: Option<Span>) {
    let summary = target.source.summary;
    let mut table = target.add(&summary.info.losses, |loss| match loss.start_ns.map(u64::from) {
        Some(time_ns) => {
            (summary.info.window_at(time_ns), summary.step_at(time_ns, None).map(|it| it.number))
        }
        None => (None, None),
    });
    table.integer("start_ns", |it| it.start_ns);
    table.integer("end_ns", |it| it.end_ns);
    table.text("cause", |it| variant_name(&it.cause));
    table.integer("records", |it| it.records);
}

fn clocks(target: Target, extent: Option<Span>) {
    let (placement, info) = (target.source.placement.as_ref(), &target.source.summary.info);
    let whole = extent.map_or(info.recorded(), |it| {
        if target.source.filter.narrows() { it } else { it.hull(info.recorded()) }
    });
    let rows = placement.map(|it| it.periods(whole)).unwrap_or_default();
    let mut table = target.add(&rows, |_| (None, None));
    table.integer("start_ns", |it| it.span.start_ns);
    table.integer("end_ns", |it| it.span.end_ns);
    table.text("reference_host", |_| Some(&placement?.reference.host));
    table.integer("offset_min_ns", |it| Some(it.offset_ns?.min));
    table.integer("offset_max_ns", |it| Some(it.offset_ns?.max));
}

fn devices(target: Target, _: Option<Span>) {
    let rows = &target.source.summary.info.devices;
    let mut table = target.add(rows, |_| (None, None));
    table.integer("device", |it| it.device);
    table.text("name", |it| Some(&it.name));
    table.text("uuid", |it| Some(&it.uuid));
    table.text("compute_capability", |it| {
        Some(format!("{}.{}", it.compute_capability[0], it.compute_capability[1]))
    });
    table.integer("multiprocessors", |it| it.multiprocessors);
    table.integer("memory_bytes", |it| it.memory_bytes);
}

fn streams(target: Target, _: Option<Span>) {
    let (summary, rows) =
        (target.source.summary, Vec::from_iter(target.source.summary.streams.values()));
    let mut table = target.add(&rows, |_| (None, None));
    table.integer("device", |it| summary.devices_of_contexts.get(&it.context).copied());
    table.integer("context", |it| it.context);
    table.integer("stream", |it| it.stream);
    table.integer("priority", |it| it.priority);
    table.code("mode", |it| it.mode);
    table.text("name", |it| summary.name_of(Object::STREAM, it.stream.0));
}

fn threads(target: Target, _: Option<Span>) {
    let rows = Vec::from_iter(
        target.source.summary.names.iter().filter(|((object, _), _)| *object == Object::THREAD),
    );
    let mut table = target.add(&rows, |_| (None, None));
    table.integer("thread", |((_, thread), _)| *thread);
    table.text("name", |(_, name)| Some(name.to_text()));
}
