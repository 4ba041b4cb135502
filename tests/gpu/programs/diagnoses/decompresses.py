"""ResNet-34 embeds images that the loop decompresses itself."""

import zlib

import numpy as np
import torch
import torchvision

shard = zlib.compress(np.random.default_rng(0).integers(16, size=(32, 3, 224, 224), dtype=np.uint8).tobytes())
model, embeddings = torchvision.models.resnet34().cuda().half().eval(), []
with torch.inference_mode():
    for _ in range(40):
        pixels = bytearray(zlib.decompress(shard))  # cause
        images = torch.frombuffer(pixels, dtype=torch.uint8).view(-1, 3, 224, 224).cuda()
        embeddings.append(model(images.half() / 255).cpu())
print(len(embeddings))
