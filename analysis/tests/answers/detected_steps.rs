//! Which loop of a program without annotations is its main one.

use crate::job::Job;
use cuwake_analysis::*;
use cuwake_format::ThreadState;

/// Checks the number of steps and the operations of the usual one, with and without stacks.
#[track_caller]
fn check(expected: Option<(usize, u64)>, program: fn(&mut Job) -> &mut Job) {
    for has_stacks in [false, true] {
        let mut job = Job::new(has_stacks);
        let steps =
            program(job.at("main a.py:1").launch(&"fill normal ".repeat(40), 2).at("main a.py:2"))
                .report()
                .steps;
        assert_eq!(
            UsualStep::among(&steps).map(|it| (steps.len(), it.operations)),
            expected,
            "{has_stacks}"
        );
        assert!(steps.iter().all(|it| it.source == StepSource::Detected && !it.partial));
    }
}

#[test]
fn a_training_step_ends_with_its_optimizer() {
    check(Some((30, 23)), |job| job.repeat(30, |job, _| job.train(100)));
    check(Some((30, 25)), |job| {
        job.repeat(30, |job, _| job.upload().train(100).at("main a.py:10").item())
    });
}

#[test]
fn micro_batches_are_parts_of_one_step() {
    check(Some((12, 16 * 22 + 2)), |job| {
        job.repeat(12, |job, _| job.repeat(16, |job, _| job.upload().passes(100)).optimize(100))
    });
    check(Some((12, 4 * 22 + 2)), |job| {
        job.repeat(12, |job, _| {
            job.repeat(4, |job, _| job.upload().passes(100)).launch("fusion_1 fusion_2", 100)
        })
    });
}

#[test]
fn logging_and_epochs_are_not_steps() {
    check(Some((200, 23)), |job| {
        job.repeat(20, |job, _| {
            job.repeat(10, |job, _| job.train(100)).launch("sum divide", 5).item()
        })
    });
    check(Some((200, 2)), |job| {
        job.repeat(20, |job, _| {
            job.repeat(10, |job, _| job.launch("jacobi swap", 100)).launch("norm", 5).item()
        })
    });
}

#[test]
fn readbacks_inside_a_step_are_not_steps() {
    check(Some((20, 21 + 64 * 3)), |job| {
        job.repeat(20, |job, _| {
            job.passes(100).repeat(64, |job, _| job.launch("isnan any", 2).item())
        })
    });
}

#[test]
fn shapes_may_vary() {
    check(Some((40, 11)), |job| {
        job.repeat(40, |job, step| {
            let layer = ["gemm_small gelu ", "gemm_large gelu ", "gemm_split reduce gelu "]
                [(step * step % 7 % 3) as usize];
            job.upload().launch(&layer.repeat(4), 100).launch("softmax", 20).item()
        })
    });
}

#[test]
fn a_token_is_a_step_and_a_layer_or_a_request_is_not() {
    check(Some((6 * 40, 12 * 3 + 4)), |job| {
        job.repeat(6, |job, _| {
            job.upload().launch(&"prefill_attention prefill_gemm ".repeat(12), 300);
            job.repeat(40, |job, _| {
                job.launch("embed", 5)
                    .launch(&"attention gemv norm ".repeat(12), 50)
                    .launch("head argmax", 20)
                    .item()
            })
        })
    });
}

#[test]
fn a_replay_is_a_step_unless_several_make_one() {
    check(Some((50, 1)), |job| job.repeat(50, |job, _| job.replay(1, 1000)));
    check(Some((50, 9)), |job| {
        job.repeat(50, |job, _| {
            job.upload()
                .repeat(4, |job, layer| job.replay(layer as u32 + 1, 300).launch("attention", 100))
        })
    });
}

#[test]
fn nothing_is_found_where_nothing_repeats_or_each_repetition_is_tiny() {
    check(None, |job| job.repeat(300, |job, index| job.launch(&format!("kernel_{index}"), 100)));
    check(None, |job| job.launch(&"tiny ".repeat(3000), 2));
    check(None, |job| job.repeat(4, |job, step| job.launch(&format!("first_{step} second"), 1000)));
}

#[test]
fn an_evaluation_is_in_no_step_and_makes_none_slow() {
    for has_stacks in [false, true] {
        let mut job = Job::new(has_stacks);
        job.repeat(4, |job, _| {
            job.repeat(10, |job, _| job.upload().train(100).wait());
            job.at("evaluate a.py:20")
                .repeat(30, |job, _| job.upload().launch(&"gemm gelu ".repeat(4), 100).item())
                .at("main a.py:4")
        });
        let report = job.report();
        assert_eq!(
            Vec::from_iter(report.steps.iter().map(|it| it.operations)),
            [24; 40],
            "{has_stacks}"
        );
        assert!(report.steps.iter().all(|it| it.slower.is_none()));
    }
}

#[test]
fn the_steps_of_a_killed_job_begin_with_their_longest_pause() {
    let mut job = Job::new(true);
    job.program.ends_cleanly = false;
    job.repeat(20, |job, _| {
        job.pause("load a.py:3", ThreadState::BLOCKED, 3000)
            .launch("first second third", 100)
            .wait()
    });
    let steps = job.launch("first", 100).report().steps;
    assert_eq!(steps.len(), 20);
    assert!(
        steps[1..].iter().all(|it| it.operations == 3 && it.host_ns - it.waiting_ns == 3_015_000)
    );
}

#[test]
fn start_up_is_all_before_the_steady_steps_and_a_slow_step_says_what_differed() {
    let mut job = Job::new(true);
    job.at("main a.py:1").launch(&"fill ".repeat(500), 2).repeat(40, |job, step| {
        job.at("main a.py:4").launch("begin", 1);
        match step {
            0 | 1 | 10 => job.pause("save a.py:30", ThreadState::RUNNING, 50_000).train(100),
            20 => job.train(200),
            30 => job.launch(&"extra ".repeat(15), 100).train(100),
            _ => job.train(100),
        }
        .wait()
    });
    let report = job.report();
    let slow = report.steps.iter().filter_map(|it| {
        it.slower
            .as_ref()
            .map(|slow| (it.step, slow.cause, slow.location.as_ref().and_then(|it| it.line)))
    });
    use SlowStepCause::*;
    assert_eq!(
        Vec::from_iter(slow),
        [(10, Host, Some(30)), (20, SlowerOperations, None), (30, MoreOperations, None)]
    );
    assert_eq!(report.steps.iter().filter(|it| it.in_start_up).count(), 2);
    assert_eq!(
        report.devices[0].after_start_up.as_ref().unwrap().start_ns,
        report.steps[2].span.start_ns + 5000
    );
}
