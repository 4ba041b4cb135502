//! A picture of a run that stays small however long the run is.

use crate::{Class, Span, View};
use cuwake_format::{DeviceId, StreamId, ThreadId};
use indexmap::IndexSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Slices that overlap more deeply share a track's last row.
const MAX_ROWS: usize = 12;
const MAX_TRACKS: usize = 200;

#[derive(Debug, Default)]
pub struct Timeline {
    pub tracks: Vec<Track>,
    /// Those with the fewest slices, and those of later logs, beyond the 200 that fit.
    pub tracks_left_out: usize,
    /// Neighbours were merged into slices up to this long; zero if each stands alone.
    pub resolution_ns: u64,
    names: IndexSet<(String, Option<Class>), foldhash::fast::RandomState>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Track {
    pub log: usize,
    pub place: Place,
    /// In each, the slices are in order and do not overlap.
    pub rows: Vec<Vec<Slice>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Ranges(ThreadId),
    Calls(ThreadId),
    Stream(DeviceId, StreamId),
}

/// An operation, a call or a range; or several, named by the longest.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slice {
    pub span: Span,
    /// A place in [`Timeline::names`].
    pub name: u32,
    pub count: u32,
    /// How much of the span they fill.
    pub busy_ns: u64,
}

type Row = Vec<(Span, u32)>;

impl Timeline {
    /// Each with its class, if it is an operation's.
    pub fn names(&self) -> impl Iterator<Item = (&str, Option<Class>)> {
        self.names.iter().map(|(name, class)| (name.as_str(), *class))
    }

    /// Adds about `max_slices` at most.
    pub fn add(&mut self, view: &View, log: usize, max_slices: usize) {
        let (trace, mut tracks) = (view.trace, BTreeMap::<Place, Row>::new());
        // Until they are merged, slices are named by their place in the trace.
        for operation in view.operations() {
            let shape = trace.shape(operation);
            let track = tracks.entry(Place::Stream(shape.device, shape.queue.1)).or_default();
            track.extend(operation.span().map(|span| (span, shape.job)));
        }
        for (index, call) in view.calls().map(|index| (index, &trace.calls[index])) {
            let track = tracks.entry(Place::Calls(trace.caller(index).thread)).or_default();
            track.extend(call.duration_ns().map(|_| (call.span(), call.caller_index() as u32)));
        }
        for (range, place) in view.ranges.iter().zip(0..) {
            tracks.entry(Place::Ranges(range.thread)).or_default().push((range.span, place));
        }

        let mut tracks =
            Vec::from_iter(tracks.into_iter().filter(|(_, slices)| !slices.is_empty()));
        let room = MAX_TRACKS - self.tracks.len();
        self.tracks_left_out += tracks.len().saturating_sub(room);
        tracks.sort_by_key(|(_, slices)| Reverse(slices.len()));
        tracks.truncate(room);
        tracks.sort_by_key(|&(place, _)| match place {
            Place::Ranges(thread) | Place::Calls(thread) => (false, Some(thread), place),
            Place::Stream(..) => (true, None, place),
        });
        let tracks: Vec<_> =
            tracks.into_iter().map(|(place, slices)| (place, into_rows(slices))).collect();

        let rows = || tracks.iter().flat_map(|(_, rows)| rows);
        let fits = |&resolution_ns: &u64| {
            rows()
                .flat_map(|row| merged(row, resolution_ns))
                .nth(max_slices.max(rows().count()))
                .is_none()
        };
        let resolution_ns =
            [0].into_iter().chain((10..64).map(|power| 1 << power)).find(fits).unwrap_or(u64::MAX);
        self.resolution_ns = self.resolution_ns.max(resolution_ns);
        for (place, rows) in tracks {
            let mut numbers = foldhash::HashMap::default();
            let mut named = |slice: Slice| {
                let name = *numbers.entry(slice.name).or_insert_with(|| {
                    let index = slice.name as usize;
                    let name = match place {
                        Place::Ranges(_) => (view.ranges[index].readable_name(), None),
                        Place::Calls(_) => (trace.callers[index].readable_name(), None),
                        Place::Stream(..) => {
                            (trace.jobs[index].readable_name.clone(), Some(trace.jobs[index].class))
                        }
                    };
                    self.names.insert_full(name).0 as u32
                });
                Slice { name, ..slice }
            };
            let rows = rows
                .iter()
                .map(|row| merged(row, resolution_ns).map(&mut named).collect())
                .collect();
            self.tracks.push(Track { log, place, rows });
        }
    }
}

fn into_rows(mut slices: Row) -> Vec<Row> {
    slices.sort_by_key(|(span, _)| (span.start_ns, Reverse(span.end_ns)));
    let mut rows = Vec::<Row>::new();
    for slice in slices {
        let has_room = |row: &Row| row.last().is_none_or(|last| last.0.end_ns <= slice.0.start_ns);
        let row = rows.iter().position(has_room).unwrap_or(rows.len().min(MAX_ROWS - 1));
        rows.resize_with(rows.len().max(row + 1), Row::new);
        rows[row].push(slice);
    }
    rows
}

fn merged(row: &[(Span, u32)], resolution_ns: u64) -> impl Iterator<Item = Slice> {
    let mut slices = row.iter().peekable();
    std::iter::from_fn(move || {
        let &(span, name) = slices.next()?;
        let (mut slice, mut longest_ns) =
            (Slice { span, name, count: 1, busy_ns: span.length_ns() }, span.length_ns());
        while let Some(&(next, name)) = slices.next_if(|(next, _)| {
            next.start_ns < slice.span.end_ns || slice.span.hull(*next).length_ns() < resolution_ns
        }) {
            slice.busy_ns +=
                Span::new(next.start_ns.max(slice.span.end_ns), next.end_ns).length_ns();
            (slice.span, slice.count) = (slice.span.hull(next), slice.count + 1);
            if next.length_ns() > longest_ns {
                (slice.name, longest_ns) = (name, next.length_ns());
            }
        }
        Some(slice)
    })
}
