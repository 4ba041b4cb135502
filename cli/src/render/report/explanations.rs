//! Each finding in words.

use super::steps::why_slow;
use crate::render::code;
use crate::render::style::Style;
use crate::render::text::{bytes, counted, number, sentence, share, time};
use crate::render::warnings::GROUPS_INFERRED;
use cuwake_analysis::{Cause, Class, Evidence, Finding, Report, ThrottleReason};
use serde::Serialize;

#[derive(Serialize)]
pub struct ExplainedFinding<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    pub title: &'static str,
    pub text: String,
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
        Evidence::DominantKernel { ref readable_name, count, busy_ns, .. } => (
            "One dominant kernel",
            format!(
                "{} ran {} and accounts for {} of the GPU's busy time.",
                style.short_name(readable_name),
                counted(count, "time", "times"),
                share(finding.saving_ns, busy_ns),
            ),
        ),
        Evidence::OutlierStep {
            step,
            is_first,
            cause,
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
                "Step {step} took {}, while the median step took {}: {}.{}{} {} of the {} steps {} \
                 unusually slow. Add --step {step} to look at this step alone.",
                time(step_ns),
                time(median_ns),
                why_slow(cause),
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
        Evidence::InputPipeline { copies, in_loader_ns, .. } => (
            "Waiting for input",
            format!(
                "The GPU was idle while the host {}. Prepare the next batch while the GPU works on this \
                 one: load it in worker processes, prefetch, or make the loading cheaper.",
                match in_loader_ns > finding.saving_ns / 2 {
                    true => "was in its data loader".into(),
                    false => format!("prepared data, in {} that each ended with a copy to the GPU", counted(copies, "pause", "pauses")),
                }
            ),
        ),
        Evidence::Readback { readbacks, per_step, bytes: size, waiting_ns, .. } => (
            "Small readbacks",
            format!(
                "The host made {} small copies from the GPU{}, of {} on average, and waited {} for them. \
                 Each lets the GPU run out of work. That happens with .item(), or with a tensor in an if \
                 or a print. Keep the values on the GPU, and read them back together or less often.",
                number(readbacks),
                per_step.map(|it| format!(" ({} a step)", number(it))).unwrap_or_default(),
                bytes(size / readbacks.max(1)),
                time(waiting_ns)
            ),
        ),
        Evidence::Compilation { compiler, compilations, after_start_up, compiling_ns, after_start_up_ns, .. } => (
            if after_start_up > 0 { "Recompiling" } else { "Compiling" },
            format!(
                "{compiler} compiled or tuned {}, which took {}. {}",
                counted(compilations, "time", "times"),
                time(compiling_ns),
                match after_start_up {
                    0 => "If the run is meant to be this short, keep the compiler's cache from one run to the next.".into(),
                    count => format!(
                        "Of those, {count} came after start-up and took {}. The usual cause is an input with a new \
                         shape, or a Python value that changes. Pad the shapes to a few sizes, or mark them as dynamic.",
                        time(after_start_up_ns)
                    ),
                }
            ),
        ),
        Evidence::GarbageCollection => (
            "Garbage collection",
            "The GPU was idle while Python's cycle collector ran. Call gc.freeze() after start-up, \
             collect less often, or make fewer objects in the loop."
                .into(),
        ),
        Evidence::Gil { ref waiting_at, .. } => (
            "Waiting for the GIL",
            format!(
                "The GPU was idle while the launching thread waited for the GIL{}. {}Move the other \
                 thread's work into a separate process, or into native code that releases the GIL.",
                waiting_at.as_ref().map(|it| format!(", mostly at {}", style.location(it))).unwrap_or_default(),
                if *waiting_at == finding.location { "" } else { "The line above is where another thread ran most. " }
            ),
        ),
        Evidence::Straggler { rank, cause, steady, per_step_ns, per_collective_ns, at_line_per_step_ns, groups_inferred, .. } => (
            "A late rank",
            format!(
                "The other ranks {}wait for {}, by {} per {}.{} {} Run `cuwake ranks` to compare all ranks.{}",
                if steady { "" } else { "sometimes " },
                rank.map_or("this process".into(), |it| format!("rank {it}")),
                time(per_step_ns.unwrap_or(per_collective_ns)),
                if per_step_ns.is_some() { "step" } else { "collective" },
                at_line_per_step_ns.map(|it| format!(" It spends {} per step at this line.", time(it))).unwrap_or_default(),
                match cause {
                    Cause::Host => "Its host is late with its launches. Speed up that code, or share its work among the ranks.",
                    Cause::Kernels => "Its kernels take longer. Check whether it has more work than the others, or a slower GPU.",
                    Cause::Copies => "Its copies take longer. Check its link to the host.",
                    _ => "Its GPU is idle although work has been launched. Check whether another process uses it.",
                },
                if groups_inferred { format!(" {}", sentence(GROUPS_INFERRED)) } else { String::new() }
            ),
        ),
        Evidence::ExposedCommunication { communication_ns, kernels, .. } => (
            "Exposed communication",
            format!(
                "{} ran for {}, and for {saving} of that nothing else did. That includes any wait for \
                 other ranks. Overlap the collectives with computation, send less, or do more work between them.",
                counted(kernels, "communication kernel", "communication kernels"),
                time(communication_ns)
            ),
        ),
        Evidence::OutOfMemory { ref call, bytes: size, allocated_bytes, device_bytes, .. } => (
            "Out of memory",
            format!(
                "{call} failed to allocate {}, and the process ran no kernel after that.{} Make that \
                 allocation smaller, as with a smaller batch, or free memory before it.",
                size.map_or("memory".into(), bytes),
                allocated_bytes.map_or(String::new(), |held| {
                    let of_all = device_bytes.map(|it| format!(" of the device's {}", bytes(it)));
                    format!(" It had allocated {}{}.", bytes(held), of_all.unwrap_or_default())
                })
            ),
        ),
        Evidence::MemoryGrowth { allocations, bytes: size, steps, steps_until_full, .. } => (
            "Growing memory",
            format!(
                "{} over {} steps, and has not levelled off.{} Look for results that are kept from step to \
                 step, such as tensors in a list, or a loss that is summed without detach().",
                match size {
                    Some(size) => format!("The process's device memory grew by {} a step", bytes(size / steps)),
                    None => format!("The process made {} allocations and freed nothing", number(allocations)),
                },
                number(steps),
                steps_until_full.map(|it| format!(" At that rate the device is full after {} more.", number(it))).unwrap_or_default()
            ),
        ),
        Evidence::Throttled { reason, samples, busy_samples, sm_clock_mhz, max_sm_clock_mhz, power_limit_w, is_at_default_limit, .. } => (
            "Lowered clocks",
            format!(
                "In {} of the samples in which it was busy, the GPU ran at {} MHz instead of {}, {}",
                share(samples, busy_samples),
                number(sm_clock_mhz),
                number(max_sm_clock_mhz),
                match (reason, power_limit_w.map(|it| format!(" of {it} W")).unwrap_or_default()) {
                    (ThrottleReason::Thermal, _) => "because it was too hot. Check its cooling.".into(),
                    (ThrottleReason::Power, limit) if is_at_default_limit => format!("to stay within its power limit{limit}. That is normal under heavy load."),
                    (ThrottleReason::Power, limit) => format!("to stay within a power limit{limit}, which is below its default. Ask for the limit to be raised."),
                    _ => "because the hardware slowed it down. Check its power supply and cooling.".into(),
                }
            ),
        ),
        Evidence::SharedGpu { other_processes, shared_samples, samples, .. } => (
            "A shared GPU",
            format!(
                "In {} of the samples, up to {} not among these logs ran kernels on this GPU too. Processes \
                 take turns, so kernels take longer than they would alone. Give the job a GPU of its own \
                 before you trust these times.",
                share(shared_samples, samples),
                counted(other_processes, "process that is", "processes that are")
            ),
        ),
        Evidence::Stalled { median_step_ns, has_unfinished_work, state, .. } => (
            "Stalled",
            format!(
                "{}{}{} Run `cuwake pending` to see where each thread stands.",
                median_step_ns.map(|it| format!("A step usually takes {}. ", time(it))).unwrap_or_default(),
                if has_unfinished_work { "The GPU has work that does not finish." } else { "The host has launched nothing more." },
                state.and_then(code::state).map(|it| format!(" Its launching thread is {it} at that line.")).unwrap_or_default()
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
