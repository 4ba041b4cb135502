//! Call stacks: one for each call and graph node, and samples of the Python threads.
//!
//! ```text
//! program's threads: `listener` -> `cache` --- new stacks ---> cuwake-symbols: `symbolizer`
//!                                     '--- `batch`es of calls, and nodes ---> cuwake-drain: `annotator`
//! cuwake-sampler: `sampler` ---> the pipeline's queue <--- `tensors`, in PyTorch's allocator
//! ```

mod annotator;
mod batch;
mod cache;
mod listener;
mod native;
mod predictor;
mod python;
mod sampler;
mod shared;
mod symbolizer;
mod tensors;

use super::nvtx::OpenRanges;
use super::source::{Context, Poll, Source, Start};
use crate::os::thread::lock;
use crate::os::{leak, loader};
use crate::pipeline::annotators::Annotator;
use cuwake_format::{DroppedStacks, Level, Metadata};
use listener::StackListener;
use python::Python;
use sampler::Sampler;
use shared::{STACKS_LEVEL, Shared};
// `batch` gets its types from here, so that `tests/loom` can compile it with loom's.
use std::sync::{self, Mutex, OnceLock};

pub struct Stacks {
    context: Context,
    open_ranges: &'static OpenRanges,
    shared: &'static Shared,
    /// These two stay unset with `--no-stacks`.
    listener: OnceLock<&'static StackListener>,
    sampler: OnceLock<&'static Sampler>,
    logged: Mutex<DroppedStacks>,
}

impl Stacks {
    pub fn new(context: Context, open_ranges: &'static OpenRanges) -> &'static Self {
        let (listener, sampler, logged) = Default::default();
        let shared = leak(Shared::new(context.pipeline));
        leak(Self { context, open_ranges, shared, listener, sampler, logged })
    }

    fn try_start(&self) -> Result<(), String> {
        let Self { context, shared, .. } = *self;
        let python = Python::find().unwrap_or_else(|unsupported| {
            context.pipeline.warn(format!("stacks have only native frames, as {unsupported}"));
            None
        });
        if let Some(python) = python {
            _ = self.sampler.set(Sampler::spawn(shared, python).map_err(|it| it.to_string())?);
        }
        // Another profiler had CUPTI's callbacks first, or the hooks are missing. Both have been reported.
        if context.subscription.handle().is_none() {
            return Ok(());
        }
        loader::watch().map_err(|error| error.to_string())?;
        symbolizer::spawn(shared).map_err(|error| error.to_string())?;
        _ = StackListener::start(context, shared, python, self.open_ranges)
            .map(|listener| self.listener.set(listener));
        if let Some(Err(error)) = python.map(|python| tensors::watch(context.pipeline, python)) {
            tracing::info!("PyTorch's tensors are not counted: {error}");
        }
        Ok(())
    }
}

impl Source for Stacks {
    fn annotator(&'static self) -> Option<Box<dyn Annotator>> {
        Some(Box::new(annotator::StackAnnotator::new(self.shared)))
    }

    fn start(&'static self, start: &mut Start) {
        if !start.settings.no_stacks
            && let Err(error) = self.try_start()
        {
            self.context.pipeline.warn(format!("no call stacks are recorded: {error}"));
        }
    }

    fn prepare_window(&self, level: Level) {
        if level >= STACKS_LEVEL {
            self.listener.get().inspect(|listener| listener.enable_calls(level));
            self.sampler.get().inspect(|sampler| sampler.wake());
        }
    }

    fn rest(&self) {
        self.listener.get().inspect(|listener| listener.disable_calls());
    }

    fn poll(&self, reason: Poll) {
        self.sampler.get().inspect(|sampler| sampler.write_open_runs(reason));
        let dropped = self.shared.dropped();
        if std::mem::replace(&mut *lock(&self.logged), dropped) != dropped {
            self.context.pipeline.push_metadata(Metadata::DroppedStacks(dropped));
        }
    }
}
