//! Takes kernels' names from the launch callback, for the releases of CUPTI that get them wrong after a module is
//! unloaded.
//!
//! Those releases remember a name by its address, which a module that is loaded later can reuse. The callback
//! costs time on every launch, so it is enabled only by the first unload.

use super::source::{Context, Source};
use crate::cuda::callback::Callback;
use crate::cuda::subscription::{Listener, Registration};
use crate::os::leak;
use crate::pipeline::annotators::Annotator;
use crossbeam_channel::{Receiver, Sender, TrySendError};
use cupti_sys::*;
use cuwake_format::{Activity, CallKind, Correlation, Encoder, Metadata, Name, Process, Warning};
use foldhash::HashMap;
use std::cell::RefCell;
use std::sync::OnceLock;
use std::{io, mem};

/// How many launches can wait for the drain thread.
const CHANNEL_CAPACITY: usize = 1 << 16;
/// The drain thread keeps at least this many names for records that have not come yet.
const KEPT_LAUNCHES: usize = 1 << 17;
const NAMES_PER_THREAD: usize = 1024;
const GRAPH_WARNING: &str = "the program unloaded a module, so this CUPTI may give the kernels of later graphs the name of an unloaded one";

type Launch = (Correlation, Name);

thread_local! {
    /// The names by their addresses, so that most launches neither allocate nor take a lock.
    static NAMES: RefCell<HashMap<usize, Name>> = RefCell::default();
}

pub struct KernelNames {
    context: Context,
    registration: OnceLock<Registration>,
    /// Whether CUPTI tells us of unloads.
    is_active: OnceLock<bool>,
    /// The channel exists from the first unload.
    launches: OnceLock<(Sender<Launch>, Receiver<Launch>)>,
}

fn is_launch(kind: CallKind) -> bool {
    matches!(kind, CallKind::Launch | CallKind::ExtendedLaunch)
}

impl KernelNames {
    pub fn new(context: Context) -> &'static Self {
        let (registration, is_active, launches) = Default::default();
        let source = leak(Self { context, registration, is_active, launches });
        if context.cupti.keeps_stale_names()
            && let Some(registration) = context.subscription.add_listener(source)
        {
            _ = source.registration.set(registration);
            // This callback also comes when a context is destroyed together with its modules.
            _ = registration
                .enable(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
            _ = source.is_active.set(source.enable(|kind| kind == CallKind::Unload) > 0);
        }
        source
    }

    /// Returns how many of the driver's calls CUPTI has accepted.
    fn enable(&self, is_wanted: fn(CallKind) -> bool) -> usize {
        let Some(registration) = self.registration.get() else { return 0 };
        let ids = self.context.calls.ids(CUPTI_CB_DOMAIN_DRIVER_API, is_wanted);
        ids.filter(|&id| registration.enable(CUPTI_CB_DOMAIN_DRIVER_API, id).is_ok()).count()
    }
}

impl Source for KernelNames {
    fn describe(&self, process: &mut Process) {
        process.kernel_names_from_callbacks = self.is_active.get() == Some(&true);
    }

    fn annotator(&'static self) -> Option<Box<dyn Annotator>> {
        self.registration.get()?;
        Some(Box::new(Corrector { source: self, names: Default::default(), has_warned: false }))
    }
}

impl Listener for KernelNames {
    fn on_callback(&self, callback: &Callback) {
        let Context { pipeline, calls, .. } = self.context;
        let launch =
            callback.driver_call().filter(|_| is_launch(calls.kind(callback.domain, callback.id)));
        let Some(launch) = launch else {
            self.launches.get_or_init(|| {
                self.enable(is_launch);
                crossbeam_channel::bounded(CHANNEL_CAPACITY)
            });
            return;
        };
        if launch.is_entry()
            && pipeline.window.get().is_some()
            && pipeline.owns_cupti()
            && let Some((sender, receiver)) = self.launches.get()
            // SAFETY: the call is a launch.
            && let Some(name) = unsafe { launch.kernel_name() }
        {
            // If the drain thread is behind, the oldest launch makes room.
            let mut launch = (launch.correlation(), cached_name(name));
            while let Err(TrySendError::Full(refused)) = sender.try_send(launch) {
                (launch, _) = (refused, receiver.try_recv());
            }
            if sender.len() > CHANNEL_CAPACITY / 4 {
                pipeline.wake_drain();
            }
        }
    }
}

fn cached_name(text: &[u8]) -> Name {
    let cached = NAMES.try_with(|names| {
        let mut names = names.borrow_mut();
        if names.len() >= NAMES_PER_THREAD {
            names.clear();
        }
        let name = names.entry(text.as_ptr().addr()).or_insert_with(|| Name::new(text));
        if name.as_bytes() != text {
            *name = Name::new(text);
        }
        name.clone()
    });
    cached.unwrap_or_else(|_| Name::new(text))
}

/// The drain thread's side.
struct Corrector {
    source: &'static KernelNames,
    /// The names of the latest launches, and of those before them.
    names: [HashMap<Correlation, Name>; 2],
    has_warned: bool,
}

impl Annotator for Corrector {
    fn update(&mut self) {
        let Some((_, launches)) = self.source.launches.get() else { return };
        if self.names[0].len() >= KEPT_LAUNCHES {
            self.names.swap(0, 1);
            self.names[0].clear();
        }
        self.names[0].extend(launches.try_iter().take(launches.len()));
    }

    fn annotate(&mut self, record: &mut Activity, log: &mut Encoder) -> io::Result<bool> {
        // Until a module has been unloaded, a record's own name is right.
        let (Activity::Kernel(kernel), Some(_)) = (record, self.source.launches.get()) else {
            return Ok(true);
        };
        if kernel.graph.is_none() {
            if let Some(name) = self.names.iter().find_map(|it| it.get(&kernel.correlation)) {
                kernel.name = Some(name.clone());
            }
            return Ok(false);
        }
        if !mem::replace(&mut self.has_warned, true) {
            log.push_metadata(&Metadata::Warning(Warning { message: GRAPH_WARNING.into() }))?;
        }
        Ok(true)
    }
}
