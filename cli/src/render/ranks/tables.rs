//! The tables of `cuwake ranks`.

use crate::render::clocks;
use crate::render::document::Document;
use crate::render::style::{Style, named_logs};
use crate::render::text::{self, counted, duration, time};
use cuwake_analysis::{Bounds, ClockRow, DeviceTime, Method, Offset, RankStep, Ranks};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub fn add(document: &mut Document, ranks: &Ranks, style: &Style) {
    add_clocks(document, ranks, style);
    add_ranks(document, ranks, style);
    add_steps(document, ranks, style);
}

/// Adds a table with one row for each distinct clock.
fn add_clocks(document: &mut Document, ranks: &Ranks, style: &Style) {
    let mut clocks = BTreeMap::<_, Vec<(usize, &ClockRow)>>::new();
    for (place, row) in ranks.clocks.iter().enumerate() {
        clocks.entry(ranks.logs[row.log].clock_id().ok_or(place)).or_default().push((place, row));
    }
    let mut clocks = Vec::from_iter(clocks.into_values());
    if clocks.len() == 1 {
        return document.heading("Clocks", "all the processes share one clock");
    }
    clocks.sort_by_key(|rows| rows[0].0);
    let remark = format!(
        "offsets from the clock of {} in the middle of its run, assuming at most {} ppm of drift",
        named_logs(&ranks.logs, &[ranks.clocks[0].log]),
        ranks.tolerance.max_drift_ppm
    );
    document.heading("Clocks", remark);
    let cells = |rows: &Vec<(usize, &ClockRow)>| {
        let (
            place,
            &ClockRow {
                log,
                offset: Offset { offset_ns, drift_ppb, sources, contradiction, .. },
                ..
            },
        ) = rows[0];
        let both = |Bounds { min, max }| min.zip(max).filter(|_| place > 0);
        let unbounded = match (place, contradiction) {
            (0, _) => "0",
            (_, Some(_)) => "contradicted",
            _ => "unknown",
        };
        let says_more = |&(min, max): &(i64, i64)| {
            (max.saturating_sub(min) as f64) < 1e3 * ranks.tolerance.max_drift_ppm
        };
        let host = ranks.logs[log].process.as_ref().map_or("an unknown host", |it| &it.host);
        vec![
            both(offset_ns).map_or(unbounded.into(), |(min, max)| clocks::between(min, max)),
            both(offset_ns).map(|(min, max)| time(max.abs_diff(min))).unwrap_or_default(),
            both(drift_ppb)
                .filter(says_more)
                .map(|(min, max)| {
                    format!("{:+.1} to {:+.1} ppm", min as f64 / 1e3, max as f64 / 1e3)
                })
                .unwrap_or_default(),
            if place > 0 { clocks::sources(sources) } else { String::new() },
            format!(
                "{host}: {}",
                named_logs(&ranks.logs, &Vec::from_iter(rows.iter().map(|(_, row)| row.log)))
            ),
        ]
    };
    document.table(
        &["offset", "width", "drift", "from", "host"],
        clocks.iter().take(style.rows).map(cells),
    );
    document.more(clocks.len(), style.rows);
    if ranks
        .clocks
        .iter()
        .any(|it| it.offset.offset_ns.min.is_none() && it.offset.contradiction.is_none())
    {
        document.line(
            " The logs have no evidence about the unknown offsets. To measure them, use `cuwake \
             clock serve` and --clock-peer.",
        );
    }
}

fn cells(DeviceTime { compute_ns, communication_ns, wait_ns, .. }: DeviceTime) -> Vec<String> {
    [compute_ns, communication_ns, wait_ns].map(duration).into()
}

fn add_ranks(document: &mut Document, ranks: &Ranks, style: &Style) {
    let how = match ranks.collectives.method {
        Some(Method::Communicator) => " by communicator and number",
        Some(Method::Inferred) => " by kernel name and order, in inferred groups",
        Some(_) => " by kernel name and order",
        None => "",
    };
    let matched = counted(ranks.collectives.matched, "collective", "collectives");
    document.heading(
        "Time on the GPU",
        format!("the rank that waits least comes first; {matched} matched{how}"),
    );
    let mut rows = Vec::from_iter(&ranks.ranks);
    rows.sort_by_key(|row| row.spent.wait_ns.unwrap_or(u64::MAX));
    let rows = rows
        .iter()
        .take(style.rows)
        .map(|row| [cells(row.spent), vec![named_logs(&ranks.logs, &[row.log])]].concat());
    document.table(&["compute", "communication", "wait", "process"], rows);
    document.more(ranks.ranks.len(), style.rows);
}

fn add_steps(document: &mut Document, ranks: &Ranks, style: &Style) {
    let mut steps = Vec::from_iter(ranks.steps.chunk_by(|a, b| a.step == b.step));
    let count = steps.len();
    if count == 0 {
        return document.heading(
            "Steps",
            "none are marked; use --step-range NAME to take them from NVTX ranges",
        );
    }
    steps.sort_by_key(|rows| Reverse(rows.iter().map(|row| row.span.length_ns()).max()));
    steps.truncate(style.few_rows);
    steps.sort_by_key(|rows| rows[0].step);
    let which = if steps.len() < count {
        format!(
            "the {} slowest of {} (use --step to select others)",
            steps.len(),
            text::number(count as u64)
        )
    } else {
        String::new()
    };
    document.heading("Steps", which);
    let of_step = |rows: &&[RankStep]| {
        let mut rows = Vec::from_iter(*rows);
        rows.sort_by_key(|row| row.spent.wait_ns.unwrap_or(u64::MAX));
        let shown = rows.into_iter().take(style.few_rows).map(|row| {
            let step = format!("{}{}", row.step, if row.partial { " (partial)" } else { "" });
            [
                vec![step, time(row.span.length_ns())],
                cells(row.spent),
                vec![named_logs(&ranks.logs, &[row.log])],
            ]
            .concat()
        });
        Vec::from_iter(shown)
    };
    document.table(
        &["step", "on the host", "compute", "communication", "wait", "process"],
        steps.iter().flat_map(of_step),
    );
    if steps.iter().any(|rows| rows.len() > style.few_rows) {
        document.line(format!(
            " Each step shows the {} ranks that waited least (--top N shows more).",
            style.few_rows
        ));
    }
}
