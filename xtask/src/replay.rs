//! Replays, and the demo.

use crate::run;
use anyhow::{Context, Result};
use cuwake_tests::{Built, StandIn, recording, target_dir, workspace_root};
use raw_recording::Recording;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

#[derive(clap::Args)]
pub struct Arguments {
    /// A .cupti.xz file, such as those in tests/recordings
    recording: PathBuf,
    /// The folder for the log
    #[arg(short, long, env = "CUWAKE_OUTPUT", value_name = "DIR")]
    output: PathBuf,
    /// gpu, standard, full or all
    #[arg(short, long)]
    level: Option<String>,
    /// Play it this many times, one after another
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
}

/// The rest of the environment passes through, and with it `CUWAKE_*` and the rank.
pub fn replay(arguments: &Arguments) -> Result<()> {
    let path = &arguments.recording;
    Recording::read(path).with_context(|| format!("cannot replay {}", path.display()))?;
    let built = Built::release()?;
    let stand_in = StandIn::new(&built, path)?;
    let mut cuwake = Command::new(built.file("cuwake"));
    cuwake.args(["run", "--output"]).arg(&arguments.output);
    cuwake.args(arguments.level.iter().flat_map(|level| ["--level", level]));
    cuwake.arg("--").arg(built.file("player")).env("STAND_IN_REPEAT", arguments.repeat.to_string());
    run(stand_in.surround(&mut cuwake))
}

pub fn demo() -> Result<()> {
    let built = Built::release()?;
    let cuwake = || Command::new(built.file("cuwake"));
    let output = target_dir()?.join("demo");
    if output.exists() {
        fs::remove_dir_all(&output)?;
    }

    let mut record = cuwake();
    record.args(["run", "--output"]).arg(&output).args(["--", "python3"]);
    record.arg(workspace_root().join("examples/slow_loader.py"));
    if cuwake().arg("doctor").output()?.status.success() {
        println!("\nRecording examples/slow_loader.py on the GPU.\n");
        run(&mut record)?;
    } else {
        println!("\nNo GPU can be recorded here (`cuwake doctor` says why).");
        println!("Recording examples/slow_loader.py on a simulated GPU instead.\n");
        run(StandIn::new(&built, &recording("streams"))?.simulate_gpu(&mut record))?;
    }
    println!();
    run(cuwake().arg("report").arg(&output))
}
