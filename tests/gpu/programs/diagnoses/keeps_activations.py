"""VGG trains, with a forward hook that was left in after debugging."""

import torch
import torchvision

model, seen = torchvision.models.vgg11(num_classes=10).cuda(), []


def remember(module, inputs, output):
    seen.append(output.detach().clone())  # cause


model.features[8].register_forward_hook(remember)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
images, labels = torch.randn(32, 3, 224, 224, device="cuda"), torch.randint(10, (32,), device="cuda")
for _ in range(55):
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
