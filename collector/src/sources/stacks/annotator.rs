//! Puts the stacks into the records of calls and graph nodes, on the drain thread.

use super::batch::BatchReader;
use super::shared::{Captured, Message, STACKS_LEVEL, Shared};
use crate::cuda::clock;
use crate::pipeline::annotators::Annotator;
use cuwake_format::internal::Row;
use cuwake_format::{
    Activity, CallKind, Correlation, Encoder, Frame, Kernel, Memcpy, Memset, Sample, Stack,
    ThreadId, ThreadState,
};
use foldhash::{HashMap, HashSet};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

/// A stack is kept for its call's record while at least this many more calls are made.
const KEPT_CALLS: usize = 200_000;
/// If the memory for stacks is nearly full, it is kept only this long, which is four flushes.
const KEPT_UNDER_PRESSURE: Duration = Duration::from_secs(1);
/// How long a stack may wait for its symbols, and how long all may together once the process is exiting.
const SYMBOL_TIMEOUT: Duration = Duration::from_secs(3);
const SYMBOL_TIMEOUT_AT_EXIT: Duration = Duration::from_millis(600);
const MAX_NODES: usize = 400_000;
const MAX_NODE_STACKS: usize = 1 << 14;
/// A graph's last replay can be running, or in CUPTI's buffers, when the graph is destroyed.
const KEPT_AFTER_DESTRUCTION: Duration = Duration::from_secs(5);
/// A thread that stays in one call is sampled after the first of these times, and then at the second.
const IN_CALL_SAMPLES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(900)];

pub struct StackAnnotator {
    shared: &'static Shared,
    /// Those that the threads are still filling in.
    batches: Vec<BatchReader<Captured>>,
    /// The latest calls, and those before them.
    calls: [HashMap<Correlation, Arc<Captured>>; 2],
    swapped_at: Instant,
    /// The threads that were in a call at the last update, each with the time of its next sample.
    in_calls: HashMap<ThreadId, (Correlation, Arc<Captured>, Instant)>,
    nodes: HashMap<u64, Stack>,
    /// The distinct stacks of the nodes, so that equal ones share their memory.
    node_stacks: HashSet<Stack>,
    destroyed: VecDeque<(Instant, u64)>,
    exit_deadline: Option<Instant>,
}

impl StackAnnotator {
    pub fn new(shared: &'static Shared) -> Self {
        let (calls, in_calls, nodes, node_stacks, destroyed, exit_deadline) = Default::default();
        Self {
            shared,
            batches: Vec::new(),
            calls,
            swapped_at: Instant::now(),
            in_calls,
            nodes,
            node_stacks,
            destroyed,
            exit_deadline,
        }
    }

    #[inline]
    fn of_call(&self, correlation: Correlation) -> Option<&Arc<Captured>> {
        self.calls.iter().find_map(|calls| calls.get(&correlation))
    }

    /// Waits a limited time for the symbolizer.
    fn resolved(&mut self, captured: &Captured) -> Option<Stack> {
        while captured.stack.get().is_none() {
            if self.shared.pipeline.is_exiting() {
                self.exit_deadline.get_or_insert(Instant::now() + SYMBOL_TIMEOUT_AT_EXIT);
            }
            if clock::elapsed_since(captured.created_ns) > SYMBOL_TIMEOUT
                || self.exit_deadline.is_some_and(|deadline| deadline < Instant::now())
            {
                self.shared.count_dropped_stack();
                break;
            }
            thread::sleep(Duration::from_micros(200));
        }
        captured.stack.get().cloned()
    }

    fn forget_old(&mut self, now: Instant) {
        let is_nearly_full = self.shared.free_bytes() < self.shared.limit_bytes() / 4;
        if self.calls[0].len() >= KEPT_CALLS
            || is_nearly_full && now - self.swapped_at >= KEPT_UNDER_PRESSURE
        {
            self.swapped_at = now;
            self.calls.swap(0, 1);
            self.calls[0].clear();
            self.calls[0].extend(self.in_calls.values().map(|it| (it.0, Arc::clone(&it.1))));
        }
        let is_due = |it: &&(Instant, u64)| now - it.0 >= KEPT_AFTER_DESTRUCTION;
        let due = self.destroyed.iter().take_while(is_due).count();
        self.destroyed.drain(..due).for_each(|(_, node)| _ = self.nodes.remove(&node));
        if due > 0 && self.node_stacks.len() >= MAX_NODE_STACKS {
            self.node_stacks = self.nodes.values().cloned().collect();
        }
    }

    fn read_batches(&mut self, now: Instant) {
        self.batches.retain_mut(|batch| {
            batch.read(|correlation, captured| {
                if captured.current_call.get() == Some(correlation) {
                    let call = (correlation, Arc::clone(captured), now + IN_CALL_SAMPLES[0]);
                    self.in_calls.insert(captured.thread, call);
                }
                self.calls[0].insert(correlation, Arc::clone(captured));
            })
        });
    }

    fn add_node(&mut self, node: u64, captured: &Captured, ranges: Vec<Frame>) {
        let Some(stack) = self.resolved(captured) else { return };
        let stack = match ranges.is_empty() {
            true => stack,
            false => {
                Stack::new(ranges.into_iter().map(Arc::new).chain(stack.frames().iter().cloned()))
            }
        };
        if self.node_stacks.len() < MAX_NODE_STACKS {
            self.node_stacks.insert(stack.clone());
        }
        self.set_node(node, self.node_stacks.get(&stack).cloned());
    }

    fn set_node(&mut self, node: u64, stack: Option<Stack>) {
        match stack.filter(|_| self.nodes.len() < MAX_NODES) {
            Some(stack) => _ = self.nodes.insert(node, stack),
            None => self.shared.count_dropped_stack(),
        }
    }

    /// A call's record is made when it returns, so only a sample can show where a hung thread stands.
    fn sample_threads_in_calls(&mut self, now: Instant) {
        let (pipeline, mut in_calls) = (self.shared.pipeline, mem::take(&mut self.in_calls));
        in_calls.retain(|_, (correlation, captured, _)| {
            captured.current_call.get() == Some(*correlation)
        });
        for (_, captured, due) in in_calls.values_mut().filter(|it| it.2 <= now) {
            *due = now + IN_CALL_SAMPLES[1];
            if let Some(window) = pipeline.window_for_monitoring(STACKS_LEVEL) {
                let (time_ns, stack) = (clock::now(), self.resolved(captured));
                let (thread, call, state) =
                    (captured.thread, captured.call.clone(), ThreadState::IN_CUDA_CALL);
                let sample = Sample {
                    start_ns: time_ns,
                    end_ns: time_ns,
                    thread,
                    state,
                    stack,
                    call,
                    ..Sample::default()
                };
                pipeline.push(window, sample);
            }
        }
        self.in_calls = in_calls;
    }
}

impl Annotator for StackAnnotator {
    fn update(&mut self) {
        let now = Instant::now();
        self.forget_old(now);
        for message in self.shared.take_messages() {
            match message {
                Message::Calls(batch) => {
                    self.batches.push(batch);
                    self.shared.spare_batches.refill();
                }
                Message::CallsDisabled => {
                    self.read_batches(now);
                    self.in_calls.retain(|_, (_, captured, _)| {
                        self.shared.is_followed_at_rest(CallKind::of(captured.call.as_ref()))
                    });
                }
                Message::NodeCreated(node, captured, ranges) => {
                    self.add_node(node.get(), &captured, ranges)
                }
                Message::NodeCloned { node, original } => {
                    self.nodes.remove(&node.get());
                    if let stack @ Some(_) = self.nodes.get(&original.get()).cloned() {
                        self.set_node(node.get(), stack);
                    }
                }
                Message::NodeDestroyed(node) => {
                    if self.nodes.contains_key(&node.get()) {
                        self.destroyed.push_back((now, node.get()));
                    }
                }
            }
        }
        self.read_batches(now);
        self.sample_threads_in_calls(now);
    }

    fn has_variants(&self) -> bool {
        !(self.calls.iter().all(HashMap::is_empty) && self.nodes.is_empty())
    }

    #[inline]
    fn variant(&self, row: &Row) -> u64 {
        match row.graph_node {
            0 => self.of_call(row.correlation).map_or(0, |it| Arc::as_ptr(it).addr() as u64),
            node => self.nodes.get(&node).map_or(0, |stack| stack.id().0),
        }
    }

    fn annotate(&mut self, record: &mut Activity, _: &mut Encoder) -> io::Result<bool> {
        match record {
            Activity::Call(call) => {
                let Some(captured) = self.of_call(call.correlation).cloned() else {
                    return Ok(true);
                };
                call.stack = self.resolved(&captured);
                return Ok(call.stack.is_some());
            }
            Activity::Kernel(Kernel { graph_node: Some(node), stack, .. })
            | Activity::Memcpy(Memcpy { graph_node: Some(node), stack, .. })
            | Activity::Memset(Memset { graph_node: Some(node), stack, .. }) => {
                *stack = self.nodes.get(&node.get()).cloned();
            }
            _ => {}
        }
        Ok(true)
    }
}
