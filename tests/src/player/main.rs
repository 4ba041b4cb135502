//! Stands in for a CUDA program, on the stand-in driver. It does what its arguments say, in order;
//! with none, `cuda nvtx work`.
//!
//! | Argument | Does |
//! |---|---|
//! | `cuda` | starts CUDA |
//! | `nvtx` | starts NVTX |
//! | `annotate` | makes NVTX calls of every sort |
//! | `marks=N` | makes that many NVTX marks, each with a new name |
//! | `push=NAME`, `pop` | pushes or pops an NVTX range |
//! | `nccl=WHAT` | does as one of NCCL's functions does; `nccl.rs` lists them |
//! | `switched-on=PATH` | prints how much that CUPTI is recording |
//! | `take-over=PATH[,clock]` | gives that CUPTI other buffer callbacks, and perhaps another clock, past any hook |
//! | `work` | plays the recording |
//! | `load=PATH` | loads a library, as importing PyTorch loads its CUPTI |
//! | `subscribe=PATH` | has that CUPTI call back on runtime calls, and prints them |
//! | `flush-at=N,N,...` | calls `cuwake_flush` at these API callbacks, counted from 0, and prints `flushed` each time |
//! | `default-sigpipe` | lets SIGPIPE kill it, as it does a C program |
//! | `forbid-clock-calls` | makes `adjtimex` fatal, as systemd's system-call filter does |
//! | `cd=PATH` | changes directory |
//! | `fork` | forks a child that exits normally, and prints its status |
//! | `become-child` | forks, and leaves the other arguments to the child |
//! | `threads` | prints each thread's name and blocked signals |
//! | `pause` | prints `paused` and waits for stdin to close |
//! | `serve` | prints `paused`, then does what each line of stdin says and prints `done` |
//! | `launch=NAME,MICROSECONDS,STREAM[,COUNT]` | launches on the simulated GPU, which has streams 0 to 3 |
//! | `hold=STREAM`, `release` | makes what comes into that stream wait, or lets it run |
//! | `sync`, `reset` | waits for the simulated GPU, or resets it |
//! | `launchers=N` | runs that many threads at once, which launch one kernel each |
//! | `keep-launching` | starts a thread that never lets stream 3 go idle |
//! | `replay-graph` | captures 3 kernels in the range `encoder` and 5 in `decoder`, and replays them 7 times in `replays` |
//! | `call=PATH:FUNCTION` | calls a function without arguments |
//! | `unload=PATH` | closes that library more often than it was opened |
//! | `reuse-descriptors=PATH` | makes its open files, but for the first three, stand for that one |
//! | `memory` | prints the most memory that it has had, in KiB |
//! | `drain-time` | prints the seconds of processor time that the collector's drain thread has had |
//! | `pause-at-exit` | adds an exit handler that does what `pause` does |
//! | `die=HOW` | ends by `abort` or `segfault` |
//! | `exit=N` | exits with that status |

mod gpu;
mod nccl;
mod nvtx;

use anyhow::{Context, Result, bail};
use cupti_sys::*;
use libloading::Library;
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, fs, io, process, ptr};

fn main() -> Result<()> {
    let mut actions: Vec<_> = env::args().skip(1).collect();
    if actions.is_empty() {
        actions = ["cuda", "nvtx", "work"].map(Into::into).into();
    }
    actions.iter().try_for_each(|action| perform(action))
}

fn perform(action: &str) -> Result<()> {
    // SAFETY: each function is called with the type that its library gives it.
    unsafe {
        match action.split_once('=').unwrap_or((action, "")) {
            ("cuda", _) => {
                _ = load("libcuda.so.1")?.get::<unsafe extern "C" fn(c_uint) -> c_int>("cuInit")?(0)
            }
            ("work", _) => load("libcuda.so.1")?
                .get::<unsafe extern "C" fn(*const ())>("stand_in_work")?(
                nvtx::replay as _
            ),
            ("push", name) => nvtx::push(name)?,
            ("pop", _) => nvtx::pop(),
            ("switched-on", path) => {
                load(path)?.get::<unsafe extern "C" fn()>("stand_in_print_switches")?()
            }
            ("serve", _) => {
                println!("paused");
                for action in io::stdin().lines() {
                    perform(&action?)?;
                    println!("done");
                }
            }
            ("nvtx", _) => nvtx::start()?,
            ("nccl", what) => nccl::call(what)?,
            ("annotate", _) => nvtx::annotate(),
            ("marks", count) => (0..count.parse()?).for_each(|_| nvtx::mark_next_number()),
            ("take-over", how) => take_over(how)?,
            ("load", path) => _ = load(path)?,
            ("subscribe", path) => {
                subscribe(load(path)?, Some(print_call), &[CUPTI_CB_DOMAIN_RUNTIME_API])?
            }
            ("flush-at", positions) => flush_at(positions)?,
            ("default-sigpipe", _) => _ = libc::signal(libc::SIGPIPE, libc::SIG_DFL),
            ("forbid-clock-calls", _) => forbid_clock_calls(),
            ("cd", path) => env::set_current_dir(path)?,
            ("fork", _) => println!("child {}", fork().unwrap_or_else(|| process::exit(0))),
            ("become-child", _) => _ = fork().inspect(|&status| process::exit(status.min(1))),
            ("threads", _) => print_threads()?,
            ("pause", _) => pause(),
            ("launch", what) => gpu::launch(what)?,
            ("hold", stream) => gpu::hold(stream.parse()?)?,
            ("release", _) => gpu::call("stand_in_release")?,
            ("sync", _) => gpu::call("cuCtxSynchronize")?,
            ("reset", _) => gpu::call("cuDevicePrimaryCtxReset_v2")?,
            ("launchers", count) => gpu::launch_from_threads(count.parse()?),
            ("replay-graph", _) => gpu::replay_graph()?,
            ("keep-launching", _) => gpu::keep_launching(),
            ("call", place) => {
                let (path, function) = place.split_once(':').context("PATH:FUNCTION")?;
                load(path)?.get::<unsafe extern "C" fn()>(function)?()
            }
            ("unload", path) => {
                let handle = libloading::os::unix::Library::new(path)?.into_raw();
                (0..10).for_each(|_| _ = libc::dlclose(handle));
            }
            ("reuse-descriptors", path) => {
                let file = fs::File::create(path)?.into_raw_fd();
                (3..file).for_each(|other| _ = libc::dup2(file, other));
            }
            ("memory", _) => println!(
                "{}",
                field(&fs::read_to_string("/proc/self/status")?, "VmHWM:").trim_end_matches(" kB")
            ),
            ("drain-time", _) => print_drain_time()?,
            ("pause-at-exit", _) => _ = libc::atexit(pause),
            ("die", "abort") => process::abort(),
            ("die", "segfault") => ptr::without_provenance_mut::<u8>(8).write_volatile(0),
            ("exit", status) => process::exit(status.parse()?),
            _ => bail!("unknown action {action}"),
        }
    }
    Ok(())
}

extern "C" fn pause() {
    println!("paused");
    _ = io::read_to_string(io::stdin());
}

fn load(path: &str) -> Result<&'static Library> {
    // SAFETY: only the tests' own libraries are named.
    Ok(Box::leak(Box::new(unsafe { Library::new(path) }?)))
}

unsafe extern "C" fn print_call(
    _: *mut c_void,
    _: CUpti_CallbackDomain,
    _: u32,
    data: *const c_void,
) {
    // SAFETY: in the API domains, the data is a `CUpti_CallbackData` with a name.
    let (data, name) = unsafe {
        let data = &*data.cast::<CUpti_CallbackData>();
        (data, CStr::from_ptr(data.functionName))
    };
    let site = if data.callbackSite == CUPTI_API_ENTER { "enter" } else { "exit" };
    println!("{site} {} {}", name.to_string_lossy(), data.correlationId);
}

/// A flush ends both CUPTI's current buffer and the log's current block.
fn flush_at(positions: &str) -> Result<()> {
    static POSITIONS: OnceLock<Vec<usize>> = OnceLock::new();
    static CALLBACKS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn flush(_: *mut c_void, _: CUpti_CallbackDomain, _: u32, _: *const c_void) {
        if POSITIONS.wait().contains(&CALLBACKS.fetch_add(1, SeqCst)) {
            let preloaded = libloading::os::unix::Library::this();
            // SAFETY: the type is that of cuwake.h.
            let flush = unsafe { preloaded.get::<extern "C" fn(u64) -> c_int>("cuwake_flush") };
            assert_eq!(flush.unwrap()(60_000), 0);
            println!("flushed");
        }
    }
    _ = POSITIONS.set(positions.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?);
    let domains = [CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API];
    subscribe(load(&env::var("CUWAKE_CUPTI")?)?, Some(flush), &domains)
}

fn subscribe(
    cupti: &Library,
    callback: CUpti_CallbackFunc,
    domains: &[CUpti_CallbackDomain],
) -> Result<()> {
    type Subscribe =
        unsafe extern "C" fn(*mut usize, CUpti_CallbackFunc, *mut c_void) -> CUptiResult;
    type EnableDomain = unsafe extern "C" fn(u32, usize, CUpti_CallbackDomain) -> CUptiResult;
    let mut handle = 0;
    // SAFETY: the types are those of CUPTI's headers.
    unsafe {
        cupti.get::<Subscribe>("cuptiSubscribe")?(&mut handle, callback, ptr::null_mut());
        for &domain in domains {
            cupti.get::<EnableDomain>("cuptiEnableDomain")?(1, handle, domain);
        }
    }
    Ok(())
}

fn take_over(how: &str) -> Result<()> {
    extern "C" fn other_clock() -> u64 {
        12345
    }
    unsafe extern "C" fn request(start: *mut *mut u8, size: *mut usize, _: *mut usize) {
        let buffer = vec![0u64; 1 << 16].leak();
        // SAFETY: CUPTI passes valid pointers.
        unsafe { (*start, *size) = (buffer.as_mut_ptr().cast(), size_of_val(buffer)) };
    }
    extern "C" fn discard(_: CUcontext, _: u32, _: *mut u8, _: usize, _: usize) {}
    type TakeOver = unsafe extern "C" fn(
        CUpti_TimestampCallbackFunc,
        CUpti_BuffersCallbackRequestFunc,
        CUpti_BuffersCallbackCompleteFunc,
    );
    let path = how.trim_end_matches(",clock");
    let clock: CUpti_TimestampCallbackFunc = if path == how { None } else { Some(other_clock) };
    // SAFETY: the type is that of the stand-in's function.
    unsafe {
        load(path)?.get::<TakeOver>("stand_in_take_over")?(clock, Some(request), Some(discard))
    };
    Ok(())
}

/// Returns the child's status to the parent, and `None` to the child.
fn fork() -> Option<c_int> {
    let mut status = 0;
    // SAFETY: the child goes on with this thread alone, which is what the tests are about.
    unsafe {
        let child = libc::fork();
        (child != 0).then(|| libc::waitpid(child, &mut status, 0)).map(|_| status)
    }
}

fn forbid_clock_calls() {
    use libc::*;
    let step = |code: u32, jt, k| sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 2, SYS_adjtimex as u32),
        step(BPF_JMP | BPF_JEQ, 1, SYS_clock_adjtime as u32),
        step(BPF_RET, 0, SECCOMP_RET_ALLOW),
        step(BPF_RET, 0, SECCOMP_RET_KILL_PROCESS),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call, and restricts this process alone.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let all_threads = SECCOMP_FILTER_FLAG_TSYNC;
        assert_eq!(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, all_threads, &filter), 0);
    }
}

fn print_threads() -> Result<()> {
    for task in fs::read_dir("/proc/self/task")? {
        // A thread can end meanwhile.
        let Ok(status) = fs::read_to_string(task?.path().join("status")) else { continue };
        println!("{} {}", field(&status, "Name:"), field(&status, "SigBlk:"));
    }
    Ok(())
}

fn print_drain_time() -> Result<()> {
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm")).is_ok_and(|it| it.trim() == "cuwake-drain") {
            let figures = fs::read_to_string(task.join("schedstat"))?;
            println!("{}", figures.split(' ').next().context("no time")?.parse::<f64>()? / 1e9);
        }
    }
    Ok(())
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
}
