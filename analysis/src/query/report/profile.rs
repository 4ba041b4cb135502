//! GPU time and idle time by stack and by when they were spent, so that a flame graph can be drawn for any period.

use super::causes::IdleCause;
use super::idle_code::{IdleAt, IdlePiece, between};
use crate::read::Trace;
use crate::scope::View;
use crate::span::Span;
use crate::stacks::{CallSite, SiteIndex};
use crate::times::sum;
use cuwake_format::{DeviceId, ThreadState};
use foldhash::HashMap;
use indexmap::IndexMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// The rows of a log beyond the heaviest so many lose their stacks.
const MAX_ROWS_WITH_STACKS: usize = 20_000;
const FIRST_RESOLUTION_NS: u64 = 1 << 10;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileRow {
    pub log: usize,
    /// The one that was idle. It is absent for GPU time.
    pub idle_device: Option<DeviceId>,
    /// Each with its share of the time. Only pauses that were never sampled have more than one.
    pub stacks: Vec<(Option<Arc<CallSite>>, Leaf, f64)>,
    /// Each span, with the time that was spent in it. That is less than its length if neighbours were merged.
    pub pieces: Vec<(Span, u64)>,
}

/// What the time below a stack was spent on.
#[derive(Clone, Debug)]
pub enum Leaf {
    /// With its readable name.
    Operation(String),
    Idle(IdleCause, Option<ThreadState>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Work(Option<SiteIndex>, u32),
    Idle(DeviceId, IdleCause, IdleAt),
}

/// Whenever it has too many pieces, it doubles the resolution and merges the neighbours in each row.
pub(super) struct ProfileBuilder {
    max_pieces: usize,
    resolution_ns: u64,
    /// In the order of their first pieces, so that a log always gives the same page.
    rows: IndexMap<Key, Vec<(Span, u64)>, foldhash::fast::RandomState>,
}

fn merges(last: &mut (Span, u64), next: (Span, u64), resolution_ns: u64) -> bool {
    let hull = last.0.hull(next.0);
    let fits = hull.length_ns() < resolution_ns;
    if fits {
        *last = (hull, last.1.saturating_add(next.1));
    }
    fits
}

impl ProfileBuilder {
    pub fn new(max_pieces: usize) -> Self {
        Self { max_pieces, resolution_ns: 0, rows: IndexMap::default() }
    }

    fn push(&mut self, key: Key, piece: (Span, u64)) {
        let row = self.rows.entry(key).or_default();
        if !row.last_mut().is_some_and(|last| merges(last, piece, self.resolution_ns)) {
            row.push(piece);
        }
    }

    pub fn add_idle(&mut self, device: DeviceId, pieces: &[IdlePiece]) {
        pieces
            .iter()
            .for_each(|it| self.push(Key::Idle(device, it.cause, it.at), (it.span, it.idle_ns)));
    }

    pub fn add(&mut self, view: &View) {
        let (trace, filter) = (view.trace, view.filter);
        for operation in trace.operations.iter().filter(|it| view.is_new_and_passes(it)) {
            let shape = trace.shape(operation);
            if let Some(span) = operation.span()
                && (filter.keeps_span(span) || filter.is_earlier(span))
            {
                let span = filter.clipped(span);
                self.push(Key::Work(operation.site(), shape.type_index), (span, span.length_ns()));
            }
        }
        while self.rows.values().map(|row| row.len() - 1).sum::<usize>() > self.max_pieces
            && self.resolution_ns < u64::MAX
        {
            let resolution_ns = self.resolution_ns.saturating_mul(2).max(FIRST_RESOLUTION_NS);
            self.rows
                .values_mut()
                .for_each(|row| row.dedup_by(|next, last| merges(last, *next, resolution_ns)));
            self.resolution_ns = resolution_ns;
        }
    }

    /// `trace` must be the last of its log. Also returns the length up to which pieces were merged.
    pub fn finish(self, trace: &Trace, log: usize) -> (Vec<ProfileRow>, u64) {
        let site = |index: Option<SiteIndex>| index.map(|it| Arc::clone(&trace.sites[it as usize]));
        let total_ns = |pieces: &[(Span, u64)]| sum(pieces.iter().map(|it| it.1));
        let mut sampled = HashMap::<_, Vec<_>>::default();
        for (key, pieces) in &self.rows {
            if let Key::Idle(_, cause, IdleAt::Pause(around, Some(sample))) = *key {
                sampled.entry((cause, around)).or_default().push((sample, total_ns(pieces) as f64));
            }
        }
        let stacks_of = |key| match key {
            Key::Work(index, kind) => {
                vec![(
                    site(index),
                    Leaf::Operation(trace.types[kind as usize].readable_name.clone()),
                    1.0,
                )]
            }
            Key::Idle(_, cause, IdleAt::Call(index)) => {
                vec![(site(index), Leaf::Idle(cause, None), 1.0)]
            }
            Key::Idle(_, cause, IdleAt::Pause(_, Some((index, state)))) => {
                vec![(site(Some(index)), Leaf::Idle(cause, Some(state)), 1.0)]
            }
            Key::Idle(_, cause, IdleAt::Pause(around, None)) => match sampled.get(&(cause, around))
            {
                None => vec![(between(trace, around).map(Arc::new), Leaf::Idle(cause, None), 1.0)],
                Some(all) => {
                    let all_ns = all.iter().map(|it| it.1).sum::<f64>().max(1.0);
                    Vec::from_iter(all.iter().map(|&((index, state), time_ns)| {
                        (site(Some(index)), Leaf::Idle(cause, Some(state)), time_ns / all_ns)
                    }))
                }
            },
        };
        let rows = self.rows.into_iter().map(|(key, pieces)| ProfileRow {
            log,
            idle_device: if let Key::Idle(device, ..) = key { Some(device) } else { None },
            stacks: stacks_of(key),
            pieces,
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|row| (Reverse(total_ns(&row.pieces)), row.pieces[0].0));
        rows.iter_mut()
            .skip(MAX_ROWS_WITH_STACKS)
            .flat_map(|row| &mut row.stacks)
            .for_each(|it| it.0 = None);
        (rows, self.resolution_ns)
    }
}
