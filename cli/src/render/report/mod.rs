//! The output of `cuwake report`.

mod code;
mod coverage;
mod devices;
mod estimates;
mod explanations;
mod findings;
mod ranges;
mod steps;
mod telemetry;
mod totals;

pub use devices::idle_while;
pub use findings::add as add_findings;
pub use steps::why_slow;

use crate::render::document::{Document, Target};
use crate::render::spool::{Concatenated, Spool};
use crate::render::style::Style;
use crate::render::text::{counted, number, time};
use crate::render::{history, pending, warnings, windows};
use anyhow::Result;
use cuwake_analysis::{Fault, History, Launch, Pending, Report, Selection, Suspect};
use cuwake_format::Trigger;
use serde::Serialize;
use std::io::Write;

#[derive(Serialize)]
struct Faulted<'a> {
    path: String,
    #[serde(flatten)]
    fault: &'a Option<Fault>,
    suspects: &'a [Suspect],
}

/// The results from which the report is rendered.
pub struct Answers {
    pub report: Report,
    pub selection: Selection,
    pub is_filtered: bool,
    pub faulted: Vec<Pending>,
    /// Present for a long run.
    pub history: Option<History>,
    /// The first few, for the table.
    pub launches: Option<Vec<Launch>>,
}

pub fn explained_findings<'a>(
    report: &'a Report,
    style: &Style,
) -> Vec<explanations::ExplainedFinding<'a>> {
    report.findings.iter().map(|finding| explanations::explain(finding, report, style)).collect()
}

impl Answers {
    pub fn write_json(
        &self,
        out: &mut impl Write,
        style: &Style,
        all_launches: Option<Spool>,
        other_runs: Option<String>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Json<'a> {
            findings: Vec<explanations::ExplainedFinding<'a>>,
            #[serde(flatten)]
            report: &'a Report,
            origin_ns: u64,
            faults: Vec<Faulted<'a>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            history: Option<&'a History>,
            #[serde(skip_serializing_if = "Option::is_none")]
            launches: Option<Concatenated<'a>>,
        }
        let faults = self.faulted.iter().map(|Pending { info, suspects, .. }| Faulted {
            path: info.path.display().to_string(),
            fault: &info.fault,
            suspects,
        });
        let report = &self.report;
        let launches = all_launches.as_ref().map(|all| Concatenated(std::slice::from_ref(all)));
        let findings = explained_findings(report, style);
        let json = Json {
            findings,
            report,
            origin_ns: style.origin.0,
            faults: faults.collect(),
            history: self.history.as_ref(),
            launches,
        };
        Ok(warnings::write_json(out, &json, &report.logs, other_runs)?)
    }

    pub fn opening(&self, style: &Style) -> Document {
        let (mut document, logs) = (Document::default(), &self.report.logs);
        document.warnings(warnings::losses_first(logs));
        document.warnings(
            warnings::mixed_logs(logs).map(|mixture| format!("{mixture}, and are added together")),
        );
        document.line(self.summary());
        self.report
            .sampled
            .iter()
            .for_each(|run| estimates::add_opening(&mut document, run, logs.len()));
        self.add_begun_earlier(&mut document, style);
        windows::warmup_left_out(&self.selection, logs)
            .into_iter()
            .for_each(|note| document.line(note));
        for log in &self.faulted {
            document.heading(&format!("Device fault in {}", log.info.path.display()), "");
            pending::add_suspects(&mut document, log, style.rows, style.full_names);
        }
        findings::add(&mut document, &self.report, style);
        self.history.iter().for_each(|it| history::add(&mut document, it, style));
        document
    }

    pub fn details(&self, style: &Style) -> Document {
        let (mut document, report) = (Document::default(), &self.report);
        devices::add_devices(&mut document, report, style);
        report.sampled.iter().for_each(|run| estimates::add(&mut document, run, style));
        telemetry::add(&mut document, report, style);
        code::add(&mut document, report, style);
        steps::add(&mut document, report, style, self.is_filtered);
        ranges::add_ranges(&mut document, report, style);
        totals::add_operations(&mut document, report, style);
        totals::add_stages(&mut document, report, style);
        if let Some(launches) = &self.launches {
            totals::add_launches(&mut document, launches, report.operations, style);
        }
        totals::add_timers_and_calls(&mut document, report, style);
        devices::add_gaps(&mut document, report, style);
        coverage::add(&mut document, report);
        document
    }

    fn add_begun_earlier(&self, document: &mut Document, style: &Style) {
        let all = &self.report.begun_earlier;
        if all.is_empty() {
            return;
        }
        document.line("These began before --from. They are not in the tables, but an operation counts as busy time:");
        for it in all.iter().take(style.few_rows) {
            let (name, readable_name) =
                (style.short_name(&it.readable_name), it.readable_name.clone());
            let what = style.in_log(
                it.log,
                format_args!("{}{name}", if it.is_range { "the range " } else { "" }),
            );
            document.point(format!(
                "{what}, with {} of its {} in this period",
                time(it.inside_ns),
                time(it.span.length_ns())
            ));
            document.link(
                name,
                if it.is_range {
                    Target::Range(readable_name)
                } else {
                    Target::Operation(readable_name)
                },
            );
        }
        document.more(all.len(), style.few_rows);
    }

    fn summary(&self) -> String {
        let report = &self.report;
        let calls = match report.operations_without_call {
            _ if report.operations == 0 => String::new(),
            None => " Level gpu does not record the calls that launched them.".into(),
            Some(0) => " All are matched to the call that launched them.".into(),
            Some(count) => format!(" {} not matched to a call.", counted(count, "is", "are")),
        };
        let read: Vec<_> = report.logs.iter().flat_map(|log| &log.windows).collect();
        let is_whole_run = !read.is_empty()
            && read
                .iter()
                .all(|info| matches!(info.window.trigger, Trigger::Run | Trigger::Import))
            && report.logs.iter().all(|log| log.windows_left_out.is_empty());
        let windows = if is_whole_run {
            String::new()
        } else {
            counted(read.len() as u64, "capture window", "capture windows") + " of "
        };
        let processes = counted(report.logs.len() as u64, "process", "processes");
        let of_all = match self.is_filtered {
            true => format!(
                " (filtered from {})",
                number(report.logs.iter().map(|log| log.operations()).sum())
            ),
            false => String::new(),
        };
        format!(
            "{}{of_all} in {windows}{processes}.{calls}",
            counted(report.operations, "operation", "operations")
        )
    }
}
