//! Tells a filter that fits nothing from a run that did nothing.

use super::{Filter, View, is_named};
use crate::survey::Outline;
use crate::trace::Operation;
use crate::{Span, names, steps};
use cuwake_format::{DeviceId, StreamId, duration_ns};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

/// Part of a filter fits nothing. It is an error, so that a slip never reads as an idle GPU.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoMatch(pub(crate) String);

/// Learns what the traces have, to tell whether each part of a filter fitted any of them.
#[derive(Default)]
pub struct FilterCheck {
    devices: BTreeSet<DeviceId>,
    streams: BTreeSet<StreamId>,
    some_names: BTreeSet<String>,
    some_range_names: BTreeSet<String>,
    longest_ns: u64,
    ranges_found: BTreeSet<String>,
    names_found: BTreeSet<String>,
    steps: Option<RangeInclusive<u64>>,
    has_time: bool,
    has_traces: bool,
    has_calls: bool,
}

const MAX_LISTED: usize = 12;

impl FilterCheck {
    pub fn add(&mut self, view: &View) {
        let View { trace, filter, .. } = view;
        self.has_traces = true;
        self.has_calls |= !trace.calls.is_empty();
        self.devices.extend(trace.shapes.iter().map(|shape| shape.device));
        self.streams.extend(trace.shapes.iter().map(|shape| shape.queue.1));
        let has_name = |name: &&String| trace.jobs.iter().any(|job| is_named(job, name));
        self.some_names.extend(
            trace
                .jobs
                .iter()
                .filter(|_| !filter.names.is_empty())
                .map(|it| names::for_list(&it.readable_name)),
        );
        self.longest_ns = duration_ns(trace.info.start_ns(), trace.info.last_ns)
            .unwrap_or(0)
            .max(self.longest_ns);
        self.names_found.extend(filter.names.iter().filter(has_name).cloned());
        for name in filter.ranges.iter().chain(&filter.step_range) {
            if trace.ranges.iter().any(|range| steps::is_named(range, name)) {
                self.ranges_found.insert(name.clone());
                continue;
            }
            for name in trace.ranges.iter().filter_map(steps::group_of) {
                if self.some_range_names.len() <= MAX_LISTED {
                    self.some_range_names.insert(format!("{:.60?}", name.to_text()));
                }
            }
        }
        let all_steps = self.steps.take().into_iter().chain(view.step_numbers.clone());
        self.steps = all_steps.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()));
        let time = filter.time.unwrap_or(Span::ALWAYS);
        self.has_time |= filter.time.is_none()
            || !trace.calls_in(time).is_empty()
            || trace.operations.iter().filter_map(Operation::span).any(|span| span.overlaps(time));
    }

    /// For a log of which only some stretches will be seen.
    pub(crate) fn add_outline(&mut self, outline: &Outline, filter: &Filter) {
        self.ranges_found.extend(filter.step_range.clone().filter(|_| !outline.steps.is_empty()));
    }

    pub fn finish(self, filter: &Filter) -> Result<(), NoMatch> {
        let mut ranges = filter.ranges.iter().chain(&filter.step_range);
        let complaint = if !self.has_traces {
            return Ok(());
        } else if let Some(device) = filter.devices.iter().find(|it| !self.devices.contains(it)) {
            format!(
                "no operation ran on device {device}; the devices are: {}",
                listed(&self.devices)
            )
        } else if let Some(stream) = filter.streams.iter().find(|it| !self.streams.contains(it)) {
            format!(
                "no operation ran in stream {stream}; the streams are: {}",
                listed(&self.streams)
            )
        } else if let Some(name) = filter.names.iter().find(|it| !self.names_found.contains(*it)) {
            format!(
                "no operation has {name:?} in its name; the names are: {}",
                listed(&self.some_names)
            )
        } else if let Some(name) = ranges.find(|it| !self.ranges_found.contains(*it)) {
            format!(
                "no range is named {name:?}; the ranges are: {}",
                listed(&self.some_range_names)
            )
        } else if filter.picks_calls() && !self.has_calls {
            "no call is in the logs, so nothing tells what a range or step launched; record with --level standard".into()
        } else if !self.has_time {
            format!(
                "no call or operation lies in the time that was asked for; the recording lasts {:.3} s",
                self.longest_ns as f64 / 1e9
            )
        } else {
            match (&filter.steps, self.steps) {
                (Some(_), None) => {
                    "there are no steps to choose from; --step-range NAME takes a range as the step"
                        .into()
                }
                (Some(asked), Some(there))
                    if asked.start() > there.end() || asked.end() < there.start() =>
                {
                    format!(
                        "no such step; they are numbered from {} to {}",
                        there.start(),
                        there.end()
                    )
                }
                _ => return Ok(()),
            }
        };
        Err(NoMatch(complaint))
    }
}

pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut shown: Vec<_> =
        items.into_iter().take(MAX_LISTED + 1).map(|it| it.to_string()).collect();
    if let Some(beyond) = shown.get_mut(MAX_LISTED) {
        *beyond = "and more".into();
    }
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}
