//! Tells a filter that matches nothing from a run that did nothing.

use super::filter::{Filter, SourceLine, has_function, has_operator, is_named};
use super::view::View;
use crate::names;
use crate::read::{Operation, Trace, steps};
use crate::span::Span;
use crate::stacks::{CallSite, Location};
use cuwake_format::{DeviceId, StreamId, duration_ns};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

/// Part of a filter fits nothing. It is an error, so that a slip never reads as an idle GPU.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoMatch(pub(crate) String);

/// Learns what the logs contain, to tell whether each part of a filter matched any of them.
#[derive(Default)]
pub struct FilterCheck {
    devices: BTreeSet<DeviceId>,
    streams: BTreeSet<StreamId>,
    some_names: BTreeSet<String>,
    some_range_names: BTreeSet<String>,
    longest_ns: u64,
    ranges_found: BTreeSet<String>,
    names_found: BTreeSet<String>,
    /// The lines, functions and operators of the filter that some stack has, and those that could be asked for.
    code_found: [BTreeSet<String>; 3],
    some_code: [BTreeSet<String>; 3],
    step_range: Option<String>,
    steps: Option<RangeInclusive<u64>>,
    has_time: bool,
    has_logs: bool,
    has_calls: bool,
}

const MAX_LISTED: usize = 12;

impl FilterCheck {
    pub(crate) fn add(&mut self, &View { trace, filter, .. }: &View) {
        self.has_calls |= !trace.calls.is_empty();
        self.devices.extend(trace.shapes.iter().map(|shape| shape.device));
        self.streams.extend(trace.shapes.iter().map(|shape| shape.stream.id));
        let summary = &trace.summary;
        self.ranges_found.extend(summary.step_range.clone().filter(|_| !summary.steps.is_empty()));
        for name in filter.ranges.iter().chain(&summary.step_range) {
            self.look_for_range(name, trace);
        }
        let time = filter.time.unwrap_or(Span::ALWAYS);
        self.has_time |= filter.time.is_none()
            || !trace.calls_in(time).is_empty()
            || trace.operations.iter().filter_map(Operation::span).any(|span| span.overlaps(time));
        if trace.is_last() {
            self.end_log(trace, filter);
            trace
                .sites
                .iter()
                .filter(|_| filter.picks_sites())
                .for_each(|site| self.look_for_code(site, filter));
        }
    }

    fn look_for_range(&mut self, name: &String, trace: &Trace) {
        if self.ranges_found.contains(name) {
            return;
        }
        let captured =
            trace.sites.iter().filter(|_| trace.is_last()).flat_map(|site| site.captured_ranges());
        let recorded = trace.ranges.iter().map(|range| &range.name);
        for range in recorded.chain(captured.map(|range| &range.function)).flatten() {
            if steps::has_name(range, name) {
                self.ranges_found.insert(name.clone());
                return;
            } else if self.some_range_names.len() <= MAX_LISTED {
                self.some_range_names
                    .insert(format!("{:.60?}", steps::group_name(range).to_text()));
            }
        }
    }

    fn look_for_code(&mut self, site: &CallSite, filter: &Filter) {
        let [lines, functions, operators] = &mut self.code_found;
        lines.extend(filter.lines.iter().filter(|line| line.is_in(site)).map(ToString::to_string));
        functions.extend(filter.functions.iter().filter(|name| has_function(site, name)).cloned());
        operators.extend(filter.operators.iter().filter(|name| has_operator(site, name)).cloned());
        let Location { file, line, function, .. } =
            site.location.as_ref().map(Location::shortened).unwrap_or_default();
        let line = file.map(|file| SourceLine { file, line }.to_string());
        self.some_code
            .iter_mut()
            .zip([line, function, site.operator.clone()])
            .for_each(|(some, name)| some.extend(name));
    }

    /// The first line, function or operator of the filter that no stack has.
    fn missing_code(&self, filter: &Filter) -> Option<String> {
        let lines = Vec::from_iter(filter.lines.iter().map(ToString::to_string));
        let kinds =
            [("line", &lines), ("function", &filter.functions), ("operator", &filter.operators)];
        kinds.into_iter().zip(&self.code_found).zip(&self.some_code).find_map(
            |(((kind, asked), found), some)| {
                let missing = asked.iter().find(|it| !found.contains(*it))?;
                Some(match self.some_code.iter().all(BTreeSet::is_empty) {
                    true => {
                        format!("the logs have no stacks, so nothing tells the {kind} of a call")
                    }
                    false => format!(
                        "no stack has the {kind} {missing:?}; the {kind}s are: {}",
                        listed(some)
                    ),
                })
            },
        )
    }

    fn end_log(&mut self, Trace { summary, info, types, .. }: &Trace, filter: &Filter) {
        (self.has_logs, self.step_range) = (true, summary.step_range.clone());
        let has_name = |name: &&String| types.iter().any(|it| is_named(it, name));
        self.names_found.extend(filter.names.iter().filter(has_name).cloned());
        if !filter.names.is_empty() {
            self.some_names.extend(types.iter().map(|it| names::for_list(&it.readable_name)));
        }
        let length_ns = duration_ns(info.start_ns(), info.last_ns).unwrap_or(0);
        self.longest_ns = self.longest_ns.max(length_ns);
        let numbers = summary.steps.iter().map(|step| step.number..=step.number);
        self.steps = hull(numbers.chain(self.steps.take()));
    }

    /// Adds what a check of other logs has learnt, such as one on another thread.
    pub fn merge(&mut self, other: Self) {
        self.devices.extend(other.devices);
        self.streams.extend(other.streams);
        self.some_names.extend(other.some_names);
        self.some_range_names.extend(other.some_range_names);
        self.ranges_found.extend(other.ranges_found);
        self.names_found.extend(other.names_found);
        let theirs = other.code_found.into_iter().chain(other.some_code);
        self.code_found
            .iter_mut()
            .chain(&mut self.some_code)
            .zip(theirs)
            .for_each(|(own, more)| own.extend(more));
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.step_range = self.step_range.take().or(other.step_range);
        self.steps = hull(self.steps.take().into_iter().chain(other.steps));
        self.has_time |= other.has_time;
        self.has_logs |= other.has_logs;
        self.has_calls |= other.has_calls;
    }

    pub fn finish(self, filter: &Filter) -> Result<(), NoMatch> {
        let mut ranges = filter.ranges.iter().chain(&self.step_range);
        let complaint = if !self.has_logs {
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
        } else if let Some(complaint) = self.missing_code(filter) {
            complaint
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
                    "there are no steps to choose from, as none are marked and no launches repeat; --step-range NAME takes a range as the step"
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

fn hull(all: impl Iterator<Item = RangeInclusive<u64>>) -> Option<RangeInclusive<u64>> {
    all.reduce(|a, b| *a.start().min(b.start())..=*a.end().max(b.end()))
}

pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut shown: Vec<_> =
        items.into_iter().take(MAX_LISTED + 1).map(|it| it.to_string()).collect();
    if let Some(beyond) = shown.get_mut(MAX_LISTED) {
        *beyond = "and more".into();
    }
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}
