//! Where each thread stood when its log ends, and which processes of a job stood at the same place.

use crate::names;
use crate::read::Info;
use crate::stacks::{CallSite, Location};
use cuwake_format::{Activity, Call, Sample, Stack, ThreadId, ThreadState, Timestamp};
use foldhash::HashMap;
use serde::Serialize;
use std::cmp::Reverse;

/// A thread that is alive is sampled at least this often, or else it has no Python frames any more.
const MAX_SAMPLE_AGE_NS: u64 = 2_000_000_000;
const MAX_THREADS: usize = 4096;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ThreadPosition {
    pub thread: ThreadId,
    /// Absent if the thread has not been sampled since its last call, whose stack this then is.
    pub state: Option<ThreadState>,
    /// The CUDA call that it is in, or without a state, its last.
    pub call: Option<String>,
    /// From when it was first seen there to the end of the log.
    pub age_ns: Option<u64>,
    pub uses_cuda: bool,
    pub location: Option<Location>,
    /// The outermost frame first.
    pub stack: Vec<Location>,
}

#[derive(Default)]
struct Thread {
    last_call: Option<Call>,
    /// The latest samples from the sampler and from inside a call, each with the time since which nothing changed.
    samples: [Option<(Sample, Timestamp)>; 2],
}

#[derive(Default)]
pub(super) struct Threads(HashMap<ThreadId, Thread>);

impl Threads {
    pub fn add(&mut self, activity: &Activity) {
        match activity {
            Activity::Call(call) if call.stack.is_some() => {
                let last = &mut self.thread(call.thread).last_call;
                if last.as_ref().is_none_or(|last| last.end_ns < call.end_ns) {
                    *last = Some(call.clone());
                }
            }
            Activity::Sample(sample) if sample.stack.is_some() => {
                let thread = self.thread(sample.thread);
                let last =
                    &mut thread.samples[usize::from(sample.state == ThreadState::IN_CUDA_CALL)];
                if last.as_ref().is_none_or(|(last, _)| last.end_ns <= sample.end_ns) {
                    let since_ns =
                        last.take().filter(|(last, _)| last.stack == sample.stack).map(|it| it.1);
                    *last = Some((sample.clone(), since_ns.unwrap_or(sample.start_ns)));
                }
            }
            _ => {}
        }
    }

    /// A program can start any number of short-lived threads, so the half that was seen longest ago makes room.
    fn thread(&mut self, id: ThreadId) -> &mut Thread {
        if self.0.len() >= 2 * MAX_THREADS {
            let mut threads = Vec::from_iter(self.0.drain());
            threads.sort_by_key(|(_, thread)| Reverse(thread.seen_ns()));
            self.0.extend(threads.into_iter().take(MAX_THREADS));
        }
        self.0.entry(id).or_default()
    }

    /// The main thread first if it uses CUDA, and then the others by their last call. After a clean exit, no
    /// thread stands anywhere.
    pub fn finish(self, info: &Info) -> Vec<ThreadPosition> {
        let mut threads =
            Vec::from_iter(self.0.into_iter().filter(|_| !info.condition.ended_cleanly));
        let pid = info.process.as_ref().map(|process| ThreadId(process.pid));
        threads.sort_by_key(|(id, thread)| {
            (Some(*id) != pid || !thread.uses_cuda(), Reverse(thread.called_ns()), *id)
        });
        threads.into_iter().filter_map(|(id, thread)| thread.position(id, info)).collect()
    }
}

impl Thread {
    fn called_ns(&self) -> Timestamp {
        let in_call_ns = self.samples[1].as_ref().and_then(|it| it.0.end_ns);
        self.last_call.as_ref().and_then(|call| call.end_ns).max(in_call_ns)
    }

    fn uses_cuda(&self) -> bool {
        self.called_ns().is_some()
    }

    fn seen_ns(&self) -> Timestamp {
        self.called_ns().max(self.samples[0].as_ref().and_then(|it| it.0.end_ns))
    }

    fn position(&self, thread: ThreadId, info: &Info) -> Option<ThreadPosition> {
        let returned_ns = self.last_call.as_ref().and_then(|call| call.end_ns);
        let is_current = |(sample, _): &&(Sample, _)| {
            sample.end_ns > returned_ns
                && info.time_since(sample.end_ns).is_none_or(|age_ns| age_ns <= MAX_SAMPLE_AGE_NS)
        };
        let (state, call, since_ns, stack): (_, _, _, &Option<Stack>) =
            match self.samples.iter().rev().flatten().find(is_current) {
                Some((sample, since_ns)) => {
                    (Some(sample.state), &sample.call, returned_ns.max(*since_ns), &sample.stack)
                }
                None => self
                    .last_call
                    .as_ref()
                    .map(|call| (None, &call.name, call.end_ns, &call.stack))?,
            };
        let site = CallSite::new(stack.clone()?);
        Some(ThreadPosition {
            thread,
            state,
            call: call.as_ref().map(names::call),
            age_ns: info.time_since(since_ns),
            uses_cuda: self.uses_cuda(),
            stack: site.summary(),
            location: site.location,
        })
    }
}
