"""MobileNet classifies batches, and a Python loop fills the confusion matrix one image at a time."""

import collections

import torch
import torchvision

model = torchvision.models.mobilenet_v3_small(num_classes=10).cuda().eval()
images, labels = torch.randn(512, 3, 64, 64, device="cuda"), torch.randint(10, (512,), device="cuda")
confusion = collections.Counter()
with torch.no_grad():
    for _ in range(30):
        for guess, label in zip(model(images).argmax(1), labels):
            confusion[int(guess), int(label)] += 1  # cause
print(confusion.most_common(3))
