//! Which rounds of a log bear on a span of time.

use super::outline::Outline;
use super::plan::{Plan, Reach, Round, Segment};
use crate::correlations::Key;
use crate::{Filter, Span};
use std::collections::BTreeMap;

/// An idle gap's causes are looked for this far beyond it.
const MARGIN_NS: u64 = crate::report::LONG_NS;

pub(super) struct Focus {
    /// For each round, its position and whether its records are needed.
    rounds: Vec<(u64, bool)>,
    /// The ranges that touch this are needed.
    span: Span,
    /// Nothing is needed before this, or once the reading has reached that position.
    pub start: Option<Segment>,
    pub end: u64,
}

impl Focus {
    /// `None` for all of the log. What picks work, or a step, can find it anywhere.
    pub fn of(plan: &Plan, outline: &Outline, filter: &Filter) -> Option<Self> {
        let has_steps = filter.step_range.is_none() || !outline.steps.is_empty();
        let time = filter.time.filter(|_| !filter.picks_work() && has_steps)?;
        let late = Vec::from_iter(plan.late_blocks.iter().flat_map(|block| {
            block.rows().map(|row| {
                let mut reach = Reach::default();
                reach.add_row(block, row);
                reach
            })
        }));
        let all = || plan.rounds.iter().map(|round| &round.reach).chain(&late);

        let span = with_neighbours(with_ranges(time, plan, outline), all());
        let touches = |reach: &Reach| reach.span.is_some_and(|it| it.touches(span));
        let highest = all().filter(|it| touches(it)).filter_map(|it| Some(it.keys?[1])).max();
        // With what was launched by then, and ran later.
        let ends_in_time = |reach: &&Reach| reach.span.is_some_and(|it| it.end_ns >= span.start_ns);
        let wanted = all().filter(ends_in_time).filter_map(|reach| reach.keys);
        let wanted = KeyRanges::of(wanted.filter(|&[lowest, _]| Some(lowest) <= highest));

        let is_needed = |it: &Round| {
            touches(&it.reach) || it.reach.keys.is_some_and(|keys| wanted.overlap(keys))
        };
        let needed = || plan.rounds.iter().filter(|round| is_needed(round));
        let late_needed = late.iter().filter(|it| it.keys.is_some_and(|keys| wanted.overlap(keys)));
        let spans = needed().map(|round| &round.reach).chain(late_needed).filter_map(|it| it.span);
        let span = spans.fold(span, Span::hull);
        let ranges_done = plan.cuts.iter().find(|cut| cut.time_ns > span.end_ns);
        let ranges =
            plan.rounds.iter().filter_map(|round| round.ranges).filter(|it| it.touches(span));
        let first_range_ns = ranges.map(|it| it.start_ns).min().unwrap_or(u64::MAX);
        let passed = plan
            .rounds
            .iter()
            .take_while(|it| !is_needed(it) && it.last_marker_ns < first_range_ns);
        let (passed, segments) = (passed.last().map_or(0, |round| round.position), &plan.segments);
        let begun = &segments[..segments.partition_point(|it| it.bookmark.position <= passed)];
        Some(Self {
            rounds: plan.rounds.iter().map(|round| (round.position, is_needed(round))).collect(),
            span,
            start: begun.last().filter(|_| !outline.info.has_holes()).cloned(),
            end: needed()
                .map(|round| round.position)
                .fold(ranges_done.map_or(u64::MAX, |cut| cut.position), u64::max),
        })
    }

    pub fn needs_part(&self, position: u64) -> bool {
        let round = self.rounds.partition_point(|&(last, _)| last < position);
        self.rounds.get(round).is_none_or(|&(_, is_needed)| is_needed)
    }

    pub fn needs_range(&self, span: Span) -> bool {
        span.touches(self.span)
    }
}

/// A range or step that starts in time keeps all that it launches.
fn with_ranges(time: Span, plan: &Plan, outline: &Outline) -> Span {
    let late =
        plan.late_marked.iter().map(|it| it.host.clone().ended(it.range.window, &outline.info));
    let known = late.map(|range| range.span).chain(outline.steps.iter().map(|step| step.span));
    let in_rounds =
        plan.rounds.iter().filter_map(|round| round.ranges).filter(|it| it.touches(time));
    let ends_ns = known.filter(|it| time.holds(it.start_ns)).chain(in_rounds).map(|it| it.end_ns);
    let end_ns = ends_ns.fold(time.end_ns, u64::max);
    Span::new(time.start_ns.saturating_sub(MARGIN_NS), end_ns.saturating_add(MARGIN_NS))
}

/// A device's first and last gap need the operations on their other sides.
fn with_neighbours<'a>(span: Span, all: impl Iterator<Item = &'a Reach>) -> Span {
    let mut by_device = BTreeMap::<_, Vec<Span>>::new();
    for (device, &busy) in all.flat_map(|reach| &reach.devices) {
        by_device.entry(device).or_default().push(busy);
    }
    let widened = by_device.values().filter_map(|spans| {
        spans.iter().copied().reduce(Span::hull).filter(|whole| whole.touches(span))?;
        let before_ns = spans.iter().map(|it| it.end_ns).filter(|&it| it < span.start_ns).max();
        let after_ns = spans.iter().map(|it| it.start_ns).filter(|&it| it > span.end_ns).min();
        Some(Span::new(before_ns.unwrap_or(span.start_ns), after_ns.unwrap_or(span.end_ns)))
    });
    widened.fold(span, Span::hull)
}

/// By their lowest key, each with the highest of all so far.
struct KeyRanges(Vec<[Key; 2]>);

impl KeyRanges {
    fn of(ranges: impl Iterator<Item = [Key; 2]>) -> Self {
        let (mut ranges, mut reached) = (Vec::from_iter(ranges), Key::default());
        ranges.sort();
        for [_, highest] in &mut ranges {
            reached = reached.max(*highest);
            *highest = reached;
        }
        Self(ranges)
    }

    fn overlap(&self, [lowest, highest]: [Key; 2]) -> bool {
        let begun = &self.0[..self.0.partition_point(|range| range[0] <= highest)];
        begun.last().is_some_and(|range| range[1] >= lowest)
    }
}
