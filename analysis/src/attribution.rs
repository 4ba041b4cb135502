//! Which calls a range holds, and through their correlation ids, which operations.

use crate::Span;
use crate::spans::Spans;
use crate::trace::{Call, HostRange, Queue, Trace};
use cuwake_format::{Name, ThreadId};
use foldhash::{HashMap, HashSet};
use std::{iter, ops};

/// With ranges open on more threads than this, no call is attributed across threads.
const MAX_HOLDERS: usize = 16;
/// A thread with more names for its ranges than this makes them up as it goes.
const MAX_REMEMBERED_NAMES: usize = 4096;

/// A range holds the calls that its thread makes while it is open. It also holds those of a thread that
/// works for it, as PyTorch's autograd thread does. The log shows no hand-over, so this goes by signs: the two
/// are no [peers](Threads::others), and they [share](Threads::sharing) a stream or, failing that, the holder is
/// [quiet](Threads::only_quiet). If several threads fit equally, none gets the call.
pub(crate) struct Attribution<'a> {
    trace: &'a Trace,
    /// The calls that each thread's ranges hold, in order.
    held: HashMap<ThreadId, Vec<u32>>,
}

impl<'a> Attribution<'a> {
    pub fn none(trace: &'a Trace) -> Self {
        Self { trace, held: HashMap::default() }
    }

    /// Adds to the habits what this trace shows.
    pub fn of(trace: &'a Trace, habits: &mut Habits) -> Self {
        let mut held = HashMap::<_, Vec<_>>::default();
        let threads = Threads::of(trace, habits);
        let mut coming = threads.outermost.iter().peekable();
        let (mut open, mut first) = (Vec::<&Outermost>::new(), 0);
        // Run by run: one thread's calls, during which no outermost range begins or ends.
        while let Some(call) = trace.calls.get(first).filter(|_| !trace.ranges.is_empty()) {
            open.extend(iter::from_fn(|| coming.next_if(|it| it.span.start_ns <= call.start_ns)));
            open.retain(|range| range.span.end_ns > call.start_ns);
            let next_start_ns = coming.peek().map_or(u64::MAX, |range| range.span.start_ns);
            let until_ns = open.iter().map(|range| range.span.end_ns).fold(next_start_ns, u64::min);
            let thread = trace.caller(first).thread;
            let is_in_run = |&it: &usize| {
                trace.calls[it].start_ns < until_ns && trace.caller(it).thread == thread
            };
            let run =
                first..first + 1 + (first + 1..trace.calls.len()).take_while(is_in_run).count();
            first = run.end;

            let mut hold = |holder, calls: ops::Range<usize>| {
                held.entry(holder).or_default().extend(calls.map(|it| it as u32))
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

    /// Where the calls of this span are among those [held by](Self::held_by) a thread.
    pub fn places_of(&self, thread: ThreadId, span: Span) -> ops::Range<usize> {
        let held = self.held_by(thread);
        let before = |time_ns| {
            held.partition_point(|&call| self.trace.calls[call as usize].start_ns < time_ns)
        };
        before(span.start_ns)..before(span.end_ns)
    }

    pub fn calls_of(&self, thread: ThreadId, span: Span) -> impl Iterator<Item = usize> + use<'_> {
        self.held_by(thread)[self.places_of(thread, span)].iter().map(|&call| call as usize)
    }

    /// Whether the ranges of this thread are the ones that speak for the call.
    pub fn answers_for(&self, thread: ThreadId, call: usize) -> bool {
        self.trace.caller(call).thread == thread
            || self.held_by(thread).binary_search(&(call as u32)).is_ok()
    }
}

/// A stretch in which a thread has a range open, named by the one that began it.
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

/// What the threads have been seen to do. It carries over from one stretch of a log to the next.
#[derive(Default)]
pub(crate) struct Habits(HashMap<ThreadId, Thread>);

#[derive(Default)]
struct Thread {
    calls_cuda: bool,
    /// The last launch of the earlier stretches.
    earlier_launch_ns: Option<u64>,
    launches_ns: Vec<u64>,
    queues: HashSet<Queue>,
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
    fn of(trace: &'a Trace, Habits(by_id): &'a mut Habits) -> Self {
        by_id.values_mut().for_each(Thread::begin_stretch);
        let called = trace.operations.iter().map_while(|it| Some((it, &trace.calls[it.call()?])));
        let (mut called, mut last_queue) = (called.peekable(), None);
        while let Some(&(_, first)) = called.peek() {
            let thread_of = |call: &Call| trace.callers[call.caller_index()].thread;
            let (id, thread) = (thread_of(first), by_id.entry(thread_of(first)).or_default());
            while let Some((operation, call)) = called.next_if(|&(_, call)| thread_of(call) == id) {
                thread.launches_ns.push(call.start_ns);
                let queue = trace.shape(operation).queue;
                if last_queue.replace((id, queue)) != Some((id, queue)) {
                    thread.queues.insert(queue);
                }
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

    /// Those with a range open that the caller never opens itself.
    fn others(&self, open: &[&Outermost], caller: ThreadId) -> Vec<ThreadId> {
        let open = if open.len() > MAX_HOLDERS { &[] } else { open };
        let is_peers = |range: &Outermost| self.by_id[&caller].range_names.contains(range.name);
        open.iter().filter(|it| it.thread != caller && !is_peers(it)).map(|it| it.thread).collect()
    }

    /// Those that launch into a stream of the caller's, but not during its own range.
    fn sharing(&self, others: &[ThreadId], caller: ThreadId, own: Option<Span>) -> Vec<ThreadId> {
        let shares = |other: &Thread| {
            !other.queues.is_disjoint(&self.by_id[&caller].queues)
                && own.is_none_or(|own| !other.launches_in(own))
        };
        others.iter().copied().filter(|other| shares(&self.by_id[other])).collect()
    }

    /// It uses CUDA but launches nothing in its range, and the caller's launches begin and end in such ranges.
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
