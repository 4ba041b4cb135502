//! The figures of a device's telemetry.

use cuwake_format::Telemetry;

type Figure = (&'static str, Option<&'static str>, fn(&Telemetry) -> Option<u32>);

/// Each with its column, and the name of its counter on a timeline unless it hardly changes.
pub(crate) const TELEMETRY: [Figure; 14] = [
    ("sm_clock_mhz", Some("SM clock (MHz)"), |it| it.sm_clock_mhz),
    ("max_sm_clock_mhz", None, |it| it.max_sm_clock_mhz),
    ("clock_reasons", Some("clock reasons"), |it| it.clock_reasons),
    ("power_w", Some("power (W)"), |it| it.power_w),
    ("power_limit_w", None, |it| it.power_limit_w),
    ("default_power_limit_w", None, |it| it.default_power_limit_w),
    ("temperature_c", Some("temperature (C)"), |it| it.temperature_c),
    ("memory_used_mib", Some("memory used (MiB)"), |it| it.memory_used_mib),
    ("utilization_percent", Some("utilisation (%)"), |it| it.utilization_percent),
    ("processes", Some("processes"), |it| it.processes),
    ("active_processes", Some("active processes"), |it| it.active_processes),
    ("sm_percent", Some("SM activity (%)"), |it| it.sm_percent),
    ("tensor_percent", Some("tensor activity (%)"), |it| it.tensor_percent),
    ("dram_percent", Some("DRAM activity (%)"), |it| it.dram_percent),
];
