"""A compiled encoder trains, and uses one more of its layers after every 30 steps."""

import torch
from torch import nn

layers = nn.ModuleList(nn.TransformerEncoderLayer(256, 4, 512, batch_first=True) for _ in range(4)).cuda()


@torch.compile(backend="aot_eager")
def loss_of(tokens, depth):
    for layer in layers[:depth]:
        tokens = layer(tokens)
    return tokens.square().mean()


optimizer, tokens = torch.optim.SGD(layers.parameters(), lr=0.01), torch.randn(16, 64, 256, device="cuda")
for step in range(120):
    loss_of(tokens, 1 + step // 30).backward()  # cause
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
