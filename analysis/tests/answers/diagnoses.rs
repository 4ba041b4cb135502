//! The first finding of a program without annotations.

use crate::job::Job;
use crate::program::*;
use cuwake_analysis::*;
use cuwake_format::{Device, Heartbeat, MemoryAction, Metadata, Telemetry, ThreadState};
use cuwake_tests::stacks::{STARTS_BACKWARD, backward, operator};
use serde_json::{Value, json};

const BLOCKED: ThreadState = ThreadState::BLOCKED;
const RUNNING: ThreadState = ThreadState::RUNNING;

/// Each kind, with its line if it has one.
fn kinds(report: &Report) -> Vec<String> {
    let line = |it: &Finding| Some(format!(":{}", it.location.as_ref()?.line?));
    report
        .findings
        .iter()
        .map(|it| json!(it)["kind"].as_str().unwrap().to_owned() + &line(it).unwrap_or_default())
        .collect()
}

fn evidence(report: &Report) -> Value {
    json!(report.findings[0])["evidence"].take()
}

/// The device is the bottleneck, and the host waits for it in each step.
fn busy(has_stacks: bool, mut more: impl FnMut(&mut Job, u64) -> &mut Job) -> Job {
    let mut job = Job::new(has_stacks);
    job.program.metadata.push(Metadata::Device(Device {
        memory_bytes: 80 << 30,
        uuid: "GPU-1".into(),
        ..Device::default()
    }));
    job.repeat(41, |job, step| more(job.passes(500), step).optimize(500).wait());
    job
}

#[test]
fn a_healthy_job_is_healthy_and_a_short_log_is_not_judged() {
    let report = busy(true, |job, _| job).report();
    assert_eq!((report.healthy, kinds(&report)), (true, vec!["gpu_bound:6".into()]));
    let report = Job::new(true).launch("one two three", 500).report();
    assert_eq!((report.healthy, report.findings.len()), (false, 0));
}

#[test]
fn a_pause_is_for_input_if_it_is_in_a_loader_or_ends_with_an_upload() {
    let first = |has_stacks, frames, uploads: bool| {
        let mut job = Job::new(has_stacks);
        job.repeat(30, |job, _| {
            job.pause(frames, BLOCKED, 20_000).at("main a.py:4");
            if uploads { job.upload() } else { job }.train(100).item()
        });
        kinds(&job.report()).remove(0)
    };
    assert_eq!(first(true, "decode a.py:20", true), "input_pipeline:20");
    assert_eq!(first(false, "decode a.py:20", true), "input_pipeline");
    assert_eq!(
        first(true, "main a.py:3; __next__ /site-packages/torch/utils/data/dataloader.py:1", false),
        "input_pipeline:3"
    );
    assert_eq!(first(true, "think a.py:21", false), "host_code:21");
    assert_eq!(
        first(true, "main a.py:22; save /site-packages/torch/serialization.py:1", true),
        "host_code:22"
    );
}

#[test]
fn readbacks_come_before_the_launches_that_they_hold_up() {
    for has_stacks in [false, true] {
        let mut job = Job::new(has_stacks);
        job.repeat(30, |job, _| {
            job.passes(10).at("check a.py:40").repeat(128, |job, _| {
                job.program.now += 25;
                job.launch("isnan any", 2).item()
            });
            job.optimize(10)
        });
        let report = job.report();
        assert_eq!(kinds(&report)[0], if has_stacks { "readback:40" } else { "readback" });
        assert_eq!(evidence(&report)["per_step"], 128);
    }
    let mut launch_bound = Job::new(true);
    launch_bound.repeat(30, |job, _| job.repeat(10, |job, _| job.passes(1)).optimize(1).item());
    assert_eq!(kinds(&launch_bound.report()), ["launch_bound:6"]);
}

#[test]
fn compilations_are_counted_once_in_each_step() {
    let compile = "main a.py:5; _compile /site-packages/torch/_dynamo/convert_frame.py:1";
    let report = |steps: &'static [u64]| {
        busy(true, |job, step| {
            job.repeat(2 * u64::from(steps.contains(&step)), |job, _| {
                job.pause(compile, RUNNING, 400_000).launch("tune", 1)
            })
        })
        .report()
    };
    let again = report(&[0, 10, 20, 30]);
    assert_eq!(kinds(&again)[0], "compilation:5");
    let expected = json!({"compiler": "torch.compile", "compilations": 4, "after_start_up": 3, "compiling_ns": 3_200_000_000u64, "after_start_up_ns": 2_400_000_000u64});
    assert_eq!(evidence(&again), expected);
    assert!(!kinds(&again).iter().any(|it| it.starts_with("host_code")));
    assert_eq!(evidence(&report(&[0]))["after_start_up"], 0);
}

#[test]
fn the_collector_and_the_gil_are_told_apart() {
    let first = |own, other| {
        let mut job = busy(true, |job, _| {
            job.wait().sample(2, "parse b.py:70", other, 20_000).pause("main a.py:7", own, 20_000)
        });
        kinds(&job.report()).remove(0)
    };
    assert_eq!(first(ThreadState::COLLECTING_GARBAGE, BLOCKED), "garbage_collection:7");
    assert_eq!(first(ThreadState::WAITING_FOR_GIL, RUNNING), "gil:70");
    assert_eq!(
        first(ThreadState::WAITING_FOR_GIL, ThreadState::COLLECTING_GARBAGE),
        "garbage_collection:70"
    );
}

#[test]
fn a_pause_in_the_backward_pass_has_the_cause_that_the_autograd_thread_shows() {
    let in_backward = format!("main a.py:6; {STARTS_BACKWARD}");
    let found = |main: &str, (frames, state, length), is_after_last_launch: bool| {
        let mut job = Job::new(true);
        job.repeat(30, |job, _| {
            job.at(&format!("main a.py:5; {}", operator("mm"))).launch("gemm mean", 10);
            job.at(&in_backward).launch("fill", 10).program.thread = 2;
            job.at(&backward("MmBackward0")).launch("gemm_nt", 10);
            job.sample(2, frames, state, length).sample(3, "parse b.py:70", RUNNING, 100_000);
            job.pause(main, BLOCKED, 100_000);
            job.launch(if is_after_last_launch { "" } else { "gemm_tn" }, 10).program.thread = 1;
            job.optimize(10)
        });
        kinds(&job.report())
    };
    let waits = |length| ("", ThreadState::WAITING_FOR_GIL, length);
    for is_last in [false, true] {
        assert_eq!(found(&in_backward, waits(100_000), is_last), ["gil:70"]);
        assert_eq!(found(&in_backward, waits(30_000), is_last), ["host_code:6", "gil:70"]);
        let hook = ("clip a.py:30", RUNNING, 100_000);
        assert_eq!(found(&in_backward, hook, is_last), ["host_code:30"]);
    }
    assert_eq!(found("save a.py:8", waits(100_000), true), ["host_code:8"]);
}

#[test]
fn memory_grows_only_if_it_goes_on_growing() {
    let leak = |has_stacks, until: u64, frees: bool| {
        let mut job = busy(has_stacks, |job, step| {
            job.at("keep a.py:50").repeat(u64::from(step < until), |job, _| {
                job.allocate(MemoryAction::ALLOCATE, 32 << 20)
            });
            job.repeat(frees.into(), |job, _| job.allocate(MemoryAction::RELEASE, 32 << 20))
        });
        job.report()
    };
    let report = leak(true, 99, false);
    assert_eq!(
        (kinds(&report), report.healthy),
        (vec!["memory_growth:50".into(), "gpu_bound:6".into()], false)
    );
    assert_eq!(
        evidence(&report),
        json!({"allocations": 40, "bytes": 40 << 25, "steps": 40, "steps_until_full": 2560 - 41})
    );
    assert_eq!(kinds(&leak(false, 99, false)), ["memory_growth", "gpu_bound"]);
    for has_stacks in [false, true] {
        assert!(leak(has_stacks, 25, false).healthy && leak(has_stacks, 99, true).healthy);
    }
}

#[test]
fn a_failed_allocation_ended_the_run_unless_work_followed() {
    let failed = |has_stacks| {
        let mut job = busy(has_stacks, |job, _| job);
        job.allocate(MemoryAction::ALLOCATE, 1 << 30)
            .at("main a.py:60")
            .allocate(MemoryAction::FAIL, 1 << 40);
        job
    };
    let report = failed(true).report();
    assert_eq!(kinds(&report), ["out_of_memory:60", "gpu_bound:6"]);
    assert_eq!(
        evidence(&report),
        json!({"call": "cudaMalloc", "bytes": 1u64 << 40, "allocated_bytes": 1 << 30, "device_bytes": 80u64 << 30})
    );
    assert_eq!(kinds(&failed(false).item().report())[0], "out_of_memory");
    assert!(failed(true).allocate(MemoryAction::ALLOCATE, 1).report().healthy);
    assert!(failed(true).launch("smaller", 1).report().healthy);
}

#[test]
fn a_job_is_stalled_if_its_log_goes_on_long_after_its_work() {
    let first = |ends_cleanly, seconds: u64| {
        let mut job = busy(true, |job, _| job);
        job.pause("main a.py:80", BLOCKED, seconds * 1_000_000).program.ends_cleanly = ends_cleanly;
        job.program.metadata.push(Metadata::Heartbeat(Heartbeat {
            time_ns: at(job.program.now),
            ..Heartbeat::default()
        }));
        kinds(&job.report()).remove(0)
    };
    assert_eq!(
        [first(false, 8), first(false, 2), first(true, 8)],
        ["stalled:80", "gpu_bound:6", "gpu_bound:6"]
    );
}

fn with_telemetry(sample: Telemetry) -> Job {
    let mut job = busy(true, |job, _| job);
    let sample = Telemetry {
        max_sm_clock_mhz: Some(2000),
        default_power_limit_w: Some(700),
        utilization_percent: Some(99),
        ..sample
    };
    job.program
        .records
        .extend((1..9).map(|it| Telemetry { time_ns: at(it * 50_000), ..sample.clone() }.into()));
    job
}

#[test]
fn a_lowered_clock_comes_first_unless_it_is_for_the_default_power_limit() {
    let report = |reasons, limit| {
        let (sm_clock_mhz, clock_reasons, power_limit_w) = (Some(1500), Some(reasons), Some(limit));
        let report = with_telemetry(Telemetry {
            sm_clock_mhz,
            clock_reasons,
            power_limit_w,
            ..Telemetry::default()
        })
        .report();
        (kinds(&report).join(" "), report.healthy)
    };
    assert_eq!(report(Telemetry::THERMAL, 700), ("throttled gpu_bound:6".into(), false));
    assert_eq!(report(Telemetry::POWER_CAP, 350), ("throttled gpu_bound:6".into(), false));
    assert_eq!(report(Telemetry::POWER_CAP, 700), ("gpu_bound:6 throttled".into(), true));
    assert_eq!(report(0, 700), ("gpu_bound:6".into(), true));
}

#[test]
fn the_gpu_is_shared_only_with_active_processes_that_are_not_the_jobs() {
    let first = |logs: usize, active| {
        let mut job = with_telemetry(Telemetry {
            processes: Some(5),
            active_processes: active,
            ..Telemetry::default()
        });
        job.report();
        let logs = Vec::from_iter((0..logs).map(|number| job.program.open(number)));
        kinds(&report(ReportBuilder::default(), &logs, &Filter::default())).remove(0)
    };
    assert_eq!([first(1, Some(3)), first(2, Some(3))], ["shared_gpu"; 2]);
    assert_eq!([first(3, Some(3)), first(1, Some(1)), first(1, None)], ["gpu_bound:6"; 3]);
}

#[test]
fn a_collective_that_nothing_overlaps_is_exposed_and_no_dominant_kernel() {
    let report =
        busy(true, |job, _| job.at("main a.py:8").launch("ncclDevKernel_AllReduce_Sum", 30_000))
            .report();
    assert_eq!(
        (kinds(&report), report.findings[0].saving_ns),
        (vec!["exposed_communication:8".into()], 40 * 30_000 * US)
    );
}

#[test]
fn the_gate_fails_for_a_slower_host_or_more_work_and_for_nothing_else() {
    let run = |steps, passes, pause| {
        let mut job = Job::new(true);
        job.repeat(steps, |job, _| {
            job.repeat(passes, |job, _| job.passes(200))
                .pause("main a.py:7", BLOCKED, pause)
                .optimize(200)
        })
        .wait()
        .report()
    };
    let failures = |b| {
        let changes = Diff::of(&run(50, 1, 1), &b).changes;
        Vec::from_iter(
            changes.iter().filter(|it| it.is_slower_by(0.03)).map(|it| (it.topic, it.measure)),
        )
    };
    assert_eq!(failures(run(50, 1, 1)), []);
    assert_eq!(failures(run(80, 1, 1)), []);
    // The device hides this pause.
    assert_eq!(failures(run(50, 1, 3000)), []);
    assert_eq!(failures(run(50, 1, 20_000)), [(Topic::Step, Measure::Wall)]);
    assert_eq!(
        failures(run(50, 2, 1)),
        [
            (Topic::Step, Measure::Wall),
            (Topic::Step, Measure::Device),
            (Topic::Run, Measure::Device)
        ]
    );
    let idle = Diff::of(&run(50, 1, 1), &run(50, 1, 20_000)).idle_causes;
    assert_eq!(Vec::from_iter(idle.iter().map(|it| it.cause)), [IdleCause::HostCode]);
}
