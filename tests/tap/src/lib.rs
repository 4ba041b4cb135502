//! An injection library that saves CUPTI's buffers, untouched, as a raw recording. It shares no
//! code with the collector, and as a test tool it panics on any trouble. `tests/gpu/record.py` runs it.
//!
//! `TAP_CUPTI` is the libcupti to load, `TAP_GPU` the GPU's name and `TAP_OUTPUT` the file to write.

use cupti_sys::*;
use raw_recording::{Header, Writer, layout};
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock};
use std::{env, ptr};

const BUFFER_WORDS: usize = 1 << 19;

static CUPTI: OnceLock<(Cupti, u32)> = OnceLock::new();
static WRITER: Mutex<Option<Writer>> = Mutex::new(None);

fn start() -> &'static Cupti {
    if let Some((cupti, _)) = CUPTI.get() {
        return cupti;
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("{name} must be set"));
    let (mut cupti_version, mut driver_version) = (0, 0);
    // SAFETY: these are NVIDIA's libraries, called as their headers say.
    unsafe {
        let driver = Box::leak(Box::new(libloading::Library::new("libcuda.so.1").unwrap()));
        driver.get::<unsafe extern "C" fn(*mut u32) -> c_int>("cuDriverGetVersion").unwrap()(
            &mut driver_version,
        );
        let cupti = Cupti::new(variable("TAP_CUPTI")).unwrap();
        assert_eq!(cupti.cuptiGetVersion(&mut cupti_version), CUPTI_SUCCESS);
        let (cupti, _) = CUPTI.get_or_init(|| (cupti, cupti_version));

        let header = Header { cupti_version, driver_version, gpu: variable("TAP_GPU") };
        *WRITER.lock().unwrap() =
            Some(Writer::create(variable("TAP_OUTPUT").as_ref(), &header).unwrap());
        assert_eq!(cupti.cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM), CUPTI_SUCCESS);
        assert_eq!(cupti.cuptiActivityRegisterCallbacks(Some(lend), Some(save)), CUPTI_SUCCESS);
        for &(kind, _) in layout::SIZES {
            assert_eq!(cupti.cuptiActivityEnable(kind), CUPTI_SUCCESS, "kind {kind}");
        }
        cupti
    }
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    start();
    // SAFETY: the driver never unloads this library.
    unsafe { libc::atexit(finish) };
    1
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(get_export_table: *mut c_void) -> c_int {
    // SAFETY: NVTX's own argument, passed on.
    (unsafe { start().cuptiNvtxInitialize2(get_export_table) } == CUPTI_SUCCESS).into()
}

unsafe extern "C" fn lend(start: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    // SAFETY: CUPTI passes three valid pointers.
    unsafe {
        (*start, *size, *max_records) =
            (vec![0u64; BUFFER_WORDS].leak().as_mut_ptr().cast(), 8 * BUFFER_WORDS, 0)
    };
}

unsafe extern "C" fn save(_: CUcontext, _stream: u32, start: *mut u8, _size: usize, filled: usize) {
    let (cupti, version) = CUPTI.get().unwrap();
    let mut record = ptr::null_mut();
    // SAFETY: this is a buffer from `lend`, and CUPTI's names are alive during the callback.
    unsafe {
        let records = std::iter::from_fn(|| {
            (cupti.cuptiActivityGetNextRecord(start, filled, &mut record) == CUPTI_SUCCESS).then(
                || {
                    let size =
                        layout::size((*record).kind, *version).expect("a kind that was enabled");
                    std::slice::from_raw_parts(record.cast::<u8>(), size)
                },
            )
        });
        let records: Vec<_> = records.collect();
        assert_eq!(
            records.iter().map(|record| record.len()).sum::<usize>(),
            filled,
            "layout::SIZES fits this CUPTI"
        );
        if let Some(writer) = WRITER.lock().unwrap().as_mut() {
            writer.add_buffer(records.into_iter()).unwrap();
        }
        drop(Vec::from_raw_parts(start.cast::<u64>(), BUFFER_WORDS, BUFFER_WORDS));
    }
}

extern "C" fn finish() {
    // SAFETY: takes no pointers.
    let code = unsafe { start().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) };
    assert_eq!(code, CUPTI_SUCCESS);
    WRITER.lock().unwrap().take().unwrap().finish().unwrap();
}
