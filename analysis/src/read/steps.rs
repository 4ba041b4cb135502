//! Where a program's steps begin and end.

use super::info::Info;
use super::main_loop::MIN_STEPS;
use super::nvtx::HostRange;
use crate::names;
use crate::span::Span;
use crate::times::Times;
use cuwake_format::{self as format, Name, ThreadId, Trigger};
use foldhash::HashMap;
use serde::Serialize;

pub const PROFILER_STEP: &str = "ProfilerStep";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepSource {
    /// `cuwake.step()` and its like.
    Marker,
    /// The ranges `ProfilerStep#N`.
    ProfilerStep,
    /// The ranges of the name that was asked for.
    Range,
    /// The repeating pattern of the launches.
    Detected,
}

impl StepSource {
    /// Whether its steps are ranges of one thread. The others hold the calls of every thread.
    pub fn is_range(self) -> bool {
        matches!(self, Self::ProfilerStep | Self::Range)
    }
}

#[derive(Clone, Copy)]
pub struct Step {
    pub number: u64,
    pub span: Span,
    /// A step that is a range holds the calls that this thread's ranges hold.
    pub thread: ThreadId,
    /// Its start or its end is not in the log.
    pub is_partial: bool,
    pub source: StepSource,
}

/// The marker at a step's end, with its capture window.
pub(crate) type Mark = (format::Step, Option<u32>);

/// Takes the steps from the first source that exists: the ranges with this name, the step markers, or PyTorch's
/// ranges. The ranges and the marks must be sorted.
pub(crate) fn steps_of(
    ranges: &[HostRange],
    marks: &[Mark],
    info: &Info,
    range_name: Option<&str>,
) -> Vec<Step> {
    let candidates = ranges.iter().filter(|range| may_be_step(range, range_name));
    match range_name {
        Some(_) => outermost(candidates, StepSource::Range),
        None if marks.is_empty() => outermost(candidates, StepSource::ProfilerStep),
        None => from_marks(marks, info),
    }
}

/// The first of the steady steps. Those before it load kernels, allocate and compile, and so take much longer.
pub(crate) fn first_steady(steps: &[Step]) -> Option<&Step> {
    let whole =
        Times::from_iter(steps.iter().filter(|it| !it.is_partial).map(|it| it.span.length_ns()));
    let median_ns = whole.median_ns.filter(|_| whole.count >= MIN_STEPS as u64)?;
    let early = &steps[1..=steps.len() / 4];
    early.iter().find(|it| it.span.length_ns() / 2 <= median_ns).or(early.first())
}

pub(crate) fn may_be_step(range: &HostRange, range_name: Option<&str>) -> bool {
    range_name.map_or_else(|| profiler_step(range).is_some(), |wanted| is_named(range, wanted))
}

/// A range matches both its own name and its [group's](group_of).
pub(crate) fn is_named(range: &HostRange, wanted: &str) -> bool {
    range.name.as_ref().is_some_and(|name| has_name(name, wanted))
}

pub(crate) fn has_name(name: &Name, wanted: &str) -> bool {
    [name, &group_name(name)].iter().any(|name| names::is_typed_as(&name.to_text(), wanted))
}

/// The name by which ranges are grouped.
pub(crate) fn group_of(range: &HostRange) -> Option<Name> {
    range.name.as_ref().map(group_name)
}

/// Leaves out the counters and shapes that PyTorch puts in a range's name.
pub(crate) fn group_name(name: &Name) -> Name {
    if name.profiler_step().is_some() {
        return PROFILER_STEP.into();
    }
    let (text, details) =
        (name.to_text(), [", seq = ", ", op_id = ", ", sizes = [", ", input_op_ids = ["]);
    let mut commas = text.match_indices(',').map(|(at, _)| at);
    let start = commas.find(|&at| details.iter().any(|it| text[at..].starts_with(it)));
    start.map_or_else(|| name.clone(), |start| text[..start].into())
}

fn profiler_step(range: &HostRange) -> Option<u64> {
    range.name.as_ref()?.profiler_step()
}

fn outermost<'a>(ranges: impl Iterator<Item = &'a HostRange>, source: StepSource) -> Vec<Step> {
    let (mut ends_ns, mut count) = (HashMap::default(), 0);
    let steps = ranges.filter_map(|range| {
        let HostRange { span, thread, is_closed, .. } = *range;
        let end_ns = ends_ns.entry(thread).or_insert(0);
        if span.start_ns < *end_ns {
            return None;
        }
        // One whose end was lost must not swallow those after it.
        *end_ns = if is_closed { span.end_ns } else { 0 };
        let number = profiler_step(range).unwrap_or(count);
        count += 1;
        Some(Step { number, span, thread, is_partial: !is_closed, source })
    });
    let mut steps: Vec<_> = steps.collect();
    let mut next_starts_ns = HashMap::default();
    for Step { span, thread, .. } in steps.iter_mut().rev() {
        let next_ns = next_starts_ns.insert(*thread, span.start_ns).unwrap_or(u64::MAX);
        span.end_ns = span.end_ns.min(next_ns);
    }
    steps
}

fn from_marks(marks: &[Mark], info: &Info) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for (place, (mark, window)) in marks.iter().enumerate() {
        let previous = marks[..place].last().filter(|(_, other)| other == window);
        let opened = window.and_then(|index| Some(&info.window(index)?.window));
        let (start_ns, is_partial) = match (previous, opened) {
            (Some((previous, _)), _) if previous.step.wrapping_add(1) == mark.step => {
                (previous.time_ns, false)
            }
            // Code opens its windows between steps. Any other holds start-up, or only a step's end.
            (None, Some(window)) if window.step == mark.step => {
                (window.start_ns, window.trigger != Trigger::Code)
            }
            _ => continue,
        };
        let is_in_order =
            |span: &Span| steps.last().is_none_or(|last| last.span.end_ns <= span.start_ns);
        steps.extend(Span::between(start_ns, mark.time_ns).filter(is_in_order).map(|span| Step {
            number: mark.step,
            span,
            thread: mark.thread,
            is_partial,
            source: StepSource::Marker,
        }));
    }
    steps
}
