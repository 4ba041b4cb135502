//! The output of `cuwake info`.

use crate::render::{text, warnings, windows};
use cuwake_analysis::{Info, Selection};
use cuwake_format::{ClockSample, Process, Trigger};

pub fn describe(info: &Info, selection: &Selection) -> String {
    let mut rows: Vec<_> =
        warnings::of(info).into_iter().map(|warning| ("warning", warning)).collect();
    if let Some(process) = &info.process {
        rows.extend(process_rows(process, info.last_clock_sample.as_ref()));
    }
    if let Some(quickest_ns) =
        info.round_trips.iter().map(|it| it.received_ns.saturating_sub(it.sent_ns)).min()
    {
        let trips = text::counted(info.round_trips.len() as u64, "round trip", "round trips");
        rows.push((
            "peer",
            format!("{trips}, of which the fastest took {}", text::time(quickest_ns)),
        ));
    }
    rows.extend(info.devices.iter().map(|device| {
        let [major, minor] = device.compute_capability;
        let memory = text::bytes(device.memory_bytes);
        let uuid =
            if device.uuid.is_empty() { String::new() } else { format!(", {}", device.uuid) };
        ("gpu", format!("{}: {}, sm_{major}{minor}, {memory}{uuid}", device.device, device.name))
    }));
    let (by_budget, others): (Vec<_>, Vec<_>) =
        info.windows.iter().partition(|it| it.window.trigger == Trigger::Budget);
    rows.extend(others.into_iter().map(|window| ("window", windows::describe(window))));
    rows.extend(windows::describe_samples(&by_budget).map(|samples| ("window", samples)));
    rows.extend(
        windows::warmup_left_out(selection, std::slice::from_ref(info))
            .map(|note| ("window", note)),
    );

    let mut counts: Vec<_> = info.counts.iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let counts: Vec<_> =
        counts.iter().map(|&(kind, &count)| format!("{} {kind}", text::number(count))).collect();
    rows.push(("records", if counts.is_empty() { "none".into() } else { counts.join(", ") }));
    rows.extend(info.dropped_stacks.map(|dropped| {
        let stacks = text::counted(dropped.stacks, "stack", "stacks");
        ("dropped", format!("{stacks} and {}", text::counted(dropped.samples, "sample", "samples")))
    }));
    let files = if info.files > 1 { format!(" in {} files", info.files) } else { String::new() };
    rows.push((
        "size",
        format!(
            "{}{files} for {}",
            text::bytes(info.bytes),
            text::counted(info.records, "record", "records")
        ),
    ));
    format!("{}\n{}", text::escaped(info.path.display()), text::fields(&rows))
}

fn process_rows(process: &Process, clock: Option<&ClockSample>) -> Vec<(&'static str, String)> {
    let or_unknown = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
    let rank = match (process.rank, process.world_size) {
        (Some(rank), Some(size)) => format!(", rank {rank} of {size}"),
        (Some(rank), None) => format!(", rank {rank}"),
        (None, _) => String::new(),
    };
    let driver = format!(
        "{}, for CUDA {}",
        or_unknown(process.driver_version.clone()),
        or_unknown(process.driver_cuda_version.map(text::cuda_version))
    );
    let identity = ("process", format!("pid {} on {}{rank}", process.pid, process.host));
    if let Some(profiler) = &process.imported_from {
        return vec![
            identity,
            (
                "trace",
                format!(
                    "recorded by {profiler}; its losses and the error of its clock are unknown"
                ),
            ),
            ("driver", driver),
            ("cupti", or_unknown(process.cupti_version.map(text::cupti_version))),
            ("runtime", or_unknown(process.runtime_version.clone())),
        ];
    }
    let cupti = process.cupti_version.zip(process.cupti_path.as_ref());
    let cupti = cupti.map_or("not found".into(), |(version, path)| {
        format!("{}, {path}", text::cupti_version(version))
    });
    let service = match clock.and_then(|sample| sample.time_service.as_ref()) {
        Some(service) if service.synchronized => {
            format!("synchronised to within {}", text::duration(Some(service.max_error_ns)))
        }
        Some(_) => "not synchronised".into(),
        None => "not known to be synchronised".into(),
    };
    let settings: Vec<_> =
        process.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
    vec![
        ("command", text::shell_words(process.command.iter().map(String::as_str))),
        identity,
        ("cuwake", format!("{}, with {}", process.cuwake_version, settings.join(" "))),
        ("driver", driver),
        ("cupti", cupti),
        ("runtime", or_unknown(process.runtime_version.clone())),
        (
            "clock",
            format!("{}, {service}, boot {}", process.clock, or_unknown(process.boot_id.clone())),
        ),
    ]
}
