"""A validation loop sums its losses without no_grad, so that each batch's activations stay."""

import timm
import torch

model = timm.create_model("convnext_atto", num_classes=10).cuda().eval()
images, labels = torch.randn(4, 3, 128, 128, device="cuda"), torch.randint(10, (4,), device="cuda")
total = 0
for _ in range(60):
    logits = model(images)  # cause
    total += torch.nn.functional.cross_entropy(logits, labels)
print(total.item())
