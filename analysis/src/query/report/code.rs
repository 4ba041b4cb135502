//! GPU time, launches, waiting and idle time by stack, and from that by line, function and operator.

use super::Report;
use super::idle_code::IdleByStack;
use crate::read::{NamedType, Operation, Trace};
use crate::scope::View;
use crate::stacks::{CallSite, Location, SiteIndex};
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The operations of one type that come from one stack.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkByStack {
    pub site: Arc<CallSite>,
    pub readable_name: String,
    pub operations: u64,
    pub device_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CodeTotals {
    pub operations: u64,
    /// The sum of their durations, and the part of that which is backward work inferred to belong here.
    pub device_ns: u64,
    pub inferred_ns: u64,
    /// The calls in which the host waited for a device, and the time in them.
    pub waits: u64,
    pub waiting_ns: u64,
    /// How long a device was idle, after start-up, while the host was here.
    pub idle_ns: u64,
}

/// A line, or a function, with what has it as its innermost frame of the user's.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CodeRow {
    #[serde(flatten)]
    pub location: Location,
    #[serde(flatten)]
    pub totals: CodeTotals,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OperatorRow {
    pub operator: String,
    #[serde(flatten)]
    pub totals: CodeTotals,
}

impl CodeTotals {
    pub(crate) fn add(&mut self, more: Self) {
        let Self { operations, device_ns, inferred_ns, waits, waiting_ns, idle_ns } = self;
        let more = [
            more.operations,
            more.device_ns,
            more.inferred_ns,
            more.waits,
            more.waiting_ns,
            more.idle_ns,
        ];
        let sums = [operations, device_ns, inferred_ns, waits, waiting_ns, idle_ns];
        sums.into_iter().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    /// The device's time, busy or idle, that belongs to this code.
    pub fn weight_ns(&self) -> u64 {
        self.device_ns.saturating_add(self.idle_ns)
    }
}

/// The count and the time of the operations of one log, by their call site and type.
#[derive(Default)]
pub(super) struct WorkBySite(HashMap<(SiteIndex, u32), [u64; 2]>);

impl WorkBySite {
    #[inline]
    pub fn add(&mut self, trace: &Trace, operation: &Operation) {
        if let Some(site) = operation.site() {
            let shape = trace.shape(operation);
            let [count, time_ns] = self.0.entry((site, shape.type_index)).or_default();
            *count += u64::from(shape.count);
            *time_ns = time_ns.saturating_add(operation.duration_ns().unwrap_or(0));
        }
    }

    /// The line whose operations took the most time, among the types that are accepted.
    pub fn top_location(
        &self,
        trace: &Trace,
        accepts: impl Fn(&NamedType) -> bool,
    ) -> Option<Location> {
        let accepted =
            self.0.iter().filter(|&(&(_, index), _)| accepts(&trace.types[index as usize]));
        top_location(
            accepted.map(|(&(site, _), &[_, time_ns])| (&*trace.sites[site as usize], time_ns)),
        )
    }
}

/// Times of one log, by their call site.
#[derive(Default)]
pub(super) struct TimeBySite(HashMap<SiteIndex, u64>);

impl TimeBySite {
    pub fn add(&mut self, site: Option<SiteIndex>, time_ns: u64) {
        if let Some(sum_ns) = site.map(|site| self.0.entry(site).or_default()) {
            *sum_ns = sum_ns.saturating_add(time_ns);
        }
    }

    pub fn top_location(&self, trace: &Trace) -> Option<Location> {
        top_location(self.0.iter().map(|(&site, &time_ns)| (&*trace.sites[site as usize], time_ns)))
    }
}

/// The location that has the most time in all. It is marked as inferred if most of that time is.
pub(super) fn top_location<'a>(
    times: impl Iterator<Item = (&'a CallSite, u64)>,
) -> Option<Location> {
    let mut sums = BTreeMap::<_, [u64; 2]>::new();
    for (location, time_ns) in
        times.filter_map(|(site, time_ns)| Some((site.location.as_ref()?, time_ns)))
    {
        let sum_ns = &mut sums
            .entry((&location.file, location.line, &location.function))
            .or_default()[usize::from(location.inferred)];
        *sum_ns = sum_ns.saturating_add(time_ns);
    }
    let ((file, line, function), [direct_ns, inferred_ns]) =
        sums.into_iter().max_by_key(|(_, it)| it[0].saturating_add(it[1]))?;
    Some(Location {
        file: file.clone(),
        line,
        function: function.clone(),
        inferred: inferred_ns > direct_ns,
    })
}

#[derive(Default)]
pub(super) struct CodeTotalsBuilder {
    /// These two are of the log that is being read.
    work: WorkBySite,
    waits: HashMap<SiteIndex, CodeTotals>,
    all_work: Vec<WorkByStack>,
    all_waits: Vec<(Arc<CallSite>, CodeTotals)>,
}

impl CodeTotalsBuilder {
    pub fn add(&mut self, view: &View) {
        let trace = view.trace;
        if trace.sites.is_empty() {
            return;
        }
        view.operations().for_each(|operation| self.work.add(trace, operation));
        for call in view.calls_where(|call| !trace.caller(call).is_nested) {
            if let Some(span) = trace.waiting_span(call)
                && let Some(site) = trace.site_of_call(call)
            {
                let wait =
                    CodeTotals { waits: 1, waiting_ns: span.length_ns(), ..CodeTotals::default() };
                self.waits.entry(site).or_default().add(wait);
            }
        }
        if trace.is_last() {
            let site = |index: SiteIndex| Arc::clone(&trace.sites[index as usize]);
            self.all_waits.extend(self.waits.drain().map(|(index, totals)| (site(index), totals)));
            self.all_work.extend(self.work.0.drain().map(
                |((index, type_index), [operations, device_ns])| {
                    let readable_name = trace.types[type_index as usize].readable_name.clone();
                    WorkByStack { site: site(index), readable_name, operations, device_ns }
                },
            ));
        }
    }

    /// The report must have its idle time by stack already.
    pub fn finish(self, report: &mut Report) {
        let none = CodeTotals::default();
        let work =
            self.all_work.iter().map(|&WorkByStack { ref site, operations, device_ns, .. }| {
                let is_inferred = site.location.as_ref().is_some_and(|it| it.inferred);
                (
                    site,
                    CodeTotals {
                        operations,
                        device_ns,
                        inferred_ns: if is_inferred { device_ns } else { 0 },
                        ..none
                    },
                )
            });
        let steady = report.idle_by_stack.iter().filter(|it| !it.in_start_up);
        let idle = steady
            .map(|&IdleByStack { ref site, idle_ns, .. }| (site, CodeTotals { idle_ns, ..none }));
        let (mut lines, mut functions, mut operators) =
            <(BTreeMap<_, CodeTotals>, BTreeMap<_, CodeTotals>, BTreeMap<_, CodeTotals>)>::default(
            );
        for (site, totals) in
            work.chain(idle).chain(self.all_waits.iter().map(|(site, totals)| (site, *totals)))
        {
            if let Some(location) = &site.location {
                let line = Location { inferred: false, ..location.clone() };
                functions.entry(Location { line: None, ..line.clone() }).or_default().add(totals);
                lines.entry(line).or_default().add(totals);
            }
            if let Some(operator) = &site.operator {
                operators
                    .entry(operator.clone())
                    .or_default()
                    .add(CodeTotals { inferred_ns: 0, ..totals });
            }
        }
        let code_row = |(location, totals)| CodeRow { location, totals };
        report.lines = heaviest_first(lines).map(code_row).collect();
        report.functions = heaviest_first(functions).map(code_row).collect();
        report.operators = heaviest_first(operators)
            .map(|(operator, totals)| OperatorRow { operator, totals })
            .collect();
        report.work_by_stack = self.all_work;
    }
}

fn heaviest_first<Key>(rows: BTreeMap<Key, CodeTotals>) -> impl Iterator<Item = (Key, CodeTotals)> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, totals)| Reverse(totals.weight_ns().max(totals.waiting_ns)));
    rows.into_iter()
}
