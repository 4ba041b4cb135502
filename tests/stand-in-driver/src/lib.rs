//! A stand-in for `libcuda.so.1`. It has the GPU of the recording in `STAND_IN_RECORDING`.

mod gpu;

use libloading::Library;
use raw_recording::Header;
use raw_recording::simulation::Event;
use std::env;
use std::ffi::{CString, c_char, c_int, c_uint};
use std::sync::{LazyLock, Once, OnceLock};

const NOT_INITIALIZED: c_int = 3;
const INVALID_DEVICE: c_int = 101;

static HEADER: LazyLock<Header> = LazyLock::new(|| {
    let path = env::var_os("STAND_IN_RECORDING").expect("STAND_IN_RECORDING is set");
    Header::read(path.as_ref()).expect("a readable recording")
});

/// Makes the NVTX call for a marker's flags, id, name and domain.
type Annotate = Option<extern "C" fn(u32, u32, *const c_char, *const c_char)>;
type Play = extern "C" fn(Annotate);
type OnEvent = fn(Event);

static INJECTION: Once = Once::new();
static CUPTI: OnceLock<(Play, OnEvent)> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> c_int {
    INJECTION.call_once(|| {
        let Some(path) = env::var_os("CUDA_INJECTION64_PATH") else { return };
        // SAFETY: an injection library has this entry point, and is kept for good.
        unsafe {
            let library =
                Box::leak(Box::new(Library::new(path).expect("a loadable injection library")));
            assert_eq!(
                library.get::<unsafe extern "C" fn() -> c_int>("InitializeInjection").unwrap()(),
                1
            );
        }
    });
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> c_int {
    *count = 1;
    if INJECTION.is_completed() { 0 } else { NOT_INITIALIZED }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut c_int) -> c_int {
    *version = HEADER.driver_version.cast_signed();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(_code: c_int, name: &mut *const c_char) -> c_int {
    *name = c"CUDA_ERROR_UNKNOWN".as_ptr();
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int) -> c_int {
    if device != 0 {
        return INVALID_DEVICE;
    }
    let gpu = CString::new(HEADER.gpu.as_str()).unwrap();
    assert!(gpu.count_bytes() < room as usize);
    // SAFETY: the caller gave that much room.
    unsafe { name.copy_from_nonoverlapping(gpu.as_ptr(), gpu.count_bytes() + 1) };
    0
}

/// How the stand-in CUPTI hooks into the driver, from whichever path it was loaded. Returns false to
/// every copy but the first.
#[unsafe(no_mangle)]
#[expect(improper_ctypes_definitions, reason = "the caller is Rust too")]
extern "C" fn stand_in_attach(play: Play, on_event: OnEvent) -> bool {
    CUPTI.get_or_init(|| (play, on_event)).0 as usize == play as usize
}

/// Does the recorded program's CUDA work. With no CUPTI attached there is nothing to see of it.
#[unsafe(no_mangle)]
extern "C" fn stand_in_work(annotate: Annotate) {
    CUPTI.get().inspect(|(play, _)| play(annotate));
}
