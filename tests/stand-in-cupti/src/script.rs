//! A recording, put back into the order in which the program made its calls.

use cupti_sys::*;
use raw_recording::{Record, Recording, layout};
use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    EnterCall,
    /// Produce the record. For a call, this is its exit.
    Produce,
}

pub struct Step {
    pub time: u64,
    pub action: Action,
    pub record: usize,
}

pub struct Script {
    pub cupti_version: u32,
    records: Vec<Record>,
    pub steps: Vec<Step>,
    pub start: u64,
    /// The time that one round takes.
    pub length: u64,
    slower_from: Option<u64>,
    last_correlation: u32,
    last_marker: u32,
}

pub fn is_call(kind: CUpti_ActivityKind) -> bool {
    matches!(kind, CUPTI_ACTIVITY_KIND_DRIVER | CUPTI_ACTIVITY_KIND_RUNTIME)
}

pub fn is_setup(kind: CUpti_ActivityKind) -> bool {
    matches!(
        kind,
        CUPTI_ACTIVITY_KIND_DEVICE
            | CUPTI_ACTIVITY_KIND_CONTEXT
            | CUPTI_ACTIVITY_KIND_STREAM
            | CUPTI_ACTIVITY_KIND_NAME
    )
}

/// The offsets that lie within this version of the record.
fn present(
    record: &Record,
    offsets: fn(u32) -> &'static [usize],
) -> impl Iterator<Item = usize> + use<> {
    let length = record.bytes().len();
    offsets(record.kind()).iter().copied().filter(move |&offset| offset < length)
}

fn times(record: &Record) -> impl Iterator<Item = u64> {
    present(record, layout::time_offsets).map(|offset| record.u64(offset)).filter(|&time| time != 0)
}

fn id(record: &Record, offsets: fn(u32) -> &'static [usize]) -> Option<u32> {
    present(record, offsets).map(|offset| record.u32(offset)).find(|&id| id != 0)
}

impl Script {
    pub fn new(Recording { header, records }: Recording, slower_from: Option<u64>) -> Self {
        let start = records.iter().flat_map(times).min().unwrap_or(2) - 1;
        let end = records.iter().flat_map(times).max().unwrap_or(2) + 1;
        let calls = records.iter().filter(|record| is_call(record.kind()));
        let call_starts: HashMap<_, _> = calls
            .filter_map(|call| id(call, layout::correlation_offsets).zip(times(call).next()))
            .collect();

        // A record is produced in its call; failing that at its own time, or with the one before it.
        let mut steps = Vec::new();
        let mut time = start;
        for (index, record) in records.iter().enumerate() {
            if is_call(record.kind()) {
                steps.push(Step {
                    time: times(record).next().unwrap_or(time),
                    action: Action::EnterCall,
                    record: index,
                });
                time = times(record).last().unwrap_or(time);
            } else {
                let of_call =
                    id(record, layout::correlation_offsets).and_then(|id| call_starts.get(&id));
                time = of_call.copied().or(times(record).next()).unwrap_or(time);
            }
            steps.push(Step { time, action: Action::Produce, record: index });
        }
        steps.sort_by_key(|step| (step.time, step.action == Action::Produce));

        let last_id =
            |offsets| records.iter().filter_map(|record| id(record, offsets)).max().unwrap_or(0);
        Self {
            cupti_version: header.cupti_version,
            last_correlation: last_id(layout::correlation_offsets),
            last_marker: last_id(layout::marker_id_offsets),
            length: end - start,
            slower_from,
            start,
            steps,
            records,
        }
    }

    /// A time of the recording, as it is in a round of the play.
    pub fn time(&self, time: u64, round: u64) -> u64 {
        let time = time + round * self.length;
        time + self
            .slower_from
            .map_or(0, |round| time.saturating_sub(self.start + round * self.length) / 4)
    }

    pub fn of_kind(&self, kind: CUpti_ActivityKind) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.kind() == kind)
    }

    /// A record as it is in a round of the play: later, and with ids of its own. Devices, contexts,
    /// streams and names appear in the first round only.
    pub fn record(&self, index: usize, round: u32) -> Option<Record> {
        let mut record = self.records[index].clone();
        for offset in present(&record, layout::time_offsets) {
            if record.u64(offset) != 0 {
                record.set_u64(offset, self.time(record.u64(offset), round.into()));
            }
        }
        let correlations = present(&record, layout::correlation_offsets)
            .map(|offset| (offset, self.last_correlation));
        let markers =
            present(&record, layout::marker_id_offsets).map(|offset| (offset, self.last_marker));
        for (offset, stride) in correlations.chain(markers) {
            if record.u32(offset) != 0 {
                record.set_u32(offset, record.u32(offset).wrapping_add(stride.wrapping_mul(round)));
            }
        }
        (round == 0 || !is_setup(record.kind())).then_some(record)
    }
}
