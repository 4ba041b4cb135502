"""One of two NCCL ranks that share a GPU and talk over loopback. Rank 1 is the odd one.

Usage: two_ranks.py even | late_host | late_kernels | mixed | graph | skip | other | endless

In the last, rank 1 is late, and stops taking steps when its stdin closes.
"""

import os
import select
import sys
import time

import torch
import torch.distributed as dist

case, rank = sys.argv[1], int(os.environ["RANK"])
# NCCL takes two ranks on one GPU only if they seem to be on different hosts.
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4))).cuda()
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer, data = torch.optim.SGD(model.parameters(), 0.01), torch.randn(64, 256, device="cuda")
small, large = torch.ones(1000, device="cuda"), torch.ones(2000, device="cuda")
second = dist.new_group([0, 1]) if case == "mixed" else None

if case == "graph":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(small)

for _ in range(10_000 if case == "endless" else 60):
    if case == "endless" and select.select([sys.stdin], [], [], 0)[0]:
        time.sleep(100)
    with torch.cuda.nvtx.range("step"):
        if rank == 1 and case in ("late_host", "mixed", "graph", "endless"):
            time.sleep(0.015)
        if rank == 1 and case == "late_kernels":
            torch.cuda._sleep(30_000_000)
        loss = model(data).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if case == "mixed":
            dist.all_gather_into_tensor(large, small, group=second)
            with dist._coalescing_manager(group=second):
                dist.all_reduce(small, group=second)
                dist.all_reduce(large, group=second)
            (dist.send if rank else dist.recv)(small, 1 - rank, group=second)
        if case == "graph":
            graph.replay()
        loss.item()

if case in ("skip", "other"):
    if rank == 0:
        dist.all_reduce(small)
    elif case == "other":
        dist.all_gather_into_tensor(large, small)
    print("hanging", flush=True)
    time.sleep(30)
    os._exit(1)
graph = None
dist.destroy_process_group()
