"""Trains a wide network for 30 steps, in which the GPU always has work queued."""

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(4))).cuda().bfloat16()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
inputs = torch.randn(16384, 8192, device="cuda", dtype=torch.bfloat16)

for _ in range(30):
    with torch.cuda.nvtx.range("step"):
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
