//! What `info`, `report` and `dump` show, also for bad input.

use crate::harness::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

#[test]
fn reports_read_well() {
    for name in ["copies", "fault", "torch-train"] {
        let scene = Scene::of(name).recorded("standard");
        fs::rename(&scene.logs()[0], scene.path("a.cuwake")).unwrap();
        let said = scene.cuwake(&["report", "--top", "4", "a.cuwake"]).succeeds().stdout;
        insta::assert_snapshot!(name, without_ids(&said));
    }
}

/// Removes the operations' ids, which depend on where the log's blocks end.
fn without_ids(report: &str) -> String {
    let mut parts = report.split("(id ");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| text + "(id N" + part.trim_start_matches(char::is_numeric))
}

#[test]
fn answers_read_well() {
    let scene = Scene::of("streams").recorded("full");
    let commands = [
        "order logs producer consumer",
        "order logs consumer unrelated",
        "timers logs",
        "diff logs logs --top 2",
    ];
    let said = commands.map(|command| {
        format!(
            "$ cuwake {command}\n{}",
            scene.cuwake(&Vec::from_iter(command.split(' '))).succeeds().stdout
        )
    });
    insta::assert_snapshot!("answers", said.join("\n"));
}

/// Every path to a field, with `[]` for the elements of a list.
fn paths(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            items.iter().for_each(|item| paths(&format!("{path}[]"), item, found))
        }
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| !name.ends_with("logs"));
            let (nested, plain): (Vec<_>, Vec<_>) =
                kept.partition(|(_, it)| it.is_object() || it[0].is_object());
            found.insert(format!(
                "{path}: {}\n",
                Vec::from_iter(plain.iter().map(|it| it.0.as_str())).join(" ")
            ));
            nested.iter().for_each(|(name, value)| paths(&format!("{path}.{name}"), value, found));
        }
        _ => {}
    }
}

#[test]
fn the_json_fields_of_the_answers_stay_as_they_are() {
    let (ranks, small) = (Scene::of_two_ranks("full"), Scene::of("dependencies").recorded("full"));
    let mut found = BTreeSet::new();
    paths(
        "report",
        &ranks.json_with("report", &["--step-range", "step", "--launches"]),
        &mut found,
    );
    paths("report.graphs", &small.json("report")["graphs"], &mut found);
    paths("timers", &ranks.json("timers"), &mut found);
    paths("order", &small.json_with("order", &["awaited", "waiter"]), &mut found);
    paths("diff", &ranks.json_with("diff", &[small.path("logs").to_str().unwrap()]), &mut found);
    paths("diff.changes", &ranks.json_with("diff", &["logs"])["changes"], &mut found);
    insta::assert_snapshot!("answer-fields", String::from_iter(found));
}

#[test]
fn the_json_fields_of_every_kind_stay_as_they_are() {
    let dump = Scene::of("ddp-rank0").recorded("full").dump();
    let fields = dump.0.iter().map(|line| {
        let names: Vec<_> = line.as_object().unwrap().keys().map(String::as_str).collect();
        format!("{}: {}\n", line["kind"].as_str().unwrap(), names.join(" "))
    });
    insta::assert_snapshot!(
        "dump-fields",
        fields.collect::<BTreeSet<_>>().into_iter().collect::<String>()
    );
}

#[test]
fn info_shows_the_metadata() {
    let scene = Scene::of("streams-12.8");
    scene
        .preloaded(&[])
        .envs([("RANK", "1"), ("WORLD_SIZE", "2"), ("CUWAKE_HOST", "node")])
        .succeeds();
    let said = scene.cuwake(&["info", "logs"]).succeeds().stdout;
    for part in [
        "on node, rank 1 of 2",
        "12.8 (API 26)",
        "NVIDIA H200, sm_90",
        "0: 10 operations, from 20",
        "10 kernel",
    ] {
        assert_has(&said, part);
    }
}

#[test]
fn text_from_a_log_stays_text() {
    const NAME: &std::ffi::CStr = c"evil\x1b[2J\n\"\xff";
    let scene = Scene::of_edited("window", |mut recording| {
        recording
            .records
            .iter_mut()
            .filter(|record| record.kind() == 10)
            .for_each(|kernel| kernel.set_name(104, Some(NAME)));
        recording
    });
    scene.preloaded(&[]).env("CUWAKE_HOST", "\x1b[31mred").succeeds();
    assert_has(&scene.cuwake(&["report", "logs"]).succeeds().stdout, "evil\\u{1b}[2J\\n\"\u{fffd}");
    for command in [
        "info logs",
        "pending logs",
        "timers logs",
        "report --launches logs",
        "order logs 0 1",
        "diff logs logs",
        "order logs absent 1",
    ] {
        let ended = scene.cuwake(&Vec::from_iter(command.split(' '))).ends();
        assert!(ended.status.success() != command.contains("absent"), "{ended:?}");
        assert!(!(ended.stdout + &ended.stderr).contains('\x1b'), "{command}");
    }
    assert_eq!(scene.dump().of("kernel")[0]["name"], "evil\x1b[2J\n\"\u{fffd}");
}

#[test]
fn a_failure_is_one_line_that_names_the_file_and_the_cause() {
    let scene = Scene::of("window");
    fs::write(scene.path("empty.cuwake"), "").unwrap();
    fs::write(scene.path("notes.txt"), "some words").unwrap();
    fs::write(scene.path("newer.cuwake"), b"\x89CUWAKE\n\x03\0\0\0").unwrap();
    fs::create_dir(scene.path("folder")).unwrap();
    for command in ["info", "report", "dump", "pending", "timers"] {
        for (path, cause) in [
            ("missing", "No such file or directory (os error 2)"),
            ("empty.cuwake", "the file is empty"),
            ("notes.txt", "not a cuwake log"),
            (
                "newer.cuwake",
                "the log has format 3, and this cuwake reads formats 1 to 2; upgrade cuwake",
            ),
            (
                "folder",
                "no .cuwake file and no trace is in this folder, or up to 3 levels below it",
            ),
        ] {
            let ended = scene.cuwake(&[command, path]).ends();
            assert_eq!((ended.status.code(), ended.stdout.as_str()), (Some(1), ""));
            assert_eq!(ended.stderr, format!("cuwake: {path}: {cause}\n"));
        }
    }
}

#[test]
fn one_bad_file_does_not_hide_the_others_and_none_counts_twice() {
    let scene = Scene::of("window").recorded("standard");
    let log = scene.logs().remove(0);
    fs::write(scene.path("logs/a.cuwake"), "").unwrap();
    let ended = scene.cuwake(&["report", "logs"]).arg(log).ends();
    assert_eq!(
        (ended.status.code(), ended.stderr.as_str()),
        (Some(1), "cuwake: logs/a.cuwake: the file is empty\n")
    );
    assert_has(&ended.stdout, "4 operations in 1 process");
}

#[test]
fn a_missing_path_does_not_hide_the_others() {
    let ended =
        Scene::of("window").recorded("standard").cuwake(&["report", "missing", "logs"]).ends();
    assert_eq!(ended.status.code(), Some(1));
    assert_has(&ended.stdout, "4 operations");
}

#[test]
fn variables_stand_for_flags_whatever_their_case_and_spaces() {
    let scene = Scene::of("window").recorded("standard");
    let report = |variable, value| scene.cuwake(&["report", "logs"]).env(variable, value).ends();
    assert!(report("CUWAKE_JSON", " True ").stdout.starts_with('{'));
    assert_has(&report("CUWAKE_TOP", " 1 ").stdout, "and 3 more");
    assert_eq!(report("CUWAKE_TOP", "").stdout, report("CUWAKE_JSON", "").stdout);
    assert_has(&report("CUWAKE_JSON", "flase").stderr, "must be 1, true");
    assert_has(&report("CUWAKE_TOP", "many").stderr, "CUWAKE_TOP");
}

#[test]
fn damage_is_skipped_and_told() {
    let scene = Scene::of("torch-train").recorded("standard");
    let mut bytes = fs::read(&scene.logs()[0]).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&scene.logs()[0], bytes).unwrap();
    let info = scene.info();
    assert!(
        info["damaged_bytes"].as_u64() > Some(0) && info["counts"]["kernel"].as_u64() > Some(0)
    );
    assert_eq!(info["ended_cleanly"], json!(true));
    assert_has(
        &scene.cuwake(&["dump", "logs"]).stdout(Stdio::null()).succeeds().stderr,
        "could not be read",
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scene = Scene::of("threads").recorded("all");
    for arguments in [&["dump", "logs"][..], &["info", "logs"], &["report", "--json", "logs"]] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(scene.cuwake(arguments).stdout(closed).succeeds().stderr, "");
    }
}

#[test]
fn logs_that_were_joined_into_one_file_are_pointed_out() {
    let scene = Scene::of("window").recorded("standard").recorded("standard");
    fs::write(
        scene.path("both.cuwake"),
        scene.logs().iter().flat_map(|log| fs::read(log).unwrap()).collect::<Vec<_>>(),
    )
    .unwrap();
    assert_has(
        &scene.cuwake(&["report", "both.cuwake"]).succeeds().stdout,
        "joins the logs of several processes",
    );
}

#[test]
fn a_damaged_copy_of_a_log_is_pointed_out() {
    let scene = Scene::of("window").recorded("standard");
    let copy = [b"junk".as_slice(), &fs::read(&scene.logs()[0]).unwrap()].concat();
    fs::write(scene.path("logs/copy.cuwake"), copy).unwrap();
    for command in ["report", "pending"] {
        assert_has(
            &scene.cuwake(&[command, "logs"]).succeeds().stdout,
            "some of these logs are modified copies",
        );
    }
}
