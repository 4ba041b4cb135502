//! CUPTI allows a process one subscription. This holds it, and fans its callbacks out to our listeners and to
//! another profiler.

use super::callback::Callback;
use super::calls::ID_LIMIT;
use crate::os::panic::contain_panic;
use cupti_sys::{CUpti_CallbackDomain, CUpti_SubscriberHandle};
use cuwake_platform::cuda::cupti::{Cupti, CuptiError, RawCallback, Subscriber};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU16, Ordering::SeqCst};

const DOMAINS: u32 = 8;
const MAX_LISTENERS: usize = 15;
/// The other profiler's place in [`Subscription::wanted`].
const FOREIGN: usize = MAX_LISTENERS;

thread_local! {
    /// The other profiler calls our hooks from inside its callback, and they have no argument to tell them so.
    static IS_IN_FOREIGN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub trait Listener: Sync {
    /// Runs on the program's threads, perhaps in a forked child, for each callback that the listener has enabled.
    fn on_callback(&self, callback: &Callback);
}

pub struct Subscription {
    cupti: &'static Cupti,
    subscriber: OnceLock<Subscriber>,
    /// They are in a fixed array so that a callback needs no lock to go through them.
    listeners: [OnceLock<&'static dyn Listener>; MAX_LISTENERS],
    /// For each domain and id, a bit for each listener that wants it. The program's own work between two launches
    /// empties the caches, so a callback should read as little memory as it can.
    wanted: Box<[AtomicU16]>,
    /// The other profiler's callback and its argument, or null. They are never freed, because a thread may still
    /// be in the call.
    foreign: AtomicPtr<(RawCallback, *mut c_void)>,
}

/// Lets one listener choose its callbacks.
#[derive(Clone, Copy)]
pub struct Registration(&'static Subscription, usize);

impl Registration {
    /// A CUPTI that is newer than the driver refuses the calls that the driver lacks.
    pub fn enable(&self, domain: CUpti_CallbackDomain, id: u32) -> Result<(), CuptiError> {
        self.0.set(self.1, domain, id, true);
        self.0.update(domain, id)
    }

    /// A thread that is inside the call just then gets no callback at its exit.
    pub fn disable(&self, domain: CUpti_CallbackDomain, id: u32) {
        if self.0.set(self.1, domain, id, false) {
            _ = self.0.update(domain, id);
        }
    }
}

impl Subscription {
    /// It makes no CUPTI call until [`subscribe`](Self::subscribe).
    pub fn new(cupti: &'static Cupti) -> Self {
        Self {
            cupti,
            subscriber: OnceLock::new(),
            listeners: Default::default(),
            foreign: AtomicPtr::default(),
            wanted: (0..DOMAINS * ID_LIMIT).map(|_| 0.into()).collect(),
        }
    }

    /// Fails if another profiler subscribed before cuwake started.
    pub fn subscribe(&'static self) -> Result<(), CuptiError> {
        if self.subscriber.get().is_none() {
            let user_data = ptr::from_ref(self).cast_mut().cast();
            // SAFETY: `dispatch` expects a subscription, and this one is never freed.
            _ = self.subscriber.set(unsafe { self.cupti.subscribe(dispatch, user_data) }?);
        }
        Ok(())
    }

    /// `None` if we have not subscribed.
    pub fn handle(&self) -> Option<CUpti_SubscriberHandle> {
        self.subscriber.get().map(Subscriber::handle)
    }

    /// Returns `None` if we have not subscribed. A listener gets no callbacks until it enables them.
    pub fn add_listener(&'static self, listener: &'static dyn Listener) -> Option<Registration> {
        self.subscriber.get()?;
        let place = self.listeners.iter().position(|slot| slot.set(listener).is_ok());
        Some(Registration(self, place?))
    }

    fn bits(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&AtomicU16> {
        (domain < DOMAINS && id < ID_LIMIT).then(|| &self.wanted[(domain * ID_LIMIT + id) as usize])
    }

    fn wanted_by(&self, domain: CUpti_CallbackDomain, id: u32) -> u16 {
        self.bits(domain, id).map_or(0, |bits| bits.load(SeqCst))
    }

    /// Returns whether that changed anything.
    fn set(&self, place: usize, domain: CUpti_CallbackDomain, id: u32, on: bool) -> bool {
        let (Some(bits), bit) = (self.bits(domain, id), 1 << place) else { return false };
        let before = if on { bits.fetch_or(bit, SeqCst) } else { bits.fetch_and(!bit, SeqCst) };
        (before & bit != 0) != on
    }

    /// Tells CUPTI whether anyone wants this callback, and again if another thread has changed that in between.
    fn update(&self, domain: CUpti_CallbackDomain, id: u32) -> Result<(), CuptiError> {
        let Some(subscriber) = self.subscriber.get() else { return Ok(()) };
        let is_wanted = || self.wanted_by(domain, id) != 0;
        loop {
            let on = is_wanted();
            self.cupti.switch_callback(subscriber, domain, id, on)?;
            if is_wanted() == on {
                return Ok(());
            }
        }
    }
}

/// The subscription as another profiler in the process sees it. That profiler is given our handle, and gets only
/// the callbacks that it has enabled itself.
impl Subscription {
    /// Returns false if another one has subscribed already.
    ///
    /// # Safety
    /// The arguments must be valid for `cuptiSubscribe`.
    pub unsafe fn subscribe_foreign(&self, callback: RawCallback, user_data: *mut c_void) -> bool {
        let subscriber = Box::into_raw(Box::new((callback, user_data)));
        self.foreign.compare_exchange(ptr::null_mut(), subscriber, SeqCst, SeqCst).is_ok()
    }

    pub fn unsubscribe_foreign(&self) {
        self.set_foreign_domains(None, false);
        self.foreign.store(ptr::null_mut(), SeqCst);
    }

    pub fn is_enabled_for_foreign(&self, domain: CUpti_CallbackDomain, id: u32) -> bool {
        self.wanted_by(domain, id) >> FOREIGN != 0
    }

    pub fn set_foreign_callback(
        &self,
        domain: CUpti_CallbackDomain,
        id: u32,
        on: bool,
    ) -> Result<(), CuptiError> {
        self.set(FOREIGN, domain, id, on);
        self.update(domain, id)
    }

    /// Sets one domain, or all of them. The caller must enable them in CUPTI. Disabling is done here, one
    /// callback at a time, so that our listeners miss nothing.
    pub fn set_foreign_domains(&self, only: Option<CUpti_CallbackDomain>, on: bool) {
        for domain in only.map_or(0..DOMAINS, |only| only..only.saturating_add(1)) {
            for id in 0..ID_LIMIT {
                if self.set(FOREIGN, domain, id, on) && !on {
                    _ = self.update(domain, id);
                }
            }
        }
    }

    pub fn is_in_foreign_callback(&self) -> bool {
        IS_IN_FOREIGN_CALLBACK.get()
    }
}

#[unsafe(link_section = ".text.hot")] // The code that runs all the time shares a few pages.
unsafe extern "C-unwind" fn dispatch(
    user_data: *mut c_void,
    domain: CUpti_CallbackDomain,
    id: u32,
    data: *const c_void,
) {
    // SAFETY: CUPTI passes the pointer that `subscribe` gave it, and the arguments of a callback.
    let (subscription, callback) =
        unsafe { (user_data.cast::<Subscription>().as_ref(), Callback::new(domain, id, data)) };
    let Some(subscription) = subscription else { return };
    let wanted = subscription.wanted_by(domain, id);
    let mut left = wanted & !(1 << FOREIGN);
    while let Some(slot) = subscription.listeners.get(left.trailing_zeros() as usize) {
        slot.get().map(|listener| contain_panic(|| listener.on_callback(&callback)));
        left &= left - 1;
    }
    if wanted >> FOREIGN != 0
        // SAFETY: the pointer is null or is never freed.
        && let Some(&(foreign, user_data)) = unsafe { subscription.foreign.load(SeqCst).as_ref() }
    {
        let was_inside = IS_IN_FOREIGN_CALLBACK.replace(true);
        // SAFETY: this is the call that CUPTI would have made.
        unsafe { foreign(user_data, domain, id, data) };
        IS_IN_FOREIGN_CALLBACK.set(was_inside);
    }
}
