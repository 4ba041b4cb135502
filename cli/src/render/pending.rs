//! The output of `cuwake pending`, and the suspects of a device fault, which `report` shows too.

use crate::render::document::Document;
use crate::render::text::{self, counted, duration, number, timestamp};
use crate::render::{code, stuck_collective, threads, warnings};
use cuwake_analysis::{Described, Info, Pending, Progress, StackGroup, StreamState, Stuck, names};
use cuwake_format::{Activity, Backlog, LossCause, Name, Trigger, Window, duration_ns};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

/// How many idle streams, suspects and kinds of waiting operation are shown.
const SHOWN: usize = 8;
const NAME_WIDTH: usize = 100;

/// `missing` is the warning about ranks that have no log.
pub fn write(
    out: &mut impl Write,
    logs: &[Pending],
    collectives: &[Stuck],
    groups: &[StackGroup],
    missing: Option<String>,
    full_names: bool,
) -> io::Result<()> {
    let infos = logs.iter().map(|log| &log.info);
    warnings::write_losses(out, infos.clone())?;
    warnings::write_warnings(
        out,
        warnings::mixed_logs(infos.clone()).map(Into::into).into_iter().chain(missing),
    )?;
    if !logs.is_empty() {
        writeln!(out, "{}", verdict(logs))?;
    }
    let infos = Vec::from_iter(infos.filter(|_| collectives.len() + groups.len() > 0).cloned());
    for collective in collectives {
        writeln!(out, "\n{}", stuck_collective::lines(collective, &infos).join("\n"))?;
    }
    threads::write_groups(out, groups, &infos, full_names)?;
    logs.iter().try_for_each(|log| write_log(out, log, !groups.is_empty(), full_names))
}

fn verdict(logs: &[Pending]) -> String {
    let count = |is_so: &dyn Fn(&Pending) -> bool| logs.iter().filter(|log| is_so(log)).count();
    let is_sure = |log: &Pending| progress(log).any(|it| it != Progress::Unknown);
    let perhaps =
        count(&|log| !is_sure(log) && (progress(log).count() > 0 || unlisted(log).count() > 0));
    let faulted = count(&|log| log.info.fault.is_some());
    let unseen = count(&|log| !blind_spots(log).is_empty());

    let processes_of = |count: usize| counted(count as u64, "process", "processes");
    let parts = [
        (
            1,
            format!(
                "Found unfinished work in {} of {}.",
                count(&is_sure),
                processes_of(logs.len())
            ),
        ),
        (perhaps, format!(" Of the rest, {perhaps} may have some.")),
        (faulted, format!(" {} had a device fault.", processes_of(faulted))),
        (unseen, format!(" The logs may not show all the work of {}.", processes_of(unseen))),
    ];
    parts.into_iter().filter(|&(count, _)| count > 0).map(|(_, part)| part).collect()
}

fn progress(log: &Pending) -> impl Iterator<Item = Progress> {
    log.streams.iter().filter_map(|stream| stream.progress)
}

/// The backlogs of the last heartbeat whose operations are not in the log.
fn unlisted(log: &Pending) -> impl Iterator<Item = &Backlog> {
    let listed = log.streams.iter().filter(|it| it.progress.is_some());
    let listed: BTreeSet<_> = listed.map(|it| (it.device, it.stream)).collect();
    log.info.backlogs_at_break().iter().filter(move |it| !listed.contains(&(it.device, it.stream)))
}

/// Returns the reasons why there may be unfinished work that the log does not show.
fn blind_spots(log: &Pending) -> Vec<String> {
    let info = &log.info;
    let window = match info.windows.last().map(|last| &last.window) {
        _ if info.condition.ended_cleanly || info.process.is_none() => None,
        Some(Window { end_ns: None, trigger: Trigger::Run, .. }) => None,
        Some(Window { end_ns: None, start_ns, .. }) => Some(format!(
            "its capture window opened at {}, and work that was launched outside a capture \
             window is not recorded",
            timestamp(*start_ns)
        )),
        _ => Some(
            "no capture window is open, so the work that is being launched is not recorded".into(),
        ),
    };
    let is_displaced =
        info.losses.iter().any(|it| it.cause == LossCause::OtherProfiler && it.end_ns.is_none());
    let lost = match is_displaced {
        true => Some(
            "another profiler is using CUPTI, so the work that is being launched is not recorded",
        ),
        false => (info.has_holes() || !info.losses.is_empty() || info.process.is_none())
            .then_some("records are missing, so an unfinished operation may not be listed"),
    };
    let unlisted =
        unlisted(log).take(SHOWN).map(|Backlog { device, stream, operations, .. }| {
            let operations = counted(*operations, "unfinished operation", "unfinished operations");
            format!(
                "device {device}, stream {stream} had {operations}, whose records are not in \
                 this log"
            )
        });
    window
        .into_iter()
        .chain(lost.map(Into::into))
        .chain(unlisted)
        .chain(warnings::withheld_buffer(info))
        .collect()
}

fn heading(info: &Info) -> String {
    let process = info.process.as_ref().map(|process| {
        let rank = process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        format!("{rank}pid {} on {}: ", process.pid, process.host)
    });
    text::escaped(format_args!("{}{}", process.unwrap_or_default(), info.path.display()))
}

fn write_log(
    out: &mut impl Write,
    log: &Pending,
    has_groups: bool,
    full_names: bool,
) -> io::Result<()> {
    let Pending { info, streams, .. } = log;
    writeln!(out, "\n{}\n  {}", heading(info), state_of(info))?;
    let warnings = info.warnings.iter().map(|trouble| trouble.message.clone());
    for warning in warnings.chain(blind_spots(log)).chain(warnings::clock_steps(info)) {
        writeln!(out, "  warning: {}", text::escaped(warning))?;
    }
    if let Some(fault) = &info.fault {
        writeln!(out, "  device fault: {}", text::escaped(warnings::describe_fault(fault)))?;
        let mut suspects = Document::default();
        add_suspects(&mut suspects, log, SHOWN, full_names);
        suspects.write(out, full_names)?;
    }

    // It is the only witness of work that was launched outside a capture window.
    for sample in log.telemetry.iter().filter(|_| !blind_spots(log).is_empty()) {
        if let Some((percent, age_ns)) =
            sample.utilization_percent.zip(info.time_since(sample.time_ns))
        {
            let (device, age) = (sample.device, text::age(age_ns));
            writeln!(
                out,
                "  device {device} was running a kernel for {percent}% of the time, as NVML saw it {age} ago"
            )?;
        }
    }
    let busy = streams.iter().take_while(|stream| stream.oldest_unfinished.is_some()).count();
    let (shown, rest) = streams.split_at(streams.len().min(busy + SHOWN));
    shown.iter().try_for_each(|stream| write_stream(out, stream, full_names))?;
    if let more @ 1.. = rest.len() as u64 + log.streams_not_listed {
        writeln!(out, "  and {}", counted(more, "more stream", "more streams"))?;
    }
    for open in log.open_ranges.iter().take(SHOWN) {
        writeln!(out, "  thread {} is in {}", open.thread, nested(&open.ranges))?;
    }
    threads::write_threads(out, &log.threads, has_groups, full_names)
}

fn state_of(info: &Info) -> String {
    let last = timestamp(info.last_ns);
    if info.condition.ended_cleanly {
        let end = if info.is_imported() { "The trace ends" } else { "The process exited" };
        return format!("{end} at {last}. The ages below are relative to that time.");
    }
    let now = UNIX_EPOCH.elapsed().ok().and_then(|now| (now.as_nanos() as u64).try_into().ok());
    let ago = duration_ns(info.last_ns, now).map(|ago| format!(", {} ago", text::age(ago)));
    let end =
        if info.condition.continues { "continues in a later file" } else { "has no clean end" };
    format!(
        "The log {end}. Its last record is from {last}{}. The ages below are relative to that \
         time.",
        ago.unwrap_or_default()
    )
}

fn write_stream(out: &mut impl Write, state: &StreamState, full_names: bool) -> io::Result<()> {
    let mut rows = Vec::new();
    if let Some(last) = &state.last_finished {
        let ago = last.age_ns.map(|age| format!(", ended {} ago", text::age(age)));
        let [start_ns, end_ns] = last.operation.times();
        let took = duration(duration_ns(start_ns, end_ns));
        rows.push((
            "last finished",
            format!("{}: took {took}{}", label(last, full_names), ago.unwrap_or_default()),
        ));
    }
    match &state.oldest_unfinished {
        Some(oldest) => {
            let progress = match state.progress {
                Some(Progress::Running) => "RUNNING",
                Some(Progress::NotStarted) => "NOT STARTED",
                Some(Progress::Unfinished) => "UNFINISHED",
                _ => "NOT SEEN TO END",
            };
            rows.push((progress, format!("{}: {}", label(oldest, full_names), launch(oldest))));
            rows.extend(
                oldest.location.as_ref().map(|it| ("launched at", code::location(it, full_names))),
            );
            rows.push(("behind it", waiting(state, full_names)));
        }
        None => rows.push(("unfinished", "none recorded".into())),
    }
    writeln!(out, "  device {}, stream {}", state.device, state.stream)?;
    text::fields(&rows).lines().try_for_each(|line| writeln!(out, "  {line}"))
}

fn label(described: &Described, full_names: bool) -> String {
    let name = described.readable_name.to_text();
    let name = match full_names {
        true => name.into(),
        false => {
            console::truncate_str(&text::escaped(names::shortened(&name)), NAME_WIDTH, "...").into()
        }
    };
    match &described.operation {
        Activity::Memcpy(copy) => format!("{name}, {}", text::bytes(copy.bytes)),
        Activity::Memset(memset) => format!("{name}, {}", text::bytes(memset.bytes)),
        _ => name,
    }
}

fn launch(Described { call, ranges, age_ns, age_at_least_ns, .. }: &Described) -> String {
    let when = match (age_ns, age_at_least_ns) {
        (Some(age), _) => format!("{} ago", text::age(*age)),
        (None, Some(least)) => format!("at least {} ago", text::age(*least)),
        (None, None) => "at an unknown time".into(),
    };
    let Some(call) = call else {
        return format!("launched {when} by a call that has not returned or is not in the log");
    };
    let name = call.name.as_ref().map_or("an unnamed call".into(), names::call);
    let range = match ranges.as_deref() {
        None => "in an unknown range".into(),
        Some([]) => "outside any range".into(),
        Some(ranges) => format!("in {}", nested(ranges)),
    };
    format!("launched {when} by {name} on thread {}, {range}", call.thread)
}

fn nested(ranges: &[Option<Name>]) -> String {
    let names =
        ranges.iter().map(|name| name.as_ref().map_or(names::UNNAMED.into(), |it| it.to_text()));
    Vec::from_iter(
        names.map(|name| format!("{:?}", String::from_iter(name.chars().take(NAME_WIDTH)))),
    )
    .join(" > ")
}

fn waiting(state: &StreamState, full_names: bool) -> String {
    if state.waiting_count == 0 {
        return "nothing".into();
    }
    let labels: Vec<_> = state.waiting.iter().map(|it| label(it, full_names)).collect();
    let runs: Vec<_> = labels.chunk_by(|one, other| one == other).take(SHOWN).collect();
    let is_cut = runs.iter().map(|run| run.len() as u64).sum::<u64>() < state.waiting_count;
    // The last group of equal names may continue beyond the listed operations, so its count is
    // unknown.
    let is_open = |place| is_cut && place + 1 == runs.len();
    let runs = runs.iter().enumerate().map(|(place, run)| match run.len() {
        count if count == 1 || is_open(place) => run[0].clone(),
        count => format!("{} (x{count})", run[0]),
    });
    let listed: Vec<_> = runs.chain(is_cut.then(|| "...".into())).collect();
    format!("{}: {}", counted(state.waiting_count, "operation", "operations"), listed.join("; "))
}

pub fn add_suspects(
    document: &mut Document,
    Pending { info, suspects, .. }: &Pending,
    rows: usize,
    full_names: bool,
) {
    let Some(fault) = &info.fault else { return };
    let (error, total) = (fault.error, suspects.iter().map(|suspect| suspect.count).sum());
    if total == 0 {
        return document
            .line(format!("  The log does not show which operation caused the {error}."));
    }
    let operations = counted(total, "operation was", "operations were");
    document.line(format!(
        "  {operations} launched before the {error} and not seen to finish, and so may have \
         caused it:"
    ));
    let (shown, rest) = suspects.split_at(rows.min(suspects.len()));
    let cells = shown.iter().map(|suspect| {
        let last = &suspect.last;
        let launched = last.call.as_ref().and_then(|call| call.start_ns);
        let stream = last.operation.operation().map(|it| it.stream.to_string());
        let range = last.ranges.as_deref().filter(|it| !it.is_empty()).map_or("-".into(), nested);
        let before = duration(duration_ns(launched, fault.call.end_ns));
        vec![
            before,
            number(suspect.count),
            stream.unwrap_or_default(),
            range,
            last.location.as_ref().map(|it| code::location(it, full_names)).unwrap_or_default(),
            label(last, full_names),
        ]
    });
    document.table(
        &["before the error", "count", "stream", "range", "launched at", "operation"],
        cells,
    );
    if !rest.is_empty() {
        document
            .line(format!("   and {} more that were launched earlier (see --json)", rest.len()));
    }
}
