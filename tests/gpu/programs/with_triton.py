"""Launches a Triton kernel named `add_one` 20 times."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(values, length: tl.constexpr):
    places = values + tl.arange(0, length)
    tl.store(places, tl.load(places) + 1)


values = torch.zeros(128, device="cuda")
for _ in range(20):
    add_one[(1,)](values, 128)
assert (values.cpu() == 20).all()
