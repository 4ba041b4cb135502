//! The Findings section.

use super::explanations::{ExplainedFinding, explain};
use super::steps;
use crate::render::document::{Document, Target};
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
            // The longest stall may be that of a rank that only waits for this one.
            count if matches!(finding.evidence, Evidence::Stalled { .. }) => {
                format!(", and in {}", counted(count, "other", "others"))
            }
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
        if let Some(process) = style.process(log) {
            document.link(process, Target::Process(log));
        }
        if let Some(location) = &finding.location {
            document.detail(format!("At {}", style.location(location)));
            document.link(style.location(location), Target::Code(location.clone()));
        }
        document.detail(text);
        link_evidence(document, finding, report, style);
    }
}

/// Links the names in a finding's text.
fn link_evidence(document: &mut Document, finding: &Finding, report: &Report, style: &Style) {
    let mut link_kernel =
        |name: &String| document.link(style.short_name(name), Target::Operation(name.clone()));
    match &finding.evidence {
        Evidence::DominantKernel { readable_name, .. } => link_kernel(readable_name),
        Evidence::GpuBound => {
            report.kernels.iter().take(5).flat_map(|it| &it.readable_name).for_each(link_kernel)
        }
        Evidence::Synchronization { most_in: call, .. } | Evidence::OutOfMemory { call, .. } => {
            document.link(call, Target::Call(call.clone()))
        }
        Evidence::Gil { waiting_at: Some(location), .. } => {
            document.link(style.location(location), Target::Code(location.clone()))
        }
        Evidence::Straggler { rank: Some(rank), .. } => {
            document.link(format!("rank {rank}"), Target::Process(finding.log))
        }
        &Evidence::OutlierStep { step, .. } => {
            if let Some(row) =
                report.steps.iter().find(|it| (it.log, it.step) == (finding.log, step))
            {
                document.link(format!("Step {step}"), steps::target(row));
            }
        }
        _ => {}
    }
}
