//! What NVML said of each device.

use crate::render::document::{Document, Target};
use crate::render::style::Style;
use crate::render::text::{bytes, number};
use cuwake_analysis::{Mean, Report, TelemetryRow};

pub fn add(document: &mut Document, report: &Report, style: &Style) {
    if report.telemetry.is_empty() {
        return;
    }
    document.heading("Telemetry", "of the whole device, from NVML; means while it was busy, and the highest temperature and memory");
    let cells = |row: &TelemetryRow| {
        let of_limit = |mean: Mean, limit: Option<u32>, unit| {
            let limit = limit.map(|it| format!(" of {}", number(it.into()))).unwrap_or_default();
            mean.get().map(|it| format!("{}{limit} {unit}", number(it)))
        };
        let percent = |mean: Mean| mean.get().map(|it| format!("{it}%"));
        let cells = [
            of_limit(row.sm_clock_mhz, row.max_sm_clock_mhz, "MHz"),
            of_limit(row.power_w, row.power_limit_w, "W"),
            row.max_temperature_c.map(|it| format!("{it} C")),
            row.max_memory_used_mib.map(|it| bytes(u64::from(it) << 20)),
            percent(row.sm_percent),
            percent(row.tensor_percent),
            percent(row.dram_percent),
            row.max_processes.map(|it| number(it.into())),
            Some(number(row.samples)),
            Some(style.in_log(row.log, format_args!("device {}", row.device))),
        ];
        cells.map(Option::unwrap_or_default).into()
    };
    document.table(
        &[
            "SM clock",
            "power",
            "temperature",
            "memory",
            "SMs",
            "tensor",
            "DRAM",
            "processes",
            "samples",
            "device",
        ],
        report.telemetry.iter().take(style.rows).map(cells),
    );
    document.link_rows(report.telemetry.iter().map(|row| Some(Target::Process(row.log))));
    document.more(report.telemetry.len(), style.rows);
}
