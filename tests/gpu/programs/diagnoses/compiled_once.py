"""A short training run through torch.compile with CUDA graphs, which is over soon after it has compiled."""

import torch

layers = [torch.nn.Conv1d(32, 64, 3), torch.nn.ReLU(), torch.nn.Conv1d(64, 8, 3)]
model = torch.compile(torch.nn.Sequential(*layers).cuda(), mode="reduce-overhead")  # cause
optimizer, signals = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(256, 32, 1024, device="cuda")
for _ in range(60):
    optimizer.zero_grad()
    model(signals).abs().mean().backward()  # cause
    optimizer.step()
torch.cuda.synchronize()
