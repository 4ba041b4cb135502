//! Puts an operation together with its call, its ranges and its age.

use super::launches::Launches;
use crate::names;
use crate::read::{CallKinds, Info, Range};
use crate::stacks::{CallSite, CallSites, Location, SiteIndex};
use cuwake_format::{Activity, Call, Name, ThreadId, Timestamp};
use foldhash::HashMap;
use serde::Serialize;
use std::num::NonZeroU64;

/// The innermost of the ranges around a call.
const MAX_DEPTH: usize = 32;
const MAX_NAME_LETTERS: usize = 4096;
/// How many ranges may be looked at in one log. Past that, ranges are unknown.
const SEARCH_STEPS: usize = 1 << 26;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Described {
    #[serde(flatten)]
    pub operation: Activity,
    pub readable_name: Name,
    /// The call that launched it. A call is recorded when it returns.
    pub call: Option<Call>,
    /// The names of the ranges around that call, outermost first. Absent if they are not known.
    pub ranges: Option<Vec<Option<Name>>>,
    pub location: Option<Location>,
    /// From its launch, or from its end if it has finished, to the end of the log. Absent if that is
    /// not known.
    pub age_ns: Option<u64>,
    /// A bound that needs neither a call nor the wall clock.
    pub age_at_least_ns: Option<u64>,
}

/// The ranges that one thread has begun and not ended, outermost first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpenRanges {
    pub thread: ThreadId,
    pub ranges: Vec<Option<Name>>,
}

pub(super) struct Describer<'a> {
    launches: &'a Launches,
    pub info: &'a Info,
    /// The start and end of each loss, in order, where the end is the latest so far.
    losses: Vec<[Timestamp; 2]>,
    kernel_names: HashMap<Option<Name>, Name>,
    steps_left: usize,
    sites: CallSites,
    /// That of each launch, by its id.
    launch_sites: HashMap<u64, SiteIndex>,
}

impl<'a> Describer<'a> {
    pub fn new(launches: &'a Launches, info: &'a Info) -> Self {
        let mut losses =
            Vec::from_iter(info.losses.iter().map(|it| [it.start_ns, it.end_ns.or(it.start_ns)]));
        losses.sort();
        (1..losses.len()).for_each(|it| losses[it][1] = losses[it][1].max(losses[it - 1][1]));
        let (mut kinds, mut sites) = (CallKinds::default(), CallSites::default());
        let with_work = launches
            .calls()
            .filter(|(_, call)| call.stack.is_some() && kinds.of(call).gives_work());
        let mut stacks =
            Vec::from_iter(with_work.filter_map(|(id, call)| Some((id, call.stack.as_ref()?))));
        stacks.sort_unstable_by_key(|it| it.0);
        let launch_sites = stacks.into_iter().map(|(id, stack)| {
            let site = sites.index_of(stack);
            (id, sites.of_launch(site))
        });
        let (launch_sites, kernel_names) = (launch_sites.collect(), HashMap::default());
        Self { launches, info, losses, kernel_names, steps_left: SEARCH_STEPS, sites, launch_sites }
    }

    pub fn describe(&mut self, id: u64, operation: &Activity) -> Described {
        let call = self.launches.call(id);
        let readable = || {
            let name = names::of_operation(operation);
            String::from_iter(name.chars().take(MAX_NAME_LETTERS)).as_str().into()
        };
        Described {
            readable_name: match operation {
                Activity::Kernel(it) => {
                    self.kernel_names.entry(it.name.clone()).or_insert_with(readable).clone()
                }
                _ => readable(),
            },
            operation: operation.clone(),
            call: call.cloned(),
            ranges: call
                .and_then(|call| self.names_at(call.start_ns, self.launches.begun_before(call))),
            location: match operation.stack() {
                Some(captured) => CallSite::new(captured.clone()).location,
                None => self
                    .launch_sites
                    .get(&id)
                    .and_then(|&site| self.sites.all[site as usize].location.clone()),
            },
            age_ns: self.info.time_since(operation.times()[1].or(call.and_then(|it| it.start_ns))),
            age_at_least_ns: None,
        }
    }

    pub fn open_ranges(&mut self) -> Vec<OpenRanges> {
        let all = self.launches.ranges();
        let of_thread = |ranges: &[Range]| {
            let names =
                self.names_at(Some(NonZeroU64::MAX), ranges).filter(|names| !names.is_empty());
            Some(OpenRanges { thread: ranges[0].thread?, ranges: names? })
        };
        all.chunk_by(|one, other| one.thread == other.thread).filter_map(of_thread).collect()
    }

    /// Of those among `begun` that were open then. One without an end is left out if that may have been
    /// lost, and then having none proves nothing.
    fn names_at(&mut self, time: Timestamp, begun: &[Range]) -> Option<Vec<Option<Name>>> {
        self.steps_left = self.steps_left.checked_sub(begun.len())?;
        let earlier = self.losses.partition_point(|&[start_ns, _]| start_ns <= time);
        let sure_from = self.losses[..earlier].last().and_then(|&[_, end_ns]| end_ns);
        let is_open = |range: &&Range| match range.end_ns {
            None => range.start_ns >= sure_from,
            end_ns => time <= end_ns,
        };
        let mut names = Vec::from_iter(
            begun.iter().rev().filter(is_open).take(MAX_DEPTH).map(|it| it.name.clone()),
        );
        names.reverse();
        Some(names).filter(|names| !names.is_empty() || earlier == 0 && !self.info.has_holes())
    }
}
