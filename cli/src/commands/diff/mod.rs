//! `cuwake diff`.

mod summaries;

use crate::input::TopFlag;
use crate::input::filters::{FilterFlags, TimeFlags};
use crate::input::runs::{self, Choice};
use crate::input::windows::WindowFlags;
use crate::render::style::{Origin, Style};
use crate::render::text;
use crate::render::warnings;
use crate::{input, render};
use anyhow::{Context, Result, bail, ensure};
use cuwake_analysis::{Change, Diff, Info, Report, ReportBuilder};
use cuwake_settings::parse_percentage;
use serde::Serialize;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;

/// This differs from 1, which means an error, and from 2, which means a bad flag.
const REGRESSION_STATUS: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier run: a log file, or a folder of them
    a: PathBuf,
    /// The later run. With --periods, it is the same as A unless it is given
    #[arg(required_unless_present = "periods")]
    b: Option<PathBuf>,
    /// Compare a period of A with one of B, each given as for --from and --to, such as 1h..2h,50h..51h
    #[arg(long, value_name = "PERIODS", value_delimiter = ',', value_parser = TimeFlags::parse, conflicts_with_all = ["from", "to"])]
    periods: Vec<TimeFlags>,
    /// Which runs to read if there are several, as in 1,2 for A and B: numbers from `cuwake info`,
    /// or all [default: each folder's newest]
    #[arg(long, value_name = "RUNS", value_delimiter = ',', value_parser = Choice::parse)]
    run: Vec<Choice>,
    /// Exit with status 3 if something is significantly slower by more than this percentage, such
    /// as 3%
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_over: Option<f64>,
    #[command(flatten)]
    windows: WindowFlags,
    #[command(flatten)]
    format: input::Format,
    #[command(flatten)]
    top: TopFlag,
    #[command(flatten)]
    names: input::Names,
    #[command(flatten)]
    filters: FilterFlags,
}

fn percentage(typed: &str) -> Result<f64, String> {
    parse_percentage(typed).map_err(|expected| format!("it must be {expected}"))
}

/// A or B.
struct Side {
    /// As it was typed.
    path: PathBuf,
    /// Those of the chosen run.
    logs: Vec<PathBuf>,
    time: TimeFlags,
}

#[derive(Serialize)]
struct Json<'a> {
    warnings: Vec<String>,
    /// This is null without `--fail-over`.
    regressions: &'a Option<Vec<&'a Change>>,
    #[serde(flatten)]
    diff: &'a Diff,
    a_logs: &'a [Info],
    b_logs: &'a [Info],
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    ensure!(arguments.run.len() <= 2, "--run takes one run for both, or one for A and one for B");
    let periods = match arguments.periods[..] {
        [] => [arguments.filters.time; 2],
        [a, b] => [a, b],
        _ => bail!("--periods takes two periods, such as 1h..2h,50h..51h"),
    };
    let mut other_runs = Vec::new();
    let mut side = |path: &PathBuf, run: Option<&Choice>, time| -> Result<Side> {
        let chosen = runs::choose(slice::from_ref(path), run.copied());
        let chosen = chosen.with_context(|| path.display().to_string())?;
        other_runs.extend(chosen.warning.map(|it| format!("{}: {it}", path.display())));
        Ok(Side { path: path.clone(), logs: chosen.paths, time })
    };
    let sides = [
        side(&arguments.a, arguments.run.first(), periods[0])?,
        side(arguments.b.as_ref().unwrap_or(&arguments.a), arguments.run.last(), periods[1])?,
    ];
    if !arguments.periods.is_empty() && sides.iter().any(summaries::lacks_detail) {
        return summaries::compare(arguments, &sides, other_runs, out);
    }
    let read = |Side { path, logs, time }: &Side| -> Result<Option<Report>> {
        let (selection, mut builder) = (arguments.windows.selection(), ReportBuilder::default());
        let reading = arguments.filters.read_period_for_report(
            logs,
            &selection,
            time,
            |log, filter, check| Ok(builder.add(log, filter, check)?),
        );
        let (status, _) = reading.with_context(|| path.display().to_string())?;
        let report = Some(builder.finish()).filter(|_| status == ExitCode::SUCCESS);
        let is_empty = report.as_ref().is_some_and(|report| report.operations == 0);
        ensure!(!is_empty, "{}: there are no operations to compare", path.display());
        Ok(report)
    };
    let (Some(a), Some(b)) = (read(&sides[0])?, read(&sides[1])?) else {
        return Ok(ExitCode::FAILURE);
    };
    let diff = Diff::of(&a, &b);
    if arguments.fail_over.is_some() {
        ensure!(
            diff.have_something_in_common,
            "the runs have no timed kernel, range or step in common, so --fail-over has nothing to \
             compare"
        );
        ensure!(
            diff.changes.iter().any(|it| it.interval.is_some()),
            "nothing ran often enough in both runs to be told from noise, so --fail-over has \
             nothing to compare"
        );
    }
    let regressions = arguments
        .fail_over
        .map(|limit| Vec::from_iter(diff.changes.iter().filter(|it| it.is_slower_by(limit))));

    let mut shown = Vec::new();
    if arguments.format.json {
        warnings::print_losses(a.logs.iter().chain(&b.logs));
        let warnings =
            warnings::all(&a.logs).chain(warnings::all(&b.logs)).chain(other_runs).collect();
        text::write_json(
            &mut shown,
            &Json {
                warnings,
                regressions: &regressions,
                diff: &diff,
                a_logs: &a.logs,
                b_logs: &b.logs,
            },
        )?;
    } else {
        let style =
            Style::new(arguments.top.rows(), arguments.names.full_names, Origin::default(), &[]);
        let logs = [&a.logs[..], &b.logs].concat();
        let gate = arguments.fail_over.zip(regressions.as_deref());
        render::diff::document(&diff, &logs, gate, &style).write(&mut shown, style.full_names)?;
    }
    let has_failed = regressions.is_some_and(|regressions| !regressions.is_empty());
    // A closed pipe must not turn a regression into a success.
    let written = out.write_all(&shown);
    if has_failed { Ok(REGRESSION_STATUS.into()) } else { Ok(written.map(|()| ExitCode::SUCCESS)?) }
}

#[cfg(test)]
mod tests {
    use super::percentage;

    #[test]
    fn a_limit_is_a_percentage_however_it_is_typed() {
        for (typed, fraction) in
            [("3%", 0.03), (" 3 % ", 0.03), ("3", 0.03), ("0.5%", 0.005), ("0", 0.0)]
        {
            assert_eq!(percentage(typed), Ok(fraction), "{typed}");
        }
        for typed in ["0.03", "-1%", "nan", "inf%", "3,5%", ""] {
            assert!(percentage(typed).is_err(), "{typed}");
        }
    }
}
