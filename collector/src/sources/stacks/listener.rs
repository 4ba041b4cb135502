//! The callbacks that take a stack at the entry to a call, and at the creation of a graph node.

use super::cache::{Caller, StackCache};
use super::python::Python;
use super::shared::{CurrentCall, Message, STACKS_LEVEL, Shared};
use crate::cuda::callback::{Call, Callback};
use crate::cuda::calls::API_DOMAINS;
use crate::cuda::subscription::{Listener, Registration};
use crate::os::leak;
use crate::os::thread::lock;
use crate::sources::nvtx::OpenRanges;
use crate::sources::source::Context;
use cupti_sys::*;
use cuwake_format::{CallKind, Correlation, Level};
use std::cell::RefCell;
use std::sync::{Mutex, OnceLock};

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

#[derive(Default)]
struct Thread {
    cache: StackCache,
    last_correlation: Option<Correlation>,
    current_call: CurrentCall,
    /// The domain and id of that call.
    entered: (CUpti_CallbackDomain, u32),
    /// The driver call that is instantiating a graph. The nodes that it creates are copies, which do not belong to this
    /// line of code.
    instantiating: Option<(CUpti_CallbackDomain, u32)>,
}

pub struct StackListener {
    context: Context,
    shared: &'static Shared,
    python: Option<&'static Python>,
    open_ranges: &'static OpenRanges,
    registration: OnceLock<Registration>,
    /// The highest level whose calls have been enabled.
    level: Mutex<Option<Level>>,
}

impl StackListener {
    /// Graph nodes are followed from the start, because a graph that is built now can be replayed in any window.
    pub fn start(
        context: Context,
        shared: &'static Shared,
        python: Option<&'static Python>,
        open_ranges: &'static OpenRanges,
    ) -> Option<&'static Self> {
        let (registration, level) = Default::default();
        let listener = leak(Self { context, shared, python, open_ranges, registration, level });
        let registration = context.subscription.add_listener(listener)?;
        _ = listener.registration.set(registration);
        for id in context.calls.ids(CUPTI_CB_DOMAIN_DRIVER_API, |it| it == CallKind::GraphSetup) {
            _ = registration.enable(CUPTI_CB_DOMAIN_DRIVER_API, id);
        }
        for id in [
            CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
            CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
            CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING,
        ] {
            _ = registration.enable(CUPTI_CB_DOMAIN_RESOURCE, id);
        }
        Some(listener)
    }

    pub fn enable_calls(&self, level: Level) {
        let level = if level == Level::All { level } else { STACKS_LEVEL };
        let mut enabled = lock(&self.level);
        let Some(registration) = self.registration.get().filter(|_| *enabled < Some(level)) else {
            return;
        };
        *enabled = Some(level);
        for domain in API_DOMAINS {
            // CUPTI's dispatch is most of the cost. The runtime launches through the driver, under the same
            // correlation id, so the driver's callback serves both.
            let is_wanted = |kind| match kind {
                CallKind::Launch | CallKind::ExtendedLaunch => domain == CUPTI_CB_DOMAIN_DRIVER_API,
                _ => kind != CallKind::Other || level == Level::All,
            };
            self.context
                .calls
                .ids(domain, is_wanted)
                .for_each(|id| _ = registration.enable(domain, id));
        }
    }

    /// Leaves the callbacks that follow graphs, and those of the calls in which a thread can hang.
    pub fn disable_calls(&self) {
        let mut enabled = lock(&self.level);
        let Some(registration) = self.registration.get().filter(|_| enabled.take().is_some())
        else {
            return;
        };
        for domain in API_DOMAINS {
            let ids = self.context.calls.ids(domain, |kind| {
                kind != CallKind::GraphSetup && !self.shared.is_followed_at_rest(kind)
            });
            ids.for_each(|id| registration.disable(domain, id));
        }
        self.shared.send(|| Message::CallsDisabled);
    }

    #[inline(always)]
    fn on_call(&self, thread: &mut Thread, &Callback { domain, id, .. }: &Callback, call: &Call) {
        if !call.is_entry() {
            if thread.entered == (domain, id) {
                thread.current_call.set(None);
            }
            thread.instantiating.take_if(|it| *it == (domain, id));
            return;
        }
        thread.cache.prefetch();
        let Context { pipeline, calls, .. } = self.context;
        let kind = calls.kind(domain, id);
        if kind == CallKind::GraphSetup && domain == CUPTI_CB_DOMAIN_DRIVER_API {
            thread.instantiating = Some((domain, id));
        }
        let (correlation, level) = (call.correlation(), pipeline.window.get().map(|it| it.level));
        let is_wanted = level.map_or_else(
            || self.shared.is_followed_at_rest(kind),
            |level| level >= if kind == CallKind::Other { Level::All } else { STACKS_LEVEL },
        );
        if !is_wanted
            || !pipeline.owns_cupti()
            || thread.last_correlation.replace(correlation) == Some(correlation)
        {
            return;
        }
        thread.entered = (domain, id);
        thread.current_call.set(Some(correlation));
        let is_launch = matches!(kind, CallKind::Launch | CallKind::ExtendedLaunch);
        let kernel = if is_launch { call.address_of_kernel_name() } else { 0 };
        let caller = Caller { id: (domain, id), calls, kernel, current_call: &thread.current_call };
        thread.cache.send_stack_of_call(self.shared, self.python, &caller, correlation);
    }

    #[cold]
    fn on_node(&self, thread: &mut Thread, callback: &Callback) -> Option<()> {
        let Context { pipeline, cupti, calls, .. } = self.context;
        let data = callback.graph_data().filter(|_| pipeline.is_recording())?;
        // SAFETY: the callback is about this node.
        let node = unsafe { cupti.graph_node_id(data.node) }?;
        let message = match callback.id {
            CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED if thread.instantiating.is_some() => return None,
            CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => {
                let caller = Caller {
                    id: (callback.domain, callback.id),
                    calls,
                    kernel: 0,
                    current_call: &thread.current_call,
                };
                let captured = thread.cache.capture(self.shared, self.python, &caller)?;
                Message::NodeCreated(node, captured, self.open_ranges.of_this_thread())
            }
            CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => {
                // SAFETY: in this callback the original is set, and alive.
                let original = unsafe { cupti.graph_node_id(data.originalNode) }?;
                Message::NodeCloned { node, original }
            }
            _ => Message::NodeDestroyed(node),
        };
        self.shared.send(|| message);
        Some(())
    }
}

impl Listener for StackListener {
    /// A thread that is ending has no state any more, and a signal handler may have interrupted this function.
    #[unsafe(link_section = ".text.hot")] // The code that runs all the time shares a few pages.
    fn on_callback(&self, callback: &Callback) {
        _ = THREAD.try_with(|thread| {
            let Ok(mut thread) = thread.try_borrow_mut() else { return };
            match callback.api_call() {
                Some(call) => self.on_call(&mut thread, callback, &call),
                None => _ = self.on_node(&mut thread, callback),
            }
        });
    }
}
