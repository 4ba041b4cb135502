//! The little that the examples need of a CUDA binding, so that they need only NVIDIA's driver.

use anyhow::Result;
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

pub type Handle = *mut c_void;

/// Calls a driver function whose arguments have the given types. It must stand in an `unsafe` block.
macro_rules! cuda {
    ($driver:ident.$function:ident($($argument:expr => $type:ty),*)) => {{
        let code = $driver.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($function))?($($argument),*);
        anyhow::ensure!(code == 0, "{} failed with {code}", stringify!($function));
    }};
}

pub(crate) use cuda;

/// Starts CUDA on the first GPU, and has the driver compile a kernel.
pub fn start(ptx: &str, kernel_name: &CStr) -> Result<(Library, Handle)> {
    let ptx = std::ffi::CString::new(ptx)?;
    let (mut context, mut module, mut kernel) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: this is NVIDIA's driver library, and the types are those of cuda.h.
    unsafe {
        let driver = Library::new("libcuda.so.1")?;
        cuda!(driver.cuInit(0 => u32));
        cuda!(driver.cuDevicePrimaryCtxRetain(&mut context => *mut Handle, 0 => c_int));
        cuda!(driver.cuCtxSetCurrent(context => Handle));
        cuda!(driver.cuModuleLoadData(&mut module => *mut Handle, ptx.as_ptr() => *const c_char));
        cuda!(driver.cuModuleGetFunction(&mut kernel => *mut Handle, module => Handle, kernel_name.as_ptr() => *const c_char));
        Ok((driver, kernel))
    }
}

/// # Safety
/// The handles must be the driver's, and the arguments must point at what the kernel takes.
pub unsafe fn launch(
    driver: &Library,
    kernel: Handle,
    [blocks, threads]: [u32; 2],
    stream: Handle,
    arguments: &mut [Handle],
) -> Result<()> {
    // SAFETY: the caller's promise, and the types are those of cuda.h.
    unsafe {
        cuda!(driver.cuLaunchKernel(
            kernel => Handle,
            blocks => u32, 1 => u32, 1 => u32,
            threads => u32, 1 => u32, 1 => u32,
            0 => u32, stream => Handle,
            arguments.as_mut_ptr() => *mut Handle, ptr::null_mut() => *mut Handle
        ));
    }
    Ok(())
}
