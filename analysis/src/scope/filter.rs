//! Which part of a log to look at.

use crate::names;
use crate::read::steps::Step;
use crate::read::{LogSummary, NamedType, OperationType};
use crate::span::Span;
use crate::stacks::{CallSite, Location};
use cuwake_format::{DeviceId, Frame, FrameKind, StreamId};
use std::fmt;
use std::ops::RangeInclusive;

/// An empty list lets everything pass. Letter case and the spaces around a name do not matter.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Filter {
    pub devices: Vec<DeviceId>,
    pub streams: Vec<StreamId>,
    /// What starts in this time.
    pub time: Option<Span>,
    /// Also what began earlier and reaches into that time, as a timeline must show it.
    pub keeps_earlier: bool,
    /// What was launched under a range with one of these names.
    pub ranges: Vec<String>,
    /// The operations whose name contains one of these.
    pub names: Vec<String>,
    /// What was launched in these steps.
    pub steps: Option<RangeInclusive<u64>>,
    /// What was launched with one of these lines anywhere on its stack.
    pub lines: Vec<SourceLine>,
    /// The same for functions, which may be given without their class or namespace.
    pub functions: Vec<String>,
    /// What one of these PyTorch operators launched itself. They may be given without `aten::`.
    pub operators: Vec<String>,
}

/// A line, or all lines, of the files whose path ends like this.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceLine {
    pub file: String,
    pub line: Option<u32>,
}

impl SourceLine {
    pub(super) fn is_in(&self, site: &CallSite) -> bool {
        let wanted =
            format!("/{}", self.file.trim().trim_start_matches("./").trim_start_matches('/'))
                .to_lowercase();
        let frames = site
            .stack
            .frames()
            .iter()
            .filter(|it| self.line.is_none_or(|line| it.line == Some(line)));
        frames
            .filter_map(|it| it.file.as_ref())
            .any(|file| format!("/{}", file.to_text()).to_lowercase().ends_with(&wanted))
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(formatter, ":{line}"))
    }
}

pub(super) fn has_function(site: &CallSite, wanted: &str) -> bool {
    let wanted = wanted.trim().to_lowercase();
    // A mangled name holds the last part of the readable one, and is far quicker to search.
    let last_part =
        wanted.split('<').next().and_then(|it| it.rsplit([':', '.']).next()).unwrap_or_default();
    let may_match = |frame: &&Frame| {
        frame.kind != FrameKind::RANGE
            && frame
                .function
                .as_ref()
                .is_some_and(|it| it.to_text().to_lowercase().contains(last_part))
    };
    let names = site
        .stack
        .frames()
        .iter()
        .map(|it| &**it)
        .filter(may_match)
        .filter_map(|it| Location::of_frame(it).function);
    names.map(|name| name.to_lowercase()).any(|name| {
        let without_arguments = name.split('<').next().unwrap_or_default();
        let rests =
            [&name, without_arguments].into_iter().filter_map(|it| it.strip_suffix(&wanted));
        rests.into_iter().any(|rest| rest.is_empty() || rest.ends_with([':', '.']))
    })
}

pub(super) fn has_operator(site: &CallSite, wanted: &str) -> bool {
    let forms =
        site.operator.iter().flat_map(|name| [name.as_str(), name.trim_start_matches("aten::")]);
    forms.into_iter().any(|name| names::is_typed_as(name, wanted))
}

impl Filter {
    /// Whether it can leave anything out.
    pub fn narrows(&self) -> bool {
        self.picks_work() || self.time.is_some()
    }

    pub(crate) fn picks_work(&self) -> bool {
        self.picks_operations() || self.picks_calls() || self.picks_sites()
    }

    pub(crate) fn picks_sites(&self) -> bool {
        self.lines.len() + self.functions.len() + self.operators.len() > 0
    }

    pub(crate) fn picks_site(&self, site: &CallSite) -> bool {
        (self.lines.is_empty() || self.lines.iter().any(|line| line.is_in(site)))
            && (self.functions.is_empty()
                || self.functions.iter().any(|name| has_function(site, name)))
            && (self.operators.is_empty()
                || self.operators.iter().any(|name| has_operator(site, name)))
    }

    /// The period that a pass can be limited to. Any other filter can match anywhere in the log, and if no range has
    /// the name of the steps, the error lists the ranges of the whole log.
    pub(crate) fn seek_time(&self, summary: &LogSummary) -> Option<Span> {
        let has_steps = summary.step_range.is_none() || !summary.steps.is_empty();
        self.time.filter(|_| !self.picks_work() && has_steps)
    }

    pub(super) fn picks_operations(&self) -> bool {
        self.devices.len() + self.streams.len() + self.names.len() > 0
    }

    pub(crate) fn picks_calls(&self) -> bool {
        !self.ranges.is_empty() || self.steps.is_some()
    }

    pub fn picks_step(&self, step: &Step) -> bool {
        self.steps.as_ref().is_none_or(|numbers| numbers.contains(&step.number))
    }

    /// Whether it began before the chosen time and reaches into it.
    pub(crate) fn is_earlier(&self, span: Span) -> bool {
        self.time.is_some_and(|time| span.start_ns < time.start_ns && time.start_ns < span.end_ns)
    }

    pub(crate) fn keeps_span(&self, span: Span) -> bool {
        self.is_in_time(Some(span.start_ns)) || self.keeps_earlier && self.is_earlier(span)
    }

    /// Cuts what began earlier to the chosen time.
    pub(crate) fn clipped(&self, span: Span) -> Span {
        self.time.filter(|_| self.is_earlier(span)).map_or(span, |time| span.intersection(time))
    }

    pub fn is_in_time(&self, time_ns: Option<u64>) -> bool {
        self.time.is_none_or(|span| time_ns.is_some_and(|time_ns| span.holds(time_ns)))
    }
}

/// Whether `wanted` is part of any form of its name.
pub(super) fn is_named(named: &NamedType, wanted: &str) -> bool {
    let wanted = wanted.trim().to_lowercase();
    let mangled = match &named.kind {
        OperationType::Kernel(Some(name)) if wanted.starts_with("_z") => name.to_text().into(),
        OperationType::Copy { .. } => named.readable_name.replacen("copy", "memcpy", 1),
        _ => String::new(),
    };
    [&named.readable_name, &names::shortened(&named.readable_name), &mangled]
        .iter()
        .any(|name| name.to_lowercase().contains(&wanted))
}
