//! The Coverage section, which lists what the logs do not show.

use crate::render::document::Document;
use crate::render::text::{self, counted};
use crate::render::warnings;
use cuwake_analysis::{NoCall, NoOperation, Report};
use cuwake_format::Level;

pub fn add(document: &mut Document, report: &Report) {
    let (coverage, mut lines) = (&report.coverage, Vec::new());
    let operations_have = |count| counted(count, "operation has", "operations have");
    let calls_have = |count| counted(count, "call has", "calls have");
    for (why, &count) in &coverage.operations_without_call {
        let why = match why {
            NoCall::Level => "Level gpu does not record calls.",
            NoCall::OutsideCapture => "The call was made outside the capture window.",
            NoCall::MaybeLost => "The call may be among the missing records.",
            _ => {
                "The log does not show why. For work that the driver launches itself, only level \
                 all records the call."
            }
        };
        lines.push(format!("{} no matching call. {why}", operations_have(count)));
    }
    for (why, &count) in &coverage.calls_without_operation {
        let why = match why {
            NoOperation::MaybeLost => "The operation may be among the missing records.",
            NoOperation::MaybeUnfinished => {
                "The operation may not have finished when the log ended."
            }
            NoOperation::MaybeEmpty => {
                "That is expected for a host-to-host copy, a copy or memset of zero bytes, and \
                 an empty graph."
            }
            _ => "The log does not show why.",
        };
        lines.push(format!("{} no matching operation. {why}", calls_have(count)));
    }
    let mut add_if_any = |count, line: String| lines.extend((count > 0).then_some(line));
    add_if_any(
        coverage.untimed_operations,
        format!(
            "{} no timestamps. Untimed operations are included in the counts, but not in the \
             times.",
            operations_have(coverage.untimed_operations)
        ),
    );
    add_if_any(
        coverage.estimated_operations,
        format!(
            "{} an estimated start time, and therefore no queue time.",
            operations_have(coverage.estimated_operations)
        ),
    );
    let dropped = text::sum(report.logs.iter().filter_map(|log| Some(log.dropped_stacks?.stacks)));
    add_if_any(
        dropped,
        format!(
            "The collector dropped {}, for lack of memory or time. That work is in every table but those of lines, functions and operators.",
            counted(dropped, "stack", "stacks")
        ),
    );
    let lost = coverage
        .lost_records
        .map_or("an unknown number of records".into(), |it| counted(it, "record", "records"));
    let is_imported = report.logs.iter().any(|it| it.is_imported());
    let has_lost = report.logs.iter().any(|it| it.has_holes() || !it.losses.is_empty());
    add_if_any(is_imported.into(), "A trace does not say whether records were lost.".into());
    add_if_any(
        coverage.lost_records.unwrap_or(has_lost.into()),
        format!("The recording lost {lost}. The warnings at the top say when."),
    );
    add_if_any(
        coverage.unrecorded_work_calls,
        format!(
            "The program made {} to prefetch or decompress. That work is not recorded, and does \
             not count as busy time.",
            counted(coverage.unrecorded_work_calls, "call", "calls")
        ),
    );
    add_if_any(
        coverage.managed_allocations,
        format!(
            "The program made {} of unified memory. Page faults and migrations are not recorded, \
             and they lengthen the kernels that cause them.",
            counted(coverage.managed_allocations, "allocation", "allocations")
        ),
    );
    let is_whole = lines.is_empty() && report.logs.iter().all(warnings::is_whole);
    let opening = if is_whole {
        "no records were lost, and every operation is timed and matched to its call"
    } else {
        ""
    };

    if coverage.captured_calls > 0 {
        lines.push(format!(
            "{} no operation because of stream capture, as expected.",
            calls_have(coverage.captured_calls)
        ));
    }
    if is_imported && report.lines.iter().any(|it| it.location.line.is_some()) {
        lines.push("In a trace, a line is where its function begins, or where it was when the trace began.".into());
    } else if is_imported && !report.lines.is_empty() {
        lines.push(
            "Operators stand in for lines, as the trace was recorded without with_stack=True."
                .into(),
        );
    }
    lines.extend(coverage.levels.iter().filter(|_| !is_imported).filter_map(|level| {
        let lacks = match level {
            Level::Gpu => "calls, NVTX ranges, CUDA events, waits or allocations",
            Level::Standard => {
                "CUDA events, the targets of waits, or minor calls \
                 such as queries"
            }
            Level::Full => "minor calls such as queries, whose time counts as host code",
            _ => return None,
        };
        Some(format!("Level {level} does not record {lacks}."))
    }));
    if is_whole || !lines.is_empty() {
        document.heading("Coverage", opening);
        lines.into_iter().for_each(|line| document.point(line));
    }
}
