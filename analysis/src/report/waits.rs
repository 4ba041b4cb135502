//! How long one thread waited for a device, and how long the device was idle after each wait.

use crate::Span;
use crate::trace::{CallKind, Caller, Job, Trace};
use cuwake_format::{Direction, Name};
use foldhash::HashMap;

/// Only a wait during which the device was busy counts, and only that time of it.
#[derive(Default)]
pub(super) struct Waits {
    pub count: u64,
    pub waiting_ns: u64,
    /// By the call's name.
    pub by_call_ns: HashMap<Option<Name>, u64>,
    /// Those that have begun, and are not counted yet.
    open: Vec<Wait>,
    /// But for the last one's.
    at_stake_ns: u64,
    /// The device's idle time up to the start of the last, and its length.
    last_ns: [u64; 2],
}

struct Wait {
    call: Option<Name>,
    end_ns: u64,
    /// The device's, up to its start.
    busy_ns: u64,
    idle_ns: u64,
    waited_ns: Option<u64>,
}

impl Waits {
    /// When a call waited for earlier work. A copy to the host does so if it returns only after its end.
    #[inline]
    pub fn span_in(trace: &Trace, call: usize) -> Option<Span> {
        let span = trace.calls[call].span();
        match trace.caller(call).kind {
            kind if kind.waits() => return Some(span),
            CallKind::Launch | CallKind::ExtendedLaunch => return None,
            _ => {}
        }
        let [copy] = trace.operations_of(call) else { return None };
        let (ran, job) = (copy.span()?, &trace.job(copy).job);
        let is_to_host = matches!(job, Job::Copy { direction: Direction::DEVICE_TO_HOST, .. });
        let may_block = job.is_pageable_copy() || is_to_host && !trace.shape(copy).async_call;
        Some(Span::new(span.start_ns, ran.start_ns))
            .filter(|_| may_block && ran.start_ns <= span.end_ns)
    }

    /// With the device's busy time and all of its period up to the start.
    pub fn begin(&mut self, caller: &Caller, span: Span, [busy_ns, all_ns]: [u64; 2]) {
        let (call, idle_ns) = (caller.name.clone(), all_ns.saturating_sub(busy_ns));
        self.open.push(Wait { call, end_ns: span.end_ns, busy_ns, idle_ns, waited_ns: None });
    }

    /// `busy_and_all_ns` gives those two figures for any time up to this one.
    pub fn end_until(&mut self, time_ns: u64, busy_and_all_ns: impl Fn(u64) -> [u64; 2]) {
        for wait in self.open.iter_mut().filter(|it| it.end_ns <= time_ns) {
            wait.waited_ns.get_or_insert_with(|| {
                busy_and_all_ns(wait.end_ns)[0].saturating_sub(wait.busy_ns)
            });
        }
        let ended = self.open.iter().take_while(|wait| wait.waited_ns.is_some()).count();
        for Wait { call, idle_ns, waited_ns, .. } in Vec::from_iter(self.open.drain(..ended)) {
            let Some(waited_ns @ 1..) = waited_ns else { continue };
            self.count += 1;
            self.waiting_ns = self.waiting_ns.saturating_add(waited_ns);
            let in_call_ns = self.by_call_ns.entry(call).or_default();
            *in_call_ns = in_call_ns.saturating_add(waited_ns);
            (self.at_stake_ns, self.last_ns) = (self.at_stake_until(idle_ns), [idle_ns, waited_ns]);
        }
    }

    /// The idle time from each wait's start to the next one's, up to its length. The last reaches until the
    /// device has been idle for so long in all.
    pub fn at_stake_until(&self, idle_ns: u64) -> u64 {
        let [idle_then_ns, waited_ns] = self.last_ns;
        self.at_stake_ns.saturating_add(idle_ns.saturating_sub(idle_then_ns).min(waited_ns))
    }
}
