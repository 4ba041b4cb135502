//! The output of `cuwake metrics`, in Prometheus's text format.

use cuwake_analysis::{ProcessState, ProcessStatus};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, Result, TextEncoder};
use std::collections::BTreeMap;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const LABELS: [&str; 3] = ["rank", "host", "pid"];

/// Its name, its help, and its value for a process.
type Gauge = (&'static str, &'static str, fn(&ProcessStatus) -> Option<f64>);

#[rustfmt::skip]
const ALWAYS: [Gauge; 1] = [
    ("log_age_seconds", "The time since the log last grew.", |it| Some(seconds(it.silent_ns))),
];

/// A process that has ended has none of these, as their last values would look current.
#[rustfmt::skip]
const WHILE_ALIVE: [Gauge; 12] = [
    ("step_duration_seconds", "The mean time of the recent steps.", |it| it.figures.step_ns.map(seconds)),
    ("gpu_busy_ratio", "The share of the recorded time in which an operation ran.", |it| it.figures.busy),
    ("gpu_communication_ratio", "The share of the recorded time in the kernels of collectives.", |it| it.figures.communication),
    ("gpu_quiet_seconds", "The recorded time since an operation last finished.", |it| Some(seconds(it.quiet_ns))),
    ("gpu_unfinished_seconds", "The age of the oldest unfinished operation.", |it| Some(seconds(it.unfinished_ns))),
    ("gpu_operations_per_second", "The kernels, copies and memsets in each recorded second.",
        |it| (it.figures.recorded_ns > 0).then(|| it.figures.operations as f64 / seconds(it.figures.recorded_ns))),
    ("gpu_memory_used_bytes", "The memory in use on the device, by all its processes.", |it| Some(it.figures.memory_used_bytes? as f64)),
    ("gpu_sm_clock_hertz", "The mean clock of the SMs.", |it| Some(it.figures.sm_clock_mhz? as f64 * 1e6)),
    ("gpu_power_watts", "The mean power of the device.", |it| Some(it.figures.power_w? as f64)),
    ("gpu_temperature_celsius", "The highest recent temperature of the device.", |it| it.figures.max_temperature_c.map(f64::from)),
    ("recorded_ratio", "The share of the recent time that was recorded.",
        |it| (it.period_ns > 0).then(|| (it.figures.recorded_ns as f64 / it.period_ns as f64).min(1.0))),
    ("overhead_ratio", "The estimated time that recording adds, while it is sampling.", |it| it.overhead),
];

fn seconds(time_ns: u64) -> f64 {
    time_ns as f64 / 1e9
}

pub fn text<'a>(processes: impl Iterator<Item = &'a ProcessStatus>) -> Result<String> {
    let (registry, options) =
        (Registry::new(), |name, help| Opts::new(name, help).namespace("cuwake"));
    // The containers of one host can each have the same pid.
    let mut seen = BTreeMap::<_, u32>::new();
    let processes = Vec::from_iter(processes.map(|it| {
        let count = seen.entry((it.rank, &it.host, it.pid)).and_modify(|it| *it += 1).or_insert(1);
        let pid = if *count == 1 { it.pid.to_string() } else { format!("{}-{count}", it.pid) };
        (it, [it.rank.map(|rank| rank.to_string()).unwrap_or_default(), it.host.clone(), pid])
    }));
    for (gauges, needs_life) in [(&ALWAYS[..], false), (&WHILE_ALIVE, true)] {
        for &(name, help, value) in gauges {
            let gauge = GaugeVec::new(options(name, help), &LABELS)?;
            for (process, labels) in
                processes.iter().filter(|it| !needs_life || it.0.state.is_alive())
            {
                value(process).inspect(|&value| gauge.with_label_values(labels).set(value));
            }
            registry.register(Box::new(gauge))?;
        }
    }
    let states =
        options("process_state", "1 for the state that the process is in, and 0 for the others.");
    let states = GaugeVec::new(states, &[&LABELS[..], &["state"]].concat())?;
    let lost = options(
        "lost_records_total",
        "The records that are missing from the log. A loss of unknown size counts as one.",
    );
    let lost = IntCounterVec::new(lost, &LABELS)?;
    for (process, labels) in &processes {
        for state in ProcessState::ALL {
            let labels = [&labels[..], &[state.to_string()]].concat();
            states.with_label_values(&labels).set(f64::from(state == process.state));
        }
        lost.with_label_values(labels).inc_by(process.all_lost_records);
    }
    registry.register(Box::new(states))?;
    registry.register(Box::new(lost))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
