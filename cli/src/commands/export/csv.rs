//! The tables of `cuwake report`, as CSV. Each column is a field of the report's JSON.

use super::{Exported, Output, Source};
use crate::render::style::Style;
use crate::render::{report, warnings};
use anyhow::Result;
use cuwake_analysis::Info;
use serde_json::{Value, json};
use std::borrow::Cow;

const TIMES: [&str; 7] =
    ["count", "untimed", "total_ns", "min_ns", "median_ns", "p99_ns", "max_ns"];

/// Each table's columns. A `/` selects a field of a nested object, and a `*` stands for all of
/// [`TIMES`].
#[rustfmt::skip]
const TABLES: [(&str, &str); 15] = [
    ("logs", "log path host pid rank warnings"),
    ("findings", "kind title at_stake_ns of_ns log device text location/file location/line location/function"),
    ("devices", "log device period_ns busy_ns idle_ns complete chosen_ns compute_ns memory_ns communication_ns \
        compute_and_memory_ns compute_and_communication_ns memory_and_communication_ns \
        after_start_up/period_ns after_start_up/busy_ns"),
    ("kernels", "readable_name class * call/* queue/* name"),
    ("copies", "direction source destination bytes bytes_per_second * call/* queue/*"),
    ("memsets", "memory bytes * call/* queue/*"),
    ("graphs", "log graph operations busy_ns * call/* queue/*"),
    ("calls", "readable_name api failed * name"),
    ("timers", "name in_window delay_min_ns delay_max_ns *"),
    ("ranges", "name domain operations across_threads across_threads_ns waiting_ns host/* device/* device_span/* ended_early/*"),
    ("steps", "log step source partial start_ns end_ns host_ns waiting_ns operations across_threads busy_ns device_span_ns wall_ns in_start_up"),
    ("gaps", "log device in_start_up start_ns end_ns cause cause_ns call ranges ended_by/id ended_by/readable_name \
        location/file location/line location/function thread_state"),
    ("lines", "file line function operations device_ns inferred_ns waits waiting_ns idle_ns"),
    ("functions", "file function operations device_ns inferred_ns waits waiting_ns idle_ns"),
    ("operators", "operator operations device_ns waits waiting_ns idle_ns"),
];

pub fn write(source: &Source, output: &mut Output) -> Result<Exported> {
    let (report, origin, exported) = source.report()?;
    let style = Style::new(None, false, origin, &report.logs);
    let mut tables = serde_json::to_value(&report)?;
    tables["findings"] = serde_json::to_value(report::explained_findings(&report, &style))?;
    tables["logs"] = report.logs.iter().enumerate().map(describe).collect();
    for (name, columns) in TABLES {
        let mut file = csv::Writer::from_writer(output.create(format!("{name}.csv"))?);
        let columns: Vec<_> = columns.split_whitespace().flat_map(expanded).collect();
        file.write_record(columns.iter().map(|column| column.replace('/', "_")))
            .map_err(std::io::Error::from)?;
        for row in tables[name].as_array().into_iter().flatten() {
            let cells = columns
                .iter()
                .map(|column| cell(row.pointer(&format!("/{column}")).unwrap_or_default()));
            file.write_record(cells.map(Cow::into_owned)).map_err(std::io::Error::from)?;
        }
        file.flush()?;
    }
    Ok(exported)
}

fn describe((log, info): (usize, &Info)) -> Value {
    let process = json!(info.process);
    json!({
        "log": log,
        "path": info.path.to_string_lossy(),
        "host": process["host"],
        "pid": process["pid"],
        "rank": process["rank"],
        "warnings": warnings::of(info).join("; "),
    })
}

fn expanded(column: &str) -> Vec<String> {
    column
        .strip_suffix('*')
        .map_or(vec![column.into()], |object| TIMES.map(|time| format!("{object}{time}")).into())
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => as_text(text),
        Value::Array(names) => {
            as_text(&Vec::from_iter(names.iter().filter_map(Value::as_str)).join(" > "))
                .into_owned()
                .into()
        }
        other => other.to_string().into(),
    }
}

/// A spreadsheet evaluates a cell that starts like a formula, so such a cell is prefixed with an
/// apostrophe.
fn as_text(text: &str) -> Cow<'_, str> {
    let is_formula = text
        .trim_start_matches(|it: char| it.is_whitespace() || it.is_control())
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula || text.starts_with(['\t', '\r', '\n', '\'']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
