//! `cuwake top`.

use crate::input::job::{self, Followed, Job};
use crate::input::{Format, Names, TopFlag};
use crate::render::report::explained_findings;
use crate::render::style::{Origin, Style};
use crate::render::text;
use crate::render::top::Screen;
use anyhow::{Result, ensure};
use cuwake_analysis::{ProcessState, Report};
use nix::poll::{PollFd, PollFlags, poll};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::widgets::ListState;
use serde_json::json;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

const UPDATE_PERIOD: Duration = Duration::from_secs(1);
const FINDING_PERIOD: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    top: TopFlag,
    #[command(flatten)]
    names: Names,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let is_live = io::stdout().is_terminal() && !arguments.format.json;
    let job = Job::open(&arguments.job, is_live)?;
    let style =
        Style::new(arguments.top.rows(), arguments.names.full_names, Origin::default(), &[]);
    if is_live {
        let outcome = watch(job, &mut ratatui::try_init()?, &style);
        _ = ratatui::try_restore();
        return outcome.map(|()| ExitCode::SUCCESS);
    }
    let processes = job.processes();
    let selected = most_suspect(&processes);
    let (report, style) = first_finding(processes[selected], &style)?;
    let screen = Screen {
        processes: processes.iter().map(|it| &it.status).collect(),
        selected,
        report: Some(&report),
        warnings: &job.warnings,
    };
    if arguments.format.json {
        let finding = explained_findings(&report, &style).pop();
        text::write_json(
            out,
            &json!({"warnings": job.warnings, "processes": screen.processes, "selected": selected, "finding": finding}),
        )?;
    } else {
        screen.as_text(&style).write(out, style.full_names)?;
    }
    Ok(if job.warnings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The process that the others are likeliest to wait for: one that is dead, one that is stalled with nothing on its
/// GPU, or the one that spends the least time in collectives.
fn most_suspect(processes: &[&Followed]) -> usize {
    let order = |&index: &usize| {
        let status = &processes[index].status;
        let state = match status.state {
            ProcessState::Dead => 0,
            ProcessState::Stalled => 1 + u8::from(status.unfinished_ns > 0),
            ProcessState::Running => 3,
            _ => 4,
        };
        (state, status.figures.communication.map_or(u64::MAX, |it| (it * 20.0) as u64))
    };
    (0..processes.len()).min_by_key(order).unwrap_or(0)
}

/// Also returns the style for the times in it.
fn first_finding(process: &Followed, style: &Style) -> Result<(Report, Style)> {
    let (mut report, mut style) = (Report::of_newest_part(&process.files)?, style.clone());
    report.findings.truncate(1);
    style.origin = report.logs.first().map(Origin::of_log).unwrap_or_default();
    Ok((report, style))
}

/// crossterm spins for ever if the terminal goes away while it waits, as it can without a SIGHUP. So the waiting is
/// done here.
fn has_event(within: Duration) -> Result<bool> {
    const SLICE_MS: u8 = 20;
    let (since, terminal) = (Instant::now(), io::stdout());
    loop {
        let mut hangup = [PollFd::new(terminal.as_fd(), PollFlags::empty())];
        ensure!(poll(&mut hangup, SLICE_MS) != Ok(1), "the terminal has been closed");
        let has_event = event::poll(Duration::ZERO)?;
        if has_event || since.elapsed() >= within {
            return Ok(has_event);
        }
    }
}

fn watch(mut job: Job, terminal: &mut DefaultTerminal, style: &Style) -> Result<()> {
    let (mut list, mut updated_at) = (ListState::default(), Instant::now());
    // Until a key chooses a process, the selection follows the most suspect.
    let mut chosen = None::<PathBuf>;
    let (mut finding, mut found) = (None, None::<(PathBuf, Instant)>);
    loop {
        if updated_at.elapsed() >= UPDATE_PERIOD {
            updated_at = Instant::now();
            job.update()?;
        }
        let processes = job.processes();
        let name_at = |index: usize| Some(processes.get(index)?.files.first_of_series());
        let selected = (0..processes.len())
            .find(|&it| name_at(it) == chosen)
            .unwrap_or_else(|| most_suspect(&processes));
        let is_same = found.as_ref().map(|it| &it.0) == name_at(selected).as_ref();
        finding = finding.filter(|_| is_same);
        if (!is_same || found.as_ref().is_some_and(|it| it.1.elapsed() >= FINDING_PERIOD))
            && !has_event(Duration::ZERO)?
        {
            finding = processes.get(selected).and_then(|it| first_finding(it, style).ok());
            found = name_at(selected).map(|name| (name, Instant::now()));
        }
        let (report, style) =
            finding.as_ref().map_or((None, style), |(report, style)| (Some(report), style));
        let screen = Screen {
            processes: processes.iter().map(|it| &it.status).collect(),
            selected,
            report,
            warnings: &job.warnings,
        };
        terminal.draw(|frame| screen.draw(frame, &mut list, style))?;

        if has_event(UPDATE_PERIOD.saturating_sub(updated_at.elapsed()))?
            && let Event::Key(key) = event::read()?
        {
            match key.code {
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return Ok(());
                }
                KeyCode::Up | KeyCode::Char('k') => chosen = name_at(selected.saturating_sub(1)),
                KeyCode::Down | KeyCode::Char('j') => {
                    chosen = name_at(selected + 1).or(name_at(selected))
                }
                _ => {}
            }
        }
    }
}
