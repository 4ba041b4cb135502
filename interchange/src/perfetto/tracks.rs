//! The tracks of one process. Each lane is written as a track of its own, and Perfetto merges those that share a name.

use super::lanes::Lanes;
use super::proto::*;
use super::sequence::{Sequence, escape_nul};
use crate::metadata_events::Category;
use crate::source::LogSummary;
use cuwake_analysis::Span;
use cuwake_format::{DeviceId, Object, StreamId, ThreadId};
use foldhash::HashMap;
use indexmap::IndexMap;
use std::io::Write;

/// Each process gets a range of this many track UUIDs.
const IDS_PER_PROCESS: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Track {
    Metadata(Category),
    Steps,
    Overhead,
    Ranges(ThreadId),
    Marks(ThreadId),
    Calls(ThreadId),
    /// One thread's NVTX ranges, projected onto the operations that they launched in a stream.
    Projected(DeviceId, StreamId, ThreadId),
    Stream(DeviceId, StreamId),
    Unfinished(DeviceId, StreamId),
    Counter(DeviceId, &'static str),
}

/// Refers to a track without the cost of a hash lookup.
#[derive(Clone, Copy)]
pub struct TrackIndex(usize);

pub struct Tracks {
    pid: i32,
    process_uuid: u64,
    last_uuid: u64,
    threads: HashMap<ThreadId, u64>,
    /// Each track's lanes, and the UUID of each lane.
    lanes: IndexMap<Track, (Lanes, Vec<u64>), foldhash::fast::RandomState>,
}

impl Tracks {
    /// `pid` must be one that no other process in the trace has.
    pub fn begin(sequence: &mut Sequence<impl Write>, summary: &LogSummary, pid: i32) -> Self {
        let process = &summary.process;
        let mut process_name = summary.process_label();
        if u32::try_from(pid) != Ok(process.pid) {
            process_name += &format!(" (pid {})", process.pid);
        }
        let process_uuid = summary.number as u64 * IDS_PER_PROCESS + 1;
        sequence.add_track(TrackDescriptor {
            uuid: process_uuid,
            process: Some(ProcessDescriptor {
                pid,
                cmdline: process.command.clone(),
                process_name,
            }),
            child_ordering: Some(EXPLICIT_CHILD_ORDER),
            sibling_order_rank: Some(
                process.rank.and_then(|rank| rank.try_into().ok()).unwrap_or(i32::MAX),
            ),
            ..TrackDescriptor::default()
        });
        Self {
            pid,
            process_uuid,
            last_uuid: process_uuid,
            threads: HashMap::default(),
            lanes: IndexMap::default(),
        }
    }

    pub fn index(&mut self, track: Track) -> TrackIndex {
        let entry = self.lanes.entry(track);
        let index = TrackIndex(entry.index());
        entry.or_insert_with(|| {
            let may_nest =
                matches!(track, Track::Ranges(_) | Track::Calls(_) | Track::Projected(..));
            (Lanes::new(may_nest), Vec::new())
        });
        index
    }

    /// Returns the UUID of a lane that has room for this span, and adds a lane if none has.
    #[inline]
    pub fn lane_for(
        &mut self,
        sequence: &mut Sequence<impl Write>,
        summary: &LogSummary,
        TrackIndex(index): TrackIndex,
        span: Span,
    ) -> u64 {
        let (lanes, uuids) = &mut self.lanes[index];
        uuids
            .get(lanes.place(span))
            .copied()
            .unwrap_or_else(|| self.add_lane(sequence, summary, index))
    }

    #[cold]
    fn add_lane(
        &mut self,
        sequence: &mut Sequence<impl Write>,
        summary: &LogSummary,
        index: usize,
    ) -> u64 {
        let track = self.lanes.keys()[index];
        let parent_uuid = match track {
            Track::Ranges(thread) | Track::Marks(thread) | Track::Calls(thread) => {
                self.thread(sequence, summary, thread)
            }
            _ => self.process_uuid,
        };
        let (name, rank) = name_and_rank(track, summary);
        self.last_uuid += 1;
        sequence.add_track(TrackDescriptor {
            uuid: self.last_uuid,
            parent_uuid: Some(parent_uuid),
            name: Some(escape_nul(&name)),
            sibling_order_rank: Some(rank),
            counter: matches!(track, Track::Counter(..)).then_some(CounterDescriptor {}),
            ..TrackDescriptor::default()
        });
        self.lanes[index].1.push(self.last_uuid);
        self.last_uuid
    }

    fn thread(
        &mut self,
        sequence: &mut Sequence<impl Write>,
        summary: &LogSummary,
        thread: ThreadId,
    ) -> u64 {
        *self.threads.entry(thread).or_insert_with(|| {
            self.last_uuid += 1;
            let thread_name =
                summary.name_of(Object::THREAD, thread.0).map(|name| escape_nul(&name));
            sequence.add_track(TrackDescriptor {
                uuid: self.last_uuid,
                thread: Some(ThreadDescriptor { pid: self.pid, tid: thread.0.into(), thread_name }),
                child_ordering: Some(EXPLICIT_CHILD_ORDER),
                ..TrackDescriptor::default()
            });
            self.last_uuid
        })
    }
}

fn name_and_rank(track: Track, summary: &LogSummary) -> (String, i32) {
    let in_stream = |device: DeviceId, stream: StreamId, suffix: &str, order: u32| {
        let rank = device.0.min(63) << 24 | stream.0.min((1 << 22) - 1) << 2 | order;
        (format!("GPU {device} {}{suffix}", summary.stream_label(stream)), rank.cast_signed())
    };
    match track {
        Track::Metadata(Category::Clock) => ("clock".into(), -6),
        Track::Metadata(Category::Warning) => ("warnings".into(), -5),
        Track::Metadata(Category::Loss) => ("losses".into(), -4),
        Track::Metadata(Category::Window) => ("windows".into(), -3),
        Track::Steps => ("steps".into(), -2),
        Track::Overhead => ("CUPTI and driver overhead".into(), i32::MAX),
        Track::Counter(device, name) => (format!("GPU {device} {name}"), i32::MAX - 1),
        Track::Ranges(_) => ("ranges".into(), 0),
        Track::Marks(_) => ("marks".into(), 1),
        Track::Calls(_) => ("calls".into(), 2),
        Track::Projected(device, stream, _) => in_stream(device, stream, " ranges", 0),
        Track::Stream(device, stream) => in_stream(device, stream, "", 1),
        Track::Unfinished(device, stream) => in_stream(device, stream, " without times", 2),
    }
}
