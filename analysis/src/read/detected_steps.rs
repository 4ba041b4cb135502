//! The steps of a program that marks none. Its [main loop](MainLoop) is looked for in a bounded number of events,
//! and then followed through the rest.

use super::main_loop::{Event, MIN_STEPS, MainLoop, Role, Token};
use super::operation_type::OperationType;
use super::steps::{Step, StepSource};
use super::trace::{Shape, Trace};
use crate::span::Span;
use crate::stacks::{HostActivity, Location, SiteIndex};
use crate::times::sum;
use cuwake_format::{CallKind, Direction, GraphId, Stack, ThreadId};
use foldhash::HashMap;

const MAX_EVENTS: usize = 1 << 19;
/// The first loop comes before all others, so its steps can be taken after this many events, while they are in the cache.
const EVENTS_OF_FIRST_LOOP: usize = 1 << 12;
/// A program can have several phases, each with a loop of its own. The one that takes the most time is kept.
const MAX_LOOPS: usize = 8;
/// Every step takes memory in every query. Those after this many are not numbered.
pub const MAX_DETECTED_STEPS: usize = 500_000;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// A PyTorch operator chooses among several kernels by the size and the alignment of its tensors.
    Operator(Option<SiteIndex>),
    /// The user's frames, and the index of the operation's type. A library can take another path to the same kernel,
    /// as JAX does just after it has compiled.
    Launch(Option<Stack>, u32),
    Replay(Option<Stack>, GraphId),
    Wait(Option<SiteIndex>, CallKind),
    /// An optimizer launches other kernels in its first step, so it goes by the line that calls it.
    Optimizer(Option<Location>),
}

#[derive(Default)]
pub(super) struct StepDetector {
    tokens: HashMap<Identity, (Token, Role)>,
    /// Those since the end of the last step.
    events: Vec<Event>,
    /// The capture window and the end of that step, unless events after it have been dropped.
    last_end: Option<(Option<u32>, u64)>,
    loops: Vec<(MainLoop, Vec<Step>)>,
    /// The one that launched first.
    thread: Option<ThreadId>,
}

impl StepDetector {
    /// Takes the traces of a pass without carry-over.
    pub fn add(&mut self, trace: &Trace) {
        // A direct-mapped cache of the event for a caller and the shape of its first operation.
        let mask = (4 * (trace.callers.len() + trace.shapes.len())).next_power_of_two() - 1;
        let known = &mut *vec![(usize::MAX, None); mask + 1];
        for (index, call, operations) in trace.calls_with_operations(0..trace.calls.len()) {
            let shape = operations.first().map_or(0, |it| it.shape_index() + 1);
            let key = call.caller_index() << 32 | shape;
            let (known_key, kind) = &mut known[(call.caller_index() * 157 + shape) & mask];
            if *known_key != key {
                (*known_key, *kind) = (key, self.kind_of(trace, index));
            }
            let Some((token, role, window)) = *kind else { continue };
            let device_ns = match operations {
                [only] => only.duration_ns().unwrap_or(0),
                _ => sum(operations.iter().filter_map(|it| it.duration_ns())),
            };
            self.push(Event { token, role, window, span: call.span(), device_ns });
        }
    }

    /// The token, the role and the capture window of a call's event, if it has one.
    #[inline(never)]
    fn kind_of(&mut self, trace: &Trace, call: usize) -> Option<(Token, Role, Option<u32>)> {
        let (caller, first) = (trace.caller(call), trace.operations_of(call).first());
        let site = caller.site.map(|it| &trace.sites[it as usize]);
        // An autotuner runs each candidate in a loop, which can outnumber the program's own.
        let is_compiling =
            matches!(site.and_then(|it| it.activity), Some(HostActivity::Compiling(_)));
        if caller.is_nested || is_compiling || first.is_none() && !caller.kind.waits() {
            return None;
        }
        self.thread.get_or_insert(caller.thread);
        let own_stack = || site.map(|it| it.own_stack());
        let identity = match first.map(|it| trace.shape(it)) {
            _ if site.is_some_and(|it| it.is_in_optimizer) => {
                Identity::Optimizer(trace.location(caller.site))
            }
            Some(&Shape { graph: Some(graph), .. }) => Identity::Replay(own_stack(), graph),
            Some(_) if site.is_some_and(|it| it.operator.is_some()) => {
                Identity::Operator(caller.site)
            }
            Some(shape) => Identity::Launch(own_stack(), shape.type_index),
            None => Identity::Wait(caller.site, caller.kind),
        };
        let token = self.tokens.len() as Token;
        let (token, role) = *self.tokens.entry(identity).or_insert_with_key(|identity| {
            let role = match (identity, first.map(|it| trace.type_of(it))) {
                (Identity::Optimizer(_), _) => Role::Optimizer,
                (Identity::Replay(..), _) => Role::Kernel,
                (_, None) => Role::Output,
                (_, Some(named)) => match named.kind {
                    OperationType::Kernel(_)
                        if site.is_none() && is_of_optimizer(&named.readable_name) =>
                    {
                        Role::Optimizer
                    }
                    OperationType::Kernel(_) => Role::Kernel,
                    OperationType::Copy { direction: Direction::HOST_TO_DEVICE, .. } => Role::Input,
                    OperationType::Copy { direction: Direction::DEVICE_TO_HOST, .. } => {
                        Role::Output
                    }
                    _ => Role::Other,
                },
            };
            (token, role)
        });
        Some((token, role, caller.window))
    }

    fn push(&mut self, event: Event) {
        if event.role == Role::Optimizer
            && let Some(last) = self.events.last_mut()
            && (last.role, last.window) == (Role::Optimizer, event.window)
        {
            let device_ns = last.device_ns.saturating_add(event.device_ns);
            *last = Event { span: last.span.hull(event.span), device_ns, ..event };
            return;
        }
        if self.events.len() >= MAX_EVENTS {
            self.take_steps(event.span.start_ns, false);
        } else if self.loops.first().is_some_and(|it| it.0.anchor == event.token)
            && self.events.len() >= EVENTS_OF_FIRST_LOOP
        {
            self.follow(0, event.span.start_ns, false);
        }
        self.events.push(event);
    }

    pub fn finish(mut self, has_exit: bool) -> Vec<Step> {
        self.take_steps(u64::MAX, has_exit);
        let all = self.loops.into_iter().map(|(_, steps)| steps).filter(|it| it.len() >= MIN_STEPS);
        all.max_by_key(|steps| sum(steps.iter().map(|it| it.span.length_ns()))).unwrap_or_default()
    }

    /// Turns the events into steps, and keeps those of the step that has not ended. `next_ns` is the start of the next event.
    #[cold]
    fn take_steps(&mut self, next_ns: u64, has_exit: bool) {
        let Self { events, loops, last_end, .. } = self;
        let mut current =
            loops.iter().position(|(it, _)| events.iter().any(|event| event.token == it.anchor));
        if current.is_none()
            && loops.len() < MAX_LOOPS
            && let Some(found) = MainLoop::find(events, has_exit)
        {
            (current, *last_end) = (Some(loops.len()), None);
            loops.push((found, Vec::new()));
        }
        current.inspect(|&it| self.follow(it, next_ns, has_exit));
        if let dropped @ 1.. = self.events.len().saturating_sub(MAX_EVENTS / 2) {
            self.events.drain(..dropped);
            self.last_end = None;
        }
    }

    /// Takes the steps of one of the loops.
    #[inline(never)]
    fn follow(&mut self, index: usize, next_ns: u64, has_exit: bool) {
        let (Self { events, loops, last_end, thread, .. }, mut from) = (self, 0);
        let (main, steps) = &mut loops[index];
        let mut anchors =
            (0..events.len()).filter(|&it| events[it].token == main.anchor).peekable();
        while let Some(anchor) = anchors.next() {
            let tail = events[anchor + 1..].iter().take(main.tail);
            let tail =
                tail.take_while(|it| it.window == events[anchor].window && it.token != main.anchor);
            let end = anchor + tail.count() + 1;
            if end == events.len()
                && end <= anchor + main.tail
                && anchors.peek().is_none()
                && !has_exit
            {
                break;
            }
            let (start_ns, is_partial) = start_of(&events[from..end], main, *last_end);
            // Another thread can be in a long wait.
            let next_ns = events.get(end).map_or(next_ns, |it| it.span.start_ns);
            let Event { span, window, .. } = events[end - 1];
            let end_ns = span.end_ns.max(span.start_ns + 1).min(next_ns).max(start_ns);
            (from, *last_end) = (end, Some((window, end_ns)));
            steps.extend((steps.len() < MAX_DETECTED_STEPS).then_some(Step {
                number: steps.len() as u64,
                span: Span::new(start_ns, end_ns),
                thread: thread.unwrap_or_default(),
                is_partial,
                source: StepSource::Detected,
            }));
        }
        events.drain(..from);
    }
}

/// Takes the events since the last step, up to the end of this one. If they are far more than a step has, they begin
/// with something else, such as start-up or an evaluation. Also returns whether the step's start is missing.
fn start_of(
    events: &[Event],
    main: &MainLoop,
    last_end: Option<(Option<u32>, u64)>,
) -> (u64, bool) {
    let window = events[events.len() - 1].window;
    if let Some((_, end_ns)) =
        last_end.filter(|it| it.0 == window && events.len() < 2 * main.length)
    {
        return (end_ns, false);
    }
    let events =
        &events[events.iter().rposition(|it| it.window != window).map_or(0, |it| it + 1)..];
    let (token, count) = main.head;
    let head = events.iter().rev().filter(|it| it.token == token).nth(count - 1);
    let first = head.unwrap_or(&events[events.len().saturating_sub(main.length)]);
    (first.span.start_ns, head.is_none() && events.len() < main.length)
}

/// For logs without stacks. PyTorch, Apex and DeepSpeed update many tensors in one kernel.
fn is_of_optimizer(kernel: &str) -> bool {
    kernel.contains("multi_tensor_apply_kernel")
}
