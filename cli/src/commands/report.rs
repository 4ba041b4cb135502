//! `cuwake report`.

use crate::input::filters::{FilterFlags, origin_of};
use crate::input::runs::Chosen;
use crate::input::{self, TopFlag, minutes};
use crate::render::document::Document;
use crate::render::report::Answers;
use crate::render::spool::Spool;
use crate::render::style::{MANY_ROWS, Style};
use crate::render::text;
use crate::render::{history, page};
use anyhow::{Context, Result, anyhow, ensure};
use cuwake_analysis::{History, NoMatch, Pending, ReportBuilder, for_each_launch};
use cuwake_format::EXTENSION;
use serde_json::json;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: input::Arguments,
    /// Also write the report as a self-contained HTML page, with a timeline and a flame graph
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also list each launch, with its time in the call, in the queue and on the device
    #[arg(long)]
    launches: bool,
    /// Only show how the run changed over time, from the summary of each minute. It is quick however long the run is
    #[arg(long, conflicts_with_all = ["html", "launches"])]
    history: bool,
    /// The Python module sets this when a process asks about its own log.
    #[arg(long, hide = true)]
    own_log: bool,
    #[command(flatten)]
    top: TopFlag,
    #[command(flatten)]
    names: input::Names,
    #[command(flatten)]
    filters: FilterFlags,
}

/// How many rows the tables of the HTML page show, unless `--top` is given.
const PAGE_ROWS: usize = 500;

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let Arguments { input: input::Arguments { windows, format, .. }, html, top, filters, .. } =
        arguments;
    if let Some(page) = html {
        let is_wrong = page.is_dir() || page.extension().is_some_and(|it| it == EXTENSION);
        ensure!(
            !is_wrong,
            "{}: --html takes the name of the page to write, such as report.html",
            page.display()
        );
    }
    let Chosen { paths: logs, warning, .. } = &arguments.input.choose_run()?;
    let (selection, files) = (windows.selection(), input::find(logs).0);
    let is_whole = !filters.filter().narrows() && selection.windows.is_empty();
    if arguments.history {
        ensure!(
            is_whole,
            "--history takes only the filters --rank, --from and --to, as the summaries have no more detail"
        );
        return write_history(arguments, logs, warning.clone(), out);
    }
    let mut builder = ReportBuilder::default();
    if html.is_some() {
        builder = builder.with_timeline(page::slices_for_each_of(files.len()));
    }
    if files.len() > 1 {
        builder = builder.with_stragglers();
    }
    if arguments.own_log {
        builder = builder.without_stalls();
    }
    let mut launches = arguments.launches.then(Vec::new);
    let mut all_launches = (arguments.launches && format.json).then(Spool::default);
    let outcome = filters.read_for_report(logs, &selection, |log, filter, check| {
        builder.add(log, filter, check)?;
        let Some(first) = &mut launches else { return Ok(()) };
        Ok(for_each_launch(log, filter, |launch| {
            all_launches.iter_mut().for_each(|all| all.push(&launch));
            if first.len() < top.rows().unwrap_or(MANY_ROWS) {
                first.push(launch);
            } else if all_launches.is_none() {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?)
    });
    let has_summaries = files.iter().any(|it| !it.summaries().is_empty());
    let (status, origin) =
        outcome.map_err(|error| match error.is::<NoMatch>() && has_summaries && is_whole {
            true => anyhow!(
                "{error}. If the detail of that time was removed, --history shows its summary"
            ),
            false => error,
        })?;
    let report = builder.finish();
    let has_logs = !report.logs.is_empty();
    let has_fault = |path| report.logs.iter().any(|log| log.fault.is_some() && log.path == path);
    let again = files.iter().filter(|files| has_fault(files.path())).filter_map(input::reopen);
    let faulted = again.map(Pending::of).collect::<Result<_, _>>()?;
    let style = Style::new(top.rows(), arguments.names.full_names, origin, &report.logs);
    // Without stored summaries the history takes another pass over the logs.
    let adds_something = has_summaries || History::shows_slowdown(&report.steps);
    let wants_history =
        adds_something && is_whole && !filters.narrows() && status == ExitCode::SUCCESS;
    let history = wants_history.then(|| minutes::history(logs, &filters.ranks, None));
    // A summary that cannot be read must not cost the report.
    let history = history
        .and_then(|it| it.map_err(text::print_message).ok())
        .map(|it| it.1)
        .filter(|it| it.periods.len() > 1);
    let answers =
        Answers { report, selection, is_filtered: filters.narrows(), faulted, history, launches };

    if let Some(path) = html.as_ref().filter(|_| has_logs) {
        let mut style = style.clone();
        (style.rows, style.few_rows) =
            (top.rows().unwrap_or(PAGE_ROWS), top.rows().unwrap_or(PAGE_ROWS / 25));
        let period = filters.time.span(origin)?;
        let page = page::render(&answers, &style, period, &command_without_period());
        fs::write(path, page).with_context(|| path.display().to_string())?;
        text::print_message(format_args!("wrote {}", path.display()));
    }
    if format.json {
        answers.write_json(out, &style, all_launches, warning.clone())?;
    } else if has_logs {
        let whole = Document(
            [answers.opening(&style), answers.details(&style)]
                .into_iter()
                .flat_map(|it| it.0)
                .collect(),
        );
        whole.write(out, style.full_names)?;
    }
    Ok(status)
}

fn write_history(
    arguments: &Arguments,
    logs: &[PathBuf],
    warning: Option<String>,
    out: &mut impl Write,
) -> Result<ExitCode> {
    let (filters, origin) = (&arguments.filters, origin_of(logs).unwrap_or_default());
    let (status, history) = minutes::history(logs, &filters.ranks, filters.time.span(origin)?)?;
    if history.periods.is_empty() {
        ensure!(
            status != ExitCode::SUCCESS,
            "no recorded minute lies in the time that was asked for"
        );
    } else if arguments.input.format.json {
        text::write_json(
            out,
            &json!({"warnings": warning.as_slice(), "origin_ns": origin.0, "history": history}),
        )?;
    } else {
        let (mut document, style) = (
            Document::default(),
            Style::new(arguments.top.rows(), arguments.names.full_names, origin, &[]),
        );
        history::add(&mut document, &history, &style);
        document.write(out, style.full_names)?;
    }
    Ok(status)
}

/// This command as it was typed, without the flags that the page replaces when it suggests a page of a shorter period.
fn command_without_period() -> String {
    let (mut words, mut kept) =
        (env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()), Vec::new());
    while let Some(word) = words.next() {
        let (flag, has_value) = word.split_once('=').map_or((&*word, false), |it| (it.0, true));
        match flag {
            "--from" | "--to" | "--html" if !has_value => _ = words.next(),
            "--from" | "--to" | "--html" | "--json" | "--own-log" | "--" => {}
            _ => kept.push(word),
        }
    }
    text::shell_words(["cuwake"].into_iter().chain(kept.iter().map(String::as_str)))
}
