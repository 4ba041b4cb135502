//! Adds up the records of a log by period, in one pass and in bounded memory.

use crate::codec::packed::{PackedRecords, Row};
use crate::file::reader::{Batch, Reader};
use crate::model::activity::{Activity, Allocation, Marker, Sample};
use crate::model::metadata::{LossCause, Metadata, Process};
use crate::model::name::Name;
use crate::model::values::*;
use crate::summary::busy::Busy;
use crate::summary::lines::{Line, Lines};
use crate::summary::record::{DeviceSummary, PeriodSummary, Total};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::mem;

/// How many rows of each kind a summary has.
const ROWS: usize = 64;
/// In one period, operations with any further names count only for their device.
const MAX_NAMES: usize = 4096;
/// Of a span that is longer than so many periods, only the end counts. It bounds the work that a wrong time causes.
const MAX_PERIODS_OF_SPAN: u64 = 1440;
const MAX_OPEN_PERIODS: usize = 2 * MAX_PERIODS_OF_SPAN as usize;
const MAX_THREADS: usize = 4096;
const RECENT_WINDOWS: usize = 16;
/// How long a period stays open for the records that CUPTI has yet to deliver.
const DELAY_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy, Default)]
struct Sums {
    count: u64,
    device_ns: u64,
    host_ns: u64,
}

impl Sums {
    #[inline]
    fn add_operations(&mut self, count: u64, device_ns: u64) {
        self.count = self.count.saturating_add(count);
        self.device_ns = self.device_ns.saturating_add(device_ns);
    }

    fn fill(self, row: Total) -> Total {
        Total { count: self.count, device_ns: self.device_ns, host_ns: self.host_ns, ..row }
    }
}

#[derive(Default)]
struct Period {
    first_block: u32,
    summary: PeriodSummary,
    operations: HashMap<Name, Sums>,
    lines: HashMap<Line, Sums>,
}

/// The periods that have not been taken, by their start.
struct Periods {
    length_ns: u64,
    open: BTreeMap<u64, Period>,
    last_block: u32,
}

impl Periods {
    fn start_of(&self, time_ns: u64) -> u64 {
        time_ns - time_ns % self.length_ns
    }

    fn at(&mut self, time_ns: u64) -> &mut Period {
        let new = || Period { first_block: self.last_block, ..Period::default() };
        self.open.entry(self.start_of(time_ns)).or_insert_with(new)
    }

    /// Adds the part of the span that lies in each period.
    fn spread(&mut self, [start_ns, end_ns]: [u64; 2], add: impl Fn(&mut Period, u64)) {
        let mut from_ns = start_ns.max(end_ns.saturating_sub(MAX_PERIODS_OF_SPAN * self.length_ns));
        while from_ns < end_ns && self.open.len() < 2 * MAX_OPEN_PERIODS {
            let to_ns = self.start_of(from_ns).saturating_add(self.length_ns).min(end_ns);
            add(self.at(from_ns), to_ns - from_ns);
            from_ns = to_ns;
        }
    }

    /// Divides the rows into runs that start in one period.
    fn runs<'a>(&self, mut rows: &'a [Row]) -> impl Iterator<Item = &'a [Row]> + use<'a> {
        let length_ns = self.length_ns;
        std::iter::from_fn(move || {
            let start_ns = rows.first()?.start_ns / length_ns * length_ns;
            let count =
                rows.iter().take_while(|it| it.start_ns.wrapping_sub(start_ns) < length_ns).count();
            rows.split_off(..count.max(1))
        })
    }
}

pub struct Summarizer {
    periods: Periods,
    lines: Lines,
    busy: BTreeMap<DeviceId, Busy>,
    /// The operations of the last block whose call may be in the next.
    without_call: Vec<Row>,
    /// The threads that have made a call, each with the capture window and the end of its last.
    threads: HashMap<ThreadId, (Option<u32>, u64)>,
    /// If so, a thread's time at a line comes from its samples. Otherwise a call's line gets the time since the call before.
    has_samples: bool,
    sample_ns: u64,
    /// The capture window, the number and the time of the last boundary between two steps.
    last_step: Option<(Option<u32>, u64, u64)>,
    windows: BTreeMap<u32, [u64; 2]>,
    has_other_profiler: bool,
    /// The recorded time has been counted up to here.
    now_ns: u64,
    /// The blocks before were not read, so the recorded time begins with the next call.
    is_resuming: bool,
}

impl Summarizer {
    /// The periods begin at multiples of their length, so that they are the same in all processes of a job.
    pub fn new(period_ns: u64) -> Self {
        Self {
            periods: Periods { length_ns: period_ns, open: BTreeMap::new(), last_block: 0 },
            lines: Lines::default(),
            busy: BTreeMap::new(),
            without_call: Vec::new(),
            threads: HashMap::default(),
            has_samples: false,
            sample_ns: Process::time_of_sample_ns(None),
            last_step: None,
            windows: BTreeMap::new(),
            has_other_profiler: false,
            now_ns: 0,
            is_resuming: false,
        }
    }

    /// Adds the next block, and returns it without its packed records.
    pub fn add_next<'a>(
        &mut self,
        reader: &'a mut Reader<impl Read>,
    ) -> io::Result<Option<&'a Batch>> {
        if reader.next_indexed_batch()?.is_none() {
            return Ok(None);
        }
        self.periods.last_block = reader.last_block();
        let packed = reader.take_packed().unwrap_or_default();
        let batch = &*reader.batch_mut();
        if batch.follows_removed_files || batch.restates && self.now_ns == 0 {
            self.is_resuming = true;
            self.threads.clear();
        }
        batch.metadata.iter().for_each(|it| self.add_metadata(it, batch.restates));
        if !batch.restates && !batch.provisional {
            self.add_rows(packed, batch);
            batch.activities.iter().for_each(|it| self.add_other(it, batch.window));
        }
        Ok(Some(batch))
    }

    /// The latest time that the log has reached on the host.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// Takes the periods that have ended, oldest first.
    pub fn take_ended(&mut self) -> Vec<PeriodSummary> {
        let open = &self.periods.open;
        let crowded_ns =
            open.keys().nth_back(MAX_OPEN_PERIODS).filter(|_| open.len() > MAX_OPEN_PERIODS);
        let until_ns = self
            .periods
            .start_of(self.now_ns.saturating_sub(DELAY_NS))
            .max(*crowded_ns.unwrap_or(&0));
        let later = self.periods.open.split_off(&until_ns);
        let ended = mem::replace(&mut self.periods.open, later);
        ended.iter().map(|it| self.summarize(it)).collect()
    }

    /// The periods that have not been taken, as they stand.
    pub fn unfinished(&self) -> impl Iterator<Item = PeriodSummary> {
        self.periods.open.iter().map(|it| self.summarize(it))
    }

    fn summarize(&self, (&start_ns, period): (&u64, &Period)) -> PeriodSummary {
        let operations = period.operations.iter();
        let operations = operations.map(|(name, sums)| {
            sums.fill(Total { name: name.to_text().into(), ..Total::default() })
        });
        let lines = period.lines.iter().map(|(&line, sums)| sums.fill(self.lines.describe(line)));
        let last_block = self.periods.last_block;
        let first_open_block =
            self.periods.open.values().map(|it| it.first_block).fold(last_block, u32::min);
        let mut summary =
            PeriodSummary { start_ns, last_block, first_open_block, ..period.summary.clone() };
        // Several frames can have one function and line.
        Total::add_all(&mut summary.operations, &Vec::from_iter(operations));
        Total::add_all(&mut summary.lines, &Vec::from_iter(lines));
        summary.truncate(ROWS);
        summary
    }

    fn add_metadata(&mut self, metadata: &Metadata, is_restated: bool) {
        match metadata {
            Metadata::Process(process) => {
                self.sample_ns = Process::time_of_sample_ns(Some(process))
            }
            Metadata::Window(window) => {
                let [start_ns, end_ns] =
                    [window.start_ns, window.end_ns].map(|it| it.map(u64::from));
                self.windows
                    .insert(window.index, [start_ns.unwrap_or(0), end_ns.unwrap_or(u64::MAX)]);
                if self.windows.len() > RECENT_WINDOWS {
                    self.windows.pop_first();
                }
                if !self.is_resuming {
                    self.advance(end_ns.or(start_ns).unwrap_or(0));
                }
            }
            Metadata::Heartbeat(heartbeat) => {
                let time_ns = heartbeat.time_ns.map_or(0, u64::from);
                self.skip_if_resuming(time_ns);
                self.is_resuming &= is_restated;
                self.advance(time_ns);
            }
            Metadata::Loss(loss) => {
                let time_ns = loss.end_ns.or(loss.start_ns).map_or(self.now_ns, u64::from);
                if loss.cause == LossCause::OtherProfiler {
                    self.advance(time_ns);
                    self.has_other_profiler = loss.end_ns.is_none();
                } else {
                    let lost_records = loss.records.unwrap_or(0);
                    self.periods.at(time_ns).summary.add(&PeriodSummary {
                        losses: 1,
                        lost_records,
                        ..PeriodSummary::default()
                    });
                }
            }
            _ => {}
        }
    }

    fn skip_if_resuming(&mut self, time_ns: u64) {
        if self.is_resuming {
            self.now_ns = self.now_ns.max(time_ns);
        }
    }

    fn advance(&mut self, time_ns: u64) {
        for &[start_ns, end_ns] in self.windows.values().filter(|_| !self.has_other_profiler) {
            let span = [start_ns.max(self.now_ns), end_ns.min(time_ns)];
            self.periods.spread(span, |period, part_ns| period.summary.recorded_ns += part_ns);
        }
        self.now_ns = self.now_ns.max(time_ns);
    }

    fn add_rows(&mut self, mut rows: PackedRecords, batch: &Batch) {
        for activity in &batch.activities {
            let row = Row::of(activity, rows.shapes.len() as u32);
            let Some(row) = row.filter(|it| (1..=it.end_ns).contains(&it.start_ns)) else {
                continue;
            };
            rows.shapes.push(activity.clone());
            if activity.operation().is_some() { &mut rows.operations } else { &mut rows.calls }
                .push(row);
        }
        let lines = Vec::from_iter(rows.shapes.iter().map(|it| self.lines.of_stack(it.stack()?)));
        self.add_calls(&rows, &lines, batch.window);
        self.add_operations(&rows, &lines);
        self.add_busy_time(&rows);
        if let Some(last_ns) = rows.calls.iter().map(|it| it.end_ns).max() {
            self.skip_if_resuming(rows.calls[0].start_ns);
            self.is_resuming = false;
            self.advance(last_ns);
        }
    }

    fn add_calls(&mut self, rows: &PackedRecords, lines: &[Option<Line>], window: Option<u32>) {
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        for run in self.periods.runs(&rows.calls) {
            let period = self.periods.at(run[0].start_ns);
            for row in run {
                let shape = row.shape as usize;
                let (Activity::Call(call), Some(line)) = (&rows.shapes[shape], lines[shape]) else {
                    continue;
                };
                self.lines.add_call(row.correlation, line);
                let last = self.threads.entry(call.thread).or_default();
                let from_ns = if last.0 == window && last.1 > 0 { last.1 } else { row.start_ns };
                *last = (window, row.end_ns.max(from_ns));
                if !self.has_samples {
                    let host_ns = &mut period.lines.entry(line).or_default().host_ns;
                    *host_ns = host_ns.saturating_add(row.end_ns.saturating_sub(from_ns));
                }
            }
        }
        for row in self.without_call.extract_if(.., |_| !rows.calls.is_empty()) {
            if let Some(line) = self.lines.of_call(row.correlation) {
                let sums = self.periods.at(row.start_ns).lines.entry(line).or_default();
                sums.add_operations(1, row.end_ns.saturating_sub(row.start_ns));
            }
        }
    }

    fn add_operations(&mut self, rows: &PackedRecords, lines: &[Option<Line>]) {
        const MAX_WITHOUT_CALL: usize = 4096;
        let mut by_shape = HashMap::<u32, Sums>::default();
        for run in self.periods.runs(&rows.operations) {
            let period = self.periods.at(run[0].start_ns);
            for row in run {
                let duration_ns = row.end_ns.saturating_sub(row.start_ns);
                by_shape.entry(row.shape).or_default().add_operations(1, duration_ns);
                match lines[row.shape as usize].or_else(|| self.lines.of_call(row.correlation)) {
                    Some(line) => {
                        period.lines.entry(line).or_default().add_operations(1, duration_ns)
                    }
                    None if self.without_call.len() < MAX_WITHOUT_CALL => {
                        self.without_call.push(*row)
                    }
                    None => {}
                }
            }
            for (shape, Sums { count, device_ns, .. }) in by_shape.drain() {
                let shape = &rows.shapes[shape as usize];
                let Some(operation) = shape.operation() else { continue };
                let (name, operations) =
                    (name_of(shape), count.saturating_mul(shape.count().into()));
                let more = DeviceSummary { operations, device_ns, ..DeviceSummary::default() };
                period.summary.devices.entry(operation.device).or_default().add(&more);
                if period.operations.len() < MAX_NAMES || period.operations.contains_key(&name) {
                    period
                        .operations
                        .entry(name)
                        .or_default()
                        .add_operations(operations, device_ns);
                }
            }
        }
    }

    fn add_busy_time(&mut self, rows: &PackedRecords) {
        let devices = Vec::from_iter(rows.shapes.iter().map(|it| Some(it.operation()?.device)));
        let mut by_device = BTreeMap::<_, Vec<_>>::new();
        for run in
            rows.operations.chunk_by(|a, b| devices[a.shape as usize] == devices[b.shape as usize])
        {
            let Some(device) = devices[run[0].shape as usize] else { continue };
            by_device
                .entry(device)
                .or_default()
                .extend(run.iter().map(|it| [it.start_ns, it.end_ns]));
        }
        for (device, mut spans) in by_device {
            let add = |period: &mut Period, busy_ns| {
                period
                    .summary
                    .devices
                    .entry(device)
                    .or_default()
                    .add(&DeviceSummary { busy_ns, ..DeviceSummary::default() })
            };
            // The spans of one period are added up first, which saves looking it up for each.
            let (periods, mut start_ns, mut busy_ns) = (&mut self.periods, 0, 0);
            self.busy.entry(device).or_default().add(&mut spans, |span| {
                if span[0] >= start_ns && span[1] - start_ns <= periods.length_ns {
                    busy_ns += span[1] - span[0];
                    return;
                }
                if busy_ns > 0 {
                    add(periods.at(start_ns), mem::take(&mut busy_ns));
                }
                periods.spread(span, add);
                start_ns = periods.start_of(span[1]);
            });
            if busy_ns > 0 {
                add(periods.at(start_ns), busy_ns);
            }
        }
    }

    fn add_other(&mut self, activity: &Activity, window: Option<u32>) {
        let Some(time_ns) = activity.times()[0].map(u64::from) else { return };
        let mut more = PeriodSummary::default();
        match *activity {
            Activity::Step(ref step) => return self.add_step(window, step.step, time_ns),
            Activity::Marker(Marker { edge: Edge::START, name: Some(ref name), .. }) => {
                return name
                    .profiler_step()
                    .map_or((), |step| self.add_step(window, step, time_ns));
            }
            Activity::Sample(ref sample) if window.is_some() => return self.add_samples(sample),
            Activity::Collective(ref it) => {
                (more.collectives, more.collective_bytes) = (1, it.bytes)
            }
            Activity::Allocation(Allocation { action: MemoryAction::FAIL, .. }) => {
                more.failed_allocations = 1
            }
            Activity::Allocation(Allocation { memory: Memory::DEVICE, action, bytes, .. }) => {
                match action {
                    MemoryAction::ALLOCATE => more.allocated_bytes = bytes,
                    _ => more.released_bytes = bytes,
                }
            }
            Activity::Telemetry(ref it) => {
                more.devices = [(it.device, DeviceSummary::of_sample(it))].into()
            }
            _ => return,
        }
        self.periods.at(time_ns).summary.add(&more);
    }

    fn add_step(&mut self, window: Option<u32>, number: u64, time_ns: u64) {
        let last = self.last_step.replace((window, number, time_ns));
        if let Some((.., last_ns)) =
            last.filter(|it| (it.0, it.1.wrapping_add(1)) == (window, number))
        {
            let more = PeriodSummary {
                steps: 1,
                steps_ns: time_ns.saturating_sub(last_ns),
                ..PeriodSummary::default()
            };
            self.periods.at(time_ns).summary.add(&more);
        }
    }

    fn add_samples(&mut self, sample: &Sample) {
        let (Some(stack), Some(start_ns), Some(end_ns)) =
            (&sample.stack, sample.start_ns, sample.end_ns)
        else {
            return;
        };
        // A thread that stays in one call is also sampled as any other is.
        if sample.state == ThreadState::IN_CUDA_CALL {
            return;
        }
        if !mem::replace(&mut self.has_samples, true) {
            let lines = self.periods.open.values_mut().flat_map(|it| it.lines.values_mut());
            lines.for_each(|it| it.host_ns = 0);
        }
        if let Some(line) =
            self.lines.of_stack(stack).filter(|_| self.threads.contains_key(&sample.thread))
        {
            let span = [start_ns.get(), end_ns.get().saturating_add(self.sample_ns)];
            self.periods.spread(span, |period, part_ns| {
                period.lines.entry(line).or_default().host_ns += part_ns
            });
        }
    }
}

fn name_of(operation: &Activity) -> Name {
    match operation {
        Activity::Kernel(kernel) => kernel.name.clone().unwrap_or_else(|| "kernel".into()),
        Activity::Memcpy(copy) => {
            format!("copy {}", copy.direction).replace('_', " ").as_str().into()
        }
        other => other.kind().into(),
    }
}
