"""DistilBERT trains on text that the loop itself tokenizes in Python. It also reads back each loss."""

import zlib

import torch
import transformers


def tokenize(text):
    return [zlib.crc32(text[at : at + 4].encode()) % 30000 for at in range(len(text))][:: len(text) // 96][:96]  # cause


with torch.device("cuda"):
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig(n_layers=2))
optimizer = torch.optim.AdamW(model.parameters())
for step in range(40):
    tokens = torch.tensor([tokenize(f"review {step} of film {row} " * 400) for row in range(24)])
    loss = model(tokens.cuda(), labels=(tokens[:, 0] % 2).cuda()).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
