//! Kineto, the library behind torch.profiler. CUPTI cannot be asked whether it is in use, so this asks
//! Kineto, through symbols that PyTorch 2.3 to 2.11 export. Where they differ, there is no answer.

use super::imports;
use crate::cuda::cupti::Cupti;
use crate::recorder;
use libloading::os::unix::Library;
use std::ffi::{CStr, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const LIBRARY: &str = "libtorch_cpu.so";
const API: &CStr = c"_ZN9libkineto3apiEv";
const PROXY_VTABLE: &CStr = c"_ZTVN9libkineto21ActivityProfilerProxyE";
const PROXY_IS_ACTIVE: &CStr = c"_ZN9libkineto21ActivityProfilerProxy8isActiveEv";
const PROXY_IN_API: usize = 8;
const CONTROLLER_IN_PROXY: usize = 24;
/// An object points this far into its class's table.
const METHODS_IN_VTABLE: usize = 16;

pub struct Kineto {
    /// The loader's handle, which is never closed.
    handle: usize,
}

static FOUND: OnceLock<Kineto> = OnceLock::new();

impl Kineto {
    /// It takes the loader's lock, and loads nothing.
    pub fn find() -> Option<&'static Self> {
        Self::found().or_else(|| {
            // SAFETY: only a library that is loaded already is opened, so none of its code runs.
            let library =
                unsafe { Library::open(Some(LIBRARY), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            let handle = library.ok()?.into_raw().expose_provenance();
            Some(FOUND.get_or_init(|| Self { handle }))
        })
    }

    pub fn found() -> Option<&'static Self> {
        FOUND.get()
    }

    /// From the start of its warm-up until it has collected its records.
    pub fn is_running(&self) -> Option<bool> {
        static HAS_ASKED: AtomicBool = AtomicBool::new(false);
        let (api, vtable, is_active) =
            (self.symbol(API)?, self.symbol(PROXY_VTABLE)?, self.symbol(PROXY_IS_ACTIVE)?);
        // SAFETY: the symbol's name says that it takes no arguments. It returns a reference.
        let api = unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> usize>(api) }();
        if !HAS_ASKED.swap(true, SeqCst) {
            // So that we have stopped asking when that object is destroyed.
            recorder::close_at_exit();
        }

        // Through `/proc`, where a wrong guess gives an error and no crash.
        let memory = File::open("/proc/self/mem").ok()?;
        let pointer_at = |address: usize| {
            let mut bytes = [0; size_of::<usize>()];
            memory.read_exact_at(&mut bytes, address as u64).ok()?;
            Some(usize::from_ne_bytes(bytes)).filter(|&pointer| pointer != 0)
        };
        let proxy = pointer_at(api + PROXY_IN_API)?;
        pointer_at(proxy).filter(|&methods| methods == vtable.addr() + METHODS_IN_VTABLE)?;
        pointer_at(pointer_at(proxy + CONTROLLER_IN_PROXY)?)?;
        // SAFETY: this is a method without arguments, and the object is of its class and initialised.
        Some(
            unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(usize) -> bool>(is_active) }(
                proxy,
            ),
        )
    }

    /// Has its calls of this function come to `hook`, if they would go to the CUPTI that we use.
    pub fn redirect(&self, cupti: &Cupti, function: &CStr, hook: *const c_void) {
        let file = self.symbol(function).and_then(|function| crate::cuda::file_holding(function));
        if file.as_ref() == Some(&cupti.path) {
            // SAFETY: the handle is the loader's, and the caller's hook has the function's type.
            let outcome = unsafe { imports::redirect(self.handle(), function, hook) };
            _ = outcome.inspect_err(|error| tracing::warn!("cannot hook {function:?}: {error}"));
        }
    }

    fn handle(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.handle)
    }

    fn symbol(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is the loader's, and the symbol is only looked up.
        Some(unsafe { libc::dlsym(self.handle(), name.as_ptr()) }).filter(|it| !it.is_null())
    }
}
