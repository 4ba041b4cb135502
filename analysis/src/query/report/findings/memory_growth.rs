//! The process holds more device memory after each quarter of its steady steps than before it. A caching allocator
//! grows too, but soon stops. The first quarter may be level, as what the cache had to spare is used up first.
//!
//! PyTorch's cache asks CUDA for memory at the peak of a step, wherever the tensors that stay were made. So its line
//! comes from the log's counts of live tensors.

use super::{Evidence, Finding, LogDetector};
use crate::query::report::code::{TimeBySite, top_location};
use crate::query::report::steps::StepRow;
use crate::read::steps::Step;
use crate::read::{CallKind, LogSummary, MIN_STEPS, Trace};
use crate::scope::View;
use crate::span::Span;
use crate::stacks::{CallSite, Location, SiteIndex};
use cuwake_format::{DeviceId, Memory, MemoryAction, Stack};
use foldhash::HashMap;

const PARTS: usize = 4;
const MIN_BYTES: i64 = 16 << 20;
/// This is for a log that has only the calls.
const MIN_ALLOCATIONS: i64 = 8;
const MAX_FOLLOWED: usize = 1 << 18;

#[derive(Default)]
pub(super) struct MemoryGrowth {
    /// From the first steady step to the end of the last, and how many those are.
    span: Span,
    steps: Option<u64>,
    /// For each part of the span, the bytes that were allocated and not freed, and the calls that allocated.
    bytes: [i64; PARTS],
    allocations: [i64; PARTS],
    has_freed: bool,
    has_sizes: bool,
    /// What was allocated in the span and is still held, by its address.
    held: HashMap<u64, (Option<SiteIndex>, u64)>,
    held_in_all: i64,
    sees_all_allocations: bool,
    /// For each stack, the bytes of its live tensors before the span, and their most in its second half.
    tensors: HashMap<Stack, [u64; 2]>,
    device: Option<DeviceId>,
}

impl MemoryGrowth {
    pub fn new(summary: &LogSummary) -> Self {
        // What is allocated and freed in a gap is unknown, so it takes the longest run of steps without one.
        let (info, unrecorded) = (&summary.info, summary.info.spans_unrecorded());
        let has_no_gap = |a: &Step, b: &Step| {
            !unrecorded.overlaps(a.span.hull(b.span))
                && info.window_at(a.span.start_ns) == info.window_at(b.span.start_ns)
        };
        let runs = summary.steady_steps().chunk_by(has_no_gap);
        let steady = runs.max_by_key(|it| it.len()).unwrap_or_default();
        match steady {
            [first, .., last] if steady.len() >= MIN_STEPS => Self {
                span: first.span.hull(last.span),
                steps: Some(steady.len() as u64),
                sees_all_allocations: summary.has_start_of_run()
                    && has_no_gap(&summary.steps[0], last),
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    fn part_at(&self, time_ns: u64) -> Option<usize> {
        let passed = u128::from(
            time_ns.checked_sub(self.span.start_ns).filter(|_| self.span.holds(time_ns))?,
        );
        Some((passed * PARTS as u128 / u128::from(self.span.length_ns())) as usize)
    }

    fn location(&self, trace: &Trace) -> Option<Location> {
        let grown = self.tensors.iter().filter(|(_, [before, late])| late > before);
        let grown = Vec::from_iter(
            grown.map(|(stack, [before, late])| (CallSite::new(stack.clone()), late - before)),
        );
        top_location(grown.iter().map(|(site, bytes)| (site, *bytes))).or_else(|| {
            let mut by_site = TimeBySite::default();
            for &(site, bytes) in self.held.values() {
                let is_direct =
                    |&it: &SiteIndex| !trace.sites[it as usize].is_in_caching_allocator();
                by_site.add(site.filter(is_direct), bytes);
            }
            by_site.top_location(trace)
        })
    }
}

impl LogDetector for MemoryGrowth {
    fn add(&mut self, view: &View) {
        let trace = view.trace;
        for &(call, ref allocation) in trace
            .allocations
            .iter()
            .filter(|it| [Memory::DEVICE, Memory::MANAGED].contains(&it.1.memory))
        {
            let time_ns = trace.calls[call].start_ns;
            let bytes = match allocation.action {
                MemoryAction::ALLOCATE => allocation.bytes.cast_signed(),
                MemoryAction::RELEASE => allocation.bytes.cast_signed().wrapping_neg(),
                _ => continue,
            };
            if time_ns < self.span.end_ns {
                self.held_in_all = self.held_in_all.saturating_add(bytes);
            }
            let Some(part) = self.part_at(time_ns) else { continue };
            (self.bytes[part], self.has_sizes) = (self.bytes[part].saturating_add(bytes), true);
            if allocation.action == MemoryAction::RELEASE {
                self.held.remove(&allocation.address);
            } else if self.held.len() < MAX_FOLLOWED {
                self.held.insert(allocation.address, (trace.site_of_call(call), allocation.bytes));
                self.device = allocation.device;
            }
        }
        for tensors in trace.tensors.iter().filter(|_| self.steps.is_some()) {
            let (Some(time_ns), Some(stack)) = (tensors.time_ns, &tensors.stack) else { continue };
            let is_late = self.part_at(time_ns.get()).is_some_and(|part| part >= PARTS / 2);
            if is_late || time_ns.get() < self.span.start_ns {
                let bytes =
                    &mut self.tensors.entry(stack.clone()).or_default()[usize::from(is_late)];
                *bytes = tensors.bytes.max(*bytes);
            }
        }
        let is_wanted = Vec::from_iter(trace.callers.iter().map(|it| {
            matches!(it.kind, CallKind::Allocate | CallKind::Free)
                && !it.is_carried
                && !it.is_nested
                && it.return_code == 0
                && !it.readable_name().contains("Host")
        }));
        let calls = if is_wanted.contains(&true) { trace.calls_in(self.span) } else { 0..0 };
        for call in calls.filter(|&it| is_wanted[trace.calls[it].caller_index()]) {
            match (trace.caller(call).kind, self.part_at(trace.calls[call].start_ns)) {
                (CallKind::Allocate, Some(part)) => self.allocations[part] += 1,
                _ => self.has_freed = true,
            }
        }
    }

    fn finish(&mut self, view: &View, log: usize, _: &[StepRow]) -> Option<Finding> {
        let (parts, least) = if self.has_sizes {
            (self.bytes, MIN_BYTES)
        } else {
            (self.allocations, MIN_ALLOCATIONS)
        };
        let growth = |parts: &[i64]| {
            let total = parts.iter().copied().fold(0, i64::saturating_add);
            let is_steady = parts.iter().all(|&it| it >= total / (2 * parts.len() as i64));
            (total >= least && is_steady).then_some((total, parts.len()))
        };
        let (total, count) = growth(&parts).or_else(|| growth(&parts[1..]))?;
        (self.has_sizes || !self.has_freed).then_some(())?;

        let steps = self.steps? * count as u64 / PARTS as u64;
        let bytes = self.has_sizes.then_some(total.cast_unsigned());
        let device = view.trace.info.devices.iter().find(|it| Some(it.device) == self.device);
        let free_bytes = device
            .filter(|_| self.sees_all_allocations)
            .map(|it| it.memory_bytes.saturating_sub(self.held_in_all.max(total).cast_unsigned()));
        let evidence = Evidence::MemoryGrowth {
            allocations: self.allocations[PARTS - count..].iter().sum::<i64>().cast_unsigned(),
            bytes,
            steps,
            steps_until_full: free_bytes
                .zip(bytes)
                .and_then(|(free, bytes)| free.checked_div(bytes / steps)),
        };
        Some(Finding::new(
            (0, evidence, self.location(view.trace)),
            self.span.length_ns() / PARTS as u64 * count as u64,
            log,
            None,
        ))
    }
}
