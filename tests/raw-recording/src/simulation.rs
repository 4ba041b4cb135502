//! What the stand-in driver's simulated GPU tells the stand-in CUPTI. One compiler builds both.

use std::ffi::CStr;

pub struct Kernel {
    pub name: &'static CStr,
    pub blocks: u32,
    pub stream: u32,
    /// The id of its graph node, whose high half is that of the graph, or 0.
    pub node: usize,
    /// Its start and end, and the function that resolves those.
    pub times: [u64; 2],
    pub resolve: extern "C" fn(u64) -> u64,
}

pub enum Event<'a> {
    Launch(&'a Kernel),
    /// A launch into a stream that is being captured.
    Capture {
        name: &'a CStr,
        node: usize,
    },
    /// Each new node, with the one that it is a copy of.
    Instantiate(&'a [[usize; 2]]),
    Replay(&'a [Kernel]),
    /// `cuEventSynchronize`, with the function that waits.
    Wait(&'a dyn Fn()),
}
