//! The times of operations that CUPTI has yet to time.
//!
//! A flush goes through the operations in the order of their launches, and stops at the first that has
//! not ended. So one long kernel holds up the records of all that its thread launches later (in CUPTI
//! 12, any thread), on whatever stream. The device's own stamps tell what has become of those.

use super::contents::Contents;
use super::pool::{self, Slot, State};
use super::record::Record;
use crate::clock;
use crate::cuda::cupti::Cupti;
use crate::flusher::PERIOD;
use crate::memory::Memory;
use cuwake_format::DeviceId;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

const SECOND: i128 = 1_000_000_000;
/// A device's clock is set to the date when the driver loads. This is the year 2001.
const EARLIEST_STAMP: u64 = 1_000_000_000_000_000_000;
const SAMPLED_BUFFERS: usize = 16;
/// A device's clock drifts by some ten parts in a million. More than this is a step of the wall clock.
const MAX_DRIFT: f64 = 200e-6;

#[derive(Clone, Copy)]
pub(super) enum Progress {
    NotStarted,
    Started,
    /// With its times on the log's clock.
    Finished([u64; 2]),
}

/// For just before a flush. Notes where the stamps of one record are, in each of the newest buffers.
/// Once CUPTI has timed that record, the two relate the device's clock to the log's.
pub fn sample_stamps(cupti: &Cupti) {
    let lent = pool::slots_that_are(State::Lent);
    let is_possible = !lent.is_empty() && cupti.can_read_in_place();
    let Some(Ok(mut memory)) = is_possible.then(Memory::open) else { return };
    for slot in lent.into_iter().rev().take(SAMPLED_BUFFERS) {
        let mut contents = slot.contents();
        if slot.is(State::Lent) && contents.sample.is_none() {
            memory.forget();
            let mut records = Record::all_from(cupti, slot, contents.seen);
            contents.sample = records
                .find(|record| !record.is_finished && record.operation().is_some())
                .and_then(|record| Some((record.start, record.stamps(&mut memory)?)));
        }
    }
}

/// One moment on a device's clock and on the log's.
#[derive(Clone, Copy)]
struct Moment {
    stamp: i128,
    time: i128,
}

struct DeviceClock {
    latest: Moment,
    /// Where the next measurement of the drift begins.
    earlier: Option<Moment>,
    drift: f64,
}

#[derive(Default)]
pub struct DeviceClocks(BTreeMap<DeviceId, DeviceClock>);

impl DeviceClocks {
    pub(super) fn learn(
        &mut self,
        cupti: &Cupti,
        slot: &Slot,
        contents: &mut Contents,
    ) -> Option<()> {
        let (offset, stamps) = contents.sample?;
        let record = Record::at(cupti, slot, offset).filter(|record| record.is_finished)?;
        contents.sample = None;
        let [stamp, end_stamp] = stamps.read(&mut Memory::open().ok()?)?.map(i128::from);
        let [time, end_time] = record.times()?.map(i128::from);
        // CUPTI may have reused their place by now.
        let mismatch = (end_stamp - stamp) - (end_time - time);
        let is_same =
            stamp >= EARLIEST_STAMP.into() && mismatch.abs() <= 2 + (end_time - time) / 1000;
        let latest = is_same.then_some(Moment { stamp, time })?;
        let clock = self.of(record.stream()?.0, latest);
        let earlier = *clock.earlier.get_or_insert(latest);
        let span = latest.stamp - earlier.stamp;
        if span >= 2 * SECOND {
            let drift = (latest.time - earlier.time - span) as f64 / span as f64;
            clock.drift = if drift.abs() <= MAX_DRIFT { drift } else { clock.drift };
            clock.earlier = Some(latest);
        }
        clock.latest = latest;
        Some(())
    }

    /// `None` if the stamps cannot be read, or make no sense. The record was first seen at `seen_ns`, on
    /// the monotonic clock.
    pub(super) fn progress_of(
        &mut self,
        record: &Record,
        seen_ns: u64,
        memory: &mut Memory,
    ) -> Option<Progress> {
        let [start, end] =
            match record.stamps(memory)?.read(memory).filter(|_| record.is_still_unfinished())? {
                [0, 0] => return Some(Progress::NotStarted),
                [start, _] if start < EARLIEST_STAMP => return None,
                [_, 0] => return Some(Progress::Started),
                stamps @ [start, end] if start <= end => stamps.map(i128::from),
                _ => return None,
            };
        let now = i128::from(clock::now()?.get());
        let on_log = |monotonic_ns| now - clock::elapsed_since(monotonic_ns).as_nanos() as i128;
        let lent = on_log(record.slot.lent_ns.load(SeqCst));
        // Before CUPTI has timed anything, all that is known is that it ran between its launch and now.
        let earliest = lent.max(on_log(seen_ns) - PERIOD.as_nanos() as i128);
        let guess = Moment { stamp: start, time: start.max(earliest).min(now - (end - start)) };
        let DeviceClock { latest, drift, .. } = *self.of(record.stream()?.0, guess);
        let since = start - latest.stamp;
        let start_time = latest.time + since + (since as f64 * drift) as i128;
        let times = [start_time, start_time + end - start];
        let is_plausible = lent - SECOND <= times[0] && times[1] <= now + SECOND;
        is_plausible.then(|| Progress::Finished(times.map(|time| time as u64)))
    }

    fn of(&mut self, device: DeviceId, latest: Moment) -> &mut DeviceClock {
        self.0.entry(device).or_insert(DeviceClock { latest, earlier: None, drift: 0.0 })
    }
}
