//! The report as a single HTML page that works offline. Its script is in `script`, and `script/data.js` has the types of
//! the data that the modules here write.

mod code;
mod markup;
mod overview;
mod timeline;

use crate::render::report::Answers;
use crate::render::style::Style;
use crate::render::text::{self, escaped};
use cuwake_analysis::{Report, Span};
use html_escape::encode_safe;
use serde_json::json;
use std::path::Path;

/// A browser draws this many in a few milliseconds, and they take a few megabytes.
const MAX_SLICES: usize = 200_000;
const MAX_COMMAND_WIDTH: usize = 300;
const MAX_TITLE_WIDTH: usize = 50;

macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("script/", $name, ".js"))),*] };
}

/// Each comes after those that it imports.
const MODULES: [&str; 17] = modules![
    "format",
    "dom",
    "data",
    "state",
    "canvas",
    "selection",
    "links",
    "rows",
    "paint",
    "timeline",
    "flame",
    "waits",
    "histogram",
    "tables",
    "details",
    "overview",
    "main"
];

/// Divides the slices among the logs. At most 64 logs count, because the tracks of later ones are left out anyway.
pub fn slices_for_each_of(logs: usize) -> usize {
    MAX_SLICES / logs.clamp(1, 64)
}

/// `period` is that of `--from` and `--to`, and `command` would write this page without those.
pub fn render(answers: &Answers, style: &Style, period: Option<Span>, command: &str) -> String {
    let (report, mut code) = (&answers.report, code::Code::new(style));
    let data = json!({
        "origin": style.origin.0.to_string(),
        "command": escaped(command),
        "timeline": timeline::tracks(report, style, period, &mut code),
        "counters": timeline::counters(report, style),
        "profile": timeline::profile(report, style, &mut code),
        "logs": overview::logs(report, style),
        "breakdown": overview::breakdown(report, style),
        "histograms": overview::histograms(report),
        "code": code.finish(),
    });
    let (title, source) = describe(report);
    format!(
        include_str!("page.html"),
        css = include_str!("page.css"),
        title = encode_safe(&title),
        source = encode_safe(&source),
        opening = markup::of(&answers.opening(style), style),
        details = markup::of(&answers.details(style), style),
        // Inside a script element, only a `<` can begin markup.
        data = data.to_string().replace('<', "\\u003c"),
        script = script(),
    )
}

/// Joins the modules into one, so that the page needs no other file and the build needs no bundler. They then share
/// their names.
fn script() -> String {
    let statements = MODULES.iter().flat_map(|module| module.split_inclusive(";\n"));
    let without_imports =
        statements.filter(|it| !it.lines().any(|line| line.starts_with("import ")));
    without_imports.collect::<String>().replace("\nexport ", "\n")
}

/// A title that tells this run from others, and a longer description.
fn describe(report: &Report) -> (String, String) {
    let with_work = report.logs.iter().filter(|log| log.operations() > 0).chain(&report.logs);
    let Some((log, process)) =
        with_work.filter_map(|log| Some((log, log.process.as_ref()?))).next()
    else {
        return ("cuwake report".into(), String::new());
    };
    let cut =
        |text: String, width| console::truncate_str(&escaped(text), width, "...").into_owned();
    let words = || process.command.iter().map(String::as_str);
    let names = words().map(|it| {
        Path::new(it)
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|_| it.starts_with('/'))
            .unwrap_or(it)
    });
    // The command of a worker of `multiprocessing` does not name its script.
    let script = || {
        report
            .lines
            .iter()
            .find_map(|it| it.location.shortened().file.filter(|file| file.ends_with(".py")))
    };
    let name = match names.clone().position(|it| it.ends_with(".py")) {
        Some(script) => Vec::from_iter(names.skip(script)).join(" "),
        None => script().unwrap_or_else(|| Vec::from_iter(names).join(" ")),
    };
    let name = cut(name, MAX_TITLE_WIDTH);
    let (host, start) = (escaped(&process.host), text::timestamp(log.start_ns()));
    let gpu =
        log.devices.first().map(|it| format!(" with {}", escaped(&it.name))).unwrap_or_default();
    let command = cut(text::shell_words(words()), MAX_COMMAND_WIDTH);
    (
        format!("{name} on {host}, {start}"),
        format!("{command} on {host}{gpu}, recorded in {}", escaped(log.path.display())),
    )
}
