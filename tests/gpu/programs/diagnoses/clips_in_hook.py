"""A classifier trains, and a hook clips one gradient at a percentile that it works out in Python."""

import statistics

import torch

norms = [1 + number % 97 / 97 for number in range(200_000)]


def clip(gradient):
    limit = statistics.quantiles(norms, n=10)[-1]  # cause
    return gradient.clamp(-limit, limit)


model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 10)).cuda()
model[2].weight.register_hook(clip)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, labels = torch.randn(4096, 1024, device="cuda"), torch.randint(10, (4096,), device="cuda")
for _ in range(60):
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
