"""GPT-2 in mixed precision, with four micro-batches to a step and a logged loss."""

import torch
import transformers

with torch.device("cuda"):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4))
    tokens = torch.randint(50257, (4, 32, 512))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for step in range(20):
    for micro_batch in tokens:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(micro_batch, labels=micro_batch).loss / len(tokens)
        loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 4:
        print(step, loss.item())
