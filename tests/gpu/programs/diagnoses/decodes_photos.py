"""MobileNet trains on photos that a DataLoader without workers decodes and shrinks."""

import io

import numpy as np
import PIL.Image
import torch
import torchvision

photo = io.BytesIO()
PIL.Image.fromarray(np.random.default_rng(0).integers(256, size=(900, 1200, 3), dtype=np.uint8)).save(photo, "jpeg")


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 8 * 22

    def __getitem__(self, index):
        pixels = np.array(PIL.Image.open(io.BytesIO(photo.getvalue())).resize((128, 128)))  # cause
        return torch.from_numpy(pixels).permute(2, 0, 1), index % 10


model = torchvision.models.mobilenet_v2(num_classes=10).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for images, labels in torch.utils.data.DataLoader(Photos(), batch_size=8):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images.cuda() / 255), labels.cuda()).backward()
    optimizer.step()
torch.cuda.synchronize()
