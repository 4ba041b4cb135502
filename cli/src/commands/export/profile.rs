//! The formats that hold a report's time by stack.

use super::{Exported, Format, Output, Source, is_gzipped, write_trace};
use anyhow::{Result, ensure};
use cuwake_interchange::StackProfile;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Weight {
    /// The time that operations ran, below the code that launched them
    Gpu,
    /// The time that the GPU was idle, below the code that the host was running
    Idle,
}

pub fn write(
    source: &Source,
    output: &mut Output,
    format: Format,
    weight: Weight,
) -> Result<Exported> {
    let (report, _, exported) = source.report()?;
    if report.logs.is_empty() {
        return Ok(exported);
    }
    let (weight, what) = match weight {
        Weight::Gpu => (cuwake_interchange::Weight::Gpu, "GPU time"),
        Weight::Idle => (cuwake_interchange::Weight::Idle, "idle time"),
    };
    let profile = StackProfile::of(&report, weight);
    ensure!(profile.total_ns() > 0, "there is no {what} to export");
    ensure!(
        !report.work_by_stack.is_empty() || !report.idle_by_stack.is_empty(),
        "these records have no stacks; record at level standard or above, without --no-stacks"
    );
    let (file, staged) = output.staging.create("")?;
    output.files.push((staged, output.path.into()));
    write_trace(file, format == Format::Pprof || is_gzipped(output.path), |out| {
        Ok(match format {
            Format::Pprof => profile.write_pprof(out),
            Format::Folded => profile.write_folded(out),
            _ => profile.write_flame_graph(out),
        }?)
    })?;
    Ok(exported)
}
