//! The tables of lines, functions and operators.

use crate::render::document::{Document, Target};
use crate::render::style::Style;
use crate::render::text::{number, unless_zero};
use cuwake_analysis::{CodeRow, CodeTotals, Report};

pub fn add(document: &mut Document, report: &Report, style: &Style) {
    let of_code = |rows: &[CodeRow]| {
        Vec::from_iter(rows.iter().map(|row| {
            (row.totals, style.location(&row.location), Target::Code(row.location.clone()))
        }))
    };
    let operators = Vec::from_iter(
        report
            .operators
            .iter()
            .map(|row| (row.totals, row.operator.clone(), Target::Operator(row.operator.clone()))),
    );
    // With one line to each function, the table of functions would repeat that of the lines.
    let functions =
        if report.functions.len() < report.lines.len() { &report.functions[..] } else { &[] };
    for (title, remark, label, rows) in [
        (
            "Lines",
            "each launch, wait and idle period counts for the innermost line of your own code",
            "line",
            of_code(&report.lines),
        ),
        ("Functions", "the same by function", "function", of_code(functions)),
        ("Operators", "the same by the innermost PyTorch operator", "operator", operators),
    ] {
        if rows.is_empty() {
            continue;
        }
        document.heading(title, remark);
        let header = [
            "GPU time",
            "of it backward",
            "operations",
            "host waiting",
            "waits",
            "GPU idle",
            label,
        ];
        document.table(
            &header,
            rows.iter().take(style.rows).map(|(totals, name, _)| cells(totals, name)),
        );
        document.link_rows(rows.iter().map(|row| Some(row.2.clone())));
        document.more(rows.len(), style.rows);
        if label == "line" && rows.iter().take(style.rows).any(|row| row.0.inferred_ns > 0) {
            document.line(" \"backward\" is the part that ran in the backward pass, and is inferred to belong to the line.");
        }
    }
}

fn cells(totals: &CodeTotals, name: &str) -> Vec<String> {
    let count = |count| if count > 0 { number(count) } else { String::new() };
    vec![
        unless_zero(totals.device_ns),
        unless_zero(totals.inferred_ns),
        count(totals.operations),
        unless_zero(totals.waiting_ns),
        count(totals.waits),
        unless_zero(totals.idle_ns),
        name.into(),
    ]
}
