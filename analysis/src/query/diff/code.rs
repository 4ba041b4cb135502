//! Which lines and operators account for more or less time in one run than in another.

use crate::query::report::{CodeTotals, Report};
use crate::stacks::Location;
use crate::times::sum;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A change is listed from these shares, in per cent: of the code's own time, and of the time of all code.
const OF_OWN: u64 = 5;
const OF_ALL: u64 = 1;

/// The totals over each run. No interval is known for them, so they explain a change and do not prove one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CodeChange {
    /// An operator, or a line with only the last part of its path, since the runs may be from different folders.
    pub name: String,
    pub a: CodeTotals,
    pub b: CodeTotals,
}

pub(super) fn lines(reports: [&Report; 2]) -> Vec<CodeChange> {
    let name = |location: &Location| location.shortened().to_string();
    changes(
        reports
            .map(|it| Vec::from_iter(it.lines.iter().map(|row| (name(&row.location), row.totals)))),
    )
}

pub(super) fn operators(reports: [&Report; 2]) -> Vec<CodeChange> {
    changes(reports.map(|it| {
        Vec::from_iter(it.operators.iter().map(|row| (row.operator.clone(), row.totals)))
    }))
}

/// The largest first. There are none unless both runs have stacks.
fn changes(runs: [Vec<(String, CodeTotals)>; 2]) -> Vec<CodeChange> {
    let totals_ns = runs.each_ref().map(|rows| sum(rows.iter().map(|row| row.1.weight_ns())));
    let mut by_name = BTreeMap::<_, [CodeTotals; 2]>::new();
    for (side, rows) in runs.into_iter().enumerate().filter(|_| !totals_ns.contains(&0)) {
        rows.into_iter()
            .for_each(|(name, totals)| by_name.entry(name).or_default()[side].add(totals));
    }
    let change_ns = |it: &CodeChange| {
        it.a.device_ns.abs_diff(it.b.device_ns).max(it.a.idle_ns.abs_diff(it.b.idle_ns))
    };
    let mut changes =
        Vec::from_iter(by_name.into_iter().map(|(name, [a, b])| CodeChange { name, a, b }));
    changes.retain(|it| {
        let (own_ns, all_ns) =
            (it.a.weight_ns().max(it.b.weight_ns()), totals_ns[0].max(totals_ns[1]));
        change_ns(it) > (own_ns / 100 * OF_OWN).max(all_ns / 100 * OF_ALL)
    });
    changes.sort_by_key(|it| Reverse(change_ns(it)));
    changes
}
