"""A small GAN, with two optimizers and two backward passes in each step."""

import itertools

import torch
from torch import nn


def perceptron(*widths):
    layers = (part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.LeakyReLU(0.2)))
    return nn.Sequential(*layers)[:-1].cuda()


generator, critic = perceptron(32, 128, 256, 784), perceptron(784, 256, 128, 1)
for_generator, for_critic = torch.optim.Adam(generator.parameters()), torch.optim.RMSprop(critic.parameters())
real = torch.rand(64, 784, device="cuda")
for _ in range(200):
    fake = generator(torch.randn(64, 32, device="cuda")).sigmoid()
    for_critic.zero_grad()
    (nn.functional.softplus(-critic(real)) + nn.functional.softplus(critic(fake.detach()))).mean().backward()
    for_critic.step()
    for_generator.zero_grad()
    nn.functional.softplus(-critic(fake)).mean().backward()
    for_generator.step()
torch.cuda.synchronize()
