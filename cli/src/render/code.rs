//! Places in the program's code, and the states of its threads.

use crate::render::text;
use cuwake_analysis::{Location, names};
use cuwake_format::ThreadState;

const FUNCTION_WIDTH: usize = 70;

/// As `models/gpt.py:12 in forward`. Unless it is wanted in full, a path keeps only its last folder.
pub fn location(location: &Location, in_full: bool) -> String {
    let mut shown = location.clone();
    if !in_full {
        shown.file = location.file.as_deref().map(|path| {
            path[path.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1)..].into()
        });
        shown.function = location.function.as_deref().map(|name| {
            console::truncate_str(&text::escaped(names::shortened(name)), FUNCTION_WIDTH, "...")
                .into()
        });
    }
    format!("{shown}{}", if location.inferred { " (its backward pass, inferred)" } else { "" })
}

/// What follows "the thread was". It is `None` for a state that the log does not tell.
pub fn state(state: ThreadState) -> Option<&'static str> {
    Some(match state {
        ThreadState::RUNNING => "running",
        ThreadState::WAITING_FOR_GIL => "waiting for the GIL",
        ThreadState::COLLECTING_GARBAGE => "collecting garbage",
        ThreadState::BLOCKED => "blocked",
        _ => return None,
    })
}
