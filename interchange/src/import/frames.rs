//! Turns the spans of Python functions and operators into the stacks of calls, and into samples.

use cuwake_format::{Activity, Count, Frame, FrameKind, Sample, Stack, ThreadId};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use std::hash::BuildHasher;
use std::sync::Arc;

/// A trace is short and has every change of a stack, so it is sampled far more often than a running program.
pub(super) const SAMPLE_PERIOD_NS: u64 = 100_000;
const MAX_CACHED_STACKS: usize = 1 << 16;

/// PyTorch cuts the folders of `sys.path` off its paths, so only their first part tells a package from the user's code.
#[rustfmt::skip]
const PACKAGES: &[&str] = &[
    "IPython", "PIL", "accelerate", "albumentations", "apex", "bitsandbytes", "click", "cupy", "cv2", "datasets", "deepspeed",
    "diffusers", "einops", "fairscale", "fbgemm_gpu", "flash_attn", "functorch", "grain", "h5py", "huggingface_hub", "hydra",
    "ipykernel", "kornia", "lightning", "lightning_fabric", "lightning_utilities", "megatron", "numba", "numpy", "nvidia",
    "omegaconf", "pandas", "peft", "pyarrow", "pytorch_lightning", "ray", "safetensors", "scipy", "sglang", "sklearn", "sympy",
    "tensorboard", "tensorflow", "timm", "tokenizers", "torch", "torch_geometric", "torchao", "torchaudio", "torchdata",
    "torchmetrics", "torchrec", "torchvision", "tornado", "tqdm", "transformer_engine", "transformers", "triton", "trl",
    "typing_extensions", "vllm", "wandb", "webdataset", "xformers", "yaml",
];
#[rustfmt::skip]
const STANDARD_LIBRARY: &[&str] = &[
    "_collections_abc", "_weakrefset", "abc", "argparse", "ast", "asyncio", "codecs", "collections", "concurrent", "contextlib",
    "copy", "copyreg", "csv", "ctypes", "dataclasses", "datetime", "dis", "encodings", "enum", "fnmatch", "functools",
    "genericpath", "glob", "gzip", "hashlib", "heapq", "hmac", "http", "importlib", "inspect", "json", "linecache", "logging",
    "multiprocessing", "os", "pathlib", "pickle", "posixpath", "queue", "random", "re", "runpy", "selectors", "shutil",
    "signal", "socket", "ssl", "statistics", "string", "subprocess", "tarfile", "tempfile", "textwrap", "threading",
    "tokenize", "traceback", "types", "typing", "unittest", "urllib", "uuid", "warnings", "weakref", "zipfile",
];

/// From `torch/optim/sgd.py(166): sgd`. A built-in function is no frame.
pub(super) fn of_python(name: &str) -> Option<Frame> {
    let (file, line, function) = match name.strip_prefix("nn.Module: ") {
        Some(module) => ("torch/nn/modules/module.py", None, module),
        None => {
            let (place, function) = name.split_once("): ")?;
            let (file, line) = place.rsplit_once('(')?;
            (file, line.parse().ok(), function)
        }
    };
    let first = file.split('/').next().map_or(file, |it| it.trim_end_matches(".py"));
    let folder = match first {
        _ if PACKAGES.contains(&first) => ".../site-packages/",
        _ if STANDARD_LIBRARY.contains(&first) => ".../lib/python/",
        _ => "",
    };
    let (function, file) = (Some(function.into()), Some(format!("{folder}{file}").as_str().into()));
    Some(Frame { kind: FrameKind::PYTHON, function, file, line, ..Frame::default() })
}

pub(super) fn of_operator(name: &str) -> Frame {
    Frame { kind: FrameKind::OPERATOR, function: Some(name.into()), ..Frame::default() }
}

/// One thread's stack, followed through time.
pub(super) struct ThreadStack {
    thread: ThreadId,
    is_sampled: bool,
    /// Each with its end, and a hash of the stack up to it.
    open: Vec<(Arc<Frame>, u64, u64)>,
    stacks: HashMap<u64, Stack>,
    sampled_until_ns: Option<u64>,
    /// The latest samples, which later ones may join.
    latest: Option<Sample>,
}

impl ThreadStack {
    pub fn new(thread: ThreadId, is_sampled: bool) -> Self {
        let (open, stacks) = Default::default();
        Self { thread, is_sampled, open, stacks, sampled_until_ns: None, latest: None }
    }

    /// Ends the frames that have ended by this time, and adds the samples that are complete.
    pub fn advance(&mut self, time_ns: u64, samples: &mut Vec<Activity>) {
        while let Some(&(_, end_ns, _)) = self.open.last().filter(|it| it.1 <= time_ns) {
            self.sample_until(end_ns, samples);
            self.open.pop();
        }
        self.sample_until(time_ns, samples);
    }

    /// `number` stands for the frame. One that outlasts its caller, as an asynchronous operator does, ends with it.
    pub fn push(&mut self, frame: &Arc<Frame>, number: u32, end_ns: u64) {
        let (caller_end_ns, hash) = self.open.last().map_or((u64::MAX, 0), |it| (it.1, it.2));
        if self.open.len() < Stack::MAX_FRAMES {
            let hash = FixedState::default().hash_one((hash, number));
            self.open.push((Arc::clone(frame), end_ns.min(caller_end_ns), hash));
        }
    }

    pub fn stack(&mut self) -> Stack {
        if self.stacks.len() >= MAX_CACHED_STACKS {
            self.stacks.clear();
        }
        let new = || Stack::new(self.open.iter().map(|it| Arc::clone(&it.0)));
        self.stacks.entry(self.open.last().map_or(0, |it| it.2)).or_insert_with(new).clone()
    }

    pub fn finish(mut self, samples: &mut Vec<Activity>) {
        self.advance(self.open.first().map_or(0, |it| it.1), samples);
        samples.extend(self.latest.map(Into::into));
    }

    /// An empty stack is sampled too. Otherwise a whole pause would be blamed on the little of it that has frames.
    fn sample_until(&mut self, end_ns: u64, samples: &mut Vec<Activity>) {
        let start_ns = self.sampled_until_ns.replace(end_ns).unwrap_or(end_ns);
        let [first, after] = [start_ns, end_ns].map(|it| it.div_ceil(SAMPLE_PERIOD_NS));
        if !self.is_sampled || first >= after {
            return;
        }
        let (stack, at) =
            (Some(self.stack()), |tick: u64| (tick * SAMPLE_PERIOD_NS).try_into().ok());
        let earlier = self.latest.take_if(|it| it.stack == stack).and_then(|it| it.start_ns);
        let first = earlier.map_or(first, |it| it.get() / SAMPLE_PERIOD_NS);
        let new = Sample {
            start_ns: at(first),
            end_ns: at(after - 1),
            samples: Count::new(after - first),
            thread: self.thread,
            stack,
            ..Sample::default()
        };
        samples.extend(self.latest.replace(new).map(Into::into));
    }
}
