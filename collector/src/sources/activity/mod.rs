//! CUPTI's activity records: which kinds and calls each level enables. The records themselves come in CUPTI's
//! buffers, which the pipeline decodes.

use crate::cuda::calls::Calls;
use crate::cuda::{Cupti, CuptiError};
use cupti_sys::*;
use cuwake_format::{CallKind, Level};

/// The lowest level that records NVTX.
pub const NVTX_LEVEL: Level = Level::Standard;

/// One thing that CUPTI can record, with its name for messages.
struct Kind(CUpti_ActivityKind, &'static str);

/// These cost next to nothing, and stay on from the first window, so that none is missed.
const SETUP: [Kind; 3] = [
    Kind(CUPTI_ACTIVITY_KIND_DEVICE, "devices"),
    Kind(CUPTI_ACTIVITY_KIND_CONTEXT, "contexts"),
    Kind(CUPTI_ACTIVITY_KIND_STREAM, "streams"),
];

const NVTX: [Kind; 3] = [
    Kind(CUPTI_ACTIVITY_KIND_MARKER, "NVTX ranges"),
    Kind(CUPTI_ACTIVITY_KIND_MARKER_DATA, "NVTX payloads"),
    Kind(CUPTI_ACTIVITY_KIND_NAME, "NVTX names"),
];

/// Each kind comes with the lowest level that records it.
const BY_LEVEL: &[(Level, Kind)] = &[
    // Plain KERNEL would make the GPU run one kernel at a time.
    (Level::Gpu, Kind(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, "kernels")),
    (Level::Gpu, Kind(CUPTI_ACTIVITY_KIND_MEMCPY, "copies")),
    (Level::Gpu, Kind(CUPTI_ACTIVITY_KIND_MEMCPY2, "peer copies")),
    (Level::Gpu, Kind(CUPTI_ACTIVITY_KIND_MEMSET, "memsets")),
    (Level::Gpu, Kind(CUPTI_ACTIVITY_KIND_OVERHEAD, "its own overhead")),
    (Level::Standard, Kind(CUPTI_ACTIVITY_KIND_MEMORY2, "allocations")),
    (Level::All, Kind(CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API, "the driver's own launches")),
];

/// Each costs as much as tracing every call.
const DEPENDENCIES: [Kind; 2] = [
    Kind(CUPTI_ACTIVITY_KIND_CUDA_EVENT, "CUDA events"),
    Kind(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, "synchronisation"),
];

/// With this on, a graph's nodes make no records of their own.
const WHOLE_GRAPHS: Kind = Kind(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, "whole graphs");

/// Each API comes with the id of a call that no program makes any more: `cudaLaunch` and `cuLaunch`.
const APIS: [(CUpti_CallbackDomain, u32, Kind); 2] = [
    (CUPTI_CB_DOMAIN_RUNTIME_API, 13, Kind(CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls")),
    (CUPTI_CB_DOMAIN_DRIVER_API, 115, Kind(CUPTI_ACTIVITY_KIND_DRIVER, "driver calls")),
];

#[derive(Debug, thiserror::Error)]
#[error("CUPTI refused to record {what}: {error}")]
pub struct Refusal {
    what: &'static str,
    error: CuptiError,
}

#[derive(Clone, Copy, PartialEq)]
enum Traced {
    NoCalls,
    /// A graph that was built while tracing was on stays slow, unless CUPTI goes on seeing its launches.
    GraphLaunches,
    /// The calls that have a [`CallKind`] other than `Other`. Leaving out the rest is what makes a level cheap.
    AllowList,
    EveryCall,
}

/// What is enabled in CUPTI, as we last set it.
pub struct ActivityKinds {
    cupti: &'static Cupti,
    calls: &'static Calls,
    level: Option<Level>,
    traced: Traced,
    allow_list_works: bool,
    has_traced_every_call: bool,
    has_setup: bool,
    records_nvtx: bool,
    records_whole_graphs: bool,
    /// Whether callbacks record events and waits, so that level `full` does not need [`DEPENDENCIES`].
    has_callbacks: bool,
    refusals: Vec<Refusal>,
}

impl ActivityKinds {
    /// Before 13.3, CUPTI honours an allow-list only if it was not empty when a context was made, and only
    /// until all calls have been switched off together. So an unused call is put on it permanently.
    pub fn new(
        cupti: &'static Cupti,
        calls: &'static Calls,
        is_before_contexts: impl Fn() -> bool,
    ) -> Self {
        let allow_unused =
            |(domain, unused, _): &(_, _, Kind)| cupti.allow_call(*domain, *unused).is_ok();
        let allow_list_works = cupti.always_heeds_allow_list()
            || cupti.has_allow_list()
                && is_before_contexts()
                && APIS.iter().all(allow_unused)
                && is_before_contexts();
        Self {
            cupti,
            calls,
            level: None,
            traced: Traced::NoCalls,
            allow_list_works,
            has_traced_every_call: false,
            has_setup: false,
            records_nvtx: false,
            records_whole_graphs: false,
            has_callbacks: false,
            refusals: Vec::new(),
        }
    }

    /// What CUPTI has refused since the last call. A refusal does not stop the rest.
    pub fn take_refusals(&mut self) -> Vec<Refusal> {
        std::mem::take(&mut self.refusals)
    }

    /// Prepares a recording that starts before CUDA has created anything, and in which CUPTI records NVTX.
    pub fn start_with_cuda(&mut self, level: Level) {
        (self.has_setup, self.records_nvtx) = (true, level >= NVTX_LEVEL);
        SETUP.iter().for_each(|kind| self.switch(kind, true));
        self.restore_nvtx();
    }

    /// Another source records events and waits at level `full`, so CUPTI does not have to.
    pub fn leave_events_to_callbacks(&mut self) {
        self.has_callbacks = true;
    }

    pub fn time_events(&mut self) {
        self.check("the times of CUDA events", self.cupti.time_events());
    }

    pub fn record_whole_graphs(&mut self) {
        self.records_whole_graphs = true;
    }

    /// Enables the NVTX kinds, if CUPTI records NVTX. This is needed again after another profiler has had CUPTI.
    pub fn restore_nvtx(&mut self) {
        if self.records_nvtx {
            NVTX.iter().for_each(|kind| self.switch(kind, true));
        }
    }

    /// Enables and disables the kinds that differ between the present level and this one.
    pub fn set(&mut self, level: Option<Level>) {
        if level.is_some() && !std::mem::replace(&mut self.has_setup, true) {
            for Kind(kind, what) in SETUP {
                // Before CUDA has started there is nothing to list, and CUPTI may refuse to.
                let listed = self.cupti.switch_on_and_list(kind);
                self.check(what, listed.or_else(|_| self.cupti.switch_kind(kind, true)));
            }
        }

        let before = std::mem::replace(&mut self.level, level);
        // Where kernels cannot be switched off this stays on too, or they would be traced node by node.
        let may_change = level.is_some() || self.cupti.can_stop_tracing_kernels();
        if self.records_whole_graphs && before.is_some() != level.is_some() && may_change {
            self.switch(&WHOLE_GRAPHS, level.is_some());
        }
        let for_dependencies = if self.has_callbacks { Level::All } else { Level::Full };
        let kinds = BY_LEVEL.iter().map(|(lowest, kind)| (*lowest, kind));
        for (lowest, kind) in kinds.chain(DEPENDENCIES.iter().map(|kind| (for_dependencies, kind)))
        {
            let [was_on, on] = [before, level].map(|level| level >= Some(lowest));
            let must_stay = kind.0 == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                && !self.cupti.can_stop_tracing_kernels();
            if on != was_on && (on || !must_stay) {
                self.switch(kind, on);
            }
        }
        self.trace_calls_for(level);
    }

    /// Whether calls and callbacks can be switched off between windows. If a callback is switched off after every call
    /// has been traced, CUPTI 13.5 no longer records that call from the allow-list.
    pub fn may_rest(&self) -> bool {
        !self.has_traced_every_call
    }

    /// Stops tracing calls, where that can be undone and is safe. The level must be none.
    pub fn rest(&mut self) {
        if self.traced == Traced::AllowList && self.cupti.always_heeds_allow_list() {
            self.switch_every_call(false);
        }
        if self.traced == Traced::NoCalls && self.has_setup && self.cupti.always_heeds_allow_list()
        {
            self.allow(|kind| kind == CallKind::GraphLaunch);
            self.traced = Traced::GraphLaunches;
        }
    }

    /// Runs after another profiler has started. It disables what torch.profiler does not use, and so would never
    /// disable. The other kinds are left for that profiler to control.
    pub fn yield_to_other_profiler(&mut self) {
        let graphs = self.records_whole_graphs.then_some(WHOLE_GRAPHS.0);
        let others =
            [CUPTI_ACTIVITY_KIND_STREAM, CUPTI_ACTIVITY_KIND_MEMORY2].into_iter().chain(graphs);
        for kind in NVTX.iter().map(|kind| kind.0).chain(others).filter(|_| self.has_setup) {
            _ = self.cupti.switch_kind(kind, false);
        }
        self.has_setup = false;
    }

    /// Disables everything that can be disabled, whoever enabled it. From 13.4, CUPTI refuses a new clock while any
    /// kind is on.
    pub fn disable_all(&mut self) {
        (self.level, self.traced) = (Some(Level::All), Traced::EveryCall);
        self.set(None);
        self.yield_to_other_profiler();
        SETUP.iter().for_each(|kind| self.switch(kind, false));
    }

    /// A single call is never switched off. If a thread is inside it just then, CUPTI 13.0 gives all of
    /// that thread's later calls one correlation id and made-up times. So the allow-list stays on until
    /// the whole kinds are switched off, and the drain thread drops what a window's level does not want.
    fn trace_calls_for(&mut self, level: Option<Level>) {
        let wants_calls = level > Some(Level::Gpu);
        let needs_every_call = |works: bool| level == Some(Level::All) || wants_calls && !works;
        // After every call has been switched off, CUPTI may no longer honour the allow-list.
        if self.traced == Traced::EveryCall
            && !needs_every_call(self.cupti.always_heeds_allow_list())
        {
            self.switch_every_call(false);
        }
        match self.traced {
            Traced::EveryCall => {}
            _ if needs_every_call(self.allow_list_works) => self.switch_every_call(true),
            Traced::NoCalls | Traced::GraphLaunches if wants_calls => {
                self.allow(|kind| kind != CallKind::Other);
                self.traced = Traced::AllowList;
            }
            _ => {}
        }
    }

    fn switch_every_call(&mut self, on: bool) {
        self.has_traced_every_call |= on || self.traced == Traced::EveryCall;
        APIS.iter().for_each(|(.., kind)| self.switch(kind, on));
        self.traced = if on { Traced::EveryCall } else { Traced::NoCalls };
        self.allow_list_works = self.cupti.always_heeds_allow_list();
    }

    fn allow(&mut self, is_wanted: fn(CallKind) -> bool) {
        for (domain, _, Kind(_, what)) in APIS {
            // A CUPTI that is newer than the driver refuses the calls that the driver lacks.
            let outcomes =
                self.calls.ids(domain, is_wanted).map(|id| self.cupti.allow_call(domain, id));
            let outcome = outcomes.reduce(Result::or);
            self.check(what, outcome.unwrap_or(Err(CuptiError::Missing("names of calls"))));
        }
    }

    fn switch(&mut self, &Kind(kind, what): &Kind, on: bool) {
        let outcome = self.cupti.switch_kind(kind, on);
        if on {
            self.check(what, outcome);
        }
    }

    fn check(&mut self, what: &'static str, outcome: Result<(), CuptiError>) {
        self.refusals.extend(outcome.err().map(|error| Refusal { what, error }));
    }
}
