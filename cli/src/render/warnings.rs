//! The warnings that a user must see before trusting the numbers from a log.

use crate::render::text::{self, bytes, counted, timestamp};
use cuwake_analysis::{Fault, Info, names::UNNAMED};
use cuwake_format::{Condition, Loss, LossCause};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

pub const COMMUNICATOR_ASSUMED: &str = "each process created one communicator whose size is not \
    in the log, so it is assumed to contain all the processes";

pub const GROUPS_INFERRED: &str = "the logs do not name the communicators, so the groups of ranks \
    were inferred from the order and the times of the collectives";

/// Returns all the warnings about a log, each prefixed with the log's path.
pub fn with_path(info: &Info) -> impl Iterator<Item = String> {
    prefix_path(info, of(info))
}

pub fn losses_with_path(info: &Info) -> impl Iterator<Item = String> {
    prefix_path(info, losses(info))
}

/// Prints the losses on stderr, for commands whose stdout is read by a program.
pub fn print_losses<'a>(logs: impl IntoIterator<Item = &'a Info>) {
    logs.into_iter().flat_map(losses_with_path).for_each(text::print_message);
}

/// Writes a result as JSON, with a `warnings` field that holds the warnings about the logs and
/// those in `more`. Losses are also printed on stderr.
pub fn write_json(
    out: &mut impl Write,
    answer: &impl Serialize,
    logs: &[Info],
    more: impl IntoIterator<Item = String>,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Json<'a, Answer> {
        warnings: Vec<String>,
        #[serde(flatten)]
        answer: &'a Answer,
    }
    print_losses(logs);
    text::write_json(out, &Json { warnings: all(logs).chain(more).collect(), answer })
}

/// Returns the warnings about each log, and about reading the logs together.
pub fn all(logs: &[Info]) -> impl Iterator<Item = String> {
    losses_first(logs).chain(mixed_logs(logs).map(Into::into))
}

pub fn write_losses<'a>(
    out: &mut impl Write,
    logs: impl IntoIterator<Item = &'a Info>,
) -> io::Result<()> {
    write_warnings(out, logs.into_iter().flat_map(losses_with_path))
}

/// Returns the losses of every log, followed by all other warnings.
pub fn losses_first(logs: &[Info]) -> impl Iterator<Item = String> {
    let others = logs.iter().flat_map(|info| prefix_path(info, others(info)));
    // Two periods of one run have the same log.
    let mut seen = BTreeSet::new();
    logs.iter().flat_map(losses_with_path).chain(others).filter(move |it| seen.insert(it.clone()))
}

pub fn write_warnings(
    out: &mut impl Write,
    mut warnings: impl Iterator<Item = String>,
) -> io::Result<()> {
    warnings.try_for_each(|warning| writeln!(out, "warning: {}", text::escaped(warning)))
}

fn prefix_path(info: &Info, warnings: Vec<String>) -> impl Iterator<Item = String> {
    warnings.into_iter().map(|warning| format!("{}: {warning}", info.path.display()))
}

/// Returns a warning if these logs do not seem to belong together.
pub fn mixed_logs<'a>(logs: impl IntoIterator<Item = &'a Info>) -> Option<&'static str> {
    let logs = Vec::from_iter(logs);
    if has_several_run_ids(&logs) || repeats_a_command(&logs) {
        Some("these logs are from more than one run")
    } else {
        repeats_a_process(&logs).then_some(
            "some of these logs are modified copies of each other, or parts of one log that were \
             renamed or moved to different folders",
        )
    }
}

fn repeats_a_process(logs: &[&Info]) -> bool {
    let mut seen = BTreeSet::new();
    logs.iter()
        .filter_map(|info| info.process.as_ref().zip(info.windows.first()))
        .any(|(process, first)| !seen.insert((&process.host, process.pid, first.window.start_ns)))
}

/// Whether the same command ran twice with the same rank, one after the other. This detects several
/// runs among logs that have no run id, because `cuwake run` did not make them.
fn repeats_a_command(logs: &[&Info]) -> bool {
    let mut times = BTreeMap::new();
    logs.iter().any(|info| {
        let (Some(process), Some(first)) = (
            info.process.as_ref().filter(|process| process.run_id.is_none()),
            info.windows.first(),
        ) else {
            return false;
        };
        let (start_ns, end_ns) = (first.window.start_ns, info.last_ns);
        let other = times.insert((process.rank, &process.command), (start_ns, end_ns));
        other.is_some_and(|(other_start_ns, other_end_ns)| {
            other_end_ns < start_ns || end_ns < other_start_ns
        })
    })
}

/// Compares only logs of the same rank, because under `srun cuwake run` each rank has its own run
/// id.
fn has_several_run_ids(logs: &[&Info]) -> bool {
    let mut run_of_rank = BTreeMap::new();
    let mut processes = logs.iter().filter_map(|info| info.process.as_ref());
    processes.any(|process| {
        run_of_rank
            .insert(process.rank, &process.run_id)
            .is_some_and(|other| *other != process.run_id)
    })
}

/// Whether the log contains every record that was made.
pub fn is_whole(info: &Info) -> bool {
    info.losses.is_empty() && info.condition.is_whole()
}

/// Returns all the warnings about a log, with the losses first.
pub fn of(info: &Info) -> Vec<String> {
    [losses(info), others(info)].concat()
}

fn losses(info: &Info) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    info.losses.iter().for_each(|loss| by_cause.entry(loss.cause).or_default().push(loss));
    let mut warnings: Vec<_> =
        by_cause.into_iter().map(|(cause, losses)| lost(cause, &losses)).collect();
    let condition = &info.condition;
    let unreadable = condition.damaged_bytes + condition.cut_bytes;
    if unreadable > 0 {
        warnings.push(format!("{} could not be read and were skipped", bytes(unreadable)));
    }
    warnings.extend(with_count(condition.missing_blocks, ["block is", "blocks are"], "missing"));
    warnings.extend(with_count(
        condition.unknown_records,
        ["record needs", "records need"],
        "a newer version of cuwake",
    ));
    if condition.starts_late {
        warnings.push(format!(
            "the log begins at about {}, because its earlier files were removed (as --max-size \
             does) or were not given",
            timestamp(info.first_heartbeat_ns)
        ));
    }
    warnings.extend(info.removed.iter().map(|span| {
        let [from, to] = [span.start_ns, span.end_ns].map(|it| timestamp(it.try_into().ok()));
        format!(
            "the detail from {from} to {to} is missing, because its files were removed (as --max-size does) or \
             were not given; `cuwake report --history` covers that time"
        )
    }));
    warnings
}

fn others(info: &Info) -> Vec<String> {
    let mut warnings: Vec<_> =
        info.warnings.iter().map(|trouble| trouble.message.clone()).collect();
    warnings.extend(ending(info));
    warnings.extend(withheld_buffer(info));
    warnings.extend(
        info.fault.as_ref().map(|fault| format!("the device faulted: {}", describe_fault(fault))),
    );
    warnings.extend(clock_steps(info));
    if info.kernel_names_in_doubt_from_ns.is_some() {
        warnings.push(format!(
            "the program unloaded a module, so this version of CUPTI may give kernels that were \
             loaded after {} the name of an unloaded kernel; CUPTI 12, and 13.4 Update 1 and \
             later, do not have this bug",
            timestamp(info.kernel_names_in_doubt_from_ns)
        ));
    }
    let operations = ["operation is", "operations are"];
    let untimed = "untimed; this happens when an operation is unfinished at exit or at a forced \
        flush, after a device fault or a step of the wall clock, or when CUPTI omits a timestamp";
    warnings.extend(with_count(info.untimed_operations, operations, untimed));
    let estimated = match info.clock_steps[..] {
        [] => {
            "timed by cuwake because a long kernel held up CUPTI's records; the durations are \
             from the device, but the start times are estimates"
        }
        _ => {
            "given estimated times, because a long kernel held up CUPTI's records or the wall \
             clock was set"
        }
    };
    warnings.extend(with_count(
        info.estimated_operations,
        ["operation was", "operations were"],
        estimated,
    ));
    let whole = "recorded with --graphs whole, so the nodes are not listed and the gaps between \
        them count as busy time";
    warnings.extend(with_count(
        info.count("graph"),
        ["graph replay was", "graph replays were"],
        whole,
    ));
    let unfinished = "unfinished at the end of the log; see `cuwake pending`";
    warnings.extend(with_count(info.provisional_records, operations, unfinished));
    warnings
}

fn ending(info: &Info) -> Option<String> {
    let last = timestamp(info.last_ns);
    match info.condition {
        Condition { ended_cleanly: true, .. } => None,
        Condition { continues: true, .. } => {
            Some(format!("after {last} the log continues in a later file"))
        }
        _ => Some(format!(
            "the log has no clean end, and its last record is from {last}; either the process is \
             still running, or it ended without running its exit handlers (as in a kill or a \
             crash), or the file was truncated"
        )),
    }
}

pub fn withheld_buffer(info: &Info) -> Option<String> {
    info.heartbeat_at_break()?.held_since_ns.map(|since| {
        format!(
            "CUPTI has held a buffer since {}, which it does while an operation is unfinished; \
             cuwake cannot read the held buffers of this version of CUPTI, so later records may \
             be missing",
            timestamp(Some(since))
        )
    })
}

pub fn clock_steps(info: &Info) -> Option<String> {
    info.clock_steps.last().map(|last| {
        format!(
            "the wall clock was set {}, most recently {} by {} at about {}; the times in the log \
             continue as if it had not been set",
            counted(info.clock_steps.len() as u64, "time", "times"),
            if last.by_ns < 0 { "back" } else { "forward" },
            text::age(last.by_ns.unsigned_abs()),
            timestamp(last.before_ns)
        )
    })
}

pub fn describe_fault(Fault { error, readable_name, call, .. }: &Fault) -> String {
    format!(
        "{} was the first call to return {error} ({}), at {} on thread {}",
        readable_name.as_deref().unwrap_or(UNNAMED),
        call.return_code,
        timestamp(call.end_ns),
        call.thread
    )
}

fn with_count(count: u64, [one, many]: [&str; 2], what: &str) -> Option<String> {
    (count > 0).then(|| format!("{} {what}", counted(count, one, many)))
}

fn lost(cause: LossCause, losses: &[&Loss]) -> String {
    let count = losses.iter().try_fold(0u64, |sum, loss| sum.checked_add(loss.records?));
    let count = count
        .map_or("an unknown number of records".into(), |count| counted(count, "record", "records"));
    let why = match cause {
        LossCause::CuptiDropped => "CUPTI had no room for them",
        LossCause::CollectorBehind => "the collector had no room for them (see --max-memory)",
        LossCause::DiskFailed => "the disk was full or failing, or the log file was removed",
        LossCause::DiskBehind => "the disk could not keep up",
        LossCause::NotUnderstood => {
            "CUPTI delivered them in a form that cuwake does not understand"
        }
        LossCause::OtherProfiler => {
            "another profiler in the process, such as torch.profiler, was using CUPTI"
        }
        _ => "a newer version of cuwake can show the cause",
    };
    let first = losses.first().and_then(|loss| loss.start_ns);
    let last = losses.last().and_then(|loss| loss.end_ns);
    let when = match (first, last) {
        (None, None) => String::new(),
        (None, _) => format!(" before {}", timestamp(last)),
        (_, None) => format!(" after {}", timestamp(first)),
        _ => format!(" between {} and {}", timestamp(first), timestamp(last)),
    };
    let periods = if cause == LossCause::OtherProfiler && losses.len() > 1 {
        format!(", in {} periods", losses.len())
    } else {
        String::new()
    };
    format!("lost {count}{when}{periods}: {why}")
}
