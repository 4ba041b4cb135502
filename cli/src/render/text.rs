//! Formats numbers, tables and untrusted text for a terminal.

use crate::render::escape;
use comfy_table::{CellAlignment, Table, presets};
use cuwake_format::Timestamp;
use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

/// Prints one line on stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub fn print_message(message: impl Display) {
    _ = io::stderr().write_all(format!("cuwake: {}\n", escaped(message)).as_bytes());
}

pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Turns a message, which starts in lower case and has no full stop, into a sentence.
pub fn sentence(message: &str) -> String {
    let mut letters = message.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// Escapes the characters that a terminal would interpret rather than display.
pub fn escaped(text: impl Display) -> String {
    let mut shown = String::new();
    for letter in text.to_string().chars() {
        match letter {
            _ if letter.is_control() => shown.extend(letter.escape_debug()),
            _ if escape::is_control(letter) => shown.extend(letter.escape_unicode()),
            _ => shown.push(letter),
        }
    }
    shown
}

/// Joins and quotes words as they would be typed into a shell.
pub fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

/// Makes a path relative to the working directory, where possible.
pub fn as_typed(path: &Path) -> String {
    match path
        .strip_prefix(env::current_dir().unwrap_or_default())
        .unwrap_or(path)
        .to_string_lossy()
    {
        relative if relative.is_empty() || relative.starts_with('-') => format!("./{relative}"),
        other => other.into(),
    }
}

pub fn totals([kernels, copies, memsets, calls, ranges]: [u64; 5]) -> String {
    let counts = [
        counted(kernels, "kernel", "kernels"),
        counted(copies, "copy", "copies"),
        counted(memsets, "memset", "memsets"),
        counted(calls, "call", "calls"),
        counted(ranges, "range", "ranges"),
    ];
    counts.join(", ")
}

pub fn number(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(count), if count == 1 { one } else { many })
}

pub fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}

pub fn duration(nanoseconds: Option<u64>) -> String {
    match nanoseconds {
        None => "-".into(),
        Some(short @ ..1_000) => format!("{short} ns"),
        Some(micro @ ..999_995) => format!("{:.2} us", micro as f64 / 1e3),
        Some(milli @ ..999_995_000) => format!("{:.2} ms", milli as f64 / 1e6),
        Some(long) => format!("{:.2} s", long as f64 / 1e9),
    }
}

pub fn time(nanoseconds: u64) -> String {
    duration(Some(nanoseconds))
}

pub fn signed_time(nanoseconds: i64) -> String {
    format!("{}{}", if nanoseconds < 0 { "-" } else { "+" }, time(nanoseconds.unsigned_abs()))
}

/// Formats sorted numbers as ranges, such as `0-3, 7`. Only the first few ranges are shown.
pub fn number_ranges(numbers: &[u32]) -> String {
    const SHOWN: usize = 8;
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        few => Vec::from_iter(few.iter().map(u32::to_string)).join(", "),
    });
    let mut runs = Vec::from_iter(runs.take(SHOWN + 1));
    runs.get_mut(SHOWN).into_iter().for_each(|more| *more = "...".into());
    runs.join(", ")
}

pub fn ranks(numbers: &[u32]) -> String {
    format!("{} {}", if numbers.len() == 1 { "rank" } else { "ranks" }, number_ranges(numbers))
}

/// Formats zero as an empty cell, so that a column of zeros is left out.
pub fn unless_zero(time_ns: u64) -> String {
    if time_ns == 0 { String::new() } else { time(time_ns) }
}

/// Formats a time to the microsecond, in a form that `--from` accepts.
pub fn seconds(nanoseconds: i128) -> String {
    format!("{:.6} s", nanoseconds as f64 / 1e9)
}

pub fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

pub fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

/// Formats a duration that can be hours long.
pub fn age(nanoseconds: u64) -> String {
    match nanoseconds / 1_000_000_000 {
        ..120 => duration(Some(nanoseconds)),
        seconds @ ..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn timestamp(time: Timestamp) -> String {
    let time = time.and_then(|time| jiff::Timestamp::from_nanosecond(time.get().into()).ok());
    time.map_or("an unknown time".into(), |time| format!("{time:.3}"))
}

/// Formats a CUDA version number: 13000 is 13.0.
pub fn cuda_version(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Names the CUDA release that a number from `cuptiGetVersion` stands for.
pub fn cupti_version(version: u32) -> String {
    let release = match version {
        18 => "12.0 or 12.1".into(),
        19..=24 => format!("12.{}", version - 18),
        26 => "12.8".into(),
        27 | 28 => "12.9".into(),
        130_000.. => format!("{}.{}", version / 10_000, version / 100 % 100),
        _ => return format!("API {version}"),
    };
    format!("{release} (API {version})")
}

/// A table of numbers whose last column is a label. Labels are cut to the terminal's width unless
/// `whole_labels` is set.
pub fn table(
    header: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
    whole_labels: bool,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows.map(|row| row.into_iter().map(escaped)));
    for column in table.column_iter_mut().take(header.len() - 1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    let width = console::Term::stdout()
        .size_checked()
        .map_or(160, |(_, columns)| usize::from(columns).max(100));
    let width = if whole_labels { usize::MAX } else { width };
    table
        .lines()
        .map(|line| format!("{}\n", console::truncate_str(line.trim_end(), width, "...")))
        .collect()
}

/// Lines of `label  value`.
pub fn fields(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    rows.iter().map(|(label, value)| format!("  {label:width$}  {}\n", escaped(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_not_obeyed() {
        assert_eq!(escaped("a\x1b[2J\n\u{202e}\"é\\"), "a\\u{1b}[2J\\n\\u{202e}\"é\\");
    }

    #[test]
    fn durations_change_unit_before_they_round_to_a_thousand() {
        let shown = [999, 1_000, 999_994, 999_995, 335_670_157, 999_995_000]
            .map(|time| duration(Some(time)));
        assert_eq!(shown, ["999 ns", "1.00 us", "999.99 us", "1.00 ms", "335.67 ms", "1.00 s"]);
    }

    #[test]
    fn versions_read_as_releases() {
        assert_eq!([cuda_version(12080), cuda_version(13000)], ["12.8", "13.0"]);
        assert_eq!(
            [22, 26, 130501].map(cupti_version),
            ["12.4 (API 22)", "12.8 (API 26)", "13.5 (API 130501)"]
        );
    }
}
