"""T5 is fine-tuned in bfloat16, with a learning-rate schedule and an average of its weights."""

import torch
import transformers

with torch.device("cuda"):
    config = transformers.T5Config(num_layers=3, decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config).bfloat16().train()
    sources, targets = torch.randint(32000, (96, 512)), torch.randint(32000, (96, 128))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)
average = [it.detach().clone() for it in model.parameters()]
for _ in range(30):
    model(sources, labels=targets).loss.backward()
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    with torch.no_grad():
        for kept, parameter in zip(average, model.parameters()):
            kept.lerp_(parameter, 0.01)
torch.cuda.synchronize()
