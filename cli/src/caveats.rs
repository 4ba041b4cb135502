//! What a reader must know about a log before trusting its numbers.

use crate::text::{bytes, counted, moment};
use cuwake_analysis::Info;
use cuwake_format::{Condition, Loss, LossCause};
use std::collections::BTreeMap;

/// Each caveat of a log, headed by the log's path.
pub fn with_path(info: &Info) -> impl Iterator<Item = String> {
    of(info).into_iter().map(|caveat| format!("{}: {caveat}", info.path.display()))
}

pub fn mixes_runs(logs: &[Info]) -> bool {
    has_several_run_ids(logs) || repeats_a_command(logs)
}

/// For logs that no `cuwake run` made: the same command and rank again, after the first had ended.
fn repeats_a_command(logs: &[Info]) -> bool {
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

/// For one rank, since under `srun cuwake run` each rank has its own.
fn has_several_run_ids(logs: &[Info]) -> bool {
    let mut run_of_rank = BTreeMap::new();
    let mut processes = logs.iter().filter_map(|info| info.process.as_ref());
    processes.any(|process| {
        run_of_rank
            .insert(process.rank, &process.run_id)
            .is_some_and(|other| *other != process.run_id)
    })
}

/// Whether every record that was made is there.
pub fn is_whole(info: &Info) -> bool {
    info.losses.is_empty()
        && info.condition == Condition { ended_cleanly: true, ..Condition::default() }
}

pub fn of(info: &Info) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    info.losses.iter().for_each(|loss| by_cause.entry(loss.cause).or_default().push(loss));
    let mut caveats: Vec<_> =
        by_cause.into_iter().map(|(cause, losses)| lost(cause, &losses)).collect();
    caveats.extend(info.troubles.iter().map(|trouble| trouble.message.clone()));

    if info.kernel_names_in_doubt_from_ns.is_some() {
        caveats.push(format!(
            "the program unloaded a module, so this CUPTI may give kernels loaded after {} the name of an unloaded one; \
             12.x and those from 13.4 Update 1 do not",
            moment(info.kernel_names_in_doubt_from_ns)
        ));
    }

    let condition = &info.condition;
    if !condition.ended_cleanly {
        caveats.push(format!(
            "no clean end: the process is still running, or ended without its exit handlers (a signal, Ctrl-C, a forked \
             multiprocessing worker), or the file was cut; the log reaches {}",
            moment(info.last_ns)
        ));
    }
    let unreadable = condition.damaged_bytes + condition.cut_bytes;
    if unreadable > 0 {
        caveats.push(format!("{} could not be read and were skipped", bytes(unreadable)));
    }
    for (count, [one, many], what) in [
        (condition.missing_blocks, ["block is", "blocks are"], "missing"),
        (condition.unknown_records, ["record needs", "records need"], "a newer cuwake"),
        (
            info.untimed_operations,
            ["operation is", "operations are"],
            "untimed: unfinished at exit, or lost to a device fault",
        ),
        (
            info.provisional_records,
            ["record is", "records are"],
            "provisional: CUPTI had not released them",
        ),
    ] {
        if count > 0 {
            caveats.push(format!("{} {what}", counted(count, one, many)));
        }
    }
    caveats
}

fn lost(cause: LossCause, losses: &[&Loss]) -> String {
    let count = losses.iter().try_fold(0u64, |sum, loss| sum.checked_add(loss.records?));
    let count = count
        .map_or("an unknown number of records".into(), |count| counted(count, "record", "records"));
    let why = match cause {
        LossCause::CuptiDropped => "CUPTI had no room for them",
        LossCause::CollectorBehind => "the collector had no room for them",
        LossCause::DiskBehind => "the disk could not keep up",
        LossCause::NotUnderstood => "CUPTI gave them in a form that cuwake does not know",
        LossCause::OtherProfiler => {
            "another profiler in the process, such as torch.profiler, took CUPTI over"
        }
        _ => "a newer cuwake can tell why",
    };
    let first = losses.first().and_then(|loss| loss.start_ns);
    let last = losses.last().and_then(|loss| loss.end_ns);
    let when = match (first, last) {
        (None, None) => String::new(),
        (None, _) => format!(" before {}", moment(last)),
        (_, None) => format!(" after {}", moment(first)),
        _ => format!(" between {} and {}", moment(first), moment(last)),
    };
    format!("lost {count}{when}: {why}")
}
