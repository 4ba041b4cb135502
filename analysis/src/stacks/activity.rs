//! Recognises what the host is doing by the files of its Python frames, and a few other frames.

use cuwake_format::internal::{pytorch, text};
use cuwake_format::{Frame, FrameKind};
use std::sync::Arc;

/// Work on the host that a finding of its own is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostActivity {
    /// It has the name of the compiler.
    Compiling(&'static str),
    LoadingData,
    /// Saving or logging, which can come just before the next batch is copied and is still not its cause.
    WritingOutput,
    /// Waiting for a copy that another thread makes, which is how JAX gets a value to the host.
    ReadingBack,
}

/// Each with a part of a path and of a function's name. The first that any frame matches decides, as one compiler
/// calls another, and any of them can be called while data is loaded.
#[rustfmt::skip]
const SIGNS: [(&str, &str, HostActivity); 28] = {
    use HostActivity::*;
    [
        ("/torch/__init__.py", "compile", Compiling("torch.compile")),
        ("/torch/_dynamo/convert_frame.py", "compile", Compiling("torch.compile")),
        ("/torch/_inductor/compile_fx.py", "compile", Compiling("torch.compile")),
        ("/torch/_inductor/runtime/triton_heuristics.py", "autotune", Compiling("torch.compile")),
        ("/torch/_inductor/runtime/triton_heuristics.py", "precompile", Compiling("torch.compile")),
        ("/torch/_inductor/runtime/benchmarking.py", "", Compiling("torch.compile")),
        ("/triton/compiler/compiler.py", "compile", Compiling("Triton")),
        ("/triton/compiler/compiler.py", "_init_handles", Compiling("Triton")),
        ("/triton/runtime/autotuner.py", "_bench", Compiling("Triton")),
        ("/jax/_src/compiler.py", "", Compiling("XLA")),
        ("/jax/_src/interpreters/mlir.py", "", Compiling("XLA")),
        ("/jax/_src/interpreters/partial_eval.py", "trace_to_jaxpr", Compiling("XLA")),
        ("/cupy/cuda/compiler.py", "", Compiling("CuPy")),
        ("/numba/core/compiler.py", "", Compiling("Numba")),
        ("/numba/cuda/compiler.py", "", Compiling("Numba")),
        ("/torch/serialization.py", "save", WritingOutput),
        ("/torch/distributed/checkpoint/", "", WritingOutput),
        ("/logging/__init__.py", "", WritingOutput),
        ("/site-packages/wandb/", "", WritingOutput),
        ("/torch/utils/tensorboard/", "", WritingOutput),
        ("/torch/utils/data/", "", LoadingData),
        ("/torchdata/", "", LoadingData),
        ("/torchvision/transforms/", "", LoadingData),
        ("/site-packages/datasets/", "", LoadingData),
        ("/tensorflow/python/data/", "", LoadingData),
        ("/site-packages/grain/", "", LoadingData),
        ("/nvidia/dali/", "", LoadingData),
        ("/jax/_src/array.py", "_value", ReadingBack),
    ]
};

pub(super) fn of(frames: &[Arc<Frame>]) -> Option<HostActivity> {
    let python = frames.iter().filter(|it| it.kind == FrameKind::PYTHON);
    let signs = python.filter_map(|frame| {
        let (file, function) = (text(&frame.file), text(&frame.function));
        SIGNS.iter().position(|sign| file.contains(sign.0) && function.contains(sign.1))
    });
    let annotated =
        || frames.iter().any(|it| pytorch::loads_data(it)).then_some(HostActivity::LoadingData);
    // XLA runs its candidates on threads that have no Python frames. This is the mangled `xla::Autotuner`.
    let tuning = || {
        let is_of_tuner = |it: &Arc<Frame>| text(&it.function).contains("3xla9Autotuner");
        frames.iter().any(is_of_tuner).then_some(HostActivity::Compiling("XLA"))
    };
    signs.min().map(|index| SIGNS[index].2).or_else(annotated).or_else(tuning)
}
