//! Which code the host was in while a device was idle.
//!
//! The time in a call belongs to that call's stack, and so does a short pause before it. Any other pause belongs to the
//! samples that were taken in it. Many pauses are too short to be sampled. Their time is shared out like that of the
//! sampled pauses between the same two stacks, or else it belongs to the frames that those two have in common.

use super::causes::{GapPart, IdleCause, MIN_REPEATS, Occupation};
use crate::read::{Samples, Trace};
use crate::span::Span;
use crate::stacks::{CallSite, Location, SiteIndex};
use cuwake_format::{ThreadId, ThreadState};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A shorter pause is the framework's work on the call that follows it.
const SHORT_PAUSE_NS: u64 = 200_000;

/// The time for which devices were idle with the host at one stack.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IdleByStack {
    pub site: Arc<CallSite>,
    pub cause: IdleCause,
    /// Present if the time is that of samples.
    pub state: Option<ThreadState>,
    pub in_start_up: bool,
    /// Whether it is in pauses that recur, and that each end with a copy of input to the device.
    pub is_before_input: bool,
    pub idle_ns: u64,
}

/// The sites of the calls before and after a pause.
type Around = [Option<SiteIndex>; 2];
type Sampled = (SiteIndex, ThreadState);

/// Where the host was during a piece of idle time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum IdleAt {
    Call(Option<SiteIndex>),
    Pause(Around, Option<Sampled>),
}

#[derive(Clone, Copy)]
pub(super) struct IdlePiece {
    pub cause: IdleCause,
    pub at: IdleAt,
    pub span: Span,
    /// It is less than the span if several samples share that.
    pub idle_ns: u64,
}

#[derive(Clone, Default)]
pub(super) struct IdleCode {
    /// They are taken out after each trace.
    pub pieces: Vec<IdlePiece>,
    in_calls: HashMap<(IdleCause, SiteIndex), u64>,
    pauses: HashMap<(IdleCause, Around), Pauses>,
}

#[derive(Clone, Default)]
struct Pauses {
    total_ns: u64,
    before_input: u64,
    samples: BTreeMap<Sampled, u64>,
}

/// The Python thread that the thread of a call works for. PyTorch's autograd thread and the threads of JAX have no
/// Python frames, and pause while that thread runs.
fn works_for(trace: &Trace, call: usize) -> Option<ThreadId> {
    let begun = trace.forward_threads.partition_point(|it| it.1 < trace.calls[call].start_ns);
    let [(only, _)] = trace.forward_threads[..begun] else { return None };
    (!trace.sites[trace.site_of_call(call)? as usize].has_python_frames()).then_some(only)
}

/// Whether a pause is short enough to belong to the call after it. If that call has no line, samples name one however
/// fast the host is.
#[inline(always)]
pub(super) fn belongs_to_call(trace: &Trace, pause: Span, call: usize) -> bool {
    let file = |site: SiteIndex| trace.sites[site as usize].location.as_ref()?.file.as_ref();
    pause.length_ns() < SHORT_PAUSE_NS
        && (trace.site_of_call(call).and_then(file).is_some() || works_for(trace, call).is_none())
}

/// The call sites around a pause and the samples in it, or `None` if the part belongs to one call or operation.
fn as_pause(trace: &Trace, part: GapPart) -> Option<(Around, Vec<(Sampled, u64)>)> {
    let Occupation::Pause { before, after } = part.occupation else { return None };
    let whole =
        Span::new(before.map_or(0, |call| trace.calls[call].end_ns), trace.calls[after].start_ns);
    let sites = [before, Some(after)].map(|call| trace.site_of_call(call?));
    if belongs_to_call(trace, whole, after) {
        return None;
    }
    let launcher = trace.caller(after).thread;
    let (thread, mut counts) = (works_for(trace, after).unwrap_or(launcher), Vec::new());
    for samples in trace.samples_in(thread, part.span).iter().filter(|it| trace.has_frames(it)) {
        let mut left = samples.count_within(part.span);
        let mut add = |sampled, count: u64| {
            let count = count.min(left);
            left -= count;
            counts.extend((count > 0).then_some((sampled, count)));
        };
        let span = samples.covered(&trace.info).intersection(part.span);
        for other in autograd_samples(trace, samples, span) {
            if launcher == thread || launcher == other.thread {
                let site = if trace.has_frames(other) { other.site } else { samples.site };
                add((site, other.state), other.count_within(span));
            }
        }
        add((samples.site, samples.state), u64::MAX);
    }
    Some((sites, counts))
}

/// A thread that is blocked in `backward()` waits for the autograd threads. Where those have samples, because they run
/// a hook in Python or wait for the GIL, theirs give the cause.
fn autograd_samples<'a>(
    trace: &'a Trace,
    own: &Samples,
    span: Span,
) -> impl Iterator<Item = &'a Samples> + use<'a> {
    let waits =
        own.state == ThreadState::BLOCKED && trace.sites[own.site as usize].starts_backward();
    let (threads, own) = (if waits { &trace.autograd_threads[..] } else { &[] }, own.thread);
    threads.iter().filter(move |it| it.0 != own).flat_map(move |&(thread, since_ns)| {
        trace.samples_in(thread, span).iter().filter(move |it| it.span.start_ns > since_ns)
    })
}

fn site_of(trace: &Trace, part: GapPart) -> Option<SiteIndex> {
    match part.occupation {
        Occupation::Call(call) | Occupation::Pause { after: call, .. } => trace.site_of_call(call),
        Occupation::Launched(site) => site,
    }
}

pub(super) fn between(trace: &Trace, sites: Around) -> Option<CallSite> {
    Some(trace.sites[sites[0]? as usize].between(&trace.sites[sites[1]? as usize]))
}

/// The line where the host spent most of one part of a gap, and its state if it was sampled there.
pub(super) fn main_location(
    trace: &Trace,
    part: GapPart,
) -> (Option<Location>, Option<ThreadState>) {
    let Some((sites, samples)) = as_pause(trace, part) else {
        return (trace.location(site_of(trace, part)), None);
    };
    let mut counts = BTreeMap::<_, u64>::new();
    for ((site, state), count) in samples {
        *counts.entry((trace.location(Some(site)), state)).or_default() += count;
    }
    match counts.into_iter().max_by_key(|it| it.1) {
        Some(((location, state), _)) => (location, Some(state)),
        None => (between(trace, sites).and_then(|site| site.location), None),
    }
}

/// Takes the time of `count` samples out of that of the `left` ones.
fn take_share(left_ns: &mut u64, count: u64, left: &mut u64) -> u64 {
    let share_ns = (u128::from(*left_ns) * u128::from(count) / u128::from(*left)) as u64;
    (*left_ns, *left) = (*left_ns - share_ns, *left - count);
    share_ns
}

impl IdleCode {
    pub fn add(&mut self, trace: &Trace, part: GapPart, keeps_pieces: bool) {
        let GapPart { cause, span, .. } = part;
        let mut push = |at, idle_ns| {
            self.pieces.extend(keeps_pieces.then_some(IdlePiece { cause, at, span, idle_ns }))
        };
        if trace.sites.is_empty() {
            push(IdleAt::Call(None), span.length_ns());
        } else if let Some((sites, samples)) = as_pause(trace, part) {
            let pauses = self.pauses.entry((cause, sites)).or_default();
            pauses.total_ns += span.length_ns();
            pauses.before_input += u64::from(part.is_before_input(trace));
            let (mut left_ns, mut left) =
                (span.length_ns(), samples.iter().map(|it| it.1).sum::<u64>());
            if left == 0 {
                push(IdleAt::Pause(sites, None), left_ns);
            }
            for (sampled, count) in samples {
                *pauses.samples.entry(sampled).or_default() += count;
                let share_ns = take_share(&mut left_ns, count, &mut left);
                push(IdleAt::Pause(sites, Some(sampled)), share_ns);
            }
        } else {
            let site = site_of(trace, part);
            site.inspect(|&site| {
                *self.in_calls.entry((cause, site)).or_default() += span.length_ns()
            });
            push(IdleAt::Call(site), span.length_ns());
        }
    }

    /// Leaves one piece for each place, so that a gap of any length takes bounded memory.
    pub fn merge_pieces(&mut self) {
        let mut merged = HashMap::<_, IdlePiece>::default();
        for piece in self.pieces.drain(..) {
            let all =
                merged.entry((piece.cause, piece.at)).or_insert(IdlePiece { idle_ns: 0, ..piece });
            (all.span, all.idle_ns) = (all.span.hull(piece.span), all.idle_ns + piece.idle_ns);
        }
        self.pieces = merged.into_values().collect();
    }

    pub fn append(&mut self, more: Self) {
        self.pieces.extend(more.pieces);
        more.in_calls
            .into_iter()
            .for_each(|(key, time_ns)| *self.in_calls.entry(key).or_default() += time_ns);
        for (key, Pauses { total_ns, before_input, samples }) in more.pauses {
            let pauses = self.pauses.entry(key).or_default();
            (pauses.total_ns, pauses.before_input) =
                (pauses.total_ns + total_ns, pauses.before_input + before_input);
            samples
                .into_iter()
                .for_each(|(sampled, count)| *pauses.samples.entry(sampled).or_default() += count);
        }
    }

    /// `trace` must be the last of its log.
    pub fn finish(self, trace: &Trace, in_start_up: bool) -> Vec<IdleByStack> {
        let row = |site, cause, state, idle_ns| IdleByStack {
            site,
            cause,
            state,
            in_start_up,
            is_before_input: false,
            idle_ns,
        };
        let site = |index: SiteIndex| Arc::clone(&trace.sites[index as usize]);
        let in_calls = self
            .in_calls
            .into_iter()
            .map(|((cause, index), time_ns)| row(site(index), cause, None, time_ns));
        let mut rows = Vec::from_iter(in_calls);
        for ((cause, sites), Pauses { total_ns, before_input, samples }) in self.pauses {
            let row = |site, cause, state, idle_ns| IdleByStack {
                is_before_input: before_input >= MIN_REPEATS,
                ..row(site, cause, state, idle_ns)
            };
            if samples.is_empty() {
                rows.extend(
                    between(trace, sites).map(|site| row(site.into(), cause, None, total_ns)),
                );
            }
            // The order decides who gets a rounded nanosecond, and the indexes depend on the chunks.
            let mut samples = Vec::from_iter(samples);
            samples.sort_by_key(|&((index, state), _)| {
                (trace.sites[index as usize].stack.id(), state)
            });
            let (mut left_ns, mut left) = (total_ns, samples.iter().map(|it| it.1).sum::<u64>());
            for ((index, state), count) in samples {
                let share_ns = take_share(&mut left_ns, count, &mut left);
                rows.push(row(site(index), cause, Some(state), share_ns));
            }
        }
        rows
    }
}
