//! Device memory and telemetry over time, thinned to a bounded number of points.

use crate::scope::View;
use cuwake_format::{DeviceId, Memory, MemoryAction, Telemetry};
use std::collections::BTreeMap;

const MAX_POINTS: usize = 2000;

/// The device memory that one process has allocated through CUDA.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryTrack {
    pub log: usize,
    pub device: DeviceId,
    /// Each time, with the bytes from then on.
    pub points: Vec<(u64, u64)>,
}

/// Keeps one of each so many points, and twice as few whenever it is full.
struct Thinned<T> {
    points: Vec<T>,
    seen: usize,
    every: usize,
}

impl<T> Default for Thinned<T> {
    fn default() -> Self {
        Self { points: Vec::new(), seen: 0, every: 1 }
    }
}

impl<T> Thinned<T> {
    /// The newest point is always kept, until the next one replaces it.
    fn push(&mut self, point: T) {
        if self.seen > 0 && !(self.seen - 1).is_multiple_of(self.every) {
            self.points.pop();
        }
        self.points.push(point);
        self.seen += 1;
        if self.points.len() > MAX_POINTS && (self.seen - 1).is_multiple_of(2 * self.every) {
            self.points = self.points.drain(..).step_by(2).collect();
            self.every *= 2;
        }
    }
}

#[derive(Default)]
pub(super) struct Counters {
    memory: BTreeMap<DeviceId, Thinned<(u64, u64)>>,
    telemetry: BTreeMap<DeviceId, Thinned<Telemetry>>,
}

impl Counters {
    pub fn add(&mut self, view: &View) {
        let trace = view.trace;
        for sample in trace.telemetry.iter().filter(|it| view.keeps_telemetry(it)) {
            self.telemetry.entry(sample.device).or_default().push(sample.clone());
        }
        // The sum is right only if every allocation since the start is read.
        if !trace.summary.has_start_of_run()
            || view.filter.time.is_some()
            || trace.info.lacks_records()
        {
            return;
        }
        for &(call, ref allocation) in
            trace.allocations.iter().filter(|it| it.1.memory == Memory::DEVICE)
        {
            let change = match allocation.action {
                MemoryAction::ALLOCATE => u64::saturating_add,
                MemoryAction::RELEASE => u64::saturating_sub,
                _ => continue,
            };
            if let Some(track) = allocation.device.map(|it| self.memory.entry(it).or_default()) {
                let bytes = change(track.points.last().map_or(0, |it| it.1), allocation.bytes);
                track.push((trace.calls[call].start_ns, bytes));
            }
        }
    }

    pub fn is_thinned(&self) -> bool {
        self.memory.values().any(|it| it.every > 1)
            || self.telemetry.values().any(|it| it.every > 1)
    }

    pub fn finish(self, log: usize) -> (Vec<MemoryTrack>, Vec<(usize, Vec<Telemetry>)>) {
        let memory = self.memory.into_iter().map(|(device, it)| MemoryTrack {
            log,
            device,
            points: it.points,
        });
        (memory.collect(), self.telemetry.into_values().map(|it| (log, it.points)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_first_and_the_last_point_and_spaces_the_others_evenly() {
        let mut thinned = Thinned::default();
        (0..=10_001).for_each(|point| thinned.push(point));
        assert_eq!(thinned.points, Vec::from_iter((0..=10_000).step_by(8).chain([10_001])));
    }
}
