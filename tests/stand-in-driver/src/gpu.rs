//! A simulated GPU with one context. A kernel lasts as many microseconds as its first argument says,
//! on the wall clock.

use raw_recording::simulation::{Event, Kernel};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

const CONTEXT: usize = 0x1000;
const INVALID_CONTEXT: c_int = 201;
const NOT_READY: c_int = 600;
const CAPTURE_INVALIDATED: c_int = 901;
const CAPTURE_MODE_RELAXED: c_int = 2;

/// A time from here on counts from the moment of `stand_in_release`.
const HELD: u64 = 1 << 62;
static RELEASED_AT: AtomicU64 = AtomicU64::new(HELD);

thread_local! {
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static CAPTURE_MODE: Cell<c_int> = const { Cell::new(0) };
}

struct Gpu {
    /// 0 until the context is made.
    context_id: u64,
    /// When each stream will be idle.
    streams: Vec<u64>,
    /// Each event's context id, and when it is reached.
    events: Vec<(u64, u64)>,
    /// The stream that is being captured, and whether a call has spoilt that.
    capture: Option<(usize, bool)>,
    /// A graph's handle is its index plus 1.
    graphs: Vec<Vec<Node>>,
}

/// A kernel's name, blocks and microseconds.
type Node = (&'static CStr, u32, u32);

fn node_id(graph: usize, index: usize) -> usize {
    graph << 32 | index
}

fn tell_cupti(event: Event) -> c_int {
    crate::CUPTI.get().inspect(|(_, on_event)| on_event(event));
    0
}

fn gpu() -> MutexGuard<'static, Gpu> {
    static GPU: Mutex<Gpu> = Mutex::new(Gpu {
        context_id: 0,
        streams: Vec::new(),
        events: Vec::new(),
        capture: None,
        graphs: Vec::new(),
    });
    let mut gpu = GPU.lock().unwrap();
    if gpu.streams.is_empty() {
        gpu.streams.push(0);
    }
    gpu
}

impl Gpu {
    fn stream(&mut self, handle: usize) -> &mut u64 {
        &mut self.streams[handle / 0x1000]
    }

    /// Returns when the work starts.
    fn enqueue(&mut self, stream: usize, nanoseconds: u64) -> u64 {
        let idle_at = self.stream(stream);
        let start = if resolve(*idle_at) > now() { *idle_at } else { now() };
        *idle_at = start + nanoseconds;
        start
    }

    fn run(&mut self, (name, blocks, microseconds): Node, stream: usize, node: usize) -> Kernel {
        let length = u64::from(microseconds) * 1000;
        let start = self.enqueue(stream, length);
        Kernel {
            name,
            blocks,
            stream: (stream / 0x1000) as u32,
            node,
            times: [start, start + length],
            resolve,
        }
    }

    fn event(&mut self, handle: usize) -> &mut u64 {
        let (context_id, time) = &mut self.events[handle - 1];
        assert_eq!(*context_id, self.context_id, "an event is not used after a reset");
        time
    }

    fn spoil_capture(&mut self, only_of: Option<usize>) {
        if let Some((stream, is_spoilt)) = &mut self.capture {
            *is_spoilt |= only_of.is_none_or(|only_of| only_of == *stream);
        }
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

pub extern "C" fn resolve(time: u64) -> u64 {
    time.checked_sub(HELD).map_or(time, |later| RELEASED_AT.load(SeqCst) + later)
}

fn wait_until(time: u64) -> c_int {
    while resolve(time) > now() {
        thread::sleep(Duration::from_micros(200));
    }
    0
}

fn current() -> usize {
    CONTEXTS.with_borrow(|contexts| contexts.last().copied().unwrap_or(0))
}

fn give<T>(place: &mut T, value: T) -> c_int {
    *place = value;
    0
}

macro_rules! exported {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> c_int $body
    )*};
}

exported! {
    // What is put into this stream from now on waits for `stand_in_release`. It works once.
    fn stand_in_hold(stream: usize) { give(gpu().stream(stream), HELD) }
    fn stand_in_release() { RELEASED_AT.store(now(), SeqCst); 0 }


    fn cuDevicePrimaryCtxGetState(_device: c_int, _flags: &mut c_uint, is_active: &mut c_int) {
        give(is_active, (gpu().context_id > 0).into())
    }
    fn cuDevicePrimaryCtxRetain(context: &mut usize, _device: c_int) {
        let mut gpu = gpu();
        gpu.context_id = gpu.context_id.max(1);
        give(context, CONTEXT)
    }
    fn cuDevicePrimaryCtxRelease_v2(_device: c_int) { 0 }
    fn cuDevicePrimaryCtxReset_v2(_device: c_int) {
        let mut gpu = gpu();
        gpu.context_id += 1;
        gpu.streams.fill(0);
        0
    }

    fn cuCtxGetCurrent(context: &mut usize) { give(context, current()) }
    fn cuCtxGetDevice(device: &mut c_int) { give(device, 0) }
    fn cuCtxGetId(_context: usize, id: &mut u64) { give(id, gpu().context_id) }
    fn cuCtxSetCurrent(context: usize) { CONTEXTS.set(vec![context]); 0 }
    fn cuCtxPushCurrent_v2(context: usize) { CONTEXTS.with_borrow_mut(|contexts| contexts.push(context)); 0 }
    fn cuCtxPopCurrent_v2(context: &mut usize) { give(context, CONTEXTS.with_borrow_mut(Vec::pop).unwrap()) }
    fn cuCtxSynchronize() {
        let streams = gpu().streams.clone();
        streams.into_iter().map(wait_until).sum()
    }

    fn cuModuleLoad(module: &mut usize, _path: *const c_char) { give(module, 1) }
    fn cuModuleLoadData(module: &mut usize, _ptx: *const c_char) { give(module, 1) }
    fn cuModuleGetFunction(kernel: &mut *const c_char, _module: usize, name: *const c_char) {
        // SAFETY: the caller passes a name.
        give(kernel, CString::from(unsafe { CStr::from_ptr(name) }).into_raw())
    }
    fn cuLaunchKernel(
        kernel: *const c_char, blocks: u32, _y: u32, _z: u32, _threads: u32, _ty: u32, _tz: u32, _shared: u32,
        stream: usize, arguments: &&u32, _extra: usize,
    ) {
        // SAFETY: a kernel is its name, which is never freed.
        let (mut gpu, node) = (gpu(), (unsafe { CStr::from_ptr(kernel) }, blocks, **arguments));
        if gpu.capture.is_none_or(|(captured, _)| captured != stream) {
            let kernel = gpu.run(node, stream, 0);
            drop(gpu);
            return tell_cupti(Event::Launch(&kernel));
        }
        let graph = gpu.graphs.len();
        gpu.graphs[graph - 1].push(node);
        let id = node_id(graph, gpu.graphs[graph - 1].len() - 1);
        drop(gpu);
        tell_cupti(Event::Capture { name: node.0, node: id })
    }
    fn cuGraphInstantiateWithFlags(copy: &mut usize, graph: usize, _flags: u64) {
        let nodes = gpu().graphs[graph - 1].clone();
        gpu().graphs.push(nodes.clone());
        *copy = gpu().graphs.len();
        let ids = (0..nodes.len()).map(|index| [*copy, graph].map(|graph| node_id(graph, index)));
        tell_cupti(Event::Instantiate(&Vec::from_iter(ids)))
    }
    fn cuGraphLaunch(graph: usize, stream: usize) {
        let nodes = gpu().graphs[graph - 1].clone().into_iter().enumerate();
        tell_cupti(Event::Replay(&Vec::from_iter(nodes.map(|(index, node)| gpu().run(node, stream, node_id(graph, index))))))
    }

    fn cuStreamCreate(stream: &mut usize, _flags: c_uint) {
        let streams = &mut gpu().streams;
        streams.push(0);
        give(stream, (streams.len() - 1) * 0x1000)
    }
    fn cuStreamGetCtx(_stream: usize, context: &mut usize) { give(context, CONTEXT) }
    fn cuStreamSynchronize(stream: usize) {
        let idle_at = *gpu().stream(stream);
        wait_until(idle_at)
    }
    fn cuStreamBeginCapture_v2(stream: usize, _mode: c_int) {
        gpu().graphs.push(Vec::new());
        give(&mut gpu().capture, Some((stream, false)))
    }
    fn cuStreamIsCapturing(stream: usize, status: &mut c_int) {
        give(status, gpu().capture.is_some_and(|(captured, _)| captured == stream).into())
    }
    fn cuStreamEndCapture(_stream: usize, graph: &mut usize) {
        *graph = gpu().graphs.len();
        if gpu().capture.take().unwrap().1 { CAPTURE_INVALIDATED } else { 0 }
    }
    fn cuThreadExchangeStreamCaptureMode(mode: &mut c_int) { give(mode, CAPTURE_MODE.replace(*mode)) }

    fn cuEventCreate(event: &mut usize, _flags: c_uint) {
        let Gpu { events, context_id, .. } = &mut *gpu();
        events.push((*context_id, 0));
        if current() == 0 { INVALID_CONTEXT } else { give(event, events.len()) }
    }
    fn cuEventRecord(event: usize, stream: usize) {
        let mut gpu = gpu();
        gpu.spoil_capture(Some(stream));
        let time = gpu.enqueue(stream, 0);
        give(gpu.event(event), time)
    }
    fn cuEventSynchronize(event: usize) {
        let time = *gpu().event(event);
        tell_cupti(Event::Wait(&|| _ = wait_until(time)));
        wait_until(time)
    }
    fn cuEventQuery(event: usize) {
        let mut gpu = gpu();
        if CAPTURE_MODE.get() != CAPTURE_MODE_RELAXED {
            gpu.spoil_capture(None);
        }
        if resolve(*gpu.event(event)) > now() { NOT_READY } else { 0 }
    }
    fn cuEventElapsedTime(milliseconds: &mut f32, from: usize, to: usize) {
        let [from, to] = [from, to].map(|event| resolve(*gpu().event(event)));
        if from.max(to) > now() { NOT_READY } else { give(milliseconds, (to.wrapping_sub(from) as i64 as f64 / 1e6) as f32) }
    }
}
