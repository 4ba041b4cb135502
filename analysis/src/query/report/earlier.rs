//! The operations and ranges that were already running at the start of the chosen time. The totals leave them out.

use crate::names;
use crate::scope::View;
use crate::span::Span;
use serde::Serialize;

const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BegunEarlier {
    pub log: usize,
    pub is_range: bool,
    pub readable_name: String,
    #[serde(flatten)]
    pub span: Span,
    /// How much of it lies in the chosen time.
    pub inside_ns: u64,
}

pub(super) fn add(view: &View, log: usize, all: &mut Vec<BegunEarlier>) {
    let (trace, filter) = (view.trace, view.filter);
    if filter.time.is_none() {
        return;
    }
    let operations =
        trace.operations.iter().filter(|it| view.is_new_and_passes(it)).filter_map(|it| {
            let span = it.span().filter(|&span| filter.is_earlier(span))?;
            Some((false, trace.type_of(it).readable_name.clone(), span))
        });
    let ranges = trace.ranges.iter().filter(|it| {
        filter.is_earlier(it.span)
            && it.span.start_ns >= trace.host_span.start_ns
            && !filter.picks_calls()
    });
    let ranges = ranges.map(|it| {
        (true, it.name.as_ref().map_or(names::UNNAMED.into(), |it| it.to_text().into()), it.span)
    });
    all.extend(operations.chain(ranges).map(|(is_range, readable_name, span)| BegunEarlier {
        log,
        is_range,
        readable_name,
        span,
        inside_ns: filter.clipped(span).length_ns(),
    }));
    all.sort_by_key(|it| (it.is_range, it.log, it.span, it.readable_name.clone()));
    all.truncate(MAX_LISTED);
}
