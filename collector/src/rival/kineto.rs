//! Kineto, the library behind torch.profiler. CUPTI cannot be asked whether it is in use, so this asks
//! Kineto, through symbols that PyTorch 2.3 to 2.11 export. Where they differ, there is no answer.

use crate::cuda::file_holding;
use crate::memory::Memory;
use crate::recorder;
use libloading::os::unix::Library;
use std::ffi::{CStr, c_void};

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const LIBRARY: &str = "libtorch_cpu.so";
const API: &CStr = c"_ZN9libkineto3apiEv";
const PROXY_VTABLE: &CStr = c"_ZTVN9libkineto21ActivityProfilerProxyE";
const PROXY_IS_ACTIVE: &CStr = c"_ZN9libkineto21ActivityProfilerProxy8isActiveEv";
const PROXY_IN_API: u64 = 8;
const CONTROLLER_IN_PROXY: u64 = 24;
/// An object points this far into its class's table.
const METHODS_IN_VTABLE: u64 = 16;

pub struct Kineto {
    /// The loader's handle, which is never closed.
    handle: usize,
}

static FOUND: OnceLock<Kineto> = OnceLock::new();

impl Kineto {
    /// It takes the loader's lock, and loads nothing.
    pub fn find() -> Option<&'static Self> {
        FOUND.get().or_else(|| {
            // SAFETY: only a library that is loaded already is opened, so none of its code runs.
            let library =
                unsafe { Library::open(Some(LIBRARY), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            let handle = library.ok()?.into_raw().expose_provenance();
            Some(FOUND.get_or_init(|| Self { handle }))
        })
    }

    /// If this is one of its functions.
    pub fn holding(function: *const c_void) -> Option<&'static Self> {
        file_holding(function).filter(|file| file.ends_with(LIBRARY)).and_then(|_| Self::find())
    }

    /// From the start of its warm-up until it has collected its records.
    pub fn is_running(&self) -> Option<bool> {
        static HAS_ASKED: AtomicBool = AtomicBool::new(false);
        let (api, vtable, is_active) =
            (self.symbol(API)?, self.symbol(PROXY_VTABLE)?, self.symbol(PROXY_IS_ACTIVE)?);
        // SAFETY: the symbol's name says that it takes no arguments. It returns a reference.
        let api = unsafe { std::mem::transmute::<*const c_void, extern "C" fn() -> u64>(api) }();
        if !HAS_ASKED.swap(true, SeqCst) {
            // So that we have stopped asking when that object is destroyed.
            recorder::close_at_exit();
        }

        let mut memory = Memory::open().ok()?;
        let proxy = memory.pointer_at(api + PROXY_IN_API)?;
        memory.pointer_at(proxy).filter(|&it| it == vtable.addr() as u64 + METHODS_IN_VTABLE)?;
        let controller = memory.pointer_at(proxy + CONTROLLER_IN_PROXY)?;
        memory.word_at(controller)?;
        // SAFETY: this is a method without arguments, and the object is of its class and initialised.
        Some(
            unsafe { std::mem::transmute::<*const c_void, extern "C" fn(u64) -> bool>(is_active) }(
                proxy,
            ),
        )
    }

    pub fn handle(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.handle)
    }

    pub fn symbol(&self, name: &CStr) -> Option<*const c_void> {
        // SAFETY: the handle is the loader's, and the symbol is only looked up.
        Some(unsafe { libc::dlsym(self.handle(), name.as_ptr()) }.cast_const())
            .filter(|it| !it.is_null())
    }
}
