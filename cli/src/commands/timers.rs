//! `cuwake timers`.

use crate::input::TopFlag;
use crate::input::filters::{RankFlag, Reading, TimeFlags};
use crate::render::spool::{Concatenated, Spool};
use crate::render::style::Style;
use crate::render::warnings;
use crate::{input, render};
use anyhow::Result;
use cuwake_analysis::{Filter, TimerReport, TimerReportBuilder};
use serde::Serialize;
use std::io::Write;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: input::Arguments,
    #[command(flatten)]
    top: TopFlag,
    #[command(flatten)]
    names: input::Names,
    #[command(flatten)]
    ranks: RankFlag,
    #[command(flatten)]
    time: TimeFlags,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<ExitCode> {
    #[derive(Serialize)]
    struct Json<'a> {
        pairs: Concatenated<'a>,
        #[serde(flatten)]
        report: &'a TimerReport,
    }
    let (selection, chosen) = (arguments.input.windows.selection(), arguments.input.choose_run()?);
    // The pairs that an elapsed-time call follows are listed first.
    let mut spools = arguments.input.format.json.then(<[Spool; 2]>::default);
    let mut timers = TimerReportBuilder::default();
    let reading = Reading {
        ranks: &arguments.ranks,
        selection: &selection,
        step_range: None,
        max_calls_to_detect: 0,
        passes: 3,
    };
    let (status, origin) = reading.each_filtered(
        &chosen.paths,
        &arguments.time,
        Filter::default(),
        |log, filter, check| {
            Ok(timers.add(log, filter, check, |pair| {
                let index = usize::from(!pair.followed_by_elapsed_time);
                spools.iter_mut().for_each(|spools| spools[index].push(&pair));
            })?)
        },
    )?;
    let report = timers.finish();
    if let Some(spools) = &spools {
        let json = Json { pairs: Concatenated(spools), report: &report };
        warnings::write_json(out, &json, &report.logs, chosen.warning)?;
    } else if !report.logs.is_empty() {
        let style =
            Style::new(arguments.top.rows(), arguments.names.full_names, origin, &report.logs);
        render::timers::document(&report, &selection, &style).write(out, style.full_names)?;
    }
    Ok(status)
}
