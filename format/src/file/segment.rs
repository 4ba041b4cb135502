//! What each segment must restate so that it can be read alone.

use crate::model::activity::{Activity, Marker, ObjectName, Status};
use crate::model::metadata::{Loss, LossCause, Metadata};
use crate::model::values::*;
use std::collections::BTreeMap;

/// Past this, the oldest activities are no longer restated. They stay where they were first written.
const BUDGET_BYTES: usize = 4 << 20;
/// More than the last one, because a window's operations can arrive after later windows have opened.
const RECENT_WINDOWS: u32 = 16;
const RECENT_WARNINGS: usize = 16;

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
enum MetadataKey {
    Process,
    Device(DeviceId),
    Window(u32),
    Clock,
    Heartbeat,
    DroppedStacks,
    Communicator(CommunicatorId),
    /// The one loss that can last.
    OtherProfiler,
    Warning(usize),
}

#[derive(Default)]
pub(crate) struct SegmentState {
    metadata: BTreeMap<MetadataKey, Metadata>,
    activities: BTreeMap<Key, (Activity, Option<u32>)>,
    bytes: usize,
    warnings: usize,
}

impl SegmentState {
    pub fn see_metadata(&mut self, record: &Metadata) {
        let key = match record {
            Metadata::Process(_) => MetadataKey::Process,
            Metadata::Device(device) => MetadataKey::Device(device.device),
            Metadata::Window(window) => MetadataKey::Window(window.index % RECENT_WINDOWS),
            Metadata::Clock(_) => MetadataKey::Clock,
            Metadata::Heartbeat(_) => MetadataKey::Heartbeat,
            Metadata::DroppedStacks(_) => MetadataKey::DroppedStacks,
            Metadata::Loss(Loss { cause: LossCause::OtherProfiler, end_ns, .. }) => {
                if end_ns.is_some() {
                    self.metadata.remove(&MetadataKey::OtherProfiler);
                    return;
                }
                MetadataKey::OtherProfiler
            }
            Metadata::Communicator(communicator) => MetadataKey::Communicator(communicator.id),
            Metadata::Loss(_) | Metadata::RoundTrip(_) => return,
            Metadata::Warning(_) => {
                self.warnings += 1;
                MetadataKey::Warning(self.warnings % RECENT_WARNINGS)
            }
        };
        self.metadata.insert(key, record.clone());
    }

    pub fn see(&mut self, activity: &Activity, status: Status, window: Option<u32>) {
        match status {
            Status::Provisional(ticket) => {
                return self.insert(Key::Provisional(ticket), activity, window);
            }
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
        self.insert(key, activity, window.filter(|_| !activity.is_setup()));
    }

    pub fn metadata(&self) -> impl Iterator<Item = &Metadata> {
        self.metadata.values()
    }

    /// Grouped by window, as each change of window takes a block.
    pub fn activities(&self) -> Vec<(&Activity, Status, Option<u32>)> {
        let restated = self.activities.iter().filter_map(|(key, (activity, window))| match *key {
            Key::EarlyEnd(_) => None,
            Key::Provisional(ticket) => Some((activity, Status::Provisional(ticket), *window)),
            _ => Some((activity, Status::Final, *window)),
        });
        let mut restated: Vec<_> = restated.collect();
        restated.sort_by_key(|&(.., window)| window);
        restated
    }

    fn insert(&mut self, key: Key, activity: &Activity, window: Option<u32>) {
        self.remove(key);
        self.bytes += activity.footprint();
        self.activities.insert(key, (activity.clone(), window));
        while self.bytes > BUDGET_BYTES
            && let Some((_, (oldest, _))) = self.activities.pop_first()
        {
            self.bytes -= oldest.footprint();
        }
    }

    fn remove(&mut self, key: Key) -> bool {
        let removed = self.activities.remove(&key);
        self.bytes -= removed.as_ref().map_or(0, |(activity, _)| activity.footprint());
        removed.is_some()
    }
}
