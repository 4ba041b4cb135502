//! The Findings section.

use super::explanations::{ExplainedFinding, explain};
use crate::render::document::Document;
use crate::render::style::Style;
use crate::render::text::{counted, share, time};
use cuwake_analysis::{Evidence, Finding, Report};

pub fn add(document: &mut Document, report: &Report, style: &Style) {
    if report.devices.is_empty() && report.findings.is_empty() {
        return;
    }
    let start_ups_ns = report
        .devices
        .iter()
        .filter_map(|it| Some(it.period_ns - it.after_start_up.as_ref()?.period_ns));
    let start_up_ns = start_ups_ns.max();
    let after =
        start_up_ns.map(|it| format!(" (excluding {} of start-up)", time(it))).unwrap_or_default();
    let opening = match report.findings[..] {
        [] if report.devices.iter().all(|it| it.is_too_short) => "the log is too short to judge",
        [] => "nothing stands out",
        _ if report.healthy => "the job is healthy, with a busy GPU and nothing to fix on the host",
        _ => "the most important first",
    };
    document.heading("Findings", format!("{opening}{after}"));
    if report.coverage.untimed_operations > 0 {
        document.line(
            " These cover only the operations that have timestamps. Run `cuwake pending` to see \
             the unfinished ones.",
        );
    } else if report.devices.iter().any(|device| !device.complete) {
        document.line(
            " Some records or times are missing, so the GPU may have been busier than it looks.",
        );
    }
    for (finding, rank) in report.findings.iter().zip(1..) {
        let ExplainedFinding { title, text, .. } = explain(finding, report, style);
        let Finding { saving_ns, of_ns, log, .. } = *finding;
        let place = match finding.device {
            Some(device) if report.devices.len() > 1 => {
                format!(" on {}", style.in_log(log, format_args!("device {device}")))
            }
            None => style.process(log).map(|process| format!(" in {process}")).unwrap_or_default(),
            _ => String::new(),
        };
        let others = match finding.also_in {
            0 => String::new(),
            count if saving_ns == 0 => format!(", and {}", counted(count, "other", "others")),
            count => format!(", and no more than that on {}", counted(count, "other", "others")),
        };
        let size = match finding.evidence {
            Evidence::OutOfMemory { .. } | Evidence::MemoryGrowth { .. } => String::new(),
            Evidence::Stalled { idle_ns, .. } => {
                format!(": no GPU work has finished for {}", time(idle_ns))
            }
            _ => format!(
                ": up to {} of {} ({})",
                time(saving_ns),
                time(of_ns),
                share(saving_ns, of_ns)
            ),
        };
        document.point(format!("{rank}. {title}{size}{place}{others}"));
        if let Some(location) = &finding.location {
            document.detail(format!("At {}", style.location(location)));
        }
        document.detail(text);
    }
}
