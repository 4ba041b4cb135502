//! Where the records come from. Each source has a folder, and reaches the log only through the pipeline.
//!
//! Most implement [`Source`], and the session knows them only through [`create_all`]. The session drives three of
//! them directly: capture windows switch [`activity`] on and off, [`other_profilers`] suspends it, and the APIs
//! call [`ranges`].

pub mod activity;
mod clock_probes;
mod clock_samples;
mod dependencies;
mod device_graphs;
mod failed_allocations;
mod kernel_names;
pub mod nccl;
pub mod nvtx;
pub mod other_profilers;
pub mod ranges;
mod source;
mod stacks;
mod telemetry;

pub use source::{Context, Poll, Source, Start};

/// Creates the sources when CUPTI has been attached. They are started and polled in this order. NVTX and NCCL
/// exist already, because a program can use them before it starts CUDA.
pub fn create_all(
    context: Context,
    nvtx: &'static nvtx::Nvtx,
    nccl: &'static nccl::Nccl,
) -> Vec<&'static dyn Source> {
    vec![
        dependencies::Dependencies::new(context),
        device_graphs::DeviceGraphs::new(context),
        kernel_names::KernelNames::new(context),
        stacks::Stacks::new(context, &nvtx.open_ranges),
        failed_allocations::FailedAllocations::new(context),
        telemetry::DeviceTelemetry::new(context),
        clock_probes::ClockProbes::new(context),
        clock_samples::ClockSamples::new(context),
        nccl,
        nvtx,
    ]
}
