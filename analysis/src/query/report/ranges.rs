//! Ranges: their time on the host, beside the device work that they launched.

use super::work::{HeldWork, Work};
use crate::names;
use crate::query::clocks::Tolerance;
use crate::read::{HostRange, steps};
use crate::scope::View;
use crate::span::{Span, Spans};
use crate::stacks::CallSite;
use crate::times::Times;
use cuwake_format::Name;
use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

/// All ranges of one name and domain. Each includes those inside it, and the counters in PyTorch's names are ignored.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RangeRow {
    pub name: Option<Name>,
    pub domain: Option<Name>,
    /// One that never closed is untimed.
    pub host: Times,
    /// The part of that in synchronising calls.
    pub waiting_ns: u64,
    pub operations: u64,
    /// For each range, the sum of its operations' durations. It is untimed if one of them is, if some
    /// may be lost, or if the level has no calls.
    pub device: Times,
    /// For each range that has operations, from the start of the first to the end of the last.
    pub device_span: Times,
    /// Of the operations, those that another thread launched for it.
    pub across_threads: u64,
    pub across_threads_ns: u64,
    /// For each range that ended before its work did, by more than the clocks can differ: by how much. A stopwatch around it misses that.
    pub ended_early: Times,
    #[serde(skip)]
    pub(crate) compute: Times,
    #[serde(skip)]
    pub(crate) transfers: Times,
}

impl RangeRow {
    /// With its domain in front, if it has one.
    pub fn readable_name(&self) -> String {
        let name = self.name.as_ref().map_or(names::UNNAMED.into(), Name::to_text);
        self.domain
            .as_ref()
            .map_or_else(|| name.to_string(), |domain| format!("{}: {name}", domain.to_text()))
    }
}

/// A later part of the log can show that the clocks differ by more than was thought. So this many ranges that seem
/// to end before their work are held back before they are counted.
const MAX_UNDECIDED: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct RangeTotals {
    rows: IndexMap<(Option<Name>, Option<Name>), RangeRow, foldhash::fast::RandomState>,
    /// The ranges that go on in the next trace, each with the index of its row and its work so far.
    open: Vec<(HostRange, usize, Work)>,
    /// The index of a range's row, and how long its work outlasted it.
    outlasted_ns: Vec<(usize, u64)>,
    uncertainty_ns: u64,
}

impl RangeTotals {
    pub fn add(&mut self, view: &View) {
        let time = view.trace.host_span;
        let incomplete = view.trace.info.spans_incomplete();
        self.uncertainty_ns = Tolerance::default().for_device_ns(view.trace.device_error_ns);
        let mut open = mem::take(&mut self.open);
        for &range in view.ranges.iter().filter(|range| range.span.start_ns >= time.start_ns) {
            let row = self.rows.entry((steps::group_of(range), range.domain.clone()));
            open.push((range.clone(), row.index(), Work::default()));
            row.or_default();
        }
        let places = Vec::from_iter(
            open.iter().map(|(it, ..)| view.attribution.indexes_of(it.thread, it.span)),
        );
        let mut edges = HashMap::<_, Vec<_>>::default();
        for ((range, ..), places) in open.iter().zip(&places) {
            edges.entry(range.thread).or_default().extend([places.start, places.end]);
        }
        let held =
            edges.into_iter().map(|(thread, edges)| (thread, HeldWork::of(view, thread, edges)));
        let held = HashMap::from_iter(held);
        for ((range, index, earlier), places) in open.into_iter().zip(places) {
            let work = held[&range.thread].over(places).and(earlier);
            if range.span.end_ns <= time.end_ns {
                self.close(&range, index, work, &incomplete);
            } else {
                self.open.push((range, index, work));
            }
        }
        self.add_captured(view);
        if view.trace.is_last() || self.outlasted_ns.len() > MAX_UNDECIDED {
            for (row, time_ns) in
                self.outlasted_ns.drain(..).filter(|it| it.1 > self.uncertainty_ns)
            {
                self.rows[row].ended_early.add(Some(time_ns));
            }
        }
    }

    /// Each replay of a graph counts as one more run, on the device alone, of the ranges that its nodes were captured in.
    fn add_captured(&mut self, view: &View) {
        let trace = view.trace;
        let sites = trace.shapes.iter().filter_map(|shape| shape.site);
        if !sites
            .into_iter()
            .any(|site| trace.sites[site as usize].captured_ranges().next().is_some())
        {
            return;
        }
        let (mut rows_of_sites, mut open_at) = (HashMap::default(), HashMap::default());
        for replay in trace.operations.chunk_by(|a, b| a.correlation == b.correlation) {
            let mut by_row = BTreeMap::<usize, Work>::new();
            for node in replay.iter().filter(|it| view.passes(it)) {
                let Some(site) = trace.shape(node).site else { continue };
                let rows = rows_of_sites
                    .entry(site)
                    .or_insert_with(|| self.rows_of_captured(&trace.sites[site as usize]));
                for &row in &*rows {
                    let work = by_row.entry(row).or_default();
                    *work = work.and(Work::of_operations(trace, &[*node]));
                }
            }
            let called_ns = replay[0].call().map(|call| trace.calls[call].start_ns);
            for (index, work) in by_row {
                let Some((key, row)) = self.rows.get_index_mut(index) else { continue };
                // A range of the same name around the replay has counted these operations already.
                let spans = open_at.entry(index).or_insert_with(|| {
                    let same = view
                        .ranges
                        .iter()
                        .filter(|it| it.domain == key.1 && steps::group_of(it) == key.0);
                    Spans::from_iter(same.map(|range| range.span))
                });
                if called_ns.is_none_or(|time_ns| spans.around(time_ns).is_none()) {
                    let is_known = work.untimed == 0;
                    row.operations += work.operations;
                    row.device.add(is_known.then_some(work.device_ns));
                    row.device_span.add(work.span.filter(|_| is_known).map(Span::length_ns));
                }
            }
        }
    }

    fn rows_of_captured(&mut self, site: &CallSite) -> BTreeSet<usize> {
        let rows = site.captured_ranges().map(|range| {
            let row = self
                .rows
                .entry((range.function.as_ref().map(steps::group_name), range.module.clone()));
            let index = row.index();
            row.or_default();
            index
        });
        rows.collect()
    }

    fn close(&mut self, range: &HostRange, index: usize, work: Work, incomplete: &Spans) {
        let row = &mut self.rows[index];
        let is_known =
            work.is_known(range.span, incomplete) && (range.is_closed || work.operations > 0);
        row.host.add(range.is_closed.then(|| range.span.length_ns()));
        row.device.add(is_known.then_some(work.device_ns));
        row.compute.add((is_known && range.is_closed).then_some(work.compute_ns));
        row.transfers
            .add((is_known && range.is_closed).then_some(work.device_ns - work.compute_ns));
        row.operations += work.operations;
        row.across_threads += work.across_threads;
        row.across_threads_ns = row.across_threads_ns.saturating_add(work.across_threads_ns);
        row.waiting_ns = row.waiting_ns.saturating_add(work.waiting_ns);
        if let Some(span) = work.span {
            row.device_span.add(is_known.then(|| span.length_ns()));
            let outlasted_ns = span.end_ns.saturating_sub(range.span.end_ns);
            if range.is_closed && outlasted_ns > self.uncertainty_ns {
                self.outlasted_ns.push((index, outlasted_ns));
            }
        }
    }

    pub fn finish(self) -> Vec<RangeRow> {
        let finished = self.rows.into_iter().map(|((name, domain), mut row)| {
            let RangeRow { host, device, device_span, ended_early, compute, transfers, .. } =
                &mut row;
            [host, device, device_span, ended_early, compute, transfers]
                .into_iter()
                .for_each(Times::finish);
            RangeRow { name, domain, ..row }
        });
        let mut rows: Vec<_> = finished.collect();
        rows.sort_by_key(|row| Reverse(row.host.total_ns.max(row.device.total_ns)));
        rows
    }
}
