//! A small CUDA program to record: `cuwake run -- saxpy`. It knows nothing of cuwake, and needs only
//! NVIDIA's driver, which compiles the kernel in `saxpy.ptx` as it loads.

mod driver;

use anyhow::{Result, ensure};
use driver::{Handle, cuda};
use std::ptr;

const ELEMENTS: usize = 1 << 22;
const BLOCK: u32 = 256;
const ROUNDS: u32 = 100;

fn main() -> Result<()> {
    let (driver, kernel) = driver::start(include_str!("saxpy.ptx"), c"saxpy")?;
    let mut host = vec![1f32; ELEMENTS];
    let bytes = size_of_val(host.as_slice());
    let (mut a, mut x, mut y) = (2f32, 0u64, 0u64);

    // SAFETY: the types are those of cuda.h, and each buffer holds `bytes` bytes.
    unsafe {
        cuda!(driver.cuMemAlloc_v2(&mut x => *mut u64, bytes => usize));
        cuda!(driver.cuMemAlloc_v2(&mut y => *mut u64, bytes => usize));
        cuda!(driver.cuMemcpyHtoD_v2(x => u64, host.as_ptr() => *const f32, bytes => usize));
        cuda!(driver.cuMemsetD32_v2(y => u64, 0 => u32, ELEMENTS => usize));
        let mut arguments: [Handle; 3] =
            [(&raw mut a).cast(), (&raw mut x).cast(), (&raw mut y).cast()];
        for _ in 0..ROUNDS {
            driver::launch(
                &driver,
                kernel,
                [ELEMENTS as u32 / BLOCK, BLOCK],
                ptr::null_mut(),
                &mut arguments,
            )?;
        }
        cuda!(driver.cuMemcpyDtoH_v2(host.as_mut_ptr() => *mut f32, y => u64, bytes => usize));
    }

    ensure!(host.iter().all(|&y| y == a * ROUNDS as f32), "wrong result");
    println!("saxpy: {ROUNDS} rounds over {ELEMENTS} floats, result correct");
    Ok(())
}
