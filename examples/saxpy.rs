//! A small CUDA program to record: `cuwake run -- saxpy`. It knows nothing of cuwake, and needs only
//! NVIDIA's driver, which compiles the kernel in `saxpy.ptx` as it loads.

use anyhow::{Result, ensure};
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

const PTX: &str = concat!(include_str!("saxpy.ptx"), "\0");
const ELEMENTS: usize = 1 << 22;
const BLOCK: u32 = 256;
const ROUNDS: u32 = 100;

type Handle = *mut c_void;

fn main() -> Result<()> {
    // SAFETY: this is NVIDIA's driver library.
    let driver = unsafe { libloading::Library::new("libcuda.so.1") }?;

    /// Calls a driver function whose arguments have the given types.
    macro_rules! cuda {
        ($function:ident($($argument:expr => $type:ty),*)) => {{
            let code = driver.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($function))?($($argument),*);
            ensure!(code == 0, "{} failed with {code}", stringify!($function));
        }};
    }

    let mut host = vec![1f32; ELEMENTS];
    let bytes = size_of_val(host.as_slice());
    let (mut context, mut module, mut kernel) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    let (mut a, mut x, mut y) = (2f32, 0u64, 0u64);

    // SAFETY: the types are those of cuda.h, and each buffer holds `bytes` bytes.
    unsafe {
        cuda!(cuInit(0 => u32));
        cuda!(cuDevicePrimaryCtxRetain(&mut context => *mut Handle, 0 => c_int));
        cuda!(cuCtxSetCurrent(context => Handle));
        cuda!(cuModuleLoadData(&mut module => *mut Handle, PTX.as_ptr() => *const u8));
        cuda!(cuModuleGetFunction(&mut kernel => *mut Handle, module => Handle, c"saxpy".as_ptr() => *const c_char));

        cuda!(cuMemAlloc_v2(&mut x => *mut u64, bytes => usize));
        cuda!(cuMemAlloc_v2(&mut y => *mut u64, bytes => usize));
        cuda!(cuMemcpyHtoD_v2(x => u64, host.as_ptr() => *const f32, bytes => usize));
        cuda!(cuMemsetD32_v2(y => u64, 0 => u32, ELEMENTS => usize));
        let mut arguments: [Handle; 3] =
            [(&raw mut a).cast(), (&raw mut x).cast(), (&raw mut y).cast()];
        for _ in 0..ROUNDS {
            cuda!(cuLaunchKernel(
                kernel => Handle,
                ELEMENTS as u32 / BLOCK => u32, 1 => u32, 1 => u32,
                BLOCK => u32, 1 => u32, 1 => u32,
                0 => u32, ptr::null_mut() => Handle,
                arguments.as_mut_ptr() => *mut Handle, ptr::null_mut() => *mut Handle
            ));
        }
        cuda!(cuMemcpyDtoH_v2(host.as_mut_ptr() => *mut f32, y => u64, bytes => usize));
    }

    ensure!(host.iter().all(|&y| y == a * ROUNDS as f32), "wrong result");
    println!("saxpy: {ROUNDS} rounds over {ELEMENTS} floats, result correct");
    Ok(())
}
