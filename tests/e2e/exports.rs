//! `cuwake export`. `cargo xtask readers` checks the same files with the tools that they are for.

use crate::harness::*;
use cuwake_tests::edge_cases;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

const FORMATS: [&str; 4] = ["perfetto", "kineto", "parquet", "csv"];

fn export(scene: &Scene, arguments: &str) -> Ended {
    scene.cuwake(&["export"]).args(arguments.split(' ')).ends()
}

#[track_caller]
fn exported(scene: &Scene, arguments: &str) -> Ended {
    let ended = export(scene, arguments);
    assert!(ended.status.success(), "{ended:?}");
    ended
}

fn edge_cases_scene() -> Scene {
    let scene = Scene::of("streams");
    edge_cases::write(&scene.path("logs")).unwrap();
    scene
}

fn names_in(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

/// Returns the number of timed records, and the sum of their durations.
fn totals(durations_ns: impl Iterator<Item = u64>) -> (u64, u64) {
    durations_ns.fold((0, 0), |(count, sum), it| (count + 1, sum + it))
}

fn logged(dump: &Dump, kind: &str) -> (u64, u64) {
    let length = |line: &&Value| Some(line["end_ns"].as_u64()? - line["start_ns"].as_u64()?);
    totals(dump.of(kind).iter().filter_map(length))
}

fn events_of(trace: &Value, categories: &[&str]) -> (u64, u64) {
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let chosen = events.filter(|event| categories.iter().any(|it| event["cat"] == *it));
    totals(chosen.map(|event| (event["dur"].as_f64().unwrap() * 1000.0).round() as u64))
}

pub fn parquet_durations(folder: &Path) -> (u64, u64) {
    let open = |name| SerializedFileReader::new(File::open(folder.join(name)).unwrap()).unwrap();
    let rows = names_in(folder).into_iter().map(open).flat_map(|file| {
        assert!(file.metadata().file_metadata().created_by().unwrap().starts_with("cuwake"));
        file.into_iter().flat_map(|row| row.unwrap().into_columns())
    });
    totals(rows.filter_map(|cell| match cell {
        (name, Field::Long(length_ns)) if name == "duration_ns" => Some(length_ns as u64),
        _ => None,
    }))
}

fn csv_rows(path: &Path) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn counts_and_nanoseconds_are_those_of_the_log() {
    let scene = Scene::of("ddp-rank0").recorded("full");
    let dump = scene.dump();
    assert_has(&exported(&scene, "logs -o Trace.JSON.gz").stderr, "wrote Trace.JSON.gz (");
    exported(&scene, "logs --format PARQUET -o tables");
    exported(&scene, "logs -f csv -o sheets");

    let unzipped = flate2::read::GzDecoder::new(File::open(scene.path("Trace.JSON.gz")).unwrap());
    let trace = serde_json::from_str(&std::io::read_to_string(unzipped).unwrap()).unwrap();
    for (kind, categories, sheet) in [
        ("kernel", &["kernel"][..], "kernels"),
        ("memcpy", &["gpu_memcpy"], "copies"),
        ("memset", &["gpu_memset"], "memsets"),
        ("call", &["cuda_runtime", "cuda_driver"], "calls"),
    ] {
        let expected = logged(&dump, kind);
        assert!(expected.0 > 0, "{kind}");
        assert_eq!(events_of(&trace, categories), expected, "{kind}");
        assert_eq!(parquet_durations(&scene.path(&format!("tables/{kind}s"))), expected, "{kind}");
        let rows = csv_rows(&scene.path(&format!("sheets/{sheet}.csv")));
        let sum = |column: &str| rows.iter().map(|row| row[column].parse::<u64>().unwrap()).sum();
        assert_eq!((sum("count"), sum("total_ns")), expected, "{kind}");
    }
}

#[test]
fn three_steps_of_two_ranks_make_a_file_each() {
    let scene = Scene::of_two_ranks("standard");
    let flags = "--step-range step --step 20-22";
    exported(&scene, &format!("logs -f kineto -o traces {flags}"));
    assert_eq!(names_in(&scene.path("traces")), ["rank0.json", "rank1.json"]);
    for rank in ["0", "1"] {
        let text = fs::read_to_string(scene.path(&format!("traces/rank{rank}.json"))).unwrap();
        assert_has(&text, &format!("\"rank\": {rank}"));
        assert_eq!(text.matches("\"ProfilerStep#").count(), 3);
        let report =
            scene.json_with("report", &Vec::from_iter(flags.split(' ').chain(["--rank", rank])));
        let sum = |field| {
            report["kernels"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row[field].as_u64().unwrap())
                .sum()
        };
        assert_eq!(
            events_of(&serde_json::from_str(&text).unwrap(), &["kernel"]),
            (sum("count"), sum("total_ns"))
        );
    }
}

#[test]
fn every_column_of_a_sheet_is_a_field_of_the_report() {
    let (ranks, graph, odd) =
        (Scene::of_two_ranks("full"), Scene::of("graph").recorded("full"), edge_cases_scene());
    let with_stacks = crate::python_stacks::example();
    let others = [&graph, &odd, &with_stacks]
        .map(|scene| scene.path("logs").display().to_string())
        .join(" ");
    let train = Scene::of("torch-train").recorded("standard");
    exported(
        &ranks,
        &format!(
            "logs {others} {} -f csv -o sheets --step-range step",
            train.path("logs").display()
        ),
    );
    for sheet in names_in(&ranks.path("sheets")) {
        let rows = csv_rows(&ranks.path("sheets").join(&sheet));
        let blank = rows[0].keys().filter(|&column| rows.iter().all(|row| row[column].is_empty()));
        let expected: &[&str] = match &*sheet {
            "devices.csv" => &["chosen_ns"],
            _ => &[],
        };
        assert_eq!(Vec::from_iter(blank), expected, "{sheet}");
    }
}

#[test]
fn a_name_that_starts_like_a_formula_stays_text() {
    let scene = edge_cases_scene();
    exported(&scene, "logs -f csv -o sheets");
    let column = |sheet: &str| {
        let rows = csv_rows(&scene.path(&format!("sheets/{sheet}.csv")));
        Vec::from_iter(rows.into_iter().map(|row| row["name"].clone()))
    };
    for name in ["'=HYPERLINK(\"x\")", "' \t-1+2", "quote\" back\\slash, 'single'"] {
        assert!(
            column("kernels").contains(&name.into()) && column("ranges").contains(&name.into()),
            "{name}"
        );
    }
    assert_eq!(column("timers"), ["'@timer"]);
}

#[test]
fn what_a_log_lacks_is_said_and_written() {
    let scene = edge_cases_scene();
    for format in FORMATS {
        let said = exported(&scene, &format!("logs -f {format} -o {format}")).stderr;
        assert_has(&said, "lost 12 records");
        assert!(!said.contains('\x1b'));
    }
    for file in ["perfetto", "kineto/rank1.json", "csv/logs.csv"] {
        assert_has(
            &String::from_utf8_lossy(&fs::read(scene.path(file)).unwrap()),
            "lost 12 records",
        );
    }
    assert_eq!(names_in(&scene.path("parquet/losses")).len(), 2);
}

#[test]
fn pipes_give_the_same_bytes_as_files() {
    let scene = Scene::of("streams").recorded("full");
    for format in ["perfetto", "kineto"] {
        exported(&scene, &format!("logs -f {format} -o file"));
        let script =
            format!("cat logs/* | \"$0\" export /dev/stdin -f {format} -o - | cat > piped");
        scene.command("sh").args(["-c", &script]).arg(BUILT.file("cuwake")).succeeds();
        assert!(fs::read(scene.path("piped")).unwrap() == fs::read(scene.path("file")).unwrap());
    }
}

#[test]
fn a_mistake_is_named_and_nothing_is_written_or_lost() {
    let scene = Scene::of_two_ranks("standard");
    fs::write(scene.path("old.json"), "old").unwrap();
    // An exact copy would be skipped.
    let copy = [b"junk".as_slice(), &fs::read(&scene.logs()[0]).unwrap()].concat();
    fs::write(scene.path("copy"), copy).unwrap();
    for (arguments, complaint) in [
        ("logs -o trace", "add --format"),
        ("logs -o trace.parquet", "--format parquet or csv, which write a folder"),
        ("logs -f nsys -o trace", "possible values: perfetto, kineto, parquet, csv"),
        ("logs -f perfetto -o logs", "this is a folder"),
        ("logs -f perfetto -o a.cuwake", "this is the name of a log"),
        ("copy -f perfetto -o copy", "this is the name of a log"),
        ("logs -o old.json", "several processes are written as a folder"),
        ("logs -f kineto -o -", "several processes are written as a folder"),
        ("logs -f parquet -o old.json", "a folder of tables"),
        ("logs -f csv -o -", "a folder of tables"),
        ("logs copy -f parquet -o tables", "copies of the same log"),
        ("logs --rank 0 --stream 99 -o old.json", "no operation ran in stream 99"),
        ("logs --step 99 -f parquet -o tables", "no such step"),
        ("logs --rank 5 -f csv -o sheets", "no log has the rank 5"),
        ("logs -w decode -o a.pftrace", "decode"),
        ("absent -o old.json", "absent: No such file"),
        ("logs -o old.json/a.pftrace", "old.json/a.pftrace"),
    ] {
        let ended = export(&scene, arguments);
        assert!(!ended.status.success() && ended.stdout.is_empty(), "{arguments}: {ended:?}");
        assert_has(&ended.stderr, complaint);
        assert_eq!(names_in(scene.home.path()), ["copy", "logs", "old.json"], "{arguments}");
        assert_eq!(fs::read(scene.path("old.json")).unwrap(), b"old");
    }
}

#[test]
fn a_disk_that_fills_leaves_no_file() {
    let scene = Scene::of("ddp-rank0").recorded("standard");
    for format in FORMATS {
        let script = format!("ulimit -f 2; exec \"$0\" export logs -f {format} -o out");
        let ended = scene.command("sh").args(["-c", &script]).arg(BUILT.file("cuwake")).ends();
        assert_eq!(ended.status.code(), Some(1));
        assert_has(&ended.stderr, "cannot write out: File too large");
        assert_eq!(names_in(scene.home.path()), ["logs"]);
    }
}

#[test]
fn ctrl_c_leaves_no_file() {
    let scene = Scene::of("streams").recorded("standard");
    let stalling = scene.library("cc", "fault_injection.c", "fault_injection.so", &[]);
    let mut command = scene.cuwake(&["export", "logs", "-o", "a.pftrace"]);
    let child = command.env("LD_PRELOAD", stalling).env("INJECT_STALLED_FILES", "1").starts();
    let is_half_written =
        |name: &String| scene.path(name).join("1").metadata().is_ok_and(|it| it.is_file());
    wait_until(|| names_in(scene.home.path()).iter().any(is_half_written));
    assert_eq!(child.stop_with(libc::SIGINT).status.signal(), Some(libc::SIGINT));
    assert_eq!(names_in(scene.home.path()), ["fault_injection.so", "logs"]);
}

#[test]
fn the_files_of_a_rotated_log_add_up_when_exported_one_by_one() {
    let scene = Scene::of("torch-train");
    scene.preloaded(&[]).envs([("CUWAKE_MAX_SIZE", "1MB"), ("STAND_IN_REPEAT", "2")]).succeeds();
    let files = names_in(&scene.path("logs"));
    assert!(files.len() > 2);
    files
        .iter()
        .for_each(|file| _ = exported(&scene, &format!("logs/{file} -f parquet -o tables")));
    assert_eq!(parquet_durations(&scene.path("tables/kernels")), logged(&scene.dump(), "kernel"));
}

#[test]
fn logs_that_were_cut_before_their_process_stay_apart_and_say_so() {
    let scene = edge_cases_scene();
    for log in scene.logs() {
        File::options().write(true).open(log).unwrap().set_len(40).unwrap();
    }
    exported(&scene, "logs -f parquet -o tables");
    assert_eq!(names_in(&scene.path("tables/kernels")), ["log-rank0.parquet", "log-rank1.parquet"]);
    exported(&scene, "logs -o trace.pftrace");
    assert_has(
        &String::from_utf8_lossy(&fs::read(scene.path("trace.pftrace")).unwrap()),
        "no clean end",
    );
}

#[test]
fn what_is_at_the_output_is_respected() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let scene = edge_cases_scene();
    symlink("later/trace.pftrace", scene.path("link.pftrace")).unwrap();
    exported(&scene, "logs -o link.pftrace");
    fs::set_permissions(scene.path("later/trace.pftrace"), PermissionsExt::from_mode(0o600))
        .unwrap();
    exported(&scene, "logs -o link.pftrace");
    assert!(scene.path("link.pftrace").is_symlink());
    assert_eq!(scene.path("link.pftrace").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(
        &export(&scene, "logs -o later/trace.pftrace/x.json").stderr,
        "trace.pftrace is not a folder",
    );

    exported(&scene, "logs -f kineto -o traces");
    assert_has(
        &export(&scene, "logs --rank 0 -f kineto -o traces").stderr,
        "rank1.json is left over from another export",
    );

    fs::create_dir_all(scene.path("sheets/steps.csv")).unwrap();
    assert_has(&export(&scene, "logs -f csv -o sheets").stderr, "steps.csv: is a directory");
    assert_eq!(names_in(&scene.path("sheets")), ["steps.csv"]);
}
