//! Development tasks: `cargo xtask --help`.

mod bench;
mod bindings;
mod dist;
mod header;
mod layers;
mod layouts;
mod nvidia;
mod readers;
mod replay;
mod wheel;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use std::process::{Command, ExitCode};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Record an example and print its report; without a GPU, replay a real recording instead
    Demo,
    /// Build a folder that works wherever it is moved
    Dist(dist::Arguments),
    /// Build the Python wheel, then install it elsewhere and record with it (needs pip)
    Wheel,
    /// Run a raw recording through the real collector, without a GPU
    Replay(replay::Arguments),
    /// Read the output with Perfetto, HolisticTraceAnalysis, DuckDB, Polars, Spark and Prometheus (needs pip, Node.js, Java, Chromium and Prometheus)
    Readers(readers::Arguments),
    /// Measure the readers on large logs, and the drain thread
    Bench(bench::Arguments),
    /// Check that the modules of each crate import one way
    Layers,
    /// Check record layouts against NVIDIA's headers and libraries (downloads wheels with pip)
    Layouts(layouts::Arguments),
    /// Regenerate cupti-sys from NVIDIA's headers (needs pip and libclang)
    Bindings,
    /// Regenerate the C header from the collector's C API
    Header,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => replay::demo(),
        Task::Dist(arguments) => dist::build(&arguments),
        Task::Wheel => wheel::build_and_try(),
        Task::Replay(arguments) => replay::replay(&arguments),
        Task::Readers(arguments) => readers::check(&arguments),
        Task::Bench(arguments) => bench::measure(&arguments),
        Task::Layers => layers::check(),
        Task::Layouts(arguments) => layouts::check(&arguments),
        Task::Bindings => bindings::regenerate(),
        Task::Header => header::regenerate(),
    };
    outcome
        .inspect_err(|error| eprintln!("xtask: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
