"""A GRU cell is unrolled over a day of readings, and learns to forecast the next."""

import torch
from torch import nn

cell, head = nn.GRUCell(4, 32).cuda(), nn.Linear(32, 4).cuda()
parameters = [*cell.parameters(), *head.parameters()]
optimizer = torch.optim.Adam(parameters)
for _ in range(140):
    readings, state = torch.randn(25, 16, 4, device="cuda"), None
    for hour in readings[:-1]:
        state = cell(hour, state)
    optimizer.zero_grad()
    nn.functional.mse_loss(head(state), readings[-1]).backward()
    nn.utils.clip_grad_norm_(parameters, 1.0)
    optimizer.step()
torch.cuda.synchronize()
