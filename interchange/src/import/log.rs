//! Writes the rows of a trace as a log.

use super::frames::{self, ThreadStack};
use super::shape::{Category, Shape};
use super::trace::{Row, Trace};
use cuwake_format::internal::{pytorch, text};
use cuwake_format::*;
use foldhash::{HashMap, HashSet};
use serde_json::from_value;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::mem;
use std::sync::Arc;

pub(super) fn write(mut trace: Trace, mut out: impl Write) -> io::Result<()> {
    let mut rows = mem::take(&mut trace.rows);
    let category = |row: &Row| trace.shapes[row.shape as usize].0;
    // With whole microseconds, a call can seem to outlast the operator that begins with it.
    let nesting = |row: &Row| {
        let category = category(row);
        (category >= Category::Call, Reverse(row.span_ns[1]), category, row.id, row.shape)
    };
    rows.sort_unstable_by(|a, b| {
        a.span_ns[0].cmp(&b.span_ns[0]).then_with(|| nesting(a).cmp(&nesting(b)))
    });
    trace.windows_ns.sort();
    if trace.windows_ns.is_empty() {
        let end_ns = rows.iter().map(|it| it.span_ns[1]).max();
        trace
            .windows_ns
            .extend(rows.first().zip(end_ns).map(|(first, end_ns)| [first.span_ns[0], end_ns]));
    }

    let (mut converter, mut encoder) = (Converter::new(&trace, &rows), Encoder::new());
    out.write_all(&FILE_HEADER)?;
    converter.metadata().iter().try_for_each(|it| encoder.push_metadata(it))?;
    let mut window = 0;
    for row in &rows {
        while trace.windows_ns.get(window + 1).is_some_and(|it| it[0] <= row.span_ns[0]) {
            window += 1;
        }
        encoder.set_window(Some(window as u32));
        converter.add(row);
        converter.records.drain(..).try_for_each(|it| encoder.push(&it))?;
        if encoder.has_full_block() {
            out.write_all(&encoder.cut()?.bytes)?;
        }
    }
    converter.finish().iter().try_for_each(|it| encoder.push(it))?;
    out.write_all(&encoder.finish()?.bytes)?;
    out.flush()
}

struct Converter<'a> {
    trace: &'a Trace,
    base_ns: u64,
    /// What the rows so far have become.
    records: Vec<Activity>,
    threads: BTreeMap<ThreadId, ThreadStack>,
    has_python: bool,
    /// The correlation ids of the asynchronous copies and memsets, of the queries, and of the events that have a row.
    asynchronous: HashSet<u32>,
    queries: HashSet<u32>,
    described: HashSet<u32>,
    last_marker: u32,
    step: u64,
    /// The number of each communicator's next collective in this step.
    sequences: HashMap<CommunicatorId, u64>,
}

impl<'a> Converter<'a> {
    fn new(trace: &'a Trace, rows: &[Row]) -> Self {
        let ids_where = |accepts: fn(&Activity) -> bool| {
            let is_accepted = |it: &(_, Shape)| matches!(&it.1, Shape::Record(it) if accepts(it));
            let accepted = Vec::from_iter(trace.shapes.iter().map(is_accepted));
            rows.iter().filter(|it| accepted[it.shape as usize]).map(|it| it.id).collect()
        };
        let threads_of = |category| {
            let shapes = trace.shapes.iter().filter(|it| it.0 == category);
            BTreeSet::from_iter(shapes.filter_map(|it| match it.1 {
                Shape::Record(Activity::Call(Call { thread, .. })) | Shape::Frame(thread, _) => {
                    Some(thread)
                }
                _ => None,
            }))
        };
        let has_python = !threads_of(Category::Python).is_empty();
        let sampled = threads_of(if has_python { Category::Python } else { Category::Operator });
        let threads = threads_of(Category::Call).into_iter();
        Self {
            trace,
            base_ns: trace.fields.base_ns(),
            records: Vec::new(),
            threads: threads.map(|it| (it, ThreadStack::new(it, sampled.contains(&it)))).collect(),
            has_python,
            asynchronous: ids_where(
                |it| matches!(it, Activity::Call(it) if text(&it.name).contains("Async")),
            ),
            queries: ids_where(
                |it| matches!(it, Activity::Call(it) if text(&it.name).contains("Query")),
            ),
            described: ids_where(|it| matches!(it, Activity::Event(_))),
            last_marker: 0,
            step: 0,
            sequences: HashMap::default(),
        }
    }

    /// In a log, the time 0 stands for none.
    fn times(&self, [start_ns, end_ns]: [i64; 2]) -> [u64; 2] {
        let placed_ns = self.base_ns.saturating_add_signed(start_ns).max(1);
        [placed_ns, placed_ns.saturating_add(end_ns.abs_diff(start_ns))]
            .map(|it| it.min(i64::MAX as u64))
    }

    fn timestamps(&self, span_ns: [i64; 2]) -> [Timestamp; 2] {
        self.times(span_ns).map(|it| it.try_into().ok())
    }

    fn metadata(&self) -> Vec<Metadata> {
        let Trace { fields, shapes, pids, .. } = self.trace;
        let has = |category| shapes.iter().any(|it| it.0 == category);
        let used = BTreeSet::from_iter(shapes.iter().filter_map(|it| match &it.1 {
            Shape::Record(it) | Shape::Untimed(it) => Some(it.operation()?.device),
            _ => None,
        }));
        let level = match (has(Category::Call), has(Category::Wait)) {
            (false, _) if !used.is_empty() => Level::Gpu,
            (true, true) => Level::Full,
            _ => Level::Standard,
        };
        let mut all =
            vec![Metadata::Process(fields.process(pids[0].or(pids[1]).unwrap_or(0)).into())];
        all.extend(fields.devices().filter(|it| used.contains(&it.device)).map(Metadata::Device));
        all.extend(self.trace.windows_ns.iter().zip(0..).map(|(&span_ns, index)| {
            let ([start_ns, end_ns], trigger) = (self.timestamps(span_ns), Trigger::Import);
            Metadata::Window(Window {
                index,
                trigger,
                level,
                start_ns,
                end_ns,
                ..Window::default()
            })
        }));
        all.extend(self.trace.losses.iter().map(|(span_ns, args)| {
            let [start_ns, end_ns] = self.timestamps(*span_ns);
            let cause = from_value(args["cause"].clone()).unwrap_or(LossCause::Other);
            Metadata::Loss(Loss { cause, records: args["records"].as_u64(), start_ns, end_ns })
        }));
        let sizes = BTreeMap::from_iter(
            self.trace.collectives.values().map(|it| (it.communicator, it.size)),
        );
        all.extend(sizes.into_iter().map(|(id, size)| {
            Metadata::Communicator(Communicator {
                id,
                size,
                ranks_here: 1,
                ..Communicator::default()
            })
        }));

        let cut = self.trace.cut_at.map(|position| {
            format!(
                "the trace is cut short at {position}; the events before that were read, but GPU work that is missing shows as idle time"
            )
        });
        let incomplete = Some(self.trace.incomplete_events).filter(|&it| it > 0).map(|count| {
            format!("events that lack their time or their correlation id were left out: {count}")
        });
        let without_gpu = used.is_empty().then(|| {
            "the trace has no GPU events; torch.profiler records them with ProfilerActivity.CUDA".into()
        });
        let warnings =
            cut.into_iter().chain(incomplete).chain(without_gpu).chain(fields.warnings());
        all.extend(warnings.map(|message| Metadata::Warning(Warning { message })));
        all
    }

    fn add(&mut self, row: &Row) {
        let times = self.timestamps(row.span_ns);
        match &self.trace.shapes[row.shape as usize].1 {
            Shape::Record(record) => self.add_record(record.clone(), row, times),
            Shape::Untimed(record) => self.add_record(record.clone(), row, [None; 2]),
            Shape::Frame(thread, frame) => self.add_frame(*thread, frame, row),
            Shape::Mark(thread, name) => {
                self.add_markers(*thread, name, None, &[(Edge::INSTANT, times[0])])
            }
            Shape::Range(thread, name) => {
                if let Some(step) = name.profiler_step() {
                    (self.step, self.sequences) = (step.wrapping_add(1), HashMap::default());
                }
                self.add_markers(
                    *thread,
                    name,
                    None,
                    &[(Edge::START, times[0]), (Edge::END, times[1])],
                );
                let frame = frames::of_operator(&name.to_text());
                if !self.has_python && pytorch::is_own_annotation(&frame) {
                    self.add_frame(*thread, &frame.into(), row);
                }
            }
        }
    }

    fn add_frame(&mut self, thread: ThreadId, frame: &Arc<Frame>, row: &Row) {
        let [start_ns, end_ns] = self.times(row.span_ns);
        if let Some(thread) = self.threads.get_mut(&thread) {
            thread.advance(start_ns, &mut self.records);
            thread.push(frame, row.shape, end_ns);
        }
    }

    fn add_markers(
        &mut self,
        thread: ThreadId,
        name: &Name,
        domain: Option<Name>,
        edges: &[(Edge, Timestamp)],
    ) {
        self.last_marker = self.last_marker.wrapping_add(1);
        let id = MarkerId(self.last_marker);
        self.records.extend(edges.iter().map(|&(edge, time_ns)| {
            let name = (edge != Edge::END).then(|| name.clone());
            Activity::from(Marker { time_ns, id, edge, thread, name, domain: domain.clone() })
        }));
    }

    fn add_record(&mut self, mut record: Activity, row: &Row, times: [Timestamp; 2]) {
        let id = Correlation(row.id);
        record.set_times(times);
        match &mut record {
            Activity::Call(call) => {
                call.correlation = id;
                self.complete_call(call, row);
            }
            Activity::Memcpy(Memcpy { correlation, async_call, .. })
            | Activity::Memset(Memset { correlation, async_call, .. }) => {
                (*correlation, *async_call) = (id, self.asynchronous.contains(&row.id))
            }
            // A trace does not say whether a query found the work finished.
            Activity::Synchronization(_) if self.queries.contains(&row.id) => return,
            // Its time is that of the host.
            Activity::Event(event) => (event.correlation, event.time_ns) = (id, None),
            Activity::Kernel(Kernel { correlation, .. })
            | Activity::Replay(Replay { correlation, .. })
            | Activity::Synchronization(Synchronization { correlation, .. }) => *correlation = id,
            _ => {}
        }
        self.records.push(record);
    }

    /// Gives the call its stack, and adds the records that other events have told of it.
    fn complete_call(&mut self, call: &mut Call, row: &Row) {
        let Call { start_ns, end_ns, thread, correlation, .. } = *call;
        let [time_ns, _] = self.times(row.span_ns);
        if let Some(thread) = self.threads.get_mut(&thread) {
            thread.advance(time_ns, &mut self.records);
            call.stack = Some(thread.stack()).filter(|it| !it.frames().is_empty());
        }
        if let Some(event) = self.trace.awaited_events.get(&correlation)
            && self.described.insert(row.id)
        {
            self.records.push(event.clone().into());
        }
        if let Some(called) = self.trace.collectives.get(&correlation)
            && self.described.insert(row.id)
        {
            // The ranks may have recorded different steps, so the collectives are numbered within each.
            let next = self.sequences.entry(called.communicator).or_insert(self.step << 24);
            let sequence = mem::replace(next, next.wrapping_add(1));
            let (communicator, function, bytes) =
                (called.communicator, called.function, called.bytes);
            self.records.push(
                Collective { time_ns: start_ns, thread, communicator, sequence, function, bytes }
                    .into(),
            );
            // In a log, NCCL's range ties a collective to the launch of its kernel.
            let end_ns = end_ns.max(start_ns.map(|it| it.saturating_add(1)));
            let edges = [(Edge::START, start_ns), (Edge::END, end_ns)];
            self.add_markers(thread, &called.function_name.into(), Some("NCCL".into()), &edges);
        }
    }

    fn finish(mut self) -> Vec<Activity> {
        let names = self.trace.thread_names.iter().filter(|it| self.threads.contains_key(it.0));
        self.records.extend(names.map(|(&thread, name)| {
            let (thread, name) = (Some(thread), Some(name.as_str().into()));
            Activity::from(ObjectName {
                object: Object::THREAD,
                thread,
                name,
                ..ObjectName::default()
            })
        }));
        self.threads.into_values().for_each(|it| it.finish(&mut self.records));
        self.records
    }
}
