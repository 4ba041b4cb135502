"""BERT learns masked words in half precision, with a gradient scaler."""

import torch
import transformers

with torch.device("cuda"):
    model = transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=4))
    tokens = torch.randint(30000, (128, 512))
optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
for _ in range(20):
    masked = tokens.where(torch.rand(tokens.shape, device="cuda") > 0.15, 103)
    with torch.autocast("cuda", torch.half):
        loss = model(masked, labels=tokens).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
print(loss.item())
