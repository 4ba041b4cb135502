"""One of two NCCL ranks that share a GPU, with a graph and a second stream. Rank 1 is late in every step."""

import os
import time

import torch

rank = int(os.environ["RANK"])
# NCCL takes two ranks on one GPU only if they seem to be on different hosts.
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
values, side, graph = torch.ones(1024, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
values.sin().cos()
with torch.cuda.graph(graph):
    values.sin().cos()


def be_late():
    time.sleep(0.03 * rank)


def step():
    be_late()
    graph.replay()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        values.tan_()
    torch.cuda.current_stream().wait_stream(side)
    torch.distributed.all_reduce(values)
    values[0].item()


with torch.profiler.profile(
    schedule=torch.profiler.schedule(wait=0, warmup=2, active=12),
    with_stack=True,
    experimental_config=torch.profiler._ExperimentalConfig(enable_cuda_sync_events=True),
    on_trace_ready=lambda profiler: profiler.export_chrome_trace(f"rank{rank}.json"),
) as profiler:
    for _ in range(14):
        step()
        profiler.step()
torch.distributed.destroy_process_group()
