//! What each segment must restate so that it can be read alone.

use crate::activity::{Activity, Marker, ObjectName, Status};
use crate::note::Note;
use crate::values::*;
use std::collections::BTreeMap;

/// Past this, the oldest activities are no longer restated. They stay where they were first written.
const BUDGET_BYTES: usize = 4 << 20;

/// The variants are in the order in which they are given up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// A range's end that came ahead of its start, from another thread's buffer.
    EarlyEnd(MarkerId),
    Name(Option<ThreadId>, Option<DeviceId>, Option<ContextId>, Option<StreamId>),
    Stream(StreamId, ContextId),
    RangeData(MarkerId),
    OpenRange(MarkerId),
    Provisional(Ticket),
    Context(ContextId),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum NoteKey {
    Process,
    Device(DeviceId),
    Window,
    Clock,
}

#[derive(Default)]
pub(crate) struct Standing {
    notes: BTreeMap<NoteKey, Note>,
    activities: BTreeMap<Key, Activity>,
    bytes: usize,
}

impl Standing {
    pub fn see_note(&mut self, note: &Note) {
        let key = match note {
            Note::Process(_) => NoteKey::Process,
            Note::Device(device) => NoteKey::Device(device.device),
            Note::Window(_) => NoteKey::Window,
            Note::Clock(_) => NoteKey::Clock,
            Note::Loss(_) | Note::Trouble(_) => return,
        };
        self.notes.insert(key, note.clone());
    }

    pub fn see(&mut self, activity: &Activity, status: Status) {
        match status {
            Status::Provisional(ticket) => return self.insert(Key::Provisional(ticket), activity),
            Status::Supersedes(ticket) => _ = self.remove(Key::Provisional(ticket)),
            Status::Final => {}
        }
        let key = match *activity {
            Activity::Context(ref context) => Key::Context(context.context),
            Activity::Stream(ref stream) => Key::Stream(stream.stream, stream.context),
            Activity::ObjectName(ObjectName { thread, device, context, stream, .. }) => {
                Key::Name(thread, device, context, stream)
            }
            Activity::Marker(Marker { edge: Edge::START, id, .. }) => {
                if self.remove(Key::EarlyEnd(id)) {
                    return;
                }
                Key::OpenRange(id)
            }
            Activity::Marker(Marker { edge: Edge::END, id, .. }) => {
                self.remove(Key::RangeData(id));
                if self.remove(Key::OpenRange(id)) {
                    return;
                }
                Key::EarlyEnd(id)
            }
            Activity::MarkerData(ref data)
                if self.activities.contains_key(&Key::OpenRange(data.id)) =>
            {
                Key::RangeData(data.id)
            }
            _ => return,
        };
        self.insert(key, activity);
    }

    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.values()
    }

    pub fn activities(&self) -> impl Iterator<Item = (&Activity, Status)> {
        self.activities.iter().filter_map(|(key, activity)| match *key {
            Key::EarlyEnd(_) => None,
            Key::Provisional(ticket) => Some((activity, Status::Provisional(ticket))),
            _ => Some((activity, Status::Final)),
        })
    }

    fn insert(&mut self, key: Key, activity: &Activity) {
        self.remove(key);
        self.bytes += activity.footprint();
        self.activities.insert(key, activity.clone());
        while self.bytes > BUDGET_BYTES
            && let Some((_, oldest)) = self.activities.pop_first()
        {
            self.bytes -= oldest.footprint();
        }
    }

    fn remove(&mut self, key: Key) -> bool {
        let removed = self.activities.remove(&key);
        self.bytes -= removed.as_ref().map_or(0, Activity::footprint);
        removed.is_some()
    }
}
