//! The last thing that the process did with the GPU was to fail an allocation. A framework that recovers from one goes
//! on to allocate or to launch kernels.

use super::{Evidence, Finding, LogDetector};
use crate::query::report::steps::StepRow;
use crate::read::{CallKind, Class};
use crate::scope::View;
use crate::stacks::Location;
use cuwake_format::{DeviceId, Memory, MemoryAction, OUT_OF_MEMORY, Trigger};

#[derive(Default)]
pub(super) struct OutOfMemory {
    failure: Option<Failure>,
    /// How much device memory the process holds, and the device that it allocated on last.
    held: Option<(u64, Option<DeviceId>)>,
}

struct Failure {
    call: String,
    bytes: Option<u64>,
    held: Option<(u64, Option<DeviceId>)>,
    location: Option<Location>,
}

impl LogDetector for OutOfMemory {
    fn add(&mut self, view: &View) {
        let (trace, mut last_failed) = (view.trace, None);
        if self.failure.is_some() || trace.callers.iter().any(|it| it.return_code == OUT_OF_MEMORY)
        {
            let is_new =
                |&call: &usize| !trace.caller(call).is_carried && !trace.caller(call).is_nested;
            for call in (0..trace.calls.len()).filter(is_new) {
                let caller = trace.caller(call);
                let allocates =
                    matches!(caller.kind, CallKind::Allocate | CallKind::AllocateManaged);
                let computes = trace
                    .operations_of(call)
                    .iter()
                    .any(|it| trace.shape(it).class == Class::Compute);
                if allocates && caller.return_code == OUT_OF_MEMORY {
                    last_failed = Some(call);
                } else if computes || allocates && caller.return_code == 0 {
                    (self.failure, last_failed) = (None, None);
                }
            }
        }
        let (before, after) = trace.allocations.split_at(
            trace.allocations.partition_point(|it| last_failed.is_none_or(|call| it.0 < call)),
        );
        for (_, allocation) in before.iter().filter(|it| it.1.memory == Memory::DEVICE) {
            let (bytes, device) = self.held.unwrap_or_default();
            self.held = Some(match allocation.action {
                MemoryAction::ALLOCATE => {
                    (bytes.saturating_add(allocation.bytes), allocation.device)
                }
                MemoryAction::RELEASE => (bytes.saturating_sub(allocation.bytes), device),
                _ => continue,
            });
        }
        if let Some(call) = last_failed {
            self.failure = Some(Failure {
                call: trace.caller(call).readable_name(),
                bytes: after.first().filter(|it| it.0 == call).map(|it| it.1.bytes),
                held: self.held.filter(|_| {
                    trace.summary.has_start_of_run() && trace.summary.devices.len() <= 1
                }),
                location: trace.location(trace.site_of_call(call)),
            });
        }
    }

    fn finish(&mut self, view: &View, log: usize, _: &[StepRow]) -> Option<Finding> {
        let (Failure { call, bytes, held, location }, info) =
            (self.failure.take()?, &view.trace.info);
        // What came after the last capture window is not known.
        let last = info
            .windows
            .last()
            .filter(|_| info.windows_left_out.is_empty() && !info.condition.continues)?;
        (last.window.end_ns.is_none() || last.window.trigger == Trigger::Run).then_some(())?;
        let device = held.and_then(|it| it.1);
        let device_bytes =
            info.devices.iter().find(|it| Some(it.device) == device).map(|it| it.memory_bytes);
        let evidence = Evidence::OutOfMemory {
            call,
            bytes,
            allocated_bytes: held.map(|it| it.0),
            device_bytes,
        };
        Some(Finding::new((0, evidence, location), 0, log, None))
    }
}
