//! What the user gives to a command: the flags that several commands share, and the logs that those
//! flags select.

mod display;
pub mod filters;
pub mod job;
mod logs;
pub mod minutes;
mod parse;
pub mod runs;
pub mod settings;
pub mod tolerance;
mod traces;
pub mod windows;

pub use display::{Format, Names, TopFlag};
pub use logs::{each_found, heads, infos, process_of, read_each, reopen};
pub use traces::find;

use anyhow::Result;
use runs::{Chosen, RunFlag};
use std::path::PathBuf;
use windows::WindowFlags;

#[derive(clap::Args)]
#[group(id = "input")]
pub struct Arguments {
    /// Logs or traces of torch.profiler, folders of them, or - for the standard input
    #[arg(required = true)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    run: RunFlag,
    #[command(flatten)]
    pub windows: WindowFlags,
    #[command(flatten)]
    pub format: Format,
}

impl Arguments {
    pub fn choose_run(&self) -> Result<Chosen> {
        self.run.choose(&self.logs)
    }
}
