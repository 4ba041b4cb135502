//! NVTX ranges, marks and thread names.
//!
//! In a recording of the whole run, CUPTI normally turns NVTX calls into records. But CUPTI must be started for
//! that, which gives a thread to a process that may never use CUDA, and leaves a forked child with a CUPTI whose
//! flush never returns. Nor does CUPTI tell us of a range as it begins. So in a process that uses NVTX before CUDA,
//! or that records only capture windows, our own hooks make the same records. The choice holds for the whole
//! process, because a range may be pushed in one library and popped in another.

pub mod ffi;
mod hooks;
mod late;
mod open_ranges;
mod recorder;

pub use open_ranges::OpenRanges;

use super::ranges::Ranges;
use super::source::{Poll, Source};
use crate::cuda::Cupti;
use crate::pipeline::Pipeline;
use late::LateInjection;
use recorder::Recorder;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub struct Nvtx {
    pipeline: &'static Pipeline,
    recorder: Recorder,
    pub late: LateInjection,
    pub open_ranges: OpenRanges,
    /// The CUPTI that is ready to turn NVTX calls into records.
    offered: OnceLock<&'static Cupti>,
    /// The CUPTI that does so, or `None` if our own hooks do.
    chosen: OnceLock<Option<&'static Cupti>>,
    has_looked_for_missing: AtomicBool,
}

impl Nvtx {
    pub fn new(pipeline: &'static Pipeline, ranges: &'static Ranges) -> Self {
        let (late, open_ranges, offered, chosen, has_looked_for_missing) = Default::default();
        let recorder = Recorder::new(pipeline, ranges);
        Self { pipeline, recorder, late, open_ranges, offered, chosen, has_looked_for_missing }
    }

    /// Lets CUPTI record NVTX, unless our own hooks are in use already.
    ///
    /// # Safety
    /// CUPTI must have buffer callbacks, as it crashes in NVTX's initialisation without them.
    pub unsafe fn offer_to(&self, cupti: &'static Cupti) {
        _ = self.offered.set(cupti);
    }

    /// Fills in one library's table of NVTX functions, and returns whether that worked.
    ///
    /// # Safety
    /// `get_export_table` must come from NVTX.
    pub unsafe fn install(&'static self, get_export_table: *mut c_void) -> bool {
        // SAFETY: the promises of our caller and of the caller of `offer_to`.
        unsafe {
            let chosen = self.chosen.get_or_init(|| self.offered.get().copied());
            self.open_ranges.wrap(get_export_table, || match chosen {
                Some(cupti) => cupti.hook_nvtx(get_export_table).is_ok(),
                None => hooks::install(&self.recorder, get_export_table),
            })
        }
    }
}

impl Source for Nvtx {
    /// Looks for copies of NVTX that we have missed. That is slow, so it is done only when the first window closes
    /// or else at exit, and again at exit if more can have been missed since.
    fn poll(&self, reason: Poll) {
        if matches!(reason, Poll::WindowClosed | Poll::Exit) {
            let is_first = !self.has_looked_for_missing.swap(true, SeqCst);
            if (is_first || reason == Poll::Exit && !self.late.can_hook())
                && let Some(message) = self.late.missing_ranges()
            {
                self.pipeline.warn(message);
            }
        }
    }
}
