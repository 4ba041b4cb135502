//! The ranges that each thread has pushed, which a graph node keeps when it is captured.
//!
//! They are needed outside capture windows too, and whether CUPTI or our own hooks record NVTX. So these hooks stand
//! in front of either.

use super::ffi::{Attributes, CORE_MODULE, CORE2_MODULE, Hook, slot};
use super::hooks::Description;
use crate::os::panic::contain_panic;
use crate::os::thread::lock_with_timeout;
use cuwake_format::{Frame, FrameKind, Name};
use foldhash::HashMap;
use libc::wchar_t;
use once_cell::race::OnceRef;
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Ranges that are pushed and never popped, and handles that are made in a loop, must not take all memory.
const MAX_DEPTH: usize = 256;
const MAX_HANDLES: usize = 1 << 16;
const REGISTERED_MESSAGE: i32 = 3;

type Ex = *const Attributes;
type Ascii = *const c_char;
type Wide = *const wchar_t;

/// Each hook with NVTX's module and slot. Its constant is its index here.
const HOOKS: [(c_int, usize, Hook); 10] = [
    (CORE_MODULE, 8, push::<Ex, 0> as Hook),
    (CORE_MODULE, 9, push::<Ascii, 1> as Hook),
    (CORE_MODULE, 10, push::<Wide, 2> as Hook),
    (CORE_MODULE, 11, pop::<3> as Hook),
    (CORE2_MODULE, 4, domain_push::<4> as Hook),
    (CORE2_MODULE, 5, domain_pop::<5> as Hook),
    (CORE2_MODULE, 10, register_string::<Ascii, 6> as Hook),
    (CORE2_MODULE, 11, register_string::<Wide, 7> as Hook),
    (CORE2_MODULE, 12, create_domain::<Ascii, 8> as Hook),
    (CORE2_MODULE, 13, create_domain::<Wide, 9> as Hook),
];

/// It points into the session. It is static because NVTX passes its hooks no user data.
static OPEN_RANGES: OnceRef<OpenRanges> = OnceRef::new();

thread_local! {
    /// The handle of each range's domain, and its message. Those beyond `MAX_DEPTH` are only counted.
    static PUSHED: RefCell<(Vec<(usize, Message)>, usize)> = const { RefCell::new((Vec::new(), 0)) };
}

enum Message {
    Text(Option<Name>),
    Registered(usize),
}

#[derive(Default)]
pub struct OpenRanges {
    /// What was in each slot before our hook. It is the same in every library.
    next_hooks: [AtomicUsize; HOOKS.len()],
    /// The names of the domains and registered strings, by their handles.
    names: Mutex<HashMap<usize, Name>>,
}

impl OpenRanges {
    /// Lets `install` fill in a library's table of NVTX functions, and then puts our hooks in front of its own.
    ///
    /// # Safety
    /// `get_export_table` must come from NVTX.
    pub unsafe fn wrap(
        &'static self,
        get_export_table: *mut c_void,
        install: impl FnOnce() -> bool,
    ) -> bool {
        _ = OPEN_RANGES.set(self);
        // SAFETY: the slots are NVTX's own, and each hook has the type of the slot that it goes into.
        unsafe {
            let slots =
                HOOKS.map(|(module, id, _)| slot(get_export_table, module, id).map(|it| (it, *it)));
            let is_installed = install();
            for ((slot, (.., hook)), next) in slots.into_iter().zip(HOOKS).zip(&self.next_hooks) {
                // A slot that was left alone holds NVTX's own stub, which would call us again.
                if let Some((slot, before)) = slot.filter(|_| is_installed)
                    && *slot != before
                    && !(*slot).is_null()
                {
                    next.store((*slot).expose_provenance(), SeqCst);
                    *slot = hook;
                }
            }
            is_installed
        }
    }

    /// The outermost first.
    pub fn of_this_thread(&self) -> Vec<Frame> {
        let name_of = |handle: usize| lock_with_timeout(&self.names)?.get(&handle).cloned();
        let frame = |(domain, message): &(usize, Message)| Frame {
            kind: FrameKind::RANGE,
            function: match message {
                Message::Text(name) => name.clone(),
                Message::Registered(handle) => name_of(*handle),
            },
            module: Some(*domain).filter(|&it| it != 0).and_then(name_of),
            ..Frame::default()
        };
        with_pushed(|(pushed, _)| pushed.iter().map(frame).collect()).unwrap_or_default()
    }
}

/// There is no list while a thread ends, nor in a signal handler that has interrupted a hook.
fn with_pushed<T>(work: impl FnOnce(&mut (Vec<(usize, Message)>, usize)) -> T) -> Option<T> {
    contain_panic(|| PUSHED.try_with(|it| Some(work(&mut *it.try_borrow_mut().ok()?))).ok()?)?
}

fn add_range(domain: usize, message: impl FnOnce() -> Message) {
    with_pushed(|(pushed, beyond)| match pushed.len() {
        ..MAX_DEPTH => pushed.push((domain, message())),
        _ => *beyond += 1,
    });
}

fn remove_range(domain: usize) {
    with_pushed(|(pushed, beyond)| match beyond.checked_sub(1) {
        Some(fewer) => *beyond = fewer,
        None => _ = pushed.iter().rposition(|it| it.0 == domain).map(|index| pushed.remove(index)),
    });
}

/// The lock is only tried, because its holder may not have survived a fork.
fn add_handle(handle: usize, text: impl Description) -> usize {
    contain_panic(|| {
        let mut names =
            OPEN_RANGES.get()?.names.try_lock().ok().filter(|it| it.len() < MAX_HANDLES)?;
        // SAFETY: the text is the argument of an NVTX call.
        names.insert(handle, unsafe { text.describe() }.name?)
    });
    handle
}

/// # Safety
/// `Function` must be the type of that hook.
unsafe fn next<Function>(index: usize) -> Function {
    let address = OPEN_RANGES.get().map_or(0, |it| it.next_hooks[index].load(SeqCst));
    // SAFETY: the caller's promise. The next hook was stored before ours was installed.
    unsafe { mem::transmute_copy(&address) }
}

/// # Safety
/// The description must be the argument of an NVTX call.
unsafe fn message_of(description: impl Description) -> Message {
    // SAFETY: the caller's promise. A registered string may be CUPTI's, and so is not followed.
    unsafe {
        match description.attributes().filter(|it| it.message_type == REGISTERED_MESSAGE) {
            Some(attributes) => Message::Registered(attributes.message.addr()),
            None => Message::Text(description.describe().name),
        }
    }
}

unsafe extern "C" fn push<D: Description, const INDEX: usize>(description: D) -> c_int {
    // SAFETY: NVTX passes the arguments of this slot, as it does to the hooks below.
    unsafe {
        add_range(0, || message_of(description));
        next::<unsafe extern "C" fn(D) -> c_int>(INDEX)(description)
    }
}

unsafe extern "C" fn pop<const INDEX: usize>() -> c_int {
    remove_range(0);
    // SAFETY: as in `push`.
    unsafe { next::<unsafe extern "C" fn() -> c_int>(INDEX)() }
}

unsafe extern "C" fn domain_push<const INDEX: usize>(domain: usize, attributes: Ex) -> c_int {
    // SAFETY: as in `push`.
    unsafe {
        add_range(domain, || message_of(attributes));
        next::<unsafe extern "C" fn(usize, Ex) -> c_int>(INDEX)(domain, attributes)
    }
}

unsafe extern "C" fn domain_pop<const INDEX: usize>(domain: usize) -> c_int {
    remove_range(domain);
    // SAFETY: as in `push`.
    unsafe { next::<unsafe extern "C" fn(usize) -> c_int>(INDEX)(domain) }
}

unsafe extern "C" fn register_string<D: Description, const INDEX: usize>(
    domain: usize,
    text: D,
) -> usize {
    // SAFETY: as in `push`.
    add_handle(
        unsafe { next::<unsafe extern "C" fn(usize, D) -> usize>(INDEX)(domain, text) },
        text,
    )
}

unsafe extern "C" fn create_domain<D: Description, const INDEX: usize>(name: D) -> usize {
    // SAFETY: as in `push`.
    add_handle(unsafe { next::<unsafe extern "C" fn(D) -> usize>(INDEX)(name) }, name)
}
