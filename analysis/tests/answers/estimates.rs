//! The totals that are estimated from a sampled log, against those of the whole run.

use crate::program::*;
use cuwake_format::*;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

const CYCLE: u64 = 10_000_000;
const CYCLES: u64 = 24;
const RUNS: u64 = 200;

/// The pause and the kernel's time of a launch at some time. All three are in microseconds.
type Workload = fn(u64, &mut TestRng) -> [u64; 2];

/// Returns the log of a run that is sampled after its first cycle, and the true count and time of its kernels. The
/// program is slower by `overhead` while it is recorded, and the collector has estimated a fifth.
fn sampled(workload: Workload, overhead: f64, seed: u64) -> (Vec<u8>, [u64; 2]) {
    let mut random =
        TestRng::from_seed(RngAlgorithm::ChaCha, [seed.to_le_bytes(); 4].as_flattened());
    let (mut encoder, mut truth, mut now) = (Encoder::new(), [0; 2], 0);
    let mut windows = vec![([0, CYCLE], None)];
    for cycle in 1..CYCLES {
        let probability = if cycle < CYCLES / 2 { 0.1 } else { 0.05 };
        let sampling =
            Some(Sampling { probability, recording_overhead: 0.2, resting_overhead: 0.0 });
        let start = random.random_range(0..CYCLE);
        let end = start + (probability * CYCLE as f64) as u64;
        let pieces = [[0, end.saturating_sub(CYCLE)], [start, end.min(CYCLE)]]
            .into_iter()
            .filter(|it| it[1] > 0);
        windows.extend(pieces.map(|piece| (piece.map(|it| cycle * CYCLE + it), sampling)));
    }
    windows.push(([CYCLES * CYCLE; 2], None));
    for (([start, end], sampling), index) in windows.into_iter().zip(0..) {
        let window = Window {
            index,
            start_ns: at(start),
            end_ns: at(end),
            sampling,
            trigger: Trigger::Budget,
            level: Level::Gpu,
            ..Window::default()
        };
        encoder.push_metadata(&Metadata::Window(window)).unwrap();
        encoder.set_window(Some(index));
        while now < end {
            let [pause, length] = workload(now, &mut random);
            truth = [truth[0] + 1, truth[1] + length * US];
            if now >= start {
                let (correlation, name) = (Correlation(truth[0] as u32), Some("work".into()));
                let kernel = Kernel {
                    start_ns: at(now),
                    end_ns: at(now + length),
                    correlation,
                    name,
                    ..Kernel::default()
                };
                encoder.push(&kernel.into()).unwrap();
            }
            now +=
                ((pause + length) as f64 * if now >= start { 1.0 + overhead } else { 1.0 }) as u64;
        }
    }
    ([&FILE_HEADER[..], &encoder.finish().unwrap().bytes].concat(), truth)
}

#[test]
fn the_intervals_cover_the_true_totals_as_often_as_they_claim() {
    let workloads: [(&str, Workload); 4] = [
        ("steady", |_, random| {
            [random.random_range(10_000..30_000), random.random_range(1..20_000)]
        }),
        ("in step with the cycles", |now, _| {
            [if now % CYCLE < CYCLE / 3 { 10_000 } else { 60_000 }, 5_000]
        }),
        ("slowing down", |now, _| [10_000 + now / 5_000, 5_000]),
        ("pausing at random", |_, random| {
            [if random.random_ratio(1, 200) { 3_000_000 } else { 20_000 }, 5_000]
        }),
    ];
    for ((name, workload), overhead) in
        workloads.into_iter().flat_map(|it| [0.0, 0.2].map(|overhead| (it, overhead)))
    {
        let (mut covered, mut widths, mut errors) = (0, 0.0, 0.0);
        for seed in 0..RUNS {
            let (log, truth) = sampled(workload, overhead, seed);
            let total = report_of(&log).sampled.unwrap().total;
            for (estimate, truth) in [total.count, total.device_ns].into_iter().zip(truth) {
                let [low, high] = estimate.interval.unwrap();
                covered += u64::from((low..=high).contains(&truth));
                widths += (high - low) as f64 / truth as f64;
                errors += estimate.estimate as f64 / truth as f64 - 1.0;
            }
        }
        let [covered, width, error] =
            [covered as f64, widths, errors].map(|it| it / (2 * RUNS) as f64);
        println!(
            "{name}, overhead {overhead}: {covered:.3} covered, width {width:.2}, mean error {error:.3}"
        );
        assert!(
            covered >= 0.95 && width < 1.3,
            "{name}, overhead {overhead}: {covered} covered, width {width}"
        );
        assert!(overhead == 0.0 || error.abs() < 0.04, "{name}: the mean error is {error}");
    }
}
