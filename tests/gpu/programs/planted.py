"""Ordinary training without annotations. A comment marks the line of each planted cause. Usage: planted.py NAME"""

import os
import sys
import time

import torch


def network():
    layers = (part for _ in range(4) for part in (torch.nn.Linear(1024, 1024), torch.nn.GELU()))
    return torch.nn.Sequential(*layers).cuda()


def train(batches, model, after_backward=lambda model: None):
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in batches:
        model(batch.cuda()).square().mean().backward()  # recompile
        after_backward(model)
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


def resident(steps, rows=16384):
    return [torch.randn(rows, 1024, device="cuda")] * steps


def decode(_):
    time.sleep(0.02)  # loader
    return torch.zeros(256, 1024)


def check_gradients(model):
    for parameter in model.parameters():
        for chunk in parameter.grad.chunk(16):
            if chunk.isnan().any():  # readback
                raise ValueError


def worker(rank):
    def be_late(_):
        time.sleep(0.04 * (rank == 0))  # late-rank

    os.environ.update(NCCL_HOSTID=f"node{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    address, device = "tcp://127.0.0.1:29613", torch.device("cuda", 0)
    torch.distributed.init_process_group("nccl", init_method=address, rank=rank, world_size=2, device_id=device)
    train(resident(40, 256), torch.nn.parallel.DistributedDataParallel(network()), be_late)
    torch.distributed.destroy_process_group()


def replay():
    values, graph = torch.ones(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    values.sin()
    with torch.cuda.graph(graph):
        values.sin()  # graph
    for _ in range(10):
        graph.replay()
    torch.cuda.synchronize()


def after_profiler():
    values = torch.ones(64, device="cuda")
    with torch.profiler.profile(with_stack=True):
        values.sin()
        torch.cuda.synchronize()
    time.sleep(1)
    for _ in range(10):
        values.cos()  # after-profiler
    torch.cuda.synchronize()


def stall():
    train(resident(100), network())
    time.sleep(200)  # stall


def recompile():
    train((torch.randn(64 + step // 25, 1024) for step in range(100)), torch.compile(network(), dynamic=False))


def leak():
    kept = []
    train(resident(100), network(), lambda _: kept.append(torch.ones(1 << 23, device="cuda")))  # leak


def run_out_of_memory():
    train(resident(20), network())
    torch.empty(1 << 38, device="cuda")  # out-of-memory


if __name__ == "__main__":
    {
        "healthy": lambda: train(resident(100), network()),
        "twice-the-work": lambda: train(resident(100), torch.nn.Sequential(network(), network())),
        "slower-host": lambda: train(resident(100), network(), lambda _: time.sleep(0.03)),  # slower-host
        "recompile": recompile,
        "leak": leak,
        "out-of-memory": run_out_of_memory,
        "loader": lambda: train(map(decode, range(100)), network()),
        "readback": lambda: train(resident(100, 2048), network(), check_gradients),
        "late-rank": lambda: torch.multiprocessing.spawn(worker, nprocs=2),
        "stall": stall,
        "graph": replay,
        "after-profiler": after_profiler,
    }[sys.argv[1]]()
