"""An encoder halves each batch that does not fit. Then comes one sequence that cannot fit at all."""

import torch

embedding = torch.nn.Embedding(1000, 256).cuda()


def attend(batch, length):
    states = embedding(torch.zeros(batch, length, dtype=torch.long, device="cuda"))
    return (states @ states.mT).softmax(-1) @ states  # cause


with torch.no_grad():
    try:
        attend(8, 100_000)
    except torch.OutOfMemoryError:
        print("too large")
    for _ in range(50):
        attend(8, 4096)
    try:
        attend(1, 400_000)
    except torch.OutOfMemoryError:
        print("giving up")
