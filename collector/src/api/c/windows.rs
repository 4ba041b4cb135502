//! Windows, ranges and steps.

use super::status::{cuwake_status, fill, required, status_of, text};
use crate::api::flush::flush;
use crate::api::primary::{self, Request, WindowOptions};
use crate::api::record::record;
use crate::api::window::{Capture, Summary, Value, Window, WindowBuilder};
use crate::error::{Result, invalid};
use crate::os::c_text;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::OnceLock;
use std::time::Duration;

/// How to open a window. One set can serve many windows.
pub struct cuwake_options(WindowBuilder);

/// What a window holds. Until it is complete, the counts are of what has reached the log so far.
#[repr(C)]
pub struct cuwake_summary {
    /// The log. The text lives as long as the process.
    pub path: *const c_char,
    /// Whether all of it is in the file, so that the counts are final.
    pub complete: bool,
    /// Operations that the GPU has not finished.
    pub unfinished: u64,
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub calls: u64,
    pub ranges: u64,
    /// Records that were lost while some of this window's were on their way; -1 if an unknown number was.
    pub lost_records: i64,
}

/// Lets cuwake record the NVTX of each library that has not used NVTX yet, by setting
/// NVTX_INJECTION64_PATH. Opening a window does it too, so call this only if NVTX is used before that.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_hook_nvtx() -> cuwake_status {
    status_of(|| primary::get().request(&Request::HookNvtx))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuwake_options_new() -> Box<cuwake_options> {
    Box::new(cuwake_options(Window::builder("")))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuwake_options_free(options: Option<Box<cuwake_options>>) {
    drop(options);
}

fn change(
    options: Option<&mut cuwake_options>,
    change: impl FnOnce(WindowBuilder) -> Result<WindowBuilder>,
) -> cuwake_status {
    status_of(|| {
        let options = required("options", options)?;
        options.0 = change(options.0.clone())?;
        Ok(())
    })
}

/// # Safety
/// `key` must be null or a C string.
unsafe fn add_value(
    options: Option<&mut cuwake_options>,
    key: *const c_char,
    value: Result<impl Into<Value>>,
) -> cuwake_status {
    // SAFETY: the caller's promise.
    change(options, |window| Ok(window.value(unsafe { text("key", key) }?, value?)))
}

/// The folder for the process's one log, so the first window decides. The default is CUWAKE_OUTPUT,
/// or else cuwake-logs. Under `cuwake run` or a preload, their folder is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_options_set_output(
    options: Option<&mut cuwake_options>,
    folder: *const c_char,
) -> cuwake_status {
    // SAFETY: the header's rules.
    let folder = unsafe { c_text(folder) };
    change(options, |window| Ok(window.output(OsStr::from_bytes(required("folder", folder)?))))
}

/// "gpu", "standard", "full" or "all". The default is CUWAKE_LEVEL, or else "standard".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_options_set_level(
    options: Option<&mut cuwake_options>,
    level: *const c_char,
) -> cuwake_status {
    // SAFETY: the header's rules.
    let level = unsafe { text("level", level) };
    change(options, |window| {
        let level = level?;
        let wrong =
            |expected| invalid(format_args!("the level is {level:?}, but must be {expected}"));
        Ok(window.level(cuwake_settings::parse_level(&level).map_err(wrong)?))
    })
}

/// Readers leave a warm-up window out unless asked.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_options_set_warmup(
    options: Option<&mut cuwake_options>,
    warmup: bool,
) -> cuwake_status {
    change(options, |window| Ok(window.warmup(warmup)))
}

/// Waits for the GPUs to go idle, just before opening and just before closing.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_options_set_synchronize(
    options: Option<&mut cuwake_options>,
    synchronize: bool,
) -> cuwake_status {
    change(options, |window| Ok(window.synchronize(synchronize)))
}

/// This and the next three store a value with the window. With its label they may take 16 KiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_options_add_int(
    options: Option<&mut cuwake_options>,
    key: *const c_char,
    value: i64,
) -> cuwake_status {
    // SAFETY: the header's rules.
    unsafe { add_value(options, key, Ok(value)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_options_add_double(
    options: Option<&mut cuwake_options>,
    key: *const c_char,
    value: f64,
) -> cuwake_status {
    // SAFETY: the header's rules.
    unsafe { add_value(options, key, Ok(value)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_options_add_bool(
    options: Option<&mut cuwake_options>,
    key: *const c_char,
    value: bool,
) -> cuwake_status {
    // SAFETY: the header's rules.
    unsafe { add_value(options, key, Ok(value)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_options_add_text(
    options: Option<&mut cuwake_options>,
    key: *const c_char,
    value: *const c_char,
) -> cuwake_status {
    // SAFETY: the header's rules.
    unsafe { add_value(options, key, text("value", value).map(String::from)) }
}

/// Records what any thread launches from now on, and gives the window's number. `options` may be NULL.
/// The first window of a process loads CUPTI, which waits for the work that is on the GPU then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_window_open(
    label: *const c_char,
    options: Option<&cuwake_options>,
    window: Option<&mut u32>,
) -> cuwake_status {
    status_of(|| {
        // SAFETY: the header's rules.
        let (label, window) =
            (unsafe { text("label", label) }?.into(), required("window", window)?);
        let given = options.map(|options| options.0.0.clone()).unwrap_or_default();
        *window = WindowBuilder(WindowOptions { label, ..given }).open()?.into_capture().index;
        Ok(())
    })
}

/// Records from now until the process ends, as `cuwake run --max-overhead` does. `max_overhead` is a
/// percentage such as "3%". `output` is as in cuwake_options_set_output, and may be NULL. Under
/// `cuwake run` or a preload it does nothing, because their settings apply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_record(
    max_overhead: *const c_char,
    output: *const c_char,
) -> cuwake_status {
    // SAFETY: the header's rules.
    let (max_overhead, output) = unsafe { (text("max_overhead", max_overhead), c_text(output)) };
    status_of(|| record(&max_overhead?, output.map(|it| OsStr::from_bytes(it).as_ref())))
}

/// Returns at once, unless the window synchronises. Operations that are still running will reach the
/// log when they end.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_window_close(window: u32) -> cuwake_status {
    status_of(|| Capture { index: window }.close())
}

/// What is known of a window now. `size` is sizeof(cuwake_summary).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_window_summary(
    window: u32,
    summary: *mut cuwake_summary,
    size: usize,
) -> cuwake_status {
    // It is static because the header promises that the text lives as long as the process.
    static PATH: OnceLock<CString> = OnceLock::new();
    status_of(|| {
        let Summary {
            path,
            complete,
            unfinished,
            kernels,
            copies,
            memsets,
            calls,
            ranges,
            lost_records,
            ..
        } = Capture { index: window }.summary()?;
        let path = PATH
            .get_or_init(|| CString::new(path.into_os_string().into_vec()).unwrap_or_default())
            .as_ptr();
        let lost_records = lost_records.map_or(-1, u64::cast_signed);
        let value = cuwake_summary {
            path,
            complete,
            unfinished,
            kernels,
            copies,
            memsets,
            calls,
            ranges,
            lost_records,
        };
        // SAFETY: the header's rules.
        unsafe { fill("summary", summary, size, value) }
    })
}

/// Waits until a closed window is complete. After CUWAKE_TIMED_OUT it can be called again.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_window_wait(window: u32, timeout_ms: u64) -> cuwake_status {
    status_of(|| Capture { index: window }.wait(Duration::from_millis(timeout_ms)).map(drop))
}

/// Starts a named interval of the host's time. It is recorded if a window is open now, at any level and
/// without NVTX.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuwake_range_start(name: *const c_char) -> u64 {
    // SAFETY: the header's rules.
    primary::get().start_range(unsafe { c_text(name) }.unwrap_or_default())
}

/// Ends it, once, on any thread.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_range_end(range: u64) {
    primary::get().end_range(range);
}

/// Marks the end of a step, and returns the number of the one that begins. The first step is 0.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_step() -> u64 {
    primary::get().step()
}

/// Returns when all that CUPTI has released is on the disk. It does not wait for the GPU, and CUPTI
/// keeps back the records around an unfinished operation.
#[unsafe(no_mangle)]
pub extern "C" fn cuwake_flush(timeout_ms: u64) -> cuwake_status {
    status_of(|| flush(Duration::from_millis(timeout_ms)))
}
