"""PyTorch beside the triggers and the API. Usage: torch_windows.py NAME"""

import sys

import torch

values = torch.ones(1024, device="cuda")
if sys.argv[1] == "nvtx-too-early":
    torch.cuda.nvtx.mark("early")

from scenario import fails, same

import cuwake

if sys.argv[1] == "profiler-api":
    for count in range(1, 4):
        values.mul_(1)
        with torch.cuda.profiler.profile():
            for _ in range(count):
                values.add_(1)
else:
    graph, statistics = torch.cuda.CUDAGraph(), cuwake.Statistics()
    with torch.cuda.graph(graph):
        values.add_(1)
        with fails("STREAM_CAPTURING", "graph"):
            cuwake.Timer(statistics, torch.cuda.current_stream())
        values.add_(1)
    with cuwake.window("decode", batch=8) as window, torch.cuda.nvtx.range("replay"):
        graph.replay()
    same((window.wait().kernels, values[0].item()), (2, 3))
