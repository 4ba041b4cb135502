//! Spans of time, and unions of them.

use cuwake_format::Timestamp;
use serde::Serialize;
use std::mem;

/// From one time up to another, on a log's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Span {
    pub const ALWAYS: Self = Self { start_ns: 0, end_ns: u64::MAX };

    /// Empty if the end comes first.
    pub fn new(start_ns: u64, end_ns: u64) -> Self {
        Self { start_ns, end_ns: end_ns.max(start_ns) }
    }

    /// `None` if either time is missing or the clock stepped back between them.
    #[inline]
    pub fn between(start_ns: Timestamp, end_ns: Timestamp) -> Option<Self> {
        let [start_ns, end_ns] = [start_ns, end_ns].map(|it| it.map_or(0, Into::into));
        Self { start_ns, end_ns }.if_timed()
    }

    /// The same for times that are 0 if they are missing. Taking 1 away lets one comparison test all three conditions.
    #[inline]
    pub(crate) fn if_timed(self) -> Option<Self> {
        (self.start_ns.wrapping_sub(1) < self.end_ns).then_some(self)
    }

    /// Without a limit on the side whose time is missing.
    pub(crate) fn open(start_ns: Timestamp, end_ns: Timestamp) -> Self {
        Self::new(start_ns.map_or(0, Into::into), end_ns.map_or(u64::MAX, Into::into))
    }

    pub fn length_ns(self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    pub(crate) fn holds(self, time_ns: u64) -> bool {
        (self.start_ns..self.end_ns).contains(&time_ns)
    }

    /// Whether a time is before its end. A span without an end reaches every time.
    pub(crate) fn has_reached(self, time_ns: u64) -> bool {
        time_ns < self.end_ns || self.end_ns == u64::MAX
    }

    pub fn intersection(self, other: Self) -> Self {
        Self::new(self.start_ns.max(other.start_ns), self.end_ns.min(other.end_ns))
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start_ns < other.end_ns && other.start_ns < self.end_ns
    }

    /// Like `overlaps`, but also true if one ends where the other starts.
    pub fn touches(self, other: Self) -> bool {
        self.start_ns <= other.end_ns && other.start_ns <= self.end_ns
    }

    /// The shortest span that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start_ns.min(other.start_ns), self.end_ns.max(other.end_ns))
    }

    /// Makes the hull of some spans hold this one too.
    #[inline]
    pub(crate) fn widen(self, hull: &mut Option<Self>) {
        *hull = Some(hull.map_or(self, |hull| hull.hull(self)));
    }
}

/// A union of spans.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spans {
    /// Sorted, disjoint and not empty.
    spans: Vec<Span>,
    /// The total length up to and including each.
    totals_ns: Vec<u64>,
}

impl FromIterator<Span> for Spans {
    fn from_iter<Source: IntoIterator<Item = Span>>(source: Source) -> Self {
        let mut spans: Vec<_> = source.into_iter().filter(|span| span.length_ns() > 0).collect();
        spans.sort();
        spans.dedup_by(|next, last| {
            let touches = next.start_ns <= last.end_ns;
            if touches {
                *last = last.hull(*next);
            }
            touches
        });
        let totals_ns = spans.iter().scan(0, |total, span| {
            *total += span.length_ns();
            Some(*total)
        });
        Self { totals_ns: totals_ns.collect(), spans }
    }
}

impl Spans {
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.spans.iter().copied()
    }

    pub fn total_ns(&self) -> u64 {
        self.totals_ns.last().copied().unwrap_or(0)
    }

    /// The span that holds this time.
    pub fn around(&self, time_ns: u64) -> Option<Span> {
        self.spans.get(self.ended_by(time_ns)).copied().filter(|span| span.holds(time_ns))
    }

    pub fn total_within(&self, span: Span) -> u64 {
        self.total_before(span.end_ns).saturating_sub(self.total_before(span.start_ns))
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.total_within(span) > 0
    }

    pub fn pieces_within(&self, span: Span) -> impl Iterator<Item = Span> {
        let later = self.spans[self.ended_by(span.start_ns)..].iter();
        later.take_while(move |it| it.start_ns < span.end_ns).map(move |it| it.intersection(span))
    }

    /// Quickest if `other` has the fewer spans.
    pub fn intersection(&self, other: &Self) -> Self {
        other.iter().flat_map(|span| self.pieces_within(span)).collect()
    }

    pub fn complement(&self) -> Self {
        let starts = [0].into_iter().chain(self.iter().map(|span| span.end_ns));
        let ends = self.iter().map(|span| span.start_ns).chain([u64::MAX]);
        starts.zip(ends).map(|(start_ns, end_ns)| Span::new(start_ns, end_ns)).collect()
    }

    fn ended_by(&self, time_ns: u64) -> usize {
        self.spans.partition_point(|span| span.end_ns <= time_ns)
    }

    pub fn total_before(&self, time_ns: u64) -> u64 {
        let ended = self.ended_by(time_ns);
        let begun_ns = self.spans.get(ended).map_or(0, |it| time_ns.saturating_sub(it.start_ns));
        self.totals_ns[..ended].last().unwrap_or(&0) + begun_ns
    }
}

/// The length of a union of spans, which must be added by their start.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Union {
    pub total_ns: u64,
    until_ns: u64,
}

impl Union {
    pub fn add(&mut self, span: Span) {
        self.total_ns += span.end_ns.saturating_sub(span.start_ns.max(self.until_ns));
        self.until_ns = self.until_ns.max(span.end_ns);
    }

    /// The part of the next span that is not in the union.
    pub fn beyond(self, span: Span) -> Span {
        Span::new(span.start_ns.max(self.until_ns), span.end_ns)
    }

    /// How much of the next span is in the union.
    pub fn overlap_ns(self, span: Span) -> u64 {
        span.end_ns.min(self.until_ns).saturating_sub(span.start_ns)
    }

    /// The length before a time, which must lie between the start of the last span and that of the next.
    pub fn before(self, time_ns: u64) -> u64 {
        self.total_ns.saturating_sub(self.until_ns.saturating_sub(time_ns))
    }
}

/// The length of a union of spans that arrive roughly in order. It keeps only the spans that later ones may overlap.
#[derive(Clone, Default)]
pub(crate) struct RunningUnion {
    /// The length before `complete_until_ns`.
    complete_ns: u64,
    complete_until_ns: u64,
    recent: Vec<Span>,
}

impl RunningUnion {
    #[inline]
    pub fn add(&mut self, span: Span) {
        self.recent.push(Span::new(span.start_ns.max(self.complete_until_ns), span.end_ns));
    }

    /// Declares that no later span starts before `time_ns`. Returns a function that gives the length before any time
    /// between the previous such time and this one.
    pub fn advance(&mut self, time_ns: u64) -> impl Fn(u64) -> u64 + use<> {
        let (earlier_ns, spans) = (self.complete_ns, Spans::from_iter(mem::take(&mut self.recent)));
        self.complete_until_ns = time_ns.max(self.complete_until_ns);
        self.complete_ns += spans.total_before(self.complete_until_ns);
        self.recent.extend(spans.pieces_within(Span::new(self.complete_until_ns, u64::MAX)));
        move |time_ns| earlier_ns + spans.total_before(time_ns)
    }

    pub fn total_ns(mut self) -> u64 {
        // They come as a few sorted runs, which the stable sort merges in linear time.
        self.recent.sort_by_key(|it| it.start_ns);
        let mut union = Union::default();
        self.recent.iter().for_each(|&span| union.add(span));
        self.complete_ns + union.total_ns
    }
}

impl Extend<Span> for RunningUnion {
    fn extend<Source: IntoIterator<Item = Span>>(&mut self, spans: Source) {
        let spans = spans.into_iter();
        self.recent.reserve(spans.size_hint().1.unwrap_or(0));
        spans.for_each(|span| self.add(span));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn span() -> impl Strategy<Value = Span> {
        (0..60u64, 0..15u64).prop_map(|(start, length)| Span::new(start, start + length))
    }

    proptest! {
        #[test]
        fn sets_agree_with_counting_each_nanosecond(
            a in prop::collection::vec(span(), 0..8),
            b in prop::collection::vec(span(), 0..8),
            window in span(),
        ) {
            let count = |test: &dyn Fn(u64) -> bool| (0..80).filter(|&time| test(time)).count() as u64;
            let has = |spans: &[Span], time| spans.iter().any(|span| span.holds(time));
            let (set_a, set_b) = (Spans::from_iter(a.clone()), Spans::from_iter(b.clone()));
            let in_both = count(&|time| has(&a, time) && has(&b, time));
            prop_assert_eq!(set_a.total_ns(), count(&|time| has(&a, time)));

            prop_assert_eq!(set_a.intersection(&set_b).total_ns(), in_both);
            prop_assert_eq!(
                set_a.complement().total_within(window),
                count(&|time| !has(&a, time) && window.holds(time))
            );
        }

        #[test]
        fn a_running_union_has_the_length_of_the_whole_one(
            mut spans in prop::collection::vec(span(), 0..20),
            batch in 1..5usize,
        ) {
            spans.sort();
            let (whole, mut running) = (Spans::from_iter(spans.clone()), RunningUnion::default());
            for batch in spans.chunks(batch) {
                running.extend(batch.iter().rev().copied());
                let now_ns = batch[batch.len() - 1].start_ns;
                prop_assert_eq!(running.advance(now_ns)(now_ns), whole.total_before(now_ns));
            }
            prop_assert_eq!(running.total_ns(), whole.total_ns());
        }
    }
}
