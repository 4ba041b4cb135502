//! The logs of an export, read through the filters.

use crate::input;
use crate::input::filters::{FilterFlags, RankCheck, origin_of, read_options};
use crate::input::runs::RunFlag;
use crate::input::tolerance::ToleranceFlags;
use crate::input::windows::WindowFlags;
use crate::render::style::Origin;
use crate::render::text::{self, counted};
use crate::render::windows::warmup_left_out;
use crate::render::{clocks, warnings};
use anyhow::Result;
use cuwake_analysis::{
    Alignment, FilterCheck, IndexedLog, Info, Method, Participant, Report, ReportBuilder, Selection,
};
use cuwake_interchange::{Request, Written};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Source {
    /// Logs or traces of torch.profiler, folders of them, or - for the standard input
    #[arg(required = true)]
    pub logs: Vec<PathBuf>,
    #[command(flatten)]
    run: RunFlag,
    #[command(flatten)]
    pub windows: WindowFlags,
    #[command(flatten)]
    pub filters: FilterFlags,
    #[command(flatten)]
    clocks: ToleranceFlags,
}

pub struct Exported {
    pub status: ExitCode,
    pub logs: Vec<Info>,
    pub written: Written,
}

impl Source {
    /// Narrows `logs` to the chosen run.
    pub fn choose_run(&mut self) -> Result<()> {
        self.logs = self.run.choose(&self.logs)?.paths;
        Ok(())
    }

    /// Hands each log to `write`, and says on stderr what they lack. Fails if a filter fits none of
    /// them.
    pub fn export_each(
        &self,
        mut write: impl FnMut(IndexedLog, Request) -> Result<Written>,
    ) -> Result<Exported> {
        let (selection, mut filter) = (self.windows.selection(), self.filters.filter());
        let (alignment, mut check) = (self.align()?, FilterCheck::default());
        let mut origin =
            alignment.as_ref().map(|it| Origin(it.origin_ns())).or_else(|| origin_of(&self.logs));
        let mut written = Written::default();
        let is_assumed =
            alignment.as_ref().and_then(Alignment::method) == Some(Method::OrderAssumed);
        let assumed = is_assumed.then(|| warnings::COMMUNICATOR_ASSUMED.to_owned());
        let mut of_clocks = Vec::from_iter(assumed.clone());
        let export = |log: IndexedLog| {
            let origin = *origin.get_or_insert_with(|| Origin::of_log(log.info()));
            filter.time = self.filters.time.span(origin)?;
            let unaligned = alignment.as_ref().and_then(|it| why_unaligned(it, log.info()));
            of_clocks
                .extend(unaligned.iter().map(|it| format!("{}: {it}", log.info().path.display())));
            let mut warnings = warnings::of(log.info());
            warnings.extend(assumed.clone().into_iter().chain(unaligned));
            let mut request = Request::new(&filter, &mut check);
            (request.warnings, request.origin_ns, request.alignment) =
                (&warnings, origin.0, alignment.as_ref());
            written += write(log, request)?;
            Ok(())
        };
        let (status, logs) =
            self.filters.reading(&selection, 2).each(&self.logs, "exporting", export)?;
        check.finish(&filter)?;
        self.print_warnings(&logs);
        of_clocks.into_iter().for_each(text::print_message);
        Ok(Exported { status, logs, written })
    }

    /// Reads the logs into a report, for the formats that are made from one.
    pub fn report(&self) -> Result<(Report, Origin, Exported)> {
        let mut builder = ReportBuilder::default().with_stragglers();
        let (status, origin) = self.filters.read_for_report(
            &self.logs,
            &self.windows.selection(),
            |log, filter, check| Ok(builder.add(log, filter, check)?),
        )?;
        let report = builder.finish();
        self.print_warnings(&report.logs);

        let mut written = Written::default();
        written.operations = report.operations;
        written.calls = report.calls.iter().map(|row| row.times.count).sum();
        written.ranges = report.ranges.iter().map(|row| row.host.count).sum();
        let logs = report.logs.clone();
        Ok((report, origin, Exported { status, logs, written }))
    }

    /// Reads the collectives of every chosen log, if they are from several clocks.
    fn align(&self) -> Result<Option<Alignment>> {
        let ranks = RankCheck::new(&self.filters.ranks);
        let (logs, heads): (Vec<_>, Vec<_>) =
            input::heads(&self.logs).filter(|(_, head)| ranks.is_chosen(head)).unzip();
        if heads.windows(2).all(|pair| {
            pair[0].clock_id().is_some()
                && pair[0].clock_id() == pair[1].clock_id()
                && pair[0].ahead_of_ns(&pair[1]) == 0
        }) {
            return Ok(None);
        }
        let (mut options, mut processes) = (read_options(&Selection::EVERYTHING, None), Vec::new());
        options.max_calls_to_detect = 0;
        input::each_found(&(logs, Vec::new()), ("aligning the clocks", 2), |files, progress| {
            let progress = progress.clone();
            let log =
                IndexedLog::open_through(files, &options, move |file| progress.wrap_read(file));
            // The export itself names a log that cannot be read.
            processes.extend(log.and_then(|log| Participant::read(&log)));
            Ok(Ok(()))
        })?;
        Ok(Alignment::of(processes, self.clocks.tolerance()))
    }

    fn print_warnings(&self, logs: &[Info]) {
        warnings::losses_first(logs).for_each(text::print_message);
        warnings::mixed_logs(logs).into_iter().for_each(text::print_message);
        warmup_left_out(&self.windows.selection(), logs).into_iter().for_each(text::print_message);
    }
}

fn why_unaligned(alignment: &Alignment, log: &Info) -> Option<String> {
    let why = alignment
        .check(log)
        .err()?
        .map_or("nothing relates it to the clock of the first rank".into(), clocks::contradiction);
    Some(format!(
        "its times remain on its own clock, which may be off by any amount, because {why}"
    ))
}

impl Exported {
    pub fn summary(&self) -> String {
        let Written { operations, calls, ranges, .. } = self.written;
        format!(
            "{}, {} and {} of {}",
            counted(operations, "operation", "operations"),
            counted(calls, "call", "calls"),
            counted(ranges, "range", "ranges"),
            counted(self.logs.len() as u64, "process", "processes")
        )
    }

    /// Warns if a trace is too large for a timeline viewer.
    pub fn warn_if_too_large(&self) {
        const MANY_SLICES: u64 = 3_000_000;
        let slices = self.written.operations + self.written.calls + self.written.ranges;
        if slices > MANY_SLICES {
            text::print_message(format_args!(
                "{} slices may be more than a viewer can load; use --step, --from and --to, or \
                 --window to export fewer",
                text::number(slices)
            ));
        }
    }
}
