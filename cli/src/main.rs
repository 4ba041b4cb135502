//! The `cuwake` command.
//!
//! Its layers are `os`, `render`, `input` and `commands`. Each imports only those before it in that
//! list.

mod commands;
mod input;
mod os;
mod render;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use commands::{
    capture, clock, diff, doctor, dump, export, import, info, metrics, order, overhead, pending,
    ranks, report, run, timers, top, view,
};
use cuwake_settings::UnknownVariables;
use os::child;
use render::{escape, text};
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

/// A flight recorder for CUDA. Start with: cuwake run -- python train.py
#[derive(Parser)]
#[command(name = "cuwake", version)]
enum Command {
    /// Record a command and every process that it starts
    Run(run::Arguments),
    /// Record a capture window in a running job that was started with `--capture manual`
    Capture(capture::Arguments),
    /// Measure how much recording slows a command down
    Overhead(overhead::Arguments),
    /// Show where the time went, and why
    Report(report::Arguments),
    /// Show whether one operation finished before another began, and how that is known
    Order(order::Arguments),
    /// Check what the program's own CUDA events and host timers measure
    Timers(timers::Arguments),
    /// Find the rank that the others wait for, and the offsets between the hosts' clocks
    Ranks(ranks::Arguments),
    /// Compare two runs, and separate real changes from noise
    Diff(diff::Arguments),
    /// Open logs in the Perfetto UI, also over SSH
    View(view::Arguments),
    /// Convert logs for Perfetto, torch.profiler's tools, DuckDB, Spark or a spreadsheet
    Export(export::Arguments),
    /// Convert traces of torch.profiler to logs, which are quicker to read again
    Import(import::Arguments),
    /// Show the unfinished work in each stream of a job that hangs or has died
    Pending(pending::Arguments),
    /// Watch a running job: each rank's steps, GPU use and state, its top kernels and lines, and a finding
    Top(top::Arguments),
    /// Print or serve the metrics of a running job for Prometheus
    Metrics(metrics::Arguments),
    /// Show the process, the record counts and the warnings of each log
    Info(input::Arguments),
    /// Print every record as a line of JSON
    Dump(input::Arguments),
    /// Measure the offsets between the clocks of several hosts
    #[command(subcommand)]
    Clock(clock::Command),
    /// Check that this machine can record, and say what to do if it cannot
    Doctor(doctor::Arguments),
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    child::run_if_monitor();
    let command = Command::parse();
    UnknownVariables::in_environment().message().inspect(|it| text::print_message(it));
    let stdout: Box<dyn Write> = match command {
        // An export can be binary.
        Command::Export(_) if !io::stdout().is_terminal() => Box::new(io::stdout().lock()),
        _ => Box::new(escape::Escaping(io::stdout().lock())),
    };
    let mut out = io::BufWriter::with_capacity(1 << 16, stdout);
    let outcome = match command {
        Command::Run(arguments) => Ok(run::run(arguments)),
        Command::Capture(arguments) => capture::run(&arguments, &mut out),
        Command::Overhead(arguments) => overhead::run(&arguments, &mut out),
        Command::Report(arguments) => report::run(&arguments, &mut out),
        Command::Order(arguments) => order::run(&arguments, &mut out),
        Command::Timers(arguments) => timers::run(&arguments, &mut out),
        Command::Ranks(arguments) => ranks::run(&arguments, &mut out),
        Command::Diff(arguments) => diff::run(&arguments, &mut out),
        Command::View(arguments) => view::run(arguments, &mut out),
        Command::Export(arguments) => export::run(arguments, &mut out),
        Command::Import(arguments) => import::run(&arguments, &mut out),
        Command::Pending(arguments) => pending::run(&arguments, &mut out),
        Command::Top(arguments) => top::run(&arguments, &mut out),
        Command::Metrics(arguments) => metrics::run(&arguments, &mut out),
        Command::Info(arguments) => info::run(&arguments, &mut out),
        Command::Dump(arguments) => dump::run(&arguments, &mut out),
        Command::Clock(command) => clock::run(command, &mut out),
        Command::Doctor(arguments) => doctor::run(&arguments, &mut out),
        Command::Completions { shell } => write_completions(shell, &mut out),
    };
    // A failing exit status must not be replaced by the success that a closed pipe gives.
    let flushed = |status| match out.flush() {
        Err(error) if status == ExitCode::SUCCESS => Err(error.into()),
        _ => Ok(status),
    };
    match outcome.and_then(flushed) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            text::print_message(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn write_completions(shell: Shell, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    // The script is generated in memory, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "cuwake", &mut script);
    out.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cuwake_settings::{READER_VARIABLES, SETTINGS};
    use std::collections::BTreeSet;

    #[test]
    fn the_collector_knows_every_variable_of_the_commands() {
        let command = Command::command();
        let flags = command.get_subcommands().flat_map(clap::Command::get_arguments);
        let used: BTreeSet<_> = flags.filter_map(|flag| flag.get_env()?.to_str()).collect();
        assert_eq!(used, SETTINGS.iter().map(|it| it.variable).chain(READER_VARIABLES).collect());
    }
}
