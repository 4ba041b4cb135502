"""A compiled AlexNet serves requests, whose batch grows twice."""

import torch
import torchvision

model = torch.compile(torchvision.models.alexnet().cuda().eval(), backend="aot_eager", dynamic=False)
with torch.no_grad():
    for size in [16] * 40 + [24] * 40 + [48] * 40:
        requests = torch.rand(size, 3, 224, 224, device="cuda")
        best = model(requests).topk(5).indices  # cause
print(best.cpu())
