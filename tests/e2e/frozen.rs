//! Logs that released versions wrote. Every later one must read them whole.

use crate::harness::*;
use cuwake_format::internal::read_summaries;
use cuwake_tests::workspace_root;
use serde_json::Value;
use std::fs::{self, File};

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
    ["format-2", "format-2-stacks", "format-2-telemetry", "format-2-imported", "format-2-sampled"]
        .into_iter()
        .for_each(check);
}

#[test]
fn the_summaries_of_format_2_keep_every_field_and_make_a_history() {
    let (folder, mut now) = (workspace_root().join("tests/frozen"), Vec::new());
    let file = File::open(folder.join("format-2-sampled/node-14.summary.jsonl.zst")).unwrap();
    read_summaries(file, |summary| now.push(serde_json::to_value(summary).unwrap())).unwrap();
    let then = lines(&fs::read_to_string(folder.join("format-2-summaries.jsonl")).unwrap());
    assert_eq!([now.len(), then.len()], [2, 2]);
    now.iter().zip(&then).for_each(|(now, then)| assert!(keeps(now, then), "{now} for {then}"));

    let mut report = captured(BUILT.file("cuwake"));
    let report = report
        .args(["report", "--history", "--json", "format-2-sampled"])
        .current_dir(&folder)
        .succeeds();
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    let periods = report["history"]["periods"].as_array().unwrap();
    assert_eq!(Vec::from_iter(periods.iter().map(|it| &it["operations"])), [400, 401, 2]);
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn check(name: &str) {
    let folder = workspace_root().join("tests/frozen");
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
