//! The functions through which the loader, the CUDA driver and NVTX enter the library.

use crate::cuda::file_holding;
use crate::recorder::{self, NvtxTaker};
use crate::{messages, nvtx, settings};
use std::env;
use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

pub const CUDA_INJECTION: &str = "CUDA_INJECTION64_PATH";
pub const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

/// Called by the driver from `cuInit`. Failure is ours alone, so the driver is told of none.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    messages::contain_panic(recorder::start);
    1
}

/// Called by each copy of NVTX in the process on its first use, which can be before CUDA starts.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(get_export_table: *mut c_void) -> c_int {
    let hooked = messages::contain_panic(|| match recorder::nvtx_taker()? {
        // SAFETY: NVTX passes its export table getter, and a running CUPTI has its buffer callbacks.
        NvtxTaker::Cupti(cupti) => Some(unsafe { cupti.hook_nvtx(get_export_table) }.is_ok()),
        // SAFETY: NVTX passes its export table getter.
        NvtxTaker::OwnHooks => Some(unsafe { nvtx::install(get_export_table) }),
    });
    (hooked == Some(Some(true))).into()
}

#[unsafe(no_mangle)]
extern "C" fn cuwake_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        messages::contain_panic(ask_for_injection);
    }
    on_load
};

/// All that a preload does: it asks the driver and NVTX to call us if the program ever uses them.
fn ask_for_injection() {
    let is_set = |variable| env::var_os(variable).is_some_and(|value| !value.is_empty());
    // With the driver's variable set, either it is loading us or it belongs to another tool.
    if !settings::recording_is_wanted() || is_set(CUDA_INJECTION) {
        return;
    }
    // SAFETY: `getauxval` only reads what the kernel passed to the process.
    let in_program = unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void;
    let library = file_holding((&raw const ON_LOAD).cast());
    let Some(library) =
        library.filter(|library| Some(library) != file_holding(in_program).as_ref())
    else {
        return;
    };
    // NVTX is loading us, so other threads may be running and the environment must stay as it is.
    if env::var_os(NVTX_INJECTION).is_some_and(|value| value == library) {
        return;
    }

    if cuda_has_started() {
        messages::complain(
            "CUDA started before the preload could act; use `cuwake run` or CUDA_INJECTION64_PATH",
        );
    }

    // Children that change directory must agree with us on these paths.
    for variable in [settings::OUTPUT.variable, settings::CUPTI.variable] {
        let path = env::var_os(variable).filter(|value| !settings::is_blank(value));
        path.and_then(|path| settings::absolute(&path).ok())
            .inspect(|path| set_variable(variable, path.as_os_str()));
    }
    let Ok(library) = settings::absolute(library.as_os_str()) else { return };
    set_variable(CUDA_INJECTION, library.as_os_str());
    if !is_set(NVTX_INJECTION) {
        set_variable(NVTX_INJECTION, library.as_os_str());
    }
}

/// The constructors of the program's own libraries run before ours.
fn cuda_has_started() -> bool {
    let mut files = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    files.any(|file| file.path().read_link().is_ok_and(|target| target.ends_with("nvidia-uvm")))
}

/// Goes to the C library's own `setenv`. Bash defines another, which is not ready before `main`.
fn set_variable(name: &str, value: &OsStr) {
    type SetEnv = unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> c_int;
    let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value.as_bytes())) else {
        return;
    };
    // SAFETY: the symbol is null or `setenv`. This is before `main`, when libraries may set variables.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_NEXT, c"setenv".as_ptr());
        if let Some(setenv) = std::mem::transmute::<*mut c_void, Option<SetEnv>>(symbol) {
            setenv(name.as_ptr(), value.as_ptr(), 1);
        }
    }
}
