//! The samples of the Python threads.

use super::info::Info;
use super::log::Block;
use crate::span::Span;
use crate::stacks::SiteIndex;
use cuwake_format::{Activity, Process, Stack, ThreadId, ThreadState};

/// Consecutive samples of one thread that are all alike. `Site` is their stack, or its index in a trace.
#[derive(Clone)]
pub(crate) struct Samples<Site = SiteIndex> {
    pub thread: ThreadId,
    /// From the first to the last.
    pub span: Span,
    pub count: u32,
    pub state: ThreadState,
    pub site: Site,
}

impl Samples<Stack> {
    /// Those of a thread that stays in one CUDA call are left out, as that call's record says the same. Those without
    /// a stack get an empty one.
    pub fn of(block: &Block) -> Vec<Self> {
        let all = block.activities().filter_map(|activity| match activity {
            Activity::Sample(it) if it.state != ThreadState::IN_CUDA_CALL => Some(Self {
                thread: it.thread,
                span: Span::between(it.start_ns, it.end_ns)?,
                count: it.samples.0.get(),
                state: it.state,
                site: it.stack.clone().unwrap_or_else(|| Stack::new([])),
            }),
            _ => None,
        });
        all.collect()
    }
}

impl Samples {
    /// The time that they stand for.
    pub fn covered(&self, info: &Info) -> Span {
        let half_ns = Process::time_of_sample_ns(info.process.as_ref()) / 2;
        Span::new(
            self.span.start_ns.saturating_sub(half_ns),
            self.span.end_ns.saturating_add(half_ns),
        )
    }

    /// How many of them were taken in this span.
    pub fn count_within(&self, span: Span) -> u64 {
        let (length, intervals) = (u128::from(self.span.length_ns()), u128::from(self.count - 1));
        let before = |time_ns: u64| match time_ns {
            _ if time_ns <= self.span.start_ns => 0,
            _ if time_ns > self.span.end_ns => self.count.into(),
            _ => (u128::from(time_ns - self.span.start_ns) * intervals).div_ceil(length) as u64,
        };
        before(span.end_ns).saturating_sub(before(span.start_ns))
    }
}
