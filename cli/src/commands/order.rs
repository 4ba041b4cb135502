//! `cuwake order`.

use crate::input::filters::{RankFlag, Reading, origin_of};
use crate::input::runs::{Chosen, RunFlag};
use crate::input::tolerance::ToleranceFlags;
use crate::input::windows::WindowFlags;
use crate::render::style::{Origin, Style};
use crate::render::warnings;
use crate::{input, render};
use anyhow::{Result, anyhow, ensure};
use cuwake_analysis::{Operand, OrderQuery};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(override_usage = "cuwake order [OPTIONS] <LOGS>... <A> <B>")]
pub struct Arguments {
    /// Log files or folders, followed by two operations. An operation is a kernel name, NAME#3 for
    /// the third launch of that name, 2:NAME#3 for the same on rank 2, or an id from `cuwake dump`
    #[arg(required = true, value_name = "LOGS A B")]
    words: Vec<PathBuf>,
    #[command(flatten)]
    run: RunFlag,
    #[command(flatten)]
    windows: WindowFlags,
    #[command(flatten)]
    format: input::Format,
    #[command(flatten)]
    names: input::Names,
    #[command(flatten)]
    ranks: RankFlag,
    #[command(flatten)]
    clocks: ToleranceFlags,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let split = arguments.words.split_last_chunk().filter(|(logs, _)| !logs.is_empty());
    let (logs, [a, b]) = split.ok_or_else(|| {
        anyhow!("give the logs and two operations, as in: cuwake order logs gemm softmax#2")
    })?;
    let is_misplaced = !logs[0].exists() && b.exists();
    ensure!(!is_misplaced, "the logs must come first, and the two operations last");
    let operand = |word: &PathBuf| {
        word.to_string_lossy().parse::<Operand>().map_err(|why| anyhow!("{word:?}: {why}"))
    };
    let mut query = OrderQuery::new(operand(a)?, operand(b)?);
    let Chosen { paths: logs, warning, .. } = &arguments.run.choose(logs)?;
    let selection = &arguments.windows.selection();
    let reading = Reading {
        ranks: &arguments.ranks,
        selection,
        step_range: None,
        max_calls_to_detect: 0,
        passes: 2,
    };
    let (status, infos) = reading.each(logs, "reading", |log| Ok(query.add(log)?))?;
    let Some(first) = infos.first() else { return Ok(status) };
    let origin = origin_of(logs).unwrap_or_else(|| Origin::of_log(first));
    let order = query.finish(arguments.clocks.tolerance());
    let order = order.inspect_err(|_| warnings::print_losses(&infos))?;
    let style = Style::new(None, arguments.names.full_names, origin, &infos);

    render::order::write(out, &order, &infos, warning.clone(), &style, arguments.format.json)?;
    Ok(status)
}
