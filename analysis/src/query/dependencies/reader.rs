//! Turns the calls of each trace into nodes.

use super::node::{Action, Awaited, HostCall, Node, Stream, Work};
use super::recordings::Recordings;
use super::values::{self, ValueWaits};
use crate::read::{CallKind, Operation, StreamKey, Trace};
use cuwake_format::{ContextId, Event, StreamId, Synchronization, Wait};

/// Follows one pass without carry-over.
pub(crate) struct NodeReader<'a> {
    values: &'a ValueWaits,
    recordings: Recordings,
}

impl<'a> NodeReader<'a> {
    pub fn new(values: &'a ValueWaits) -> Self {
        Self { values, recordings: Recordings::default() }
    }

    /// Each node with the index of its call. They must all be taken before those of the next trace.
    pub fn nodes(&mut self, trace: &Trace) -> impl Iterator<Item = (usize, Node)> {
        self.read(trace, true)
    }

    /// The same without the launches, which is much quicker.
    pub fn nodes_without_work(&mut self, trace: &Trace) -> impl Iterator<Item = (usize, Node)> {
        self.read(trace, false)
    }

    fn read(&mut self, trace: &Trace, with_work: bool) -> impl Iterator<Item = (usize, Node)> {
        let streams = Vec::from_iter(trace.shapes.iter().map(|it| stream(trace, it.stream)));
        let (mut events, mut waits) = (&trace.events[..], &trace.waits[..]);
        (0..trace.calls.len()).filter_map(move |call| {
            let (event, wait) = (take_last_of(&mut events, call), take_last_of(&mut waits, call));
            // A graph launch records events too, but nothing tells where among its nodes.
            let caller = trace.caller(call);
            let event =
                event.filter(|_| caller.kind == CallKind::EventRecord && caller.return_code == 0);
            self.recordings.add(trace, call, event);
            let action = match trace.operations_of(call) {
                [] => self.action_without_work(trace, call, event, wait)?,
                _ if !with_work => return None,
                operations => Action::Launch(work(trace, call, operations, &streams)),
            };
            Some((call, Node { call: HostCall::of(trace, call), action }))
        })
    }

    /// The numbers of the calls whose events can still be waited for.
    pub fn remembered_recordings(&self) -> impl Iterator<Item = u64> {
        self.recordings.calls()
    }

    /// Whether a wait may lack its node because its event was recorded too long before, or is not in a trace.
    pub fn has_missed_wait(&self) -> bool {
        self.recordings.has_missed
    }

    fn action_without_work(
        &mut self,
        trace: &Trace,
        call: usize,
        event: Option<&Event>,
        wait: Option<&Synchronization>,
    ) -> Option<Action> {
        let stream = |context: ContextId, id: StreamId| stream(trace, StreamKey { context, id });
        if let Some(command) = values::commands_of(trace, call).last() {
            let writes = self.values.writes_awaited_by(trace.number_of(call));
            return Some(Action::MemoryOperation(
                stream(command.context, command.stream),
                writes.into(),
            ));
        } else if trace.caller(call).return_code != 0 {
            return None;
        } else if let Some(event) = event {
            return Some(Action::Record(stream(event.context, event.stream), event.event));
        }
        let Some(wait) = wait else {
            return only_context(trace, call).map(|it| Action::HostWait(Awaited::Context(it)));
        };
        let own_stream = || Some(stream(wait.context?, wait.stream?));
        let mut recording = || self.recordings.awaited_by(trace, call, wait);
        // During a stream capture, a stream's wait may only have become an edge of a graph.
        let is_captured = || trace.summary.captures.around(trace.calls[call].start_ns).is_some();
        Some(match wait.wait {
            _ if wait.return_code.is_some_and(|code| code != 0) => return None,
            Wait::STREAM_FOR_EVENT if !is_captured() => {
                Action::StreamWait(own_stream()?, recording()?)
            }
            Wait::HOST_FOR_EVENT => Action::HostWait(Awaited::Recording(recording()?)),
            Wait::HOST_FOR_STREAM => Action::HostWait(Awaited::Stream(own_stream()?)),
            Wait::HOST_FOR_CONTEXT => Action::HostWait(Awaited::Context(wait.context?)),
            _ => return None,
        })
    }
}

/// Removes the records of a call from the front of a list, and returns the last of them.
fn take_last_of<'a, Record>(
    records: &mut &'a [(usize, Record)],
    call: usize,
) -> Option<&'a Record> {
    let count = records.iter().take_while(|&&(other, _)| other == call).count();
    records.split_off(..count)?.last().map(|(_, record)| record)
}

fn stream(trace: &Trace, key: StreamKey) -> Stream {
    Stream { key, mode: trace.summary.stream_modes.get(&key).copied() }
}

/// `streams` has the stream of each shape.
fn work(trace: &Trace, call: usize, operations: &[Operation], streams: &[Stream]) -> Work {
    let (first, shape) = (&operations[0], trace.shape(&operations[0]));
    let stream = streams[first.shape_index()];
    let others = operations[1..].iter().map(|it| streams[it.shape_index()]);
    let mut more_streams = Vec::from_iter(others.filter(|it| it.key != stream.key));
    more_streams.sort_unstable_by_key(|it| it.key);
    more_streams.dedup_by_key(|it| it.key);
    Work {
        stream,
        more_streams: more_streams.into(),
        span: operations
            .iter()
            .map(|it| trace.exact_span(it))
            .reduce(|a, b| Some(a?.hull(b?)))
            .flatten(),
        is_graph: trace.is_graph_node(first),
        // Of the copies, only a plain one from the device to the host is sure to be done when its call returns.
        blocks_host: !shape.async_call
            && shape.graph.is_none()
            && trace.caller(call).return_code == 0
            && trace.type_of(first).kind.is_copy_to_host(),
    }
}

/// Below level `full`, a device synchronisation is only a call, which does not say what it waits for. In a process
/// with one context it can only be that one.
fn only_context(trace: &Trace, call: usize) -> Option<ContextId> {
    let contexts = &trace.devices_of_contexts;
    let is_sure = trace.caller(call).kind == CallKind::DeviceWait
        && contexts.len() == 1
        && !trace.info.lacks_records();
    is_sure.then(|| contexts.keys().next().copied())?
}
