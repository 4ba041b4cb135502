//! Describes capture windows.

use crate::render::text;
use cuwake_analysis::{Info, Selection, WindowInfo};
use cuwake_format::duration_ns;

/// Mentions the warm-up windows that were skipped, which the output would otherwise not reveal.
pub fn warmup_left_out(selection: &Selection, logs: &[Info]) -> Option<String> {
    let count = logs
        .iter()
        .flat_map(|log| &log.windows_left_out)
        .filter(|window| selection.chooses(window))
        .count() as u64;
    let windows = text::counted(count, "warm-up window is", "warm-up windows are");
    (count > 0).then(|| format!("{windows} left out (use --warmup to include warm-up windows)"))
}

/// An overhead budget opens thousands of windows a day, so they get one line together.
pub fn describe_samples(windows: &[&WindowInfo]) -> Option<String> {
    let (first, last) = (&windows.first()?.window, &windows.last()?.window);
    Some(format!(
        "{} to {}: {} in {}, from {}, trigger {}, level {}",
        first.index,
        last.index,
        text::counted(text::sum(windows.iter().map(|it| it.operations)), "operation", "operations"),
        text::counted(windows.len() as u64, "window", "windows"),
        text::timestamp(first.start_ns),
        first.trigger,
        first.level
    ))
}

pub fn describe(WindowInfo { window, operations, .. }: &WindowInfo) -> String {
    let length = match window.end_ns {
        Some(_) => format!("for {}", text::duration(duration_ns(window.start_ns, window.end_ns))),
        None => "never closed".into(),
    };
    let synchronized = match (window.synchronized_start, window.synchronized_end) {
        (true, true) => Some("synchronised"),
        (true, false) => Some("synchronised at its start"),
        (false, true) => Some("synchronised at its end"),
        (false, false) => None,
    };
    let mut parts = vec![
        text::counted(*operations, "operation", "operations"),
        format!("from {} {length}", text::timestamp(window.start_ns)),
        format!("trigger {}", window.trigger),
        format!("level {}", window.level),
    ];
    parts.extend((window.step > 0).then(|| format!("step {}", window.step)));
    parts.extend(
        [window.warmup.then_some("warm-up"), synchronized].into_iter().flatten().map(Into::into),
    );
    parts.extend(window.values.iter().map(|(key, value)| format!("{key}={value}")));
    let label = window.label.as_ref().map(|label| format!(" {label:?}")).unwrap_or_default();
    format!("{}{label}: {}", window.index, parts.join(", "))
}
