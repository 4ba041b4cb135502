//! A made-up program with one stream, whose device takes each launch in turn.

use crate::program::*;
use cuwake_format::{
    Allocation, Count, DeviceId, Direction, GraphId, Level, Memory, MemoryAction, Sample, ThreadId,
    ThreadState,
};
use cuwake_tests::stacks::stack;

pub const OPTIMIZER: &str = "main a.py:9; step /site-packages/torch/optim/adam.py:1";

pub struct Job {
    pub program: Program,
    pub has_stacks: bool,
    busy_until: u64,
}

impl Job {
    pub fn new(has_stacks: bool) -> Self {
        Self { program: Program::new(Level::Standard), has_stacks, busy_until: 0 }
    }

    pub fn at(&mut self, frames: &str) -> &mut Self {
        self.program.stack = stack(frames).filter(|_| self.has_stacks);
        self
    }

    fn enqueue(&mut self, call: &str, length: u64) -> [u64; 2] {
        self.program.call(call, 5);
        let start = self.busy_until.max(self.program.now);
        self.busy_until = start + length;
        [start, self.busy_until]
    }

    /// One kernel for each word.
    pub fn launch(&mut self, names: &str, length: u64) -> &mut Self {
        for name in names.split_whitespace() {
            let times = self.enqueue("cudaLaunchKernel", length);
            self.program.kernel(name, LEGACY, times);
        }
        self
    }

    pub fn replay(&mut self, graph: u32, length: u64) -> &mut Self {
        let times = self.enqueue("cudaGraphLaunch", length);
        self.program.kernel("node", LEGACY, times).graph = Some(GraphId(graph));
        self
    }

    pub fn upload(&mut self) -> &mut Self {
        let times = self.enqueue("cudaMemcpyAsync", 10);
        let copy = self.program.copy(Memory::DEVICE, LEGACY, times);
        (copy.direction, copy.source, copy.async_call) =
            (Direction::HOST_TO_DEVICE, Memory::PINNED, true);
        self
    }

    pub fn wait(&mut self) -> &mut Self {
        self.program
            .call("cudaStreamSynchronize", self.busy_until.saturating_sub(self.program.now) + 5);
        self
    }

    /// As PyTorch's `.item()`.
    pub fn item(&mut self) -> &mut Self {
        let times = self.enqueue("cudaMemcpyAsync", 2);
        let copy = self.program.copy(Memory::PINNED, LEGACY, times);
        (copy.bytes, copy.async_call) = (4, true);
        self.wait()
    }

    /// The forward and the backward pass of four layers.
    pub fn passes(&mut self, length: u64) -> &mut Self {
        self.at("main a.py:5").launch(&"gemm gelu ".repeat(4), length).launch("mean", length);
        self.at("main a.py:6").launch(&"gelu_backward gemm_nt gemm_tn ".repeat(4), length)
    }

    pub fn optimize(&mut self, length: u64) -> &mut Self {
        self.at(OPTIMIZER)
            .launch("multi_tensor_apply_kernel_1 multi_tensor_apply_kernel_2", length)
            .at("main a.py:4")
    }

    pub fn train(&mut self, length: u64) -> &mut Self {
        self.passes(length).optimize(length)
    }

    /// Samples of a thread from now on.
    pub fn sample(
        &mut self,
        thread: u32,
        frames: &str,
        state: ThreadState,
        length: u64,
    ) -> &mut Self {
        let (start_ns, end_ns) = (
            at(self.program.now + length.min(10_000) / 2),
            at(self.program.now + length - length.min(10_000) / 2),
        );
        let (samples, thread) = (Count::new(length.div_ceil(10_000)), ThreadId(thread));
        let sample =
            Sample { start_ns, end_ns, samples, thread, state, stack: stack(frames), call: None };
        self.program.records.extend(self.has_stacks.then(|| sample.into()));
        self
    }

    pub fn pause(&mut self, frames: &str, state: ThreadState, length: u64) -> &mut Self {
        self.sample(1, frames, state, length).program.now += length;
        self
    }

    /// A log without stacks stands for one of format 1, which has no sizes at this level.
    pub fn allocate(&mut self, action: MemoryAction, bytes: u64) -> &mut Self {
        let call = if action == MemoryAction::RELEASE { "cudaFree" } else { "cudaMalloc" };
        let correlation =
            self.program.failing_call(call, 5, 2 * u32::from(action == MemoryAction::FAIL));
        let (time_ns, address, device) =
            (at(self.program.now), self.program.now, Some(DeviceId(0)));
        let allocation = Allocation {
            time_ns,
            correlation,
            device,
            action,
            memory: Memory::DEVICE,
            address,
            bytes,
            ..Allocation::default()
        };
        self.program.records.extend(self.has_stacks.then(|| allocation.into()));
        self
    }

    pub fn repeat(
        &mut self,
        count: u64,
        mut body: impl FnMut(&mut Self, u64) -> &mut Self,
    ) -> &mut Self {
        (0..count).for_each(|index| _ = body(self, index));
        self
    }

    pub fn report(&mut self) -> cuwake_analysis::Report {
        let end_ns =
            at(self.program.now.max(self.busy_until)).filter(|_| self.program.ends_cleanly);
        self.program.window().end_ns = end_ns;
        self.program.report()
    }
}
