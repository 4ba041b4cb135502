//! `cuwake top` and `cuwake metrics`. `tests/readers` checks them with a terminal and with Prometheus.

use crate::harness::*;
use crate::linked::PYTHON;
use crate::python_stacks::{marked, program};
use serde_json::json;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

#[test]
fn a_snapshot_has_each_rank_and_the_line_and_finding_of_one() {
    let scene = Scene::of("streams");
    let start = |rank| {
        program(&scene, &PYTHON, "programs.py", &["loader", "100000"])
            .envs([("RANK", rank), ("WORLD_SIZE", "2")])
            .starts()
    };
    let [_first, second] = ["0", "1"].map(start);
    let snapshot = || {
        serde_json::from_str(&scene.cuwake(&["top", "--json", "logs"]).ends().stdout)
            .unwrap_or(json!({}))
    };
    wait_until(|| snapshot()["processes"][1]["steps"].as_u64() > Some(50));
    let top = snapshot();
    assert_eq!(each(&top["processes"], "state"), json!(["running", "running"]));
    let process = &top["processes"][0];
    let (step_ns, busy) = (process["step_ns"].as_f64().unwrap(), process["busy"].as_f64().unwrap());
    assert!(
        step_ns >= 23e6 && (3.5e6..4.5e6).contains(&(busy * step_ns)),
        "a step runs 4 ms of kernels: {process}"
    );
    assert_eq!(process["lines"][0]["location"]["line"], marked("decode")[0]);
    assert_eq!(top["finding"]["location"]["line"], marked("decode")[0]);

    second.stop_with(libc::SIGKILL);
    let log = scene.logs().into_iter().find(|it| it.to_str().unwrap().contains("rank1")).unwrap();
    File::open(log).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    let text = scene.cuwake(&["top", "logs"]).succeeds().stdout;
    ["2 processes: 1 running, 1 dead.", "dead for 60 min", "Kernels: of rank 1", "in decode"]
        .iter()
        .for_each(|it| assert_has(&text, it));
    let metrics = scene.cuwake(&["metrics", "logs"]).succeeds().stdout;
    let has = |name: &str, rest: &str| {
        metrics.lines().any(|it| it.starts_with(name) && it.contains(rest))
    };
    assert!(has("cuwake_process_state", r#"rank="1",state="dead"} 1"#), "{metrics}");
    assert!(
        has("cuwake_gpu_busy_ratio", r#"rank="0""#) && !has("cuwake_gpu_busy_ratio", r#"rank="1""#)
    );
}

#[test]
fn the_server_waits_for_a_log_and_follows_it_through_rotation_and_a_loss() {
    let scene = Scene::of("torch-train");
    let mut server = scene.cuwake(&["metrics", "logs", "--listen", ":0"]).starts();
    let line = server.next_line();
    let address = line
        .trim()
        .strip_prefix("serving http://")
        .unwrap()
        .strip_suffix("/metrics")
        .unwrap()
        .to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    let shows = |name: &str, ending: &str| {
        let (mut client, mut page) = (TcpStream::connect(&address).unwrap(), String::new());
        client.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        client.read_to_string(&mut page).unwrap();
        page.lines().any(|it| it.starts_with(name) && it.ends_with(ending))
    };
    assert!(!shows("cuwake", ""));

    let mut command = scene.preloaded(&["cuda", "serve"]);
    command.envs([
        ("CUWAKE_MAX_SIZE", "1MB"),
        ("STAND_IN_DROPPED", "7"),
        ("CUWAKE_HOST", "a\"b\\c"),
    ]);
    let mut player = Served::start(&mut command);
    wait_until(|| shows(r#"cuwake_lost_records_total{host="a\"b\\c""#, "} 0"));
    for round in 1..=4 {
        player.does("work");
        wait_until(|| shows("cuwake_lost_records_total", &format!("}} {}", 7 * round)));
    }
    player.finish();
    assert!(scene.info()["removed"].is_array());
    wait_until(|| shows("cuwake_process_state", r#"state="exited"} 1"#));
    assert_has(&scene.cuwake(&["metrics", "logs"]).succeeds().stdout, "\"} 28\n");
}

#[test]
fn processes_of_the_same_host_and_pid_get_series_of_their_own() {
    let scene = Scene::of("streams");
    for (name, time) in [("a.json", 1), ("b.json", 2)] {
        let kernel = json!({"ph": "X", "cat": "kernel", "ts": time, "dur": 5});
        fs::write(scene.path(name), json!([kernel]).to_string()).unwrap();
    }
    let metrics = scene.cuwake(&["metrics", "a.json", "b.json"]).succeeds().stdout;
    [r#"pid="0","#, r#"pid="0-2","#].iter().for_each(|it| assert_has(&metrics, it));
}

#[test]
fn what_cannot_be_followed_is_named() {
    let scene = Scene::of("streams");
    fs::create_dir(scene.path("empty")).unwrap();
    fs::write(scene.path("text.cuwake"), "text").unwrap();
    for (words, reason) in [
        (&["top", "empty"][..], "no .cuwake file"),
        (&["top", "missing"], "No such file"),
        (&["metrics", "text.cuwake"], "not a cuwake log"),
        (&["metrics", "-"], "a pipe cannot be followed"),
        (&["metrics", "empty", "--listen", "localhost"], "it must be a port"),
    ] {
        let ended = scene.cuwake(words).ends();
        assert!(!ended.status.success());
        assert_has(&ended.stderr, reason);
    }
}
