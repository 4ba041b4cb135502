//! A picture of a run that stays small however long the run is.

mod counters;
mod rows;

pub use counters::MemoryTrack;

use crate::names;
use crate::read::{Class, Info, LaunchConfig, NamedType, Trace, steps};
use crate::scope::View;
use crate::span::{Span, Spans};
use crate::stacks::{CallSite, SiteIndex};
use counters::Counters;
use cuwake_format::{DeviceId, Name, StreamAction, StreamId, Telemetry, ThreadId};
use foldhash::HashMap;
use rows::{OpenSlice, OpenTrack};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_TRACKS: usize = 200;
/// Of those, the threads get at most this many, so that later logs have room for their streams.
const MAX_HOST_TRACKS: usize = 150;
/// The resolution when slices are first merged. It doubles from there.
const FIRST_RESOLUTION_NS: u64 = 1 << 10;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// For each log its streams, and then its threads with the busiest first.
    pub tracks: Vec<Track>,
    /// How many tracks did not fit. They are those with the fewest slices, and those of later logs.
    pub tracks_left_out: usize,
    /// Neighbours were merged into slices up to this long. It is zero if none were merged.
    pub resolution_ns: u64,
    pub labels: Vec<Label>,
    pub memory: Vec<MemoryTrack>,
    /// The samples of each device, with its log.
    pub telemetry: Vec<(usize, Vec<Telemetry>)>,
    /// Whether those two have only some of their points.
    pub is_thinned: bool,
    /// For each log, when nothing was recorded, and when records may have been lost.
    pub unrecorded: Vec<[Vec<Span>; 2]>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Track {
    pub log: usize,
    pub place: Place,
    /// The slices of a row are in order and do not overlap.
    pub rows: Vec<Vec<Slice>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Ranges(ThreadId),
    Calls(ThreadId),
    Stream(DeviceId, StreamId),
}

/// An operation, a call or a range. If several were merged, all but its times are those of the longest.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slice {
    pub span: Span,
    /// An index into [`Timeline::labels`].
    pub label: u32,
    pub count: u32,
    /// How much of the span they fill.
    pub busy_ns: u64,
    /// An operation has its id, and the time of its call.
    pub id: u64,
    pub call: Option<Span>,
}

/// What many slices have in common.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Label {
    pub name: String,
    /// The name under which the report adds up a range.
    pub group: Option<String>,
    pub site: Option<Arc<CallSite>>,
    /// Whether it is a call that waits for the device.
    pub waits: bool,
    /// The rest is for operations.
    pub class: Option<Class>,
    pub config: Option<LaunchConfig>,
    pub bytes: u64,
    pub times_estimated: bool,
    pub call: Option<(String, ThreadId)>,
    pub blocked_by: Option<StreamAction>,
}

/// A label is made readable only at the end, since most slices are merged away before then.
#[derive(Clone, PartialEq, Eq, Hash)]
enum RawLabel {
    Range(Option<Name>),
    Call {
        name: Option<Name>,
        site: Option<SiteIndex>,
        waits: bool,
    },
    Operation {
        type_index: u32,
        site: Option<SiteIndex>,
        config: Option<LaunchConfig>,
        bytes: u64,
        times_estimated: bool,
        call: Option<(Option<Name>, ThreadId, Option<StreamAction>)>,
    },
}

/// A label, with an operation's id and the time of its call.
type Member = (RawLabel, u64, Option<Span>);

/// Builds the tracks of one log. Whenever they have too many slices, it doubles the resolution and merges them.
pub(super) struct TimelineBuilder {
    max_slices: usize,
    resolution_ns: u64,
    tracks: BTreeMap<Place, OpenTrack<Member>>,
    counters: Counters,
    types: Arc<Vec<NamedType>>,
    sites: Arc<Vec<Arc<CallSite>>>,
}

fn operation_at(trace: &Trace, index: usize) -> Member {
    let operation = &trace.operations[index];
    let (shape, caller) = (trace.shape(operation), operation.call().map(|it| trace.caller(it)));
    let label = RawLabel::Operation {
        type_index: shape.type_index,
        site: operation.site(),
        config: shape.config,
        bytes: shape.bytes,
        times_estimated: shape.times_estimated,
        call: caller.map(|it| (it.name.clone(), it.thread, it.blocked_by)),
    };
    let call = operation.call().map(|it| trace.calls[it]).filter(|it| it.duration_ns().is_some());
    (label, trace.id_of(operation), call.map(|it| it.span()))
}

fn call_at(trace: &Trace, call: usize) -> Member {
    let (name, waits) = (trace.caller(call).name.clone(), trace.waiting_span(call).is_some());
    (RawLabel::Call { name, site: trace.site_of_call(call), waits }, 0, None)
}

impl TimelineBuilder {
    pub fn new(max_slices: usize) -> Self {
        let (tracks, counters, types, sites) = Default::default();
        Self { max_slices, resolution_ns: 0, tracks, counters, types, sites }
    }

    /// It needs a pass with carry-over, so that the operations come in the order of their start.
    pub fn add(&mut self, view: &View) {
        let trace = view.trace;
        if trace.is_last() {
            (self.types, self.sites) = (Arc::clone(&trace.types), Arc::clone(&trace.sites));
        }
        self.counters.add(view);
        let mut slices = BTreeMap::<Place, Vec<(Span, usize)>>::new();
        let is_new =
            |span: Span, new: Span| new.start_ns <= span.start_ns && new.has_reached(span.start_ns);
        for (index, operation) in trace.operations.iter().enumerate() {
            if let Some(span) = operation.span().filter(|_| view.passes_at_any_time(operation))
                && is_new(span, trace.device_span)
                && view.filter.keeps_span(span)
            {
                let shape = trace.shape(operation);
                slices
                    .entry(Place::Stream(shape.device, shape.stream.id))
                    .or_default()
                    .push((span, index));
            }
        }
        for call in view.calls().filter(|&call| trace.calls[call].duration_ns().is_some()) {
            let track = slices.entry(Place::Calls(trace.caller(call).thread)).or_default();
            track.push((trace.calls[call].span(), call));
        }
        for (index, range) in view.ranges.iter().enumerate() {
            if is_new(range.span, trace.host_span) {
                slices.entry(Place::Ranges(range.thread)).or_default().push((range.span, index));
            }
        }
        for (place, mut slices) in slices {
            slices.sort_by_key(|(span, _)| (span.start_ns, Reverse(span.end_ns)));
            let track = self.tracks.entry(place).or_insert_with(OpenTrack::new);
            for (span, index) in slices {
                track.add(span, self.resolution_ns, || match place {
                    Place::Ranges(_) => (RawLabel::Range(view.ranges[index].name.clone()), 0, None),
                    Place::Calls(_) => call_at(trace, index),
                    Place::Stream(..) => operation_at(trace, index),
                });
            }
        }
        while self.tracks.values().map(OpenTrack::mergeable).sum::<usize>() > self.max_slices {
            self.resolution_ns = self.resolution_ns.saturating_mul(2).max(FIRST_RESOLUTION_NS);
            self.tracks.values_mut().for_each(|track| track.merge(self.resolution_ns));
        }
    }

    fn readable(&self, label: &RawLabel) -> Label {
        let site = |index: &Option<SiteIndex>| index.map(|it| Arc::clone(&self.sites[it as usize]));
        let of_call =
            |name: &Option<Name>| name.as_ref().map_or(names::UNNAMED.into(), names::call);
        match label {
            RawLabel::Range(name) => Label {
                name: name.as_ref().map_or(names::UNNAMED.into(), |it| it.to_text().into()),
                group: name.as_ref().map(|it| steps::group_name(it).to_text().into()),
                ..Label::default()
            },
            RawLabel::Call { name, site: index, waits } => {
                Label { name: of_call(name), site: site(index), waits: *waits, ..Label::default() }
            }
            &RawLabel::Operation {
                type_index,
                site: ref index,
                config,
                bytes,
                times_estimated,
                ref call,
            } => {
                let NamedType { readable_name, class, .. } = &self.types[type_index as usize];
                Label {
                    name: readable_name.clone(),
                    site: site(index),
                    class: Some(*class),
                    config,
                    bytes,
                    times_estimated,
                    call: call.as_ref().map(|(name, thread, _)| (of_call(name), *thread)),
                    blocked_by: call.as_ref().and_then(|it| it.2),
                    ..Label::default()
                }
            }
        }
    }

    /// Adds as many of its tracks as the timeline has room for.
    pub fn finish(mut self, log: usize, info: &Info, timeline: &mut Timeline) {
        let thread_of = |place| match place {
            Place::Ranges(thread) | Place::Calls(thread) => Some(thread),
            Place::Stream(..) => None,
        };
        let (mut tracks, mut counts) =
            (Vec::from_iter(std::mem::take(&mut self.tracks)), HashMap::<_, u64>::default());
        tracks.iter().for_each(|(place, track)| {
            *counts.entry(thread_of(*place)).or_default() += track.count
        });
        tracks.sort_by_key(|&(place, _)| {
            (thread_of(place).map(|it| (Reverse(counts[&Some(it)]), it)), place)
        });
        let on_host = timeline.tracks.iter().filter(|it| thread_of(it.place).is_some()).count();
        let streams = tracks.partition_point(|it| thread_of(it.0).is_none());
        let room = (MAX_TRACKS - timeline.tracks.len()).min(streams + MAX_HOST_TRACKS - on_host);
        timeline.tracks_left_out += tracks.len().saturating_sub(room);
        tracks.truncate(room);

        let mut indexes = HashMap::default();
        let mut labelled =
            |OpenSlice { span, count, busy_ns, longest: (label, id, call), .. }| {
                let label = *indexes.entry(label).or_insert_with_key(|label| {
                    timeline.labels.push(self.readable(label));
                    timeline.labels.len() as u32 - 1
                });
                Slice { span, label, count, busy_ns, id, call }
            };
        for (place, track) in tracks {
            let rows =
                track.rows.into_iter().map(|row| row.into_iter().map(&mut labelled).collect());
            timeline.tracks.push(Track { log, place, rows: rows.collect() });
        }
        timeline.resolution_ns = timeline.resolution_ns.max(self.resolution_ns);
        timeline.is_thinned |= self.counters.is_thinned();
        let (memory, telemetry) = self.counters.finish(log);
        timeline.memory.extend(memory);
        timeline.telemetry.extend(telemetry);
        let windows = info
            .windows
            .iter()
            .map(|it| Span::open(it.window.start_ns, it.window.end_ns.or(info.last_ns)));
        let unrecorded = info.recorded_within(&Spans::from_iter(windows), None).complement();
        timeline
            .unrecorded
            .push([unrecorded, info.spans_with_losses()].map(|it| it.iter().collect()));
    }
}
