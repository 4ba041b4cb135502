//! What a source implements, and what it is given.

use super::activity::ActivityKinds;
use crate::cuda::Cupti;
use crate::cuda::calls::Calls;
use crate::cuda::subscription::Subscription;
use crate::pipeline::Pipeline;
use crate::pipeline::annotators::Annotator;
use cuwake_format::{Level, Process};
use cuwake_settings::Settings;

/// A source pushes records into the [`Pipeline`]: from CUPTI's callbacks, from [`poll`](Self::poll), or from a
/// thread of its own. It implements only the methods that it needs.
pub trait Source: Sync {
    /// Adds to the description of the process that heads the log.
    fn describe(&self, _process: &mut Process) {}

    /// Returns the part of the source that changes CUPTI's records on the drain thread, if it has one.
    fn annotator(&'static self) -> Option<Box<dyn Annotator>> {
        None
    }

    /// Runs once, when the pipeline takes records and before the first capture window opens.
    fn start(&'static self, _start: &mut Start) {}

    /// Runs just before a capture window opens, on the thread that opens it.
    fn prepare_window(&self, _level: Level) {}

    /// Runs soon after a capture window has closed, unless another has opened. It switches off what costs time.
    fn rest(&self) {}

    /// Runs on the flush thread, after a flush and before its records are written. It must return quickly.
    fn poll(&self, _reason: Poll) {}
}

/// What every source is created with.
#[derive(Clone, Copy)]
pub struct Context {
    pub pipeline: &'static Pipeline,
    pub cupti: &'static Cupti,
    pub subscription: &'static Subscription,
    pub calls: &'static Calls,
}

pub struct Start<'a> {
    pub settings: &'a Settings,
    pub activity: &'a mut ActivityKinds,
    /// Whether CUDA is only now starting and no other profiler has CUPTI, so that callbacks will see every
    /// context, stream and event.
    pub sees_everything: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Poll {
    /// An ordinary flush. There are at least four a second, unless CUPTI blocks.
    Flush,
    /// An ordinary flush that follows the end of a capture window.
    WindowClosed,
    /// The process is about to call `exec`. If that fails, polling goes on.
    Exec,
    /// This is the last poll.
    Exit,
}

impl Poll {
    pub fn may_be_last(self) -> bool {
        matches!(self, Self::Exec | Self::Exit)
    }
}
