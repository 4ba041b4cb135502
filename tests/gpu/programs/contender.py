"""Does one turn of a workload whenever measure_overhead.py asks, and answers with its time.

Usage: contender.py SOCKET STORMS_LIBRARY NAME
"""

import contextlib
import ctypes
import faulthandler
import os
import sys
import time
from multiprocessing.connection import Client
from pathlib import Path

import torch

faulthandler.enable()
address, library, name = sys.argv[1:]
storms = ctypes.CDLL(library)
torch.manual_seed(0)
# All the work is then on the one thread that is pinned.
torch.set_num_threads(1)
torch.autograd.set_multithreading_enabled(False)
layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda().bfloat16()
optimizer = torch.optim.AdamW(model.parameters())
small, large = (torch.randn(*shape, 512, dtype=torch.bfloat16, device="cuda") for shape in [(8, 128), (96, 512)])
assert storms.prepare(200) == 0


def train(batch, steps):
    for _ in range(steps):
        with torch.cuda.nvtx.range("step"):
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()


def timed(work):
    before = time.perf_counter()
    error = work()
    assert not error, f"{name}: CUDA error {error}"
    return time.perf_counter() - before


def gpu_bound_training():
    """It takes 7 GB, which all contenders cannot hold at once."""
    train(large, 1)
    seconds = timed(lambda: train(large, 1))
    torch.cuda.empty_cache()
    train(small, 1)
    return seconds


def latencies(count=3000):
    each_ns = (ctypes.c_long * count)()
    assert storms.timed_launches(count, each_ns) == 0
    return list(each_ns)


def usage():
    threads = [(thread / "stat").read_text() for thread in Path("/proc/self/task").iterdir()]
    ticks = sum(sum(map(int, it.rsplit(")")[-1].split()[11:13])) for it in threads if "(cuwake-drain)" in it)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGESIZE")


TASKS = {
    "eager training": lambda: timed(lambda: train(small, 3)),
    "GPU-bound training": gpu_bound_training,
    # Under a budget, the small steps of the other would decide how much is recorded.
    "steady GPU-bound training": lambda: timed(lambda: train(large, 3)),
    "launch storm": lambda: timed(lambda: storms.launches(3000)),
    "graph replay": lambda: timed(lambda: storms.replays(15)),
    "long graph replay": lambda: timed(lambda: storms.replays(150)),
    "latencies": latencies,
    "usage": usage,
    "floor's bytes": lambda: ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).floor_returned_bytes(),
}
# For some 30,000 allocations after PyTorch's cache has grown, cuwake follows the tensors. A long run is past that.
train(small, 100)
if "FLOOR_REST" in os.environ:
    ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).floor_rest()
if name == "torch.profiler":
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    profiler.start()
if name == "Proton":
    import triton.profiler

    triton.profiler.start(f"{address}.proton")

referee = Client(address)
referee.send(name)
# The tracers' threads have started, and stay free to use other cores.
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
with contextlib.suppress(EOFError):
    while True:
        referee.send(TASKS[referee.recv()]())
os._exit(0)
