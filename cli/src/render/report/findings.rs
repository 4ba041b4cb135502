//! The Findings section, which explains each finding in words.

use crate::render::document::Document;
use crate::render::style::Style;
use crate::render::text::{bytes, counted, number, share, time};
use cuwake_analysis::{Class, Evidence, Finding, Report};
use serde::Serialize;

#[derive(Serialize)]
pub struct ExplainedFinding<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    title: &'static str,
    text: String,
}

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
    let opening = if report.findings.is_empty() {
        "nothing stands out"
    } else {
        "ordered by the time that a fix could save"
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
            count => format!(", and no more than that on {}", counted(count, "other", "others")),
        };
        document.point(format!(
            "{rank}. {title}: up to {} of {} ({}){place}{others}",
            time(saving_ns),
            time(of_ns),
            share(saving_ns, of_ns)
        ));
        if let Some(location) = &finding.location {
            document.detail(format!("At {}", style.location(location)));
        }
        document.detail(text);
    }
}

pub fn explain<'a>(finding: &'a Finding, report: &Report, style: &Style) -> ExplainedFinding<'a> {
    let saving = time(finding.saving_ns);
    let (title, text) = match finding.evidence {
        Evidence::LaunchBound {
            operations,
            graph_nodes,
            late_launches,
            median_operation_ns,
            median_interval_ns,
            ..
        } => (
            "Launch-bound",
            format!(
                "The GPU was idle and waiting for the host when {} of {} operations were \
                 launched. The median operation takes {}, but the host launches one every {}. To \
                 go faster, {}. Faster kernels would gain little.",
                number(late_launches),
                number(operations),
                time(median_operation_ns),
                time(median_interval_ns),
                if graph_nodes > operations / 2 {
                    "put more work into each graph replay"
                } else {
                    "launch fewer and larger kernels, or use a CUDA graph"
                }
            ),
        ),
        Evidence::HostCode { pauses, .. } => (
            "Waiting for host code",
            format!(
                "The GPU was idle during {} of 1 ms or more, in which the launching thread made \
                 no recorded CUDA call. {}",
                counted(pauses, "pause", "pauses"),
                if finding.location.is_some() {
                    "It spent most of that time in this code. Make it faster, or run it while the GPU works."
                } else {
                    "\"Longest idle gaps\" below shows the ranges that were open."
                }
            ),
        ),
        Evidence::SlowCalls { calls, .. } => (
            "Slow calls",
            format!(
                "The GPU was idle during {} of 1 ms or more, which can happen when a kernel is \
                 loaded or compiled. \"Longest idle gaps\" below names the calls.",
                counted(calls, "call", "calls")
            ),
        ),
        Evidence::Synchronization { waits, waiting_ns, ref most_in, .. } => (
            "Blocked on synchronisation",
            format!(
                "The host spent {} waiting for the GPU in {} calls, mostly in {most_in}, and \
                 could not queue more work meanwhile. The GPU was busy during those waits, so \
                 removing them would save at most the {saving} for which it was idle afterwards.",
                time(waiting_ns),
                number(waits)
            ),
        ),
        Evidence::PageableCopies { copies, bytes: size, device_ns, call_ns, .. } => (
            "Pageable copies",
            format!(
                "{} moved {} to or from pageable host memory, taking {} on the device and {} in \
                 calls. The driver passes such copies through a staging buffer, and can block \
                 the caller even in an asynchronous copy. Use pinned memory to avoid both.",
                counted(copies, "copy", "copies"),
                bytes(size),
                time(device_ns),
                time(call_ns)
            ),
        ),
        Evidence::AllocationInLoop { allocations, frees, call_ns, .. } => (
            "Allocation in the loop",
            format!(
                "Between launches, {} calls allocated memory and {} freed it, which took {} on \
                 the host. The GPU was idle for {saving} of that time. Reuse the memory, or \
                 allocate it from a pool.",
                number(allocations),
                number(frees),
                time(call_ns)
            ),
        ),
        Evidence::DominantKernel { ref readable_name, class, count, busy_ns, .. } => (
            "One dominant kernel",
            format!(
                "{} ran {} and accounts for {} of the GPU's busy time.{}",
                style.short_name(readable_name),
                counted(count, "time", "times"),
                share(finding.saving_ns, busy_ns),
                if class == Class::Communication {
                    " It is a communication kernel, so that includes the time it waited for \
                     other ranks."
                } else {
                    ""
                }
            ),
        ),
        Evidence::OutlierStep {
            step,
            is_first,
            step_ns,
            busy_ns,
            median_ns,
            median_busy_ns,
            outliers,
            steps,
            ..
        } => (
            "An outlier step",
            format!(
                "Step {step} took {}, while the median step took {}.{}{} {} of the {} steps {} \
                 unusually slow. Add --step {step} to look at this step alone.",
                time(step_ns),
                time(median_ns),
                busy_ns
                    .zip(median_busy_ns)
                    .map(|(own, median)| format!(
                        " Its work kept the GPU busy for {}, compared with a median of {}.",
                        time(own),
                        time(median)
                    ))
                    .unwrap_or_default(),
                if is_first { " It is the first step, so this may be warm-up." } else { "" },
                number(outliers),
                number(steps),
                if outliers == 1 { "was" } else { "were" }
            ),
        ),
        Evidence::GpuBound => ("GPU-bound", gpu_bound(finding, report, style)),
        Evidence::QueuedIdle => (
            "Launched work did not start",
            "The GPU ran no work of this process although the next operation had been launched. \
             It may have been waiting for another device, another process or a host node of a \
             graph. The operations may also be so short that the gaps between them add up."
                .into(),
        ),
        Evidence::HostFunctions { waits, .. } => (
            "Waiting for a host function",
            format!(
                "A stream waited {} for a host function, and the GPU had nothing else to run. \
                 Shorten the function, or move it to a separate stream.",
                counted(waits, "time", "times")
            ),
        ),
        Evidence::StreamWaits { waits, .. } => (
            "Waiting for a value or a semaphore",
            format!(
                "A stream waited {} for a value in memory, an external semaphore or a graphics \
                 API, and the GPU had nothing else to run. Check the code that writes the value \
                 or signals the semaphore.",
                counted(waits, "time", "times")
            ),
        ),
        Evidence::UnrecordedWork { waits, .. } => (
            "Waiting for a prefetch or a decompression",
            format!(
                "A stream waited {} for a prefetch of unified memory or a decompression. Those \
                 are not recorded as operations, so their time shows as idle. Move them to a \
                 separate stream so that they can overlap with kernels.",
                counted(waits, "time", "times")
            ),
        ),
        _ => (
            "Idle for no known reason",
            "The log does not contain the calls that would explain this idle time. That happens \
             at level gpu and where records were lost. See \"Coverage\" below."
                .into(),
        ),
    };
    ExplainedFinding { finding, title, text }
}

fn gpu_bound(finding: &Finding, report: &Report, style: &Style) -> String {
    const NAMED_KERNELS: usize = 3;
    let state = match finding.of_ns.saturating_sub(finding.saving_ns) {
        0 => "The GPU was never idle, so a faster host would not help.".into(),
        rest_ns => format!(
            "The GPU was busy {} of the time, not counting pageable copies and communication, so \
             a faster host would save at most {}.",
            share(finding.saving_ns, finding.of_ns),
            time(rest_ns)
        ),
    };
    let kernels = report.kernels.iter().filter(|row| row.class != Class::Communication);
    let names = kernels.filter_map(|row| Some(style.short_name(row.readable_name.as_deref()?)));
    let top = match Vec::from_iter(names.take(NAMED_KERNELS)).join("; ") {
        none if none.is_empty() => none,
        names => format!(" These kernels take the most time: {names}."),
    };
    format!("{state} To go faster, speed up the work on the GPU.{top}")
}
