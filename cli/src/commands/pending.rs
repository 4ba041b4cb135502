//! `cuwake pending`.

use crate::input::runs::RunFlag;
use crate::input::{self, Format};
use crate::render;
use crate::render::ranks::missing_ranks;
use crate::render::warnings;
use anyhow::Result;
use cuwake_analysis::{Membership, Pending, Selection, StackGroup, Stuck};
use serde::Serialize;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Logs or traces of torch.profiler, folders of them, or - for the standard input
    #[arg(required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    run: RunFlag,
    #[command(flatten)]
    names: input::Names,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Json {
    collectives: Vec<Stuck>,
    stacks: Vec<StackGroup>,
    logs: Vec<Pending>,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let (chosen, mut logs) = (arguments.run.choose(&arguments.logs)?, Vec::new());
    let status = input::read_each(&chosen.paths, &Selection::EVERYTHING, |log, _| {
        logs.push(Pending::of(log)?);
        Ok(())
    })?;
    let (infos, collectives) = (logs.iter().map(|log| &log.info), Stuck::among(&logs));
    let stacks = StackGroup::among(&logs);
    let membership = Membership::of(infos.clone());
    let missing = missing_ranks(&membership).filter(|_| membership.world_size.is_some());
    if arguments.format.json {
        let (infos, more) =
            (Vec::from_iter(infos.cloned()), missing.into_iter().chain(chosen.warning));
        warnings::write_json(out, &Json { collectives, stacks, logs }, &infos, more)?;
        return Ok(status);
    }
    render::pending::write(out, &logs, &collectives, &stacks, missing, arguments.names.full_names)?;
    Ok(status)
}
