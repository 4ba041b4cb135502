"""A compiled model takes the name of its activation, which a schedule changes twice."""

import torch

layers = torch.nn.ModuleList(torch.nn.Linear(512, 512) for _ in range(12)).cuda()
optimizer, batch = torch.optim.SGD(layers.parameters(), lr=0.01), torch.randn(4096, 512, device="cuda")


@torch.compile(backend="aot_eager")
def loss_of(x, activation):
    for layer in layers:
        x = x + getattr(torch.nn.functional, activation)(layer(x))
    return x.square().mean()


for activation in ["relu"] * 30 + ["gelu"] * 30 + ["silu"] * 30:
    loss_of(batch, activation).backward()  # cause
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
