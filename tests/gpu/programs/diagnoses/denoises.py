"""A small residual network denoises one small image in many steps, and is run twice in each for guidance."""

import torch
from torch import nn

blocks = [nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3, padding=1)).cuda() for _ in range(6)]


def noise_of(image, condition):
    for block in blocks:
        image = image + block(image + condition)
    return image


image = torch.randn(1, 16, 32, 32, device="cuda")
with torch.no_grad():
    for level in range(250, 0, -1):
        guided = noise_of(image, 1.0)
        plain = noise_of(image, 0.0)
        image = image - 0.001 * plain.lerp(guided, 3.0) + level / 1e4 * torch.randn_like(image)
print(image.std().item())
