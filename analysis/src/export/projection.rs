//! Follows the open ranges from stretch to stretch, and adds up the device work that each launches.

use crate::survey::Marked;
use crate::{Span, View};
use cuwake_format::{DeviceId, MarkerId, StreamId, ThreadId};
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

#[derive(Clone, Default)]
pub(super) struct Launched {
    pub operations: u64,
    pub untimed: u64,
    pub device_ns: u64,
    /// In each stream, from the first operation's start to the last one's end.
    pub spans: BTreeMap<(DeviceId, StreamId), Span>,
}

impl Launched {
    fn add_span(&mut self, stream: (DeviceId, StreamId), span: Span) {
        self.spans.entry(stream).and_modify(|it| *it = it.hull(span)).or_insert(span);
    }

    fn add_call(&mut self, view: &View, call: usize) {
        for operation in
            view.trace.operations_of(call).iter().filter(|it| view.passes_at_any_time(it))
        {
            let shape = view.trace.shape(operation);
            self.operations += 1;
            let Some(span) = operation.span() else {
                self.untimed += 1;
                continue;
            };
            self.device_ns = self.device_ns.saturating_add(span.length_ns());
            self.add_span((shape.device, shape.queue.1), span);
        }
    }

    fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.untimed += other.untimed;
        self.device_ns = self.device_ns.saturating_add(other.device_ns);
        other.spans.iter().for_each(|(&stream, &span)| self.add_span(stream, span));
    }
}

pub(super) struct Projected {
    pub marked: Rc<Marked>,
    /// The innermost range that its thread had open when it began.
    pub parent: Option<MarkerId>,
    pub launched: Launched,
    passes: bool,
}

struct Open {
    /// Until it closes, it has only the work that no later range still holds.
    range: Projected,
    /// Of this range and those opened before it.
    first_end_ns: u64,
}

/// One thread's open ranges, by their start. They may overlap without nesting.
#[derive(Default)]
struct Stack(Vec<Open>);

impl Stack {
    fn push(&mut self, range: Projected) {
        let below_ns = self.0.last().map_or(u64::MAX, |below| below.first_end_ns);
        self.0.push(Open { first_end_ns: range.marked.host.span.end_ns.min(below_ns), range });
    }

    fn close_until(&mut self, time_ns: u64, closed: &mut Vec<Projected>) {
        if self.0.last().is_none_or(|open| open.first_end_ns > time_ns) {
            return;
        }
        let first = self.0.partition_point(|open| open.first_end_ns > time_ns);
        let (mut since, mut handed_down, mut still_open) =
            (Launched::default(), Launched::default(), Vec::new());
        for Open { mut range, .. } in self.0.drain(first..).rev() {
            since.add(&range.launched);
            handed_down.add(&range.launched);
            if range.marked.host.span.end_ns > time_ns {
                range.launched = mem::take(&mut handed_down);
                still_open.push(range);
            } else if range.passes {
                closed.push(Projected { launched: since.clone(), ..range });
            }
        }
        if let Some(below) = self.0.last_mut() {
            below.range.launched.add(&handed_down);
        }
        still_open.into_iter().rev().for_each(|range| self.push(range));
    }
}

#[derive(Default)]
pub(super) struct Projector {
    stacks: BTreeMap<ThreadId, Stack>,
    closed: Vec<Projected>,
}

impl Projector {
    /// The ranges that are open, in no order.
    pub fn open(&self) -> impl Iterator<Item = &Rc<Marked>> {
        self.stacks.values().flat_map(|stack| &stack.0).map(|open| &open.range.marked)
    }

    /// Goes through a stretch, in which these ranges begin. Returns each call's innermost range: one of its own
    /// thread, or else of the thread that it works for.
    pub fn add(&mut self, view: &View, new: &[Rc<Marked>], end_ns: u64) -> Vec<Option<Rc<Marked>>> {
        let mut by_thread = BTreeMap::<_, Vec<_>>::new();
        for marked in new {
            self.stacks.entry(marked.host.thread).or_default();
            by_thread.entry(marked.host.thread).or_default().push(marked);
        }
        let mut innermost = vec![None; view.trace.calls.len()];
        for (&thread, stack) in &mut self.stacks {
            let mut coming = by_thread.remove(&thread).unwrap_or_default().into_iter().peekable();
            let mut advance = |stack: &mut Stack, time_ns: u64| {
                while let Some(marked) = coming.next_if(|it| it.host.span.start_ns <= time_ns) {
                    stack.close_until(marked.host.span.start_ns, &mut self.closed);
                    stack.push(Projected {
                        marked: marked.clone(),
                        parent: stack.0.last().map(|open| open.range.marked.range.id),
                        launched: Launched::default(),
                        passes: view.keeps_range(thread, marked.host.span),
                    });
                }
                stack.close_until(time_ns, &mut self.closed);
            };
            for call in view.attribution.held_by(thread).iter().map(|&call| call as usize) {
                // A nested call comes with its outer one, and so can start beyond the end.
                advance(stack, view.trace.calls[call].start_ns.min(end_ns));
                let Some(Open { range, .. }) = stack.0.last_mut() else { continue };
                range.launched.add_call(view, call);
                if innermost[call].is_none() || view.trace.caller(call).thread == thread {
                    innermost[call] = Some(range.marked.clone());
                }
            }
            advance(stack, end_ns);
        }
        self.stacks.retain(|_, stack| !stack.0.is_empty());
        innermost
    }

    /// The closed ranges that began by this time, in order.
    pub fn take_closed(&mut self, begun_ns: u64) -> Vec<Projected> {
        let mut taken: Vec<_> =
            self.closed.extract_if(.., |it| it.marked.host.span.start_ns <= begun_ns).collect();
        taken.sort_by_key(|it| it.marked.order());
        taken
    }
}
