"""Uses torch.profiler twice, with much work between. Prints the kernels that it saw, and the memory growth."""

import json
import resource
import time

import torch
from torch.profiler import ProfilerActivity, profile

values = torch.zeros(8, device="cuda")


def launch(count):
    for _ in range(count):
        with torch.cuda.nvtx.range("launch"):
            values.add_(1)
    torch.cuda.synchronize()


def profiled_kernels():
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        launch(50)
    return sum("elementwise_kernel" in event.name for event in profiler.events())


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


launch(100)
time.sleep(1)
first = profiled_kernels()
launch(100_000)
before = peak_mib()
launch(1_000_000)
print(json.dumps({"growth_mib": peak_mib() - before, "kernels": [first, profiled_kernels()]}))
