//! A document as HTML. Each link has what it selects in `data-select`, and the script gives it its address.

use super::code::{ends, key_of};
use crate::render::document::{Block, Document, Target};
use crate::render::style::Style;
use crate::render::text::escaped;
use cuwake_analysis::Span;
use html_escape::encode_safe;

fn safe(text: &str) -> String {
    encode_safe(&escaped(text)).into_owned()
}

/// In the form that `script/selection.js` reads.
fn selection(target: &Target, style: &Style) -> String {
    let times = |&span: &Span| ends(span, style).map(|it| it.to_string()).join(":");
    escaped(match target {
        Target::Operation(name) => format!("operation:{name}"),
        Target::Call(name) => format!("call:{name}"),
        Target::Range(name) => format!("range:{name}"),
        Target::Code(location) => format!("code:{}", key_of(location)),
        Target::Operator(name) => format!("operator:{name}"),
        Target::Step { log, step, span } => format!("step:{log}:{step}:{}", times(span)),
        Target::Launch(id) => format!("id:{id}"),
        Target::Time { log, span } => format!("time:{log}:{}", times(span)),
        Target::Process(log) => format!("process:{log}"),
    })
}

fn link(text: &str, target: &Target, style: &Style) -> String {
    format!("<a data-select=\"{}\">{}</a>", encode_safe(&selection(target, style)), safe(text))
}

/// Each link takes the first place after the one before it that has its text.
fn with_links(mut text: &str, links: &[(String, Target)], style: &Style) -> String {
    let mut html = String::new();
    for (part, target) in links.iter().filter(|it| !it.0.is_empty()) {
        if let Some((before, after)) = text.split_once(part.as_str()) {
            html += &(safe(before) + &link(part, target, style));
            text = after;
        }
    }
    html + &safe(text)
}

fn table(
    header: &[&str],
    rows: &[Vec<String>],
    targets: &[Option<Target>],
    style: &Style,
) -> String {
    let header = String::from_iter(
        header.iter().map(|it| format!("<th><button>{}</button></th>", safe(it))),
    );
    let rows = rows.iter().enumerate().map(|(row, cells)| {
        let cells = cells.iter().enumerate().map(|(column, cell)| match targets.get(row) {
            Some(Some(target)) if column + 1 == cells.len() => {
                format!("<td>{}</td>", link(cell, target, style))
            }
            _ => format!("<td>{}</td>", safe(cell)),
        });
        format!("<tr>{}</tr>\n", String::from_iter(cells))
    });
    format!(
        "<div class=table><table><thead><tr>{header}</tr></thead><tbody>{}</tbody></table></div>\n",
        String::from_iter(rows)
    )
}

/// Each heading begins a section.
pub fn of(document: &Document, style: &Style) -> String {
    let blocks = document.0.iter().enumerate().map(|(place, block)| {
        let (links, targets) = match document.0.get(place + 1) {
            Some(Block::Links(links)) => (&links[..], &[][..]),
            Some(Block::RowLinks(targets)) => (&[][..], &targets[..]),
            _ => Default::default(),
        };
        let paragraph = |class, text: &str| {
            format!("<p class={class}>{}</p>\n", with_links(text, links, style))
        };
        match block {
            Block::Line(line) => paragraph("line", line),
            Block::Detail(line) => paragraph("detail", line),
            Block::Point(line) => paragraph("point", line),
            Block::Warning(warning) => paragraph("warning", &format!("Warning: {warning}")),
            Block::Heading(title, remark) => {
                format!(
                    "</section><section><h2><span>{}</span> <small>{}</small></h2>\n",
                    safe(title),
                    safe(remark)
                )
            }
            Block::Table(header, rows) => table(header, rows, targets, style),
            Block::Links(_) | Block::RowLinks(_) => String::new(),
        }
    });
    format!("<section>{}</section>", String::from_iter(blocks))
}
