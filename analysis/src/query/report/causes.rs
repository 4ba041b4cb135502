//! The causes of idle time.

use crate::read::Trace;
use crate::span::Span;
use crate::stacks::SiteIndex;
use serde::Serialize;
use std::collections::BTreeMap;

/// Something that happens less often is not in a loop.
pub(super) const MIN_REPEATS: u64 = 3;
/// A smaller copy to the device is of a few scalars, and not of a batch.
const MIN_INPUT_BYTES: u64 = 256;
/// The copy is among this many calls after the pause.
const MAX_CALLS: usize = 16;

/// Why a device was idle. Those before `Queued` say what the thread that launched the next operation was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IdleCause {
    /// In calls and pauses shorter than 1 ms.
    Launching,
    /// Outside every recorded call for 1 ms or more.
    HostCode,
    /// In a call of 1 ms or more that is none of the below, such as a launch that loads its kernel.
    SlowCall,
    Allocating,
    PageableCopy,
    Synchronizing,
    /// The next operation had been launched, and had not started.
    Queued,
    /// It had been launched behind a host function.
    HostFunction,
    /// It had been launched behind a wait for a value in memory, an external semaphore or a graphics API.
    StreamWait,
    /// It had been launched behind a prefetch or a decompression, for which CUPTI reports no operation.
    UnrecordedWork,
    /// The next operation's call is not in the log, or other records of that time may be lost.
    Unknown,
}

const CAUSES: [IdleCause; 11] = {
    use IdleCause::*;
    [
        Launching,
        HostCode,
        SlowCall,
        Allocating,
        PageableCopy,
        Synchronizing,
        Queued,
        HostFunction,
        StreamWait,
        UnrecordedWork,
        Unknown,
    ]
};

impl IdleCause {
    /// Whether the next operation had not been launched yet.
    pub(super) fn is_late_launch(self) -> bool {
        self < Self::Queued
    }
}

/// For each cause, the idle time and the number of parts of gaps.
#[derive(Clone, Copy, Default)]
pub(super) struct Causes([(u64, u64); CAUSES.len() + 1]);

/// After the causes comes the part of `HostCode` that is [before input](GapPart::is_before_input).
const BEFORE_INPUT: usize = CAUSES.len();

impl Causes {
    #[inline]
    pub fn add(&mut self, trace: &Trace, part: GapPart) {
        let mut add = |index: usize| {
            let (time_ns, count) = &mut self.0[index];
            (*time_ns, *count) = (*time_ns + part.span.length_ns(), *count + 1);
        };
        add(part.cause as usize);
        part.is_before_input(trace).then(|| add(BEFORE_INPUT));
    }

    /// The time and the number of the pauses before input, if they recur.
    pub fn before_input(&self) -> (u64, u64) {
        Some(self.0[BEFORE_INPUT]).filter(|it| it.1 >= MIN_REPEATS).unwrap_or_default()
    }

    pub fn append(&mut self, more: Self) {
        for (sums, more) in self.0.iter_mut().zip(more.0) {
            *sums = (sums.0 + more.0, sums.1 + more.1);
        }
    }

    pub fn time_ns(&self, cause: IdleCause) -> u64 {
        self.0[cause as usize].0
    }

    pub fn count(&self, cause: IdleCause) -> u64 {
        self.0[cause as usize].1
    }

    pub fn by_cause(&self) -> BTreeMap<IdleCause, u64> {
        CAUSES.map(|cause| (cause, self.time_ns(cause))).into()
    }
}

/// A part of a gap that has one cause.
#[derive(Clone, Copy)]
pub(super) struct GapPart {
    pub span: Span,
    pub cause: IdleCause,
    pub occupation: Occupation,
}

impl GapPart {
    /// Whether it is a long pause after which the host copies input to the device.
    #[inline(always)]
    pub fn is_before_input(self, trace: &Trace) -> bool {
        let Occupation::Pause { after, .. } = self.occupation else { return false };
        self.cause == IdleCause::HostCode && Self::copies_input(trace, after)
    }

    fn copies_input(trace: &Trace, after: usize) -> bool {
        let is_input = |it| {
            trace.type_of(it).kind.is_copy_to_device() && trace.shape(it).bytes >= MIN_INPUT_BYTES
        };
        // JAX records and waits for a few events first.
        let (thread, end) = (trace.caller(after).thread, trace.calls.len().min(after + MAX_CALLS));
        let mut own = (after..end).filter(|&call| trace.caller(call).thread == thread);
        own.find_map(|call| trace.operations_of(call).first()).is_some_and(is_input)
    }
}

/// What the launching thread was doing.
#[derive(Clone, Copy)]
pub(super) enum Occupation {
    Call(usize),
    /// It was between these two calls.
    Pause {
        before: Option<usize>,
        after: usize,
    },
    /// It had launched the next operation, from this site.
    Launched(Option<SiteIndex>),
}
