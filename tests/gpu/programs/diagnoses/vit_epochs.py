"""A vision transformer with an evaluation after each epoch. Its one loader worker is slow, and it reads each loss back."""

import numpy as np
import timm
import torch


class Scans(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        noise = np.random.default_rng(index).random((3, 224, 224), np.float32)
        return np.abs(np.fft.fft2(noise)).astype(np.float32), index % 10


model = timm.create_model("vit_tiny_patch16_224", num_classes=10, depth=4).cuda()
optimizer = torch.optim.AdamW(model.parameters())
training, held_out = (torch.utils.data.DataLoader(Scans(it), 16, num_workers=1, pin_memory=True) for it in (320, 64))
for epoch in range(3):
    model.train()
    total = 0.0
    for scans, labels in training:  # cause
        loss = torch.nn.functional.cross_entropy(model(scans.cuda()), labels.cuda())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total += loss.item()
    model.eval()
    with torch.no_grad():
        right = sum((model(scans.cuda()).argmax(1) == labels.cuda()).sum().item() for scans, labels in held_out)
    print(epoch, total, right)
