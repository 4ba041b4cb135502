"""A U-Net with one level learns to segment large images."""

import torch
from torch import nn


def block(inputs, outputs):
    layers = [(nn.Conv2d(it, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for it in (inputs, outputs)]
    return nn.Sequential(*layers[0], *layers[1])


parts = nn.ModuleList([block(3, 32), block(32, 64), block(96, 32), nn.Conv2d(32, 5, 1)]).cuda()
down, middle, up, head = parts
optimizer = torch.optim.RMSprop(parts.parameters())
images, masks = torch.randn(32, 3, 256, 256, device="cuda"), torch.randint(5, (32, 256, 256), device="cuda")
for _ in range(45):
    skipped = down(images)
    coarse = nn.functional.interpolate(middle(nn.functional.max_pool2d(skipped, 2)), scale_factor=2)
    nn.functional.cross_entropy(head(up(torch.cat([skipped, coarse], 1))), masks).backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
