//! Which sections of a log are needed to analyse a period.

use super::index::{ChunkIndex, Extent, Section, Segment};
use crate::read::correlation::Key;
use crate::read::summary::LogSummary;
use crate::span::Span;
use std::collections::BTreeMap;

/// How far beyond an idle gap its causes are looked for.
pub(crate) const LOOKBACK_NS: u64 = 1_000_000;

pub(super) struct Seek {
    /// The position of each section, and whether its records are needed.
    sections: Vec<(u64, bool)>,
    /// The ranges that touch this span are needed.
    span: Span,
    /// Nothing is needed before `start`, or once the pass has reached the position `end`.
    pub start: Option<Segment>,
    pub end: u64,
}

impl Seek {
    pub fn of(index: &ChunkIndex, summary: &LogSummary, time: Span) -> Self {
        let late = Vec::from_iter(index.late_blocks.iter().flat_map(|block| {
            block.rows().map(|row| {
                let mut extent = Extent::default();
                extent.add_row(block, row);
                extent
            })
        }));
        let all = || index.sections.iter().map(|section| &section.extent).chain(&late);

        let span = with_neighbours(with_ranges(time, index, summary), all());
        let touches = |extent: &Extent| extent.span.is_some_and(|it| it.touches(span));
        let highest = all().filter(|it| touches(it)).filter_map(|it| Some(it.keys?[1])).max();
        // This includes what was launched by then and ran later.
        let ends_in_time =
            |extent: &&Extent| extent.span.is_some_and(|it| it.end_ns >= span.start_ns);
        let wanted = all().filter(ends_in_time).filter_map(|extent| extent.keys);
        let wanted = KeyRanges::of(wanted.filter(|&[lowest, _]| Some(lowest) <= highest));

        let is_needed = |it: &Section| {
            touches(&it.extent) || it.extent.keys.is_some_and(|keys| wanted.overlap(keys))
        };
        let needed = || index.sections.iter().filter(|section| is_needed(section));
        let late_needed = late.iter().filter(|it| it.keys.is_some_and(|keys| wanted.overlap(keys)));
        let spans =
            needed().map(|section| &section.extent).chain(late_needed).filter_map(|it| it.span);
        let span = spans.fold(span, Span::hull);
        let ranges_done = index.boundaries.iter().find(|it| it.time_ns > span.end_ns);
        let ranges = index
            .sections
            .iter()
            .filter_map(|section| section.ranges)
            .filter(|it| it.touches(span));
        let first_range_ns = ranges.map(|it| it.start_ns).min().unwrap_or(u64::MAX);
        let passed = index
            .sections
            .iter()
            .take_while(|it| !is_needed(it) && it.last_marker_ns < first_range_ns);
        let (passed, segments) =
            (passed.last().map_or(0, |section| section.position), &index.segments);
        let begun = &segments[..segments.partition_point(|it| it.bookmark.position <= passed)];
        Self {
            sections: index
                .sections
                .iter()
                .map(|section| (section.position, is_needed(section)))
                .collect(),
            span,
            start: begun.last().filter(|_| !summary.info.has_holes()).cloned(),
            end: needed()
                .map(|section| section.position)
                .fold(ranges_done.map_or(u64::MAX, |it| it.position), u64::max),
        }
    }

    pub fn needs_block(&self, position: u64) -> bool {
        let section = self.sections.partition_point(|&(last, _)| last < position);
        self.sections.get(section).is_none_or(|&(_, is_needed)| is_needed)
    }

    pub fn needs_range(&self, span: Span) -> bool {
        span.touches(self.span)
    }
}

/// Widens the time so that a range or step that starts in it keeps everything that it launches.
fn with_ranges(time: Span, index: &ChunkIndex, summary: &LogSummary) -> Span {
    let late = index.late_nvtx.iter().map(|it| it.host.clone().ended(&it.range, &summary.info));
    let known = late.map(|range| range.span).chain(summary.steps.iter().map(|step| step.span));
    let in_sections =
        index.sections.iter().filter_map(|section| section.ranges).filter(|it| it.touches(time));
    let ends_ns = known.filter(|it| time.holds(it.start_ns)).chain(in_sections).map(|it| it.end_ns);
    let end_ns = ends_ns.fold(time.end_ns, u64::max);
    Span::new(time.start_ns.saturating_sub(LOOKBACK_NS), end_ns.saturating_add(LOOKBACK_NS))
}

/// Widens the span to the operations on the far side of each device's first and last gap.
fn with_neighbours<'a>(span: Span, all: impl Iterator<Item = &'a Extent>) -> Span {
    let mut by_device = BTreeMap::<_, Vec<Span>>::new();
    for (device, &busy) in all.flat_map(|extent| &extent.devices) {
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

/// Sorted by their lowest key. Each has the highest key of all ranges up to it.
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
