"""Inference through torch.compile, on sequences whose bucket of length changes now and then."""

import torch


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = torch.nn.LayerNorm(768), torch.nn.Linear(768, 3072), torch.nn.Linear(3072, 768)

    def forward(self, x):
        return x + self.down(torch.nn.functional.silu(self.up(self.norm(x))))


model = torch.compile(Block().cuda().half(), dynamic=False)
with torch.no_grad():
    for length in [128] * 50 + [256] * 50 + [512] * 50:
        embedded = torch.randn(64, length, 768, device="cuda", dtype=torch.half)
        pooled = model(embedded).mean(1)  # cause
print(pooled.shape, pooled.sum().item())
