//! Finds the interpreter in this process, and notices when it frees code objects.

use super::layout::{Layout, TYPE_DEALLOC, TYPE_NAME};
use super::memory::Memory;
use crate::os::memory::MemoryReader;
use crate::os::{c_text, elf, leak};
use libloading::os::unix::Library;
use once_cell::race::OnceRef;
use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

const GENERATIONS: usize = 1 << 12;

/// It points into the session. It is static because a type's destructor has no user-data argument.
static PYTHON: OnceRef<Python> = OnceRef::new();

pub struct Python {
    pub(super) layout: Layout,
    /// The addresses of `PyCode_Type` and of `_PyRuntime`.
    pub(super) code_type: usize,
    pub(super) runtime: Range<usize>,
    /// None of these takes a lock or needs the GIL.
    pub(super) own_thread_state: extern "C" fn() -> usize,
    pub(super) main_interpreter: extern "C" fn() -> usize,
    pub(super) is_finalizing: extern "C" fn() -> c_int,
    /// Before 3.12, the thread state that holds the GIL.
    pub(super) gil_holder: Option<extern "C" fn() -> usize>,
    /// Whether a thread's frames have been found where the layout says.
    pub(super) is_layout_right: OnceLock<bool>,
    free_code: extern "C" fn(usize),
    /// How many code objects have been freed: in all, and by a hash of their address.
    pub(super) freed: AtomicU64,
    generations: Box<[AtomicU32]>,
}

impl Python {
    /// Returns `None` if the process has no CPython, and the reason if it has one that cannot be read.
    pub fn find() -> Result<Option<&'static Self>, String> {
        let program = Library::this();
        // SAFETY: this is its type in every CPython.
        let Some(version) =
            (unsafe { symbol::<extern "C" fn() -> *const c_char>(&program, "Py_GetVersion") })
        else {
            return Ok(None);
        };
        // SAFETY: it returns a static string.
        let version = String::from_utf8_lossy(unsafe { c_text(version()) }.unwrap_or_default());
        let mut memory = MemoryReader::open()
            .map_err(|error| format!("/proc/self/mem cannot be read: {error}"))?;
        let python = Self::with(&program, Layout::of(&version)?, &mut memory);
        let python = leak(python.ok_or("this build of Python has a layout of its own")?);
        if PYTHON.set(python).is_ok() {
            let place = ptr::with_exposed_provenance_mut(python.code_type + TYPE_DEALLOC);
            // SAFETY: the type is static and writable, and `on_code_freed` does what the old function did.
            unsafe { AtomicUsize::from_ptr(place) }
                .store(on_code_freed as *const () as usize, SeqCst);
        }
        Ok(PYTHON.get())
    }

    fn with(program: &Library, layout: &'static Layout, memory: &mut MemoryReader) -> Option<Self> {
        // SAFETY: these are their types in the releases that have a layout. Pointers are taken as addresses.
        unsafe {
            let (code_type, runtime) =
                (symbol(program, "PyCode_Type")?, symbol(program, "_PyRuntime")?);
            // A build with a larger object header has something else there.
            let name = memory.word(code_type, TYPE_NAME)?;
            memory.array(name).filter(|name| name == b"code\0")?;
            Some(Self {
                layout: *layout,
                code_type,
                runtime: runtime..runtime + elf::size_of_symbol_at(runtime)?,
                own_thread_state: symbol(program, "PyGILState_GetThisThreadState")?,
                main_interpreter: symbol(program, "PyInterpreterState_Main")?,
                is_finalizing: symbol(program, "Py_IsFinalizing")
                    .or_else(|| symbol(program, "_Py_IsFinalizing"))?,
                gil_holder: symbol(program, "_PyThreadState_UncheckedGet")
                    .filter(|_| layout.status.is_none()),
                is_layout_right: OnceLock::new(),
                free_code: mem::transmute::<usize, Option<extern "C" fn(usize)>>(
                    memory.word(code_type, TYPE_DEALLOC)?,
                )?,
                freed: 0.into(),
                generations: (0..GENERATIONS).map(|_| 0.into()).collect(),
            })
        }
    }

    /// A freed code object's address is soon used for another. Together with this number it names just one.
    #[inline(always)]
    pub(super) fn generation(&self, code: usize) -> &AtomicU32 {
        &self.generations[code / 16 % GENERATIONS]
    }

    /// The GIL is the only lock inside `_PyRuntime` that threads wait for with a futex for any length of time.
    pub fn is_gil(&self, futex: usize) -> bool {
        self.runtime.contains(&futex)
    }
}

extern "C" fn on_code_freed(code: usize) {
    if let Some(python) = PYTHON.get() {
        python.generation(code).fetch_add(1, SeqCst);
        python.freed.fetch_add(1, SeqCst);
        (python.free_code)(code);
    }
}

/// # Safety
/// `T` must be the function's type, or `usize` for an address.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<T>(name) }.ok().map(|symbol| *symbol)
}
