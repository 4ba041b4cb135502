//! `cuwake export`.

mod csv;
mod kineto;
mod profile;
mod source;

pub use source::{Exported, Source};

use crate::input;
use crate::os::staging::{self, Staged, Staging};
use crate::render::text;
use anyhow::{Context, Result, bail, ensure};
use cuwake_format::EXTENSION;
use cuwake_interchange::{Error, PerfettoTrace, write_parquet};
use flate2::{Compression, write::GzEncoder};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The format to write [default: inferred from the output's extension, such as .pftrace,
    /// .json or .svg]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    /// The file or folder to write; - is the standard output. A trace is gzipped if its name ends
    /// in .gz
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The time that pprof, folded and flamegraph share out among the stacks [default: gpu]
    #[arg(long, ignore_case = true)]
    weight: Option<profile::Weight>,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One trace for Perfetto
    Perfetto,
    /// Chrome trace JSON as torch.profiler writes it; for several processes, a folder with one file
    /// for each
    Kineto,
    /// A folder of tables with a row for each record, to which many nodes can add
    Parquet,
    /// A folder with the tables of `cuwake report`
    Csv,
    /// Time by stack, for `pprof`
    Pprof,
    /// Time by stack as text, for speedscope and flame graph tools
    Folded,
    /// A flame graph of the time by stack, as SVG
    Flamegraph,
}

/// The staged files, each with its final path.
struct Output<'a> {
    path: &'a Path,
    staging: Staging,
    files: Vec<(Staged, PathBuf)>,
}

pub fn run(mut arguments: Arguments, out: &mut impl Write) -> Result<ExitCode> {
    let Arguments { format, output: path, weight, source } = &mut arguments;
    let format = format.or(Format::named_by(path)).with_context(|| {
        format!(
            "{}: cannot infer the format from this name; add --format perfetto, kineto, pprof, \
             folded or flamegraph, or --format parquet or csv, which write a folder of tables",
            path.display()
        )
    })?;
    let is_profile = matches!(format, Format::Pprof | Format::Folded | Format::Flamegraph);
    ensure!(
        is_profile || weight.is_none(),
        "--weight is only for the formats pprof, folded and flamegraph"
    );
    check_output(path, format, source)?;
    source.choose_run()?;
    let mut output = Output { path, staging: Staging::near(path)?, files: Vec::new() };
    let outcome = match format {
        Format::Perfetto => output.add_perfetto(source),
        Format::Kineto => kineto::write(source, &mut output),
        Format::Parquet => output.add_parquet(source),
        Format::Csv => csv::write(source, &mut output),
        _ => profile::write(source, &mut output, format, weight.unwrap_or(profile::Weight::Gpu)),
    };
    let exported = outcome.map_err(|error| name_output(error, path))?;
    if !exported.logs.is_empty() {
        let bytes = output.staging.publish(&output.files, out)?;
        text::print_message(format_args!(
            "wrote {} ({}): {}",
            path.display(),
            text::bytes(bytes),
            exported.summary()
        ));
    }
    Ok(exported.status)
}

/// Adds the output's path to an I/O error, which does not name the file by itself.
pub fn name_output(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let is_writing =
        matches!(error.downcast_ref(), Some(Error::Write(_))) || error.is::<io::Error>();
    if is_writing { error.context(format!("cannot write {}", path.display())) } else { error }
}

fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_gzipped(path: &Path) -> bool {
    lower_case_name(path).ends_with(".gz")
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

impl Format {
    fn named_by(path: &Path) -> Option<Self> {
        match lower_case_name(path).trim_end_matches(".gz").rsplit_once('.')?.1 {
            "pftrace" | "perfetto-trace" | "perfetto" => Some(Self::Perfetto),
            "json" => Some(Self::Kineto),
            "pprof" | "pb" => Some(Self::Pprof),
            "folded" => Some(Self::Folded),
            "svg" => Some(Self::Flamegraph),
            _ => None,
        }
    }
}

fn check_output(path: &Path, format: Format, source: &Source) -> Result<()> {
    let (name, real) = (path.display(), path.canonicalize().ok());
    let is_input = |log: &PathBuf| real.is_some() && log.canonicalize().ok() == real;
    let has_log_name = [Some(path), real.as_deref()]
        .into_iter()
        .flatten()
        .any(|it| it.extension() == Some(EXTENSION.as_ref()));
    ensure!(
        !has_log_name
            && !input::find(&source.logs).0.iter().flat_map(|log| log.all()).any(is_input),
        "{name}: this is the name of a log, and --output must name the file or folder to write"
    );
    match format {
        Format::Perfetto if is_folder(path) => {
            bail!("{name}: this is a folder; name a file, such as trace.pftrace")
        }
        Format::Pprof | Format::Folded | Format::Flamegraph if is_folder(path) => {
            bail!("{name}: this is a folder; name a file, such as profile.svg")
        }
        Format::Parquet | Format::Csv => check_folder(path, "this format is a folder of tables"),
        _ => Ok(()),
    }
}

fn check_folder(path: &Path, reason: &str) -> Result<()> {
    let is_other = staging::is_stream(path) || path.components().as_path().is_file();
    ensure!(!is_other, "{}: {reason}, but this is not a folder", path.display());
    Ok(())
}

impl Output<'_> {
    fn add_perfetto(&mut self, source: &Source) -> Result<Exported> {
        let (file, staged) = self.staging.create("")?;
        self.files.push((staged, self.path.into()));
        write_trace(file, is_gzipped(self.path), |out| write_perfetto(source, out))
    }

    fn add_parquet(&mut self, source: &Source) -> Result<Exported> {
        let mut paths = HashMap::new();
        source.export_each(|export, request| {
            let (process, path) = (export.summary().process_name(), export.info().path.clone());
            if let Some(other) = paths.insert(process.clone(), path.clone()) {
                bail!(
                    "{} and {} are copies of the same log; name only one of them",
                    other.display(),
                    path.display()
                );
            }
            let create =
                |table: &str| self.create(Path::new(table).join(format!("{process}.parquet")));
            Ok(write_parquet(export, create, request)?)
        })
    }

    /// Creates a file that will be published in the output folder.
    fn create(&mut self, name: impl AsRef<Path>) -> io::Result<File> {
        let (file, staged) = self.staging.create("")?;
        self.files.push((staged, self.path.join(name)));
        Ok(file)
    }
}

pub fn write_perfetto(source: &Source, out: impl Write) -> Result<Exported> {
    let mut trace = PerfettoTrace::new(out);
    let exported = source.export_each(|export, request| Ok(trace.add(export, request)?))?;
    exported.warn_if_too_large();
    Ok(exported)
}

fn write_trace<T>(
    mut file: File,
    is_gzipped: bool,
    write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> Result<T>,
) -> Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        let outcome = write(&mut out)?;
        out.flush()?;
        Ok(outcome)
    };
    if !is_gzipped {
        return buffered(&mut file);
    }
    let mut gzipped = GzEncoder::new(file, Compression::new(3));
    let outcome = buffered(&mut gzipped)?;
    gzipped.finish()?;
    Ok(outcome)
}
