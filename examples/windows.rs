//! Records two windows of itself, and times a stream. It needs NVIDIA's driver and CUPTI.
//!
//! ```sh
//! cargo run --bin windows && cuwake report cuwake-logs --window decode
//! ```

mod driver;

use anyhow::{Context, Result};
use cuwake::{Statistics, Timer, Window};
use driver::{Handle, cuda};
use std::ptr;
use std::time::{Duration, Instant};

fn main() -> Result<()> {
    let (driver, kernel) = driver::start(include_str!("spin.ptx"), c"spin")?;
    let mut stream = ptr::null_mut();
    // SAFETY: the types are those of cuda.h.
    unsafe { cuda!(driver.cuStreamCreate(&mut stream => *mut Handle, 0 => u32)) };
    // SAFETY: the kernel takes one `u32`.
    let spin = |mut microseconds: u32| unsafe {
        driver::launch(&driver, kernel, [1, 1], stream, &mut [(&raw mut microseconds).cast()])
    };

    let warmup = Window::builder("decode").warmup(true).synchronize(true).open()?;
    spin(100)?;
    drop(warmup);

    let window = Window::builder("decode").value("batch", 8).open()?;
    for _ in 0..5 {
        let _range = cuwake::range("token");
        spin(100)?;
        cuwake::step();
    }

    // The timer covers 2 ms and 3 ms of work, which must wait for 50 ms of earlier work.
    let statistics = Statistics::new();
    spin(50_000)?;
    let on_host = Instant::now();
    // SAFETY: the stream outlives the timer.
    let timer = unsafe { Timer::start(&statistics, stream) }?;
    spin(2000)?;
    spin(3000)?;
    timer.stop_and_record("attention", Some("attention delay"))?;
    let capture = window.close()?;
    println!("host: {:.3?}", on_host.elapsed());
    println!("unfinished at the close: {}", capture.summary()?.unfinished);

    let summary = capture.wait(Duration::from_secs(60))?;
    println!(
        "{} kernels and {} ranges in {}",
        summary.kernels,
        summary.ranges,
        summary.path.display()
    );
    // SAFETY: the types are those of cuda.h.
    unsafe { cuda!(driver.cuStreamSynchronize(stream => Handle)) };
    for name in ["attention", "attention delay"] {
        println!("{name}: {:.3?}", statistics.get(name).context("the timer gave no time")?.total);
    }
    Ok(())
}
