//! Which recording of an event a wait is for.

use super::node::{HostCall, Recording};
use crate::read::{CallKind, Trace};
use cuwake_format::{Event, EventId, Synchronization, Wait};
use foldhash::HashMap;
use std::mem;

/// At least this many of the most recently used recordings are remembered.
const REMEMBERED: usize = 1 << 16;

/// An event and the number of its recording. CUPTI before 12.8 gives no number.
type Key = (EventId, Option<u64>);

#[derive(Clone, Copy)]
struct Recorded {
    call: HostCall,
    window: Option<u32>,
    /// Whether another thread recorded the event at the same time.
    has_raced: bool,
}

#[derive(Default)]
pub(super) struct Recordings {
    /// The newest recordings, and the ones before them.
    generations: [HashMap<Key, Recorded>; 2],
    /// The last call that may have recorded any event without a record of it.
    last_unseen: Option<u64>,
    has_forgotten: bool,
    /// Whether a wait was for a recording that may have been forgotten, or that a trace does not name.
    pub has_missed: bool,
}

impl Recordings {
    /// Takes each call in turn, with the event that it recorded.
    pub fn add(&mut self, trace: &Trace, call: usize, event: Option<&Event>) {
        let caller = trace.caller(call);
        if let Some(event) = event {
            let (key, call) =
                ((event.event, event.recording.map(u64::from)), HostCall::of(trace, call));
            let has_raced = self.get(key).is_some_and(|earlier| !earlier.call.precedes(&call));
            self.insert(key, Recorded { call, window: caller.window, has_raced });
        } else if let CallKind::EventRecord | CallKind::ContextEvent | CallKind::GraphLaunch =
            caller.kind
        {
            self.last_unseen = Some(trace.number_of(call));
        }
    }

    pub fn awaited_by(
        &mut self,
        trace: &Trace,
        call: usize,
        wait: &Synchronization,
    ) -> Option<Recording> {
        let key @ (event, number) = (wait.event?, wait.recording.map(u64::from));
        let found = self.get(key);
        let is_left_out = trace.info.is_imported() && wait.wait == Wait::STREAM_FOR_EVENT;
        self.has_missed |= found.is_none() && (self.has_forgotten || is_left_out);
        // Between two capture windows, the event may have been recorded again.
        let recorded = found.filter(|it| it.window == trace.caller(call).window)?;
        self.insert(key, recorded);
        let is_sure = number.is_some() || is_surely_latest(trace, call, event, &recorded);
        is_sure.then_some(Recording {
            event,
            call: recorded.call.number,
            is_assumed: number.is_none(),
        })
    }

    /// The numbers of the calls whose recordings are remembered.
    pub fn calls(&self) -> impl Iterator<Item = u64> {
        self.generations.iter().flat_map(HashMap::values).map(|it| it.call.number)
    }

    fn get(&self, key: Key) -> Option<Recorded> {
        let recorded = self.generations.iter().find_map(|it| it.get(&key)).copied();
        recorded.filter(|it| key.1.is_some() || self.last_unseen < Some(it.call.number))
    }

    fn insert(&mut self, key: Key, recorded: Recorded) {
        let [newest, older] = &mut self.generations;
        if newest.len() == REMEMBERED {
            self.has_forgotten |= !older.is_empty();
            *older = mem::take(newest);
        }
        newest.insert(key, recorded);
    }
}

/// Whether the event cannot have been recorded again before the wait took effect.
fn is_surely_latest(trace: &Trace, call: usize, event: EventId, recorded: &Recorded) -> bool {
    let wait = HostCall::of(trace, call);
    let later = &trace.events[trace.events.partition_point(|&(other, _)| other < call)..];
    let mut racing =
        later.iter().take_while(|&&(other, _)| !wait.precedes(&HostCall::of(trace, other)));
    !recorded.has_raced
        && !trace.info.lacks_records()
        && recorded.call.precedes(&wait)
        && trace.host_span.has_reached(wait.span.end_ns)
        && !racing.any(|(_, other)| other.event == event)
}
