"""Q-learning on simulated screens, with a replay buffer on the device that has no limit."""

import random

import torch
from torch import nn

random.seed(0)
network = nn.Sequential(nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(6400, 4)).cuda()
optimizer, memory = torch.optim.Adam(network.parameters()), []
for _ in range(300):
    screens = torch.rand(64, 4, 84, 84, device="cuda")  # cause
    memory.append(screens)
    with torch.no_grad():
        target = 1 + 0.9 * network(screens).amax(1)
    nn.functional.smooth_l1_loss(network(random.choice(memory))[:, 0], target).backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
