//! Work for the stand-in driver's simulated GPU.

use crate::nvtx;
use anyhow::{Result, bail};
use libloading::{Library, Symbol};
use std::ffi::{CString, c_char, c_int};
use std::sync::{Barrier, LazyLock};
use std::thread;
use std::time::Duration;

type Launch =
    extern "C" fn(*const c_char, u32, u32, u32, u32, u32, u32, u32, usize, &&u32, usize) -> c_int;

/// The driver, with its streams made.
static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: it is the stand-in, and the type is that of cuda.h.
    unsafe {
        let driver = Library::new("libcuda.so.1").unwrap();
        let create =
            driver.get::<extern "C" fn(&mut usize, u32) -> c_int>("cuStreamCreate").unwrap();
        (0..3).for_each(|_| _ = create(&mut 0, 0));
        driver
    }
});

/// Its first argument is the stream's handle, if it takes one.
fn call_on(function: &str, stream: usize) -> Result<()> {
    // SAFETY: each function named takes one word at most.
    let function: Symbol<extern "C" fn(usize) -> c_int> = unsafe { DRIVER.get(function) }?;
    function(stream * 0x1000);
    Ok(())
}

pub fn call(function: &str) -> Result<()> {
    call_on(function, 0)
}

pub fn hold(stream: usize) -> Result<()> {
    call_on("stand_in_hold", stream)
}

pub fn launch(what: &str) -> Result<()> {
    let [name, microseconds, stream, ref count @ ..] = what.split(',').collect::<Vec<_>>()[..]
    else {
        bail!("NAME,MICROSECONDS,STREAM[,COUNT]")
    };
    let (name, microseconds) = (CString::new(name)?.into_raw(), microseconds.parse()?);
    let stream = stream.parse::<usize>()? * 0x1000;
    // SAFETY: the type is the stand-in's, whose kernels are their names.
    let launch: Symbol<Launch> = unsafe { DRIVER.get("cuLaunchKernel") }?;
    for _ in 0..count.first().map_or(Ok(1), |count| count.parse())? {
        launch(name, 1, 1, 1, 1, 1, 1, 0, stream, &&microseconds, 0);
    }
    Ok(())
}

pub fn launch_from_threads(count: usize) {
    let all_alive = Barrier::new(count);
    let launcher = || (launch("brief,1,0").unwrap(), all_alive.wait());
    thread::scope(|scope| (0..count).for_each(|_| _ = scope.spawn(launcher)));
}

pub fn replay_graph() -> Result<()> {
    #[inline(never)]
    fn capture_decoder() -> Result<()> {
        in_range("decoder", || launch("node,10,1,5"))
    }
    fn in_range(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        nvtx::push(name).and_then(|()| work()).map(|()| nvtx::pop())
    }
    let call = |function: &str, first: usize, second: usize| -> Result<()> {
        // SAFETY: each function named takes these two words, and ignores any more.
        unsafe { DRIVER.get::<extern "C" fn(usize, usize) -> c_int>(function) }?(first, second);
        Ok(())
    };
    let (stream, mut graph, mut executable) = (0x1000, 0usize, 0usize);
    call("cuStreamBeginCapture_v2", stream, 0)?;
    in_range("encoder", || launch("node,10,1,3"))?;
    capture_decoder()?;
    call("cuStreamEndCapture", stream, (&raw mut graph).expose_provenance())?;
    call("cuGraphInstantiateWithFlags", (&raw mut executable).expose_provenance(), graph)?;
    in_range("replays", || (0..7).try_for_each(|_| call("cuGraphLaunch", executable, stream)))
}

pub fn keep_launching() {
    thread::spawn(|| {
        loop {
            launch("endless,2000,3").unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    });
}
