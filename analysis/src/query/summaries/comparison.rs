//! What differs between two periods.

use super::figures::{Figures, KernelNames, SummaryRow, Sums};
use crate::stacks::Location;
use cuwake_format::internal::Total;
use serde::Serialize;
use std::collections::BTreeMap;

/// A summary has only the largest rows, so one that changes by less than this share of the time may merely have
/// entered or left the list.
const MIN_SHARE: f64 = 0.02;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    pub a: Figures,
    pub b: Figures,
    /// Whether the rows are for each step. Otherwise they are for each recorded second.
    pub per_step: bool,
    /// The largest change first.
    pub operations: Vec<RowChange>,
    pub lines: Vec<RowChange>,
}

/// Each figure is given for A and for B.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RowChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readable_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    pub count: [f64; 2],
    pub device_ns: [u64; 2],
    pub host_ns: [u64; 2],
}

impl RowChange {
    fn size_ns(&self) -> u64 {
        self.device_ns[0].abs_diff(self.device_ns[1]).max(self.host_ns[0].abs_diff(self.host_ns[1]))
    }
}

impl Comparison {
    pub(super) fn of(sides: [&Sums; 2]) -> Self {
        let per_step = sides.iter().all(|it| it.step_ns().is_some());
        let units_ns = sides.map(|it| it.step_ns().filter(|_| per_step).unwrap_or(1e9));
        let units = sides
            .map(|it| if per_step { it.steps } else { it.summary.recorded_ns.max(1) as f64 / 1e9 });
        let changes = |totals: [&[Total]; 2], describe: &mut dyn FnMut(&Total) -> SummaryRow| {
            let mut changes = BTreeMap::<_, RowChange>::new();
            for side in 0..2 {
                for row in SummaryRow::merged(totals[side].iter().map(&mut *describe).collect()) {
                    let change = changes.entry((row.readable_name, row.location)).or_default();
                    change.count[side] = row.count as f64 / units[side];
                    change.device_ns[side] = (row.device_ns as f64 / units[side]) as u64;
                    change.host_ns[side] = (row.host_ns as f64 / units[side]) as u64;
                }
            }
            let named = changes.into_iter().map(|((readable_name, location), it)| RowChange {
                readable_name,
                location,
                ..it
            });
            let mut large = Vec::from_iter(
                named.filter(|it| it.size_ns() as f64 >= MIN_SHARE * units_ns[0].min(units_ns[1])),
            );
            large.sort_by_key(|it| std::cmp::Reverse(it.size_ns()));
            large
        };
        let ([a, b], mut names) = (sides.map(Sums::figures), KernelNames::default());
        Self {
            a,
            b,
            per_step,
            operations: changes(sides.map(|it| &it.summary.operations[..]), &mut |it| {
                SummaryRow::of_operations(it, &mut names)
            }),
            lines: changes(sides.map(|it| &it.summary.lines[..]), &mut SummaryRow::of_line),
        }
    }
}
