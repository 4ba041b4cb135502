//! Logs that released versions wrote. Every later one must read them whole.

use crate::harness::*;
use cuwake_tests::workspace_root;
use serde_json::Value;
use std::fs;

/// Returns whether `now` has every field and value that `then` has. Later versions may add fields.
fn keeps(now: &Value, then: &Value) -> bool {
    match then.as_object() {
        Some(fields) => {
            fields.iter().all(|(name, then)| now.get(name).is_some_and(|now| keeps(now, then)))
        }
        None => now == then,
    }
}

#[test]
fn format_1_gives_every_record_that_it_gave_when_it_was_frozen() {
    ["format-1", "format-1-ranks", "format-1-graphs", "format-1-bulk", "format-1-conditional"]
        .into_iter()
        .for_each(check);
}

#[test]
fn format_2_gives_every_record_that_it_gave_when_it_was_frozen() {
    ["format-2", "format-2-stacks", "format-2-telemetry", "format-2-imported"]
        .into_iter()
        .for_each(check);
}

fn check(name: &str) {
    let folder = workspace_root().join("tests/frozen");
    let lines = |text: &str| {
        Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };
    let mut dump = captured(BUILT.file("cuwake"));
    let dumped = dump.args(["dump", "--warmup", name]).current_dir(&folder).succeeds();
    let mut now = lines(&dumped.stdout);
    let then = lines(&fs::read_to_string(folder.join(format!("{name}.jsonl"))).unwrap());
    assert_eq!(now.len(), then.len());
    for line in &then {
        let place = now.iter().position(|other| keeps(other, line));
        now.remove(place.unwrap_or_else(|| panic!("{line} is gone")));
    }
    for flaw in ["could not be read", "missing", "newer version of cuwake"] {
        assert!(!dumped.stderr.contains(flaw), "{}", dumped.stderr);
    }
}
