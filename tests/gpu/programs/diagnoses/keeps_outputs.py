"""A small recurrent language model on sequences of varying length. It keeps every output on the device for a later metric."""

import random

import torch

random.seed(0)
embedding, lstm, head = torch.nn.Embedding(20000, 256), torch.nn.LSTM(256, 256), torch.nn.Linear(256, 20000)
model = torch.nn.ModuleList([embedding, lstm, head]).cuda()
optimizer, outputs = torch.optim.Adam(model.parameters()), []
for _ in range(150):
    tokens = torch.randint(20000, (random.randint(20, 40), 16), device="cuda")
    logits = head(lstm(embedding(tokens[:-1]))[0])  # cause
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:].flatten()).backward()  # cause
    optimizer.step()
    optimizer.zero_grad()
    outputs.append(logits.detach())
print(sum(it.max() for it in outputs[-3:]).item())
