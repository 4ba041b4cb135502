"""A Triton kernel is tuned anew for each length of its rows."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({}, num_warps=it) for it in (2, 4, 8)], key=["length"])
@triton.jit
def normalise(rows, length, BLOCK: tl.constexpr):
    at = tl.program_id(0) * length + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < length
    values = tl.load(rows + at, mask=inside, other=0.0)
    tl.store(rows + at, values * tl.rsqrt(tl.sum(values * values) + 1e-6), mask=inside)


for number in range(120):
    length = 500 + 400 * (number // 30)
    rows = torch.randn(32768, length, device="cuda")
    normalise[(len(rows),)](rows, length, BLOCK=triton.next_power_of_2(length))  # cause
    similarity = rows[:512] @ rows.T
print(similarity.max().item())
