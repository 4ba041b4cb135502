//! What a process's devices were doing, between its collectives and in each step.

use crate::query::collectives::{CollectivesBuilder, Kernel, Participant};
use crate::read::steps::Step;
use crate::read::{Class, Error, IndexedLog, Info, Pass, Trace};
use crate::scope::{Filter, FilterCheck, Scope, View};
use crate::span::{RunningUnion, Span, Spans};

/// What is kept of one log to compare it with the others. It grows with the collectives and steps alone.
pub struct RankLog {
    pub(super) process: Participant,
    pub(super) utilization: Utilization,
}

impl RankLog {
    /// The filter narrows what the waits and steps are taken from, but not the evidence on the clock.
    pub fn read(log: &IndexedLog, filter: &Filter, check: &mut FilterCheck) -> Result<Self, Error> {
        let (mut scope, mut collectives) =
            (Scope::new(filter), CollectivesBuilder::new(log.info()));
        let mut utilization = UtilizationBuilder::new(log.info());
        log.for_each_trace(Pass::default(), |trace| {
            let view = scope.view(&trace);
            check.add(&view);
            collectives.add(&trace);
            utilization.add(&view, &collectives.kernels);
        })?;
        Ok(Self {
            process: collectives.finish(log.info()),
            utilization: utilization.finish(log.info()),
        })
    }
}

/// How the devices spent some time. The rest of it is idle time with work launched, or with no calls in the log.
#[derive(Clone, Copy, Default)]
pub(super) struct Split {
    pub whole_ns: u64,
    pub kernels_ns: u64,
    /// While no kernel ran.
    pub copies_ns: u64,
    /// While nothing else ran.
    pub communication_ns: u64,
    /// Idle, with nothing launched.
    pub starved_ns: u64,
}

/// The work that was launched in a step, or in the whole log.
#[derive(Default)]
pub(super) struct Work {
    /// These two are absent if some of it is untimed or may be lost.
    pub compute_ns: Option<u64>,
    pub communication_ns: Option<u64>,
    /// The indexes of its NCCL kernels.
    pub kernels: Vec<u32>,
}

pub(super) struct StepWork {
    pub number: u64,
    pub span: Span,
    pub is_partial: bool,
    pub work: Work,
}

#[derive(Default)]
pub(super) struct Utilization {
    /// The totals up to each time from which the log was complete, such as the start of a capture window.
    until_starts: Vec<Split>,
    /// For each NCCL kernel that passes the filter: the last such time before it, and the totals up to its end.
    until_kernels: Vec<Option<(u32, Split)>>,
    pub steps: Vec<StepWork>,
    pub total: Work,
}

impl Split {
    pub fn combined(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        Self {
            whole_ns: how(self.whole_ns, other.whole_ns),
            kernels_ns: how(self.kernels_ns, other.kernels_ns),
            copies_ns: how(self.copies_ns, other.copies_ns),
            communication_ns: how(self.communication_ns, other.communication_ns),
            starved_ns: how(self.starved_ns, other.starved_ns),
        }
    }
}

impl Utilization {
    /// The totals up to the time from which the log is complete before an NCCL kernel, and up to that kernel's end.
    pub fn until(&self, kernel: usize) -> Option<[Split; 2]> {
        self.until_kernels[kernel].map(|(start, end)| [self.until_starts[start as usize], end])
    }
}

#[derive(Default)]
struct UtilizationBuilder {
    result: Utilization,
    /// When kernels ran, when anything but communication ran, when anything ran, and when there was work to run.
    running: [RunningUnion; 4],
    /// When the log is complete, and the times from which it is, in order.
    complete: Spans,
    starts_ns: Vec<u64>,
    /// The end and the index of each NCCL kernel whose totals are not known yet.
    open_kernels: Vec<(u64, usize)>,
    /// Each with the index of its row.
    open_steps: Vec<(usize, Step, OpenWork)>,
    total: OpenWork,
}

#[derive(Default)]
struct OpenWork {
    compute: RunningUnion,
    communication: RunningUnion,
    has_untimed: bool,
    kernels: Vec<u32>,
}

impl OpenWork {
    fn add(&mut self, trace: &Trace, index: usize, kernels: &[Kernel]) {
        let operation = &trace.operations[index];
        self.has_untimed |= operation.span().is_none();
        if trace.shape(operation).class != Class::Communication {
            return self.compute.extend(operation.span());
        }
        self.communication.extend(operation.span());
        let position = trace.operations_before + index as u64;
        let found = kernels.binary_search_by_key(&position, |it| it.position);
        self.kernels.extend(found.map(|kernel| kernel as u32));
    }

    fn advance(&mut self, time_ns: u64) {
        _ = (self.compute.advance(time_ns), self.communication.advance(time_ns));
    }

    fn finish(self, is_complete: bool) -> Work {
        let is_known = is_complete && !self.has_untimed;
        let [compute_ns, communication_ns] =
            [self.compute, self.communication].map(|it| is_known.then(|| it.total_ns()));
        Work { compute_ns, communication_ns, kernels: self.kernels }
    }
}

impl UtilizationBuilder {
    fn new(info: &Info) -> Self {
        let (with_losses, unrecorded) = (info.spans_with_losses(), info.spans_unrecorded());
        let clock_steps = info.clock_steps.iter().map(|it| it.span());
        let complete =
            Spans::from_iter(with_losses.iter().chain(unrecorded.iter()).chain(clock_steps))
                .complement();
        let opened_ns = info.windows.iter().filter_map(|it| it.window.start_ns).map(u64::from);
        let mut starts_ns = Vec::from_iter(complete.iter().map(|it| it.start_ns).chain(opened_ns));
        starts_ns.sort_unstable();
        let mut builder = Self { complete, starts_ns, ..Self::default() };
        // Without calls, nothing shows that the host was late.
        builder.running[3].extend(info.spans_without_calls().iter());
        builder
    }

    /// `kernels` has the NCCL kernels up to the end of this trace.
    fn add(&mut self, view: &View, kernels: &[Kernel]) {
        let trace = view.trace;
        let [in_kernels, computing, busy, launched] = &mut self.running;
        for (index, operation) in trace.operations.iter().enumerate() {
            let (Some(span), class) = (operation.span(), trace.shape(operation).class) else {
                continue;
            };
            in_kernels.extend((class == Class::Compute).then_some(span));
            computing.extend((class != Class::Communication).then_some(span));
            busy.add(span);
            let launched_ns = operation.call().map_or(u64::MAX, |call| trace.calls[call].end_ns);
            launched.add(Span::new(launched_ns.min(span.start_ns), span.end_ns));
            if view.passes(operation) {
                self.total.add(trace, index, kernels);
            }
        }
        self.total.advance(trace.device_span.end_ns);
        self.add_steps(view, kernels);
        for (index, kernel) in kernels.iter().enumerate().skip(self.result.until_kernels.len()) {
            let start = self.start_before(view, kernel);
            self.result.until_kernels.push(start.map(|start| (start as u32, Split::default())));
            self.open_kernels.extend(start.and(kernel.span).map(|span| (span.end_ns, index)));
        }
        self.take_totals(trace.device_span.end_ns);
    }

    fn add_steps(&mut self, view: &View, kernels: &[Kernel]) {
        let (trace, incomplete) = (view.trace, view.trace.info.spans_incomplete());
        let mut steps = std::mem::take(&mut self.open_steps);
        for &step in view.steps.iter().filter(|it| it.span.start_ns >= trace.host_span.start_ns) {
            steps.push((self.result.steps.len(), step, OpenWork::default()));
            let Step { number, span, is_partial, .. } = step;
            self.result.steps.push(StepWork { number, span, is_partial, work: Work::default() });
        }
        for (row, step, mut work) in steps {
            let operations = view.calls_of(&step).flat_map(|call| trace.indexes_of(call));
            operations.for_each(|index| work.add(trace, index, kernels));
            if step.span.end_ns <= trace.host_span.end_ns {
                self.result.steps[row].work = work.finish(!incomplete.overlaps(step.span));
            } else {
                work.advance(trace.device_span.end_ns);
                self.open_steps.push((row, step, work));
            }
        }
    }

    /// The index of the time from which the log is complete up to the end of a kernel of this trace. It is absent if
    /// the kernel began before that, or does not pass the filter.
    fn start_before(&self, view: &View, kernel: &Kernel) -> Option<usize> {
        let trace = view.trace;
        let operation = &trace.operations[(kernel.position - trace.operations_before) as usize];
        let span = kernel.span.filter(|_| view.passes(operation))?;
        let opened_ns = trace.info.window(trace.shape(operation).window?)?.window.start_ns?.get();
        let start_ns = self.complete.around(span.end_ns)?.start_ns.max(opened_ns);
        self.starts_ns.binary_search(&start_ns).ok().filter(|_| start_ns <= span.start_ns)
    }

    /// Works out the totals for the times up to `now_ns`, before which no later operation starts.
    fn take_totals(&mut self, now_ns: u64) {
        let before = self.running.each_mut().map(|union| union.advance(now_ns));
        let split_until = |time_ns| {
            let [kernels_ns, computing_ns, busy_ns, launched_ns] =
                before.each_ref().map(|it| it(time_ns));
            Split {
                whole_ns: time_ns,
                kernels_ns,
                copies_ns: computing_ns - kernels_ns,
                communication_ns: busy_ns - computing_ns,
                starved_ns: time_ns.saturating_sub(launched_ns),
            }
        };
        let Utilization { until_starts, until_kernels, .. } = &mut self.result;
        let due = self.starts_ns[until_starts.len()..].iter().take_while(|&&it| it <= now_ns);
        until_starts.extend(due.map(|&time_ns| split_until(time_ns)));
        for (end_ns, kernel) in self.open_kernels.extract_if(.., |it| it.0 <= now_ns) {
            until_kernels[kernel].iter_mut().for_each(|(_, split)| *split = split_until(end_ns));
        }
    }

    fn finish(mut self, info: &Info) -> Utilization {
        // A job can have thousands of logs, whose results are all kept.
        self.result.until_kernels.shrink_to_fit();
        self.result.steps.shrink_to_fit();
        Utilization { total: self.total.finish(!info.windows.is_empty()), ..self.result }
    }
}
