"""SqueezeNet trains, and four statistics of each parameter are logged in every step."""

import torch
import torchvision

model = torchvision.models.squeezenet1_1(num_classes=10).cuda()
optimizer, history = torch.optim.SGD(model.parameters(), lr=0.001), []
images, labels = torch.randn(16, 3, 96, 96, device="cuda"), torch.randint(10, (16,), device="cuda")
for _ in range(40):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    for it in model.parameters():
        history.append([float(each) for each in (it.data.max(), it.data.min(), it.grad.max(), it.grad.min())])  # cause
print(history[-1])
