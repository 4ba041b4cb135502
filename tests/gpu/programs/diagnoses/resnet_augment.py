"""ResNet-18 on images that the main process augments."""

import torch
import torchvision
from torchvision import transforms

augment = transforms.Compose(
    [transforms.RandomResizedCrop(160), transforms.ColorJitter(0.3, 0.3), transforms.ToTensor()]
)
images = torchvision.datasets.FakeData(40 * 16, (3, 256, 256), 10, augment)
model = torchvision.models.resnet18(num_classes=10).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for batch, labels in torch.utils.data.DataLoader(images, batch_size=16):  # cause
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(batch.cuda()), labels.cuda())
    loss.backward()
    optimizer.step()
print(loss.item())
