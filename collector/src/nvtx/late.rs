//! NVTX in a program that was not started under cuwake.
//!
//! Each library has its own copy of NVTX, which looks for a tool once, on its first use. So we ask
//! to be that tool as early as we can, and later look for the copies that found none.

use crate::cuda::pin_library_holding;
use crate::entry::{self, NVTX_INJECTION};
use libloading::os::unix::Library;
use std::collections::BTreeSet;
use std::ffi::{CString, OsString, c_char};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::{env, io, ptr};

/// Larger writable parts of a library hold device code, by the hundred megabytes.
const LARGEST_SEARCHED: u64 = 8 << 20;

static ASKED: AtomicBool = AtomicBool::new(false);
static LATE: AtomicBool = AtomicBool::new(false);
static OTHER_TOOL: OnceLock<OsString> = OnceLock::new();
static CANNOT_HOOK: AtomicBool = AtomicBool::new(false);

/// Has the copies of NVTX that start from now on call us. That takes a shared library for them to load.
pub fn ask_for_hooks() {
    if ASKED.swap(true, SeqCst) {
        return;
    }
    if let Some(tool) = env::var_os(NVTX_INJECTION).filter(|tool| !tool.is_empty()) {
        _ = (!entry::is_cuwake(tool.as_ref())).then(|| OTHER_TOOL.set(tool));
        return;
    }
    note_missed();
    // SAFETY: the symbol is only looked up.
    let has_entry =
        |library: &Library| unsafe { library.get::<*const ()>("InitializeInjectionNvtx2") }.is_ok();
    match pin_library_holding((&raw const ASKED).cast()).filter(|(_, library)| has_entry(library)) {
        Some((path, _)) => {
            add_variable(&[NVTX_INJECTION.as_bytes(), b"=", path.as_os_str().as_bytes()].concat())
        }
        None => CANNOT_HOOK.store(true, SeqCst),
    }
}

/// False where the crate is linked into the program itself. Then a copy of NVTX can be missed at any time.
pub fn can_hook() -> bool {
    !CANNOT_HOOK.load(SeqCst)
}

pub fn has_asked() -> bool {
    ASKED.load(SeqCst)
}

/// Says that some copy of NVTX may have started without our hooks.
pub fn note_missed() {
    LATE.store(true, SeqCst);
}

/// What the log must say about missing ranges, if anything.
pub fn missing_ranges() -> Option<String> {
    const CURE: &str = "use `cuwake run --capture manual`, or import or hook cuwake earlier";
    if let Some(tool) = OTHER_TOOL.get() {
        return Some(format!(
            "NVTX ranges are missing, as {NVTX_INJECTION} gives them to {tool:?}"
        ));
    }
    match LATE.load(SeqCst).then(files_with_unhooked_nvtx)? {
        Ok(files) if files.is_empty() => None,
        Ok(files) => Some(format!(
            "the NVTX ranges of {} are missing, as NVTX started there before cuwake could hook it; {CURE}",
            Vec::from_iter(files).join(", ")
        )),
        Err(_) => Some(format!(
            "NVTX ranges are missing wherever NVTX started before cuwake could hook it; {CURE}"
        )),
    }
}

/// Unlike `setenv`, this frees nothing, so other threads can go on reading the environment.
fn add_variable(assignment: &[u8]) {
    unsafe extern "C" {
        static mut environ: *mut *const c_char;
    }
    let Ok(assignment) = CString::new(assignment) else { return };
    // SAFETY: `environ` is null or a list that ends with null, and so is the one that replaces it.
    unsafe {
        let environment = AtomicPtr::from_ptr(&raw mut environ);
        let old = environment.load(SeqCst);
        let old = (0..).map_while(|index| {
            (!old.is_null()).then(|| *old.add(index)).filter(|entry| !entry.is_null())
        });
        // It goes first, to win over a blank one.
        let new: Vec<_> = [assignment.into_raw().cast_const()]
            .into_iter()
            .chain(old)
            .chain([ptr::null()])
            .collect();
        environment.store(new.leak().as_mut_ptr(), SeqCst);
    }
}

/// Reads through `/proc`, where a library that is unloaded meanwhile gives an error and no crash.
fn files_with_unhooked_nvtx() -> io::Result<BTreeSet<String>> {
    let (maps, memory) = (fs::read("/proc/self/maps")?, File::open("/proc/self/mem")?);
    let is_unhooked_in = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(" rw-p ")?;
        let file = Path::new(&rest[rest.find('/')?..]);
        let (start, end) =
            (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        if file.starts_with("/dev") || end - start > LARGEST_SEARCHED {
            return None;
        }
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).ok()?;
        let words: Vec<_> =
            bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect();
        words
            .windows(7)
            .any(is_unhooked)
            .then_some(file.file_name()?.to_string_lossy().into_owned())
    };
    Ok(String::from_utf8_lossy(&maps).lines().filter_map(is_unhooked_in).collect())
}

/// Whether this is the head of `nvtxGlobals_t` (see `nvtxDetail/nvtxImpl.h`) after a start without a
/// tool: its state, two tables that begin with their sizes, and a first function that is null.
fn is_unhooked(words: &[u64]) -> bool {
    const STARTED: u64 = 2;
    matches!(words, [STARTED, 16, (1..), 24, 2..=3, (1..), 0])
}
