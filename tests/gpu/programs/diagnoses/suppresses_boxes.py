"""A detector proposes boxes for each frame, and plain Python removes those that are near a better one."""

import torch
from torch import nn

detector = nn.Sequential(nn.Conv2d(3, 32, 7, 4), nn.ReLU(), nn.Conv2d(32, 3, 7, 4), nn.Flatten(2)).cuda()
counts = []
with torch.no_grad():
    for _ in range(70):
        boxes, kept = detector(torch.rand(1, 3, 480, 480, device="cuda"))[0].T.tolist(), []
        for _, x, y in sorted(boxes, reverse=True):
            if all(abs(x - other_x) + abs(y - other_y) > 1e-5 for other_x, other_y in kept):  # cause
                kept.append((x, y))
        counts.append(len(kept))
print(counts[-1])
