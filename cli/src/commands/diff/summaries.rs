//! `cuwake diff --periods`, for periods of which only the summaries of the minutes are left.

use super::{Arguments, Side};
use crate::input;
use crate::input::filters::origin_of;
use crate::input::minutes;
use crate::render::document::Document;
use crate::render::history::add_comparison;
use crate::render::style::{Origin, Style};
use crate::render::text::{self, age};
use anyhow::{Context, Result, ensure};
use cuwake_analysis::{Minutes, Span};
use serde_json::json;
use std::io::Write;
use std::process::ExitCode;

const WHY: &str = "the detail of a period has been removed";

fn span_of(side: &Side) -> Result<Span> {
    Ok(side.time.span(origin_of(&side.logs).unwrap_or_default())?.unwrap_or(Span::ALWAYS))
}

/// Any error is met again when the logs are read.
pub fn lacks_detail(side: &Side) -> bool {
    let (logs, _) = input::find(&side.logs);
    let from_ns = logs.iter().filter_map(|it| Minutes::detail_from_ns(it).ok()?).max();
    span_of(side).is_ok_and(|it| Some(it.start_ns) < from_ns)
}

pub fn compare(
    arguments: &Arguments,
    sides: &[Side; 2],
    warnings: Vec<String>,
    out: &mut impl Write,
) -> Result<ExitCode> {
    ensure!(
        arguments.fail_over.is_none(),
        "--fail-over cannot tell a change from noise, because {WHY}"
    );
    let is_filtered =
        arguments.filters.filter().narrows() || !arguments.windows.selection().windows.is_empty();
    ensure!(!is_filtered, "--rank is the only filter that can be used, because {WHY}");
    let mut logs = [Vec::new(), Vec::new()];
    for (side, logs) in sides.iter().zip(&mut logs) {
        let status = minutes::each(&side.logs, &arguments.filters.ranks, |it| {
            logs.push(it);
            Ok(())
        })?;
        if status != ExitCode::SUCCESS {
            return Ok(status);
        }
    }
    let comparison =
        Minutes::compare([(&logs[0], span_of(&sides[0])?), (&logs[1], span_of(&sides[1])?)])?;
    let comparison = comparison
        .with_context(|| format!("{WHY}, and one of the periods has no recorded minute"))?;
    if arguments.format.json {
        text::write_json(out, &json!({"warnings": warnings, "summaries": comparison}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut document = Document::default();
    let style =
        Style::new(arguments.top.rows(), arguments.names.full_names, Origin::default(), &[]);
    let [a, b] = [(&comparison.a, &logs[0]), (&comparison.b, &logs[1])]
        .map(|(it, logs)| age(it.recorded_ns / logs.len() as u64));
    document.line(format!("B compared with A, from the summaries of {b} and {a}, because {WHY}. The changes are not tested against noise."));
    add_comparison(&mut document, &comparison, style.rows, &style);
    document.write(out, style.full_names)?;
    Ok(ExitCode::SUCCESS)
}
