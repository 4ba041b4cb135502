//! What recording costs a program, estimated from its rate of calls and operations. The constants are from the
//! overhead benchmark in `docs/measurements.md`.

use crate::pipeline::Load;

/// What a call costs the host while it is recorded. That is with cold caches, as in eager PyTorch. A tight loop of
/// launches pays less for each, and no more than this share of its time.
const CALL_NS: f64 = 5300.0;
const MAX_HOST_SHARE: f64 = 0.35;
/// On a slower host it costs more, in proportion to the time that the call takes.
const SHARE_OF_CALL: f64 = 0.75;
/// How much longer the device takes for an operation that is traced.
const OPERATION_NS: f64 = 500.0;
const MAX_DEVICE_SHARE: f64 = 0.35;
/// The gap between two operations that are both queued, which no faster host would close.
const QUEUED_GAP_NS: f64 = 2000.0;

/// What CUPTI must go on tracing between capture windows. Once kernels have been enabled in an existing context, a launch
/// stays slower even if that is nothing.
#[derive(Clone, Copy, Debug)]
pub enum AtRest {
    Nothing,
    Calls,
    CallsAndKernels,
}

/// The time that recording adds to a load, and what resting would have added.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub untraced_ns: f64,
    pub recording_ns: f64,
    pub resting_ns: f64,
}

impl Cost {
    pub fn of(load: Load, at_rest: AtRest) -> Self {
        let [calls, operations, busy_ns] =
            [load.calls, load.operations, load.busy_ns].map(|it| it as f64);
        let time_ns = busy_ns.max(load.working_ns as f64);
        // A slower host delays the device only while the device waits for it. One that waits for half of the time or more
        // is delayed by every call.
        let waiting_ns = (time_ns - busy_ns - operations * QUEUED_GAP_NS).max(0.0);
        let calls_ns = (calls * CALL_NS).max(load.in_calls_ns as f64 * SHARE_OF_CALL);
        let delaying = (2.0 * waiting_ns / time_ns.max(1.0)).min(1.0);
        let host_ns = calls_ns.min(time_ns * MAX_HOST_SHARE) * delaying;
        let device_ns = (operations * OPERATION_NS).min(time_ns * MAX_DEVICE_SHARE);
        let resting_ns = match at_rest {
            AtRest::Nothing => host_ns * 0.35,
            AtRest::Calls => host_ns * 0.6,
            AtRest::CallsAndKernels => host_ns * 0.75 + device_ns,
        };
        Self {
            untraced_ns: time_ns - host_ns - device_ns,
            recording_ns: host_ns + device_ns,
            resting_ns,
        }
    }

    /// Gives older loads less weight as more work is seen, however long the program pauses.
    pub fn average_with(&mut self, new: Self) {
        const MEMORY_NS: f64 = 1e9;
        self.scale((-new.untraced_ns / MEMORY_NS).exp());
        self.untraced_ns += new.untraced_ns;
        self.recording_ns += new.recording_ns;
        self.resting_ns += new.resting_ns;
        self.weigh_at_most(MEMORY_NS);
    }

    /// From now on it counts no more than a load of this length.
    pub fn weigh_at_most(&mut self, untraced_ns: f64) {
        self.scale((untraced_ns / self.untraced_ns).min(1.0));
    }

    fn scale(&mut self, factor: f64) {
        for sum_ns in [&mut self.untraced_ns, &mut self.recording_ns, &mut self.resting_ns] {
            *sum_ns *= factor;
        }
    }

    /// While recording and while resting, as shares of the untraced time.
    pub fn overheads(self) -> [f64; 2] {
        [self.recording_ns, self.resting_ns].map(|it| it / self.untraced_ns.max(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls, operations, microseconds and busy microseconds of one traced turn of the benchmark, with the overhead
    /// that was measured. An estimate must not be much lower than that.
    #[test]
    fn the_estimates_are_near_the_benchmark_s_figures() {
        for (workload, [calls, operations, time_us, busy_us], measured) in [
            ("eager training", [1_125, 1_120, 36_500, 5_000], 0.19),
            ("GPU-bound training", [375, 373, 33_500, 31_000], 0.013),
            ("launch storm", [3_000, 3_000, 16_050, 3_000], 0.50),
            ("graph replay", [15, 3_000, 4_560, 2_700], 0.52),
        ] {
            let load = Load {
                calls,
                operations,
                working_ns: time_us * 1000,
                busy_ns: busy_us * 1000,
                ..Load::default()
            };
            let [recording, _] = Cost::of(load, AtRest::Nothing).overheads();
            assert!(
                (0.85 * measured..1.7 * measured).contains(&recording),
                "{workload}: {recording}"
            );
        }
    }

    #[test]
    fn one_long_kernel_is_soon_forgotten() {
        let cost = |operations, working_ns, busy_ns| {
            Cost::of(Load { operations, working_ns, busy_ns, ..Load::default() }, AtRest::Nothing)
        };
        let mut mean = cost(1, 0, 30_000_000_000);
        (0..8).for_each(|_| mean.average_with(cost(200_000, 250_000_000, 180_000_000)));
        assert!(mean.overheads()[0] > 0.35, "{mean:?}");
    }

    #[test]
    fn calls_cost_nothing_while_the_device_has_work_queued() {
        let load = Load {
            calls: 1000,
            operations: 1000,
            working_ns: 36_000_000,
            busy_ns: 34_500_000,
            in_calls_ns: 20_000_000,
        };
        let [recording, resting] = Cost::of(load, AtRest::Calls).overheads();
        assert_eq!(((recording * 1000.0).round(), resting), (14.0, 0.0));
    }
}
