//! Which calls a range holds, and through their correlation ids, which operations.

use super::nvtx::HostRange;
use super::summary::StreamKey;
use super::trace::{Call, Operation, Trace};
use crate::span::{Span, Spans};
use cuwake_format::{Name, ThreadId};
use foldhash::{HashMap, HashSet};
use std::{iter, ops};

/// With ranges open on more threads than this, no call is attributed across threads.
const MAX_HOLDERS: usize = 16;
/// A thread with more range names than this is generating them, so they are not worth remembering.
const MAX_REMEMBERED_NAMES: usize = 4096;

/// A range holds the calls that its thread makes while it is open. It also holds those of a thread that
/// works on its behalf, as PyTorch's autograd thread does. The log does not show the hand-over, so it is inferred:
/// the two threads [do not open the same ranges](Threads::others), and either they [share a stream](Threads::sharing)
/// or the thread with the range [launches nothing in it](Threads::only_quiet). If several threads fit equally well,
/// none of them gets the call.
pub(crate) struct Attribution<'a> {
    trace: &'a Trace,
    /// The calls that each thread's ranges hold, in order.
    held: HashMap<ThreadId, Vec<u32>>,
}

impl<'a> Attribution<'a> {
    /// Attributes no calls, for a query that does not need ranges.
    pub fn none(trace: &'a Trace) -> Self {
        Self { trace, held: HashMap::default() }
    }

    /// Also adds what this trace shows to the history.
    pub fn of(trace: &'a Trace, history: &mut ThreadHistory) -> Self {
        let mut held = HashMap::<_, Vec<_>>::default();
        let threads = Threads::of(trace, history);
        let mut coming = threads.outermost.iter().peekable();
        let (mut open, mut first) = (Vec::<&Outermost>::new(), 0);
        // Each turn of the loop takes a run of one thread's calls, during which no outermost range begins or ends.
        while let Some(call) = trace.calls.get(first).filter(|_| !trace.ranges.is_empty()) {
            open.extend(iter::from_fn(|| coming.next_if(|it| it.span.start_ns <= call.start_ns)));
            open.retain(|range| range.span.end_ns > call.start_ns);
            let next_start_ns = coming.peek().map_or(u64::MAX, |range| range.span.start_ns);
            let until_ns = open.iter().map(|range| range.span.end_ns).fold(next_start_ns, u64::min);
            let thread = trace.caller(first).thread;
            let is_in_run = |it: &&Call| {
                it.start_ns < until_ns && trace.callers[it.caller_index()].thread == thread
            };
            let run =
                first..first + 1 + trace.calls[first + 1..].iter().take_while(is_in_run).count();
            first = run.end;

            let mut hold = |holder, calls: ops::Range<usize>| {
                held.entry(holder).or_default().extend(calls.start as u32..calls.end as u32)
            };
            let own = open.iter().find(|range| range.thread == thread).map(|own| own.span);
            if own.is_some() {
                hold(thread, run.clone());
            }
            let others = threads.others(&open, thread);
            match *threads.sharing(&others, thread, own) {
                [holder] => hold(holder, run),
                [] if own.is_none() && !others.is_empty() => {
                    for call in run {
                        let holder =
                            threads.only_quiet(&others, thread, trace.calls[call].start_ns);
                        holder.inspect(|&holder| hold(holder, call..call + 1));
                    }
                }
                _ => {}
            }
        }
        Self { trace, held }
    }

    pub fn held_by(&self, thread: ThreadId) -> &[u32] {
        self.held.get(&thread).map_or(&[], Vec::as_slice)
    }

    /// The indexes of the calls of this span among those [held by](Self::held_by) a thread.
    pub fn indexes_of(&self, thread: ThreadId, span: Span) -> ops::Range<usize> {
        let held = self.held_by(thread);
        let before = |time_ns| {
            held.partition_point(|&call| self.trace.calls[call as usize].start_ns < time_ns)
        };
        before(span.start_ns)..before(span.end_ns)
    }

    pub fn calls_of(&self, thread: ThreadId, span: Span) -> impl Iterator<Item = usize> + use<'_> {
        self.held_by(thread)[self.indexes_of(thread, span)].iter().map(|&call| call as usize)
    }

    /// Whether the call is attributed to the ranges of this thread.
    pub fn is_attributed_to(&self, thread: ThreadId, call: usize) -> bool {
        self.trace.caller(call).thread == thread
            || self.held_by(thread).binary_search(&(call as u32)).is_ok()
    }
}

/// Groups the indexes of calls that follow each other.
pub(crate) fn consecutive(calls: &[u32]) -> impl Iterator<Item = ops::Range<usize>> {
    calls.chunk_by(|a, b| a + 1 == *b).map(|run| run[0] as usize..run[0] as usize + run.len())
}

/// A period in which a thread has a range open. It has the name of the range that began it.
pub(crate) struct Outermost<'a> {
    pub span: Span,
    pub thread: ThreadId,
    name: &'a Option<Name>,
}

/// Merges the ranges that overlap on a thread. They must be in order, and stay so.
pub(crate) fn outermost<'a>(ranges: impl IntoIterator<Item = &'a HostRange>) -> Vec<Outermost<'a>> {
    let (mut merged, mut latest) = (Vec::<Outermost>::new(), HashMap::default());
    for &HostRange { span, thread, ref name, .. } in ranges {
        let place = latest.entry(thread).or_insert(usize::MAX);
        match merged.get_mut(*place).filter(|outer| outer.span.holds(span.start_ns)) {
            Some(outer) => outer.span = outer.span.hull(span),
            None => {
                *place = merged.len();
                merged.push(Outermost { span, thread, name });
            }
        }
    }
    merged
}

/// What the threads have been seen to do. It carries over from one chunk of a log to the next.
#[derive(Default)]
pub(crate) struct ThreadHistory(HashMap<ThreadId, Thread>);

#[derive(Default)]
struct Thread {
    calls_cuda: bool,
    /// The last launch of the earlier chunks.
    earlier_launch_ns: Option<u64>,
    launches_ns: Vec<u64>,
    streams: HashSet<StreamKey>,
    range_names: HashSet<Option<Name>>,
    /// Its ranges in which it launches nothing itself.
    quiet: Spans,
}

impl Thread {
    fn begin_stretch(&mut self) {
        self.earlier_launch_ns = self.launches_ns.last().copied().or(self.earlier_launch_ns);
        self.launches_ns.clear();
        self.quiet = Spans::default();
        if self.range_names.len() > MAX_REMEMBERED_NAMES {
            self.range_names = HashSet::default();
        }
    }

    fn launches_in(&self, span: Span) -> bool {
        let first = self.launches_ns.partition_point(|&time_ns| time_ns < span.start_ns);
        self.launches_ns
            .get(first)
            .into_iter()
            .chain(&self.earlier_launch_ns)
            .any(|&it| span.holds(it))
    }
}

struct Threads<'a> {
    by_id: &'a HashMap<ThreadId, Thread>,
    /// By their start.
    outermost: Vec<Outermost<'a>>,
}

impl<'a> Threads<'a> {
    fn of(trace: &'a Trace, ThreadHistory(by_id): &'a mut ThreadHistory) -> Self {
        by_id.values_mut().for_each(Thread::begin_stretch);
        let (calls, callers, shapes) = (&trace.calls[..], &trace.callers[..], &trace.shapes[..]);
        let mut later = &trace.operations[..];
        let launch_of = |operation: &Operation| {
            let call = calls.get(operation.call()?)?;
            Some((callers[call.caller_index()].thread, call.start_ns))
        };
        // Each turn takes the launches up to the next change of thread or stream.
        while let Some((first, (id, _))) = later.first().and_then(|it| Some((it, launch_of(it)?))) {
            let (thread, stream) = (by_id.entry(id).or_default(), trace.shape(first).stream);
            thread.streams.insert(stream);
            while let [operation, rest @ ..] = later
                && let Some((_, start_ns)) = launch_of(operation).filter(|it| it.0 == id)
                && shapes[operation.shape_index()].stream == stream
            {
                thread.launches_ns.push(start_ns);
                later = rest;
            }
        }
        trace
            .callers
            .iter()
            .for_each(|caller| by_id.entry(caller.thread).or_default().calls_cuda = true);
        let mut quiet = HashMap::<_, Vec<_>>::default();
        for range in &trace.ranges {
            let thread = by_id.entry(range.thread).or_default();
            thread.range_names.insert(range.name.clone());
            if !thread.launches_in(range.span) {
                quiet.entry(range.thread).or_default().push(range.span);
            }
        }
        for (thread, spans) in quiet {
            by_id.entry(thread).or_default().quiet = Spans::from_iter(spans);
        }
        Self { by_id, outermost: outermost(&trace.ranges) }
    }

    /// The other threads that have a range open which the calling thread never opens itself.
    fn others(&self, open: &[&Outermost], caller: ThreadId) -> Vec<ThreadId> {
        let open = if open.len() > MAX_HOLDERS { &[] } else { open };
        let is_peers = |range: &Outermost| self.by_id[&caller].range_names.contains(range.name);
        open.iter().filter(|it| it.thread != caller && !is_peers(it)).map(|it| it.thread).collect()
    }

    /// Those among them that launch into one of the calling thread's streams, but not during its own range.
    fn sharing(&self, others: &[ThreadId], caller: ThreadId, own: Option<Span>) -> Vec<ThreadId> {
        let shares = |other: &Thread| {
            !other.streams.is_disjoint(&self.by_id[&caller].streams)
                && own.is_none_or(|own| !other.launches_in(own))
        };
        others.iter().copied().filter(|other| shares(&self.by_id[other])).collect()
    }

    /// The only one among them that uses CUDA but launches nothing in its range, if the calling thread's launches
    /// begin and end in such ranges.
    fn only_quiet(&self, others: &[ThreadId], caller: ThreadId, time_ns: u64) -> Option<ThreadId> {
        let launches_ns = &self.by_id[&caller].launches_ns;
        let times_ns = [launches_ns.first(), Some(&time_ns), launches_ns.last()];
        let mut quiet = others.iter().copied().filter(|other| {
            let other = &self.by_id[other];
            other.calls_cuda
                && times_ns.iter().flatten().all(|&&it| other.quiet.around(it).is_some())
        });
        quiet.next().filter(|_| quiet.next().is_none())
    }
}
