"""Trains a small network for 50 steps. Under torchrun, all ranks share one GPU."""

import os

import torch

distributed = "RANK" in os.environ
model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 10)).cuda()
if distributed:
    # NCCL takes two ranks on one GPU only if they seem to be on different hosts.
    os.environ["NCCL_HOSTID"] = "host" + os.environ["RANK"]
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    os.environ["NCCL_IB_DISABLE"] = "1"
    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters())

for _ in range(50):
    with torch.cuda.nvtx.range("step"):
        inputs, labels = torch.randn(64, 512).cuda(), torch.randint(10, (64,)).cuda()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

if distributed:
    torch.distributed.destroy_process_group()
