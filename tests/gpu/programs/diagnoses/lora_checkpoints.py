"""LoRA on a small Llama, with activation checkpointing and two micro-batches to a step."""

import peft
import torch
import transformers

config = transformers.LlamaConfig(hidden_size=2048, intermediate_size=5504, num_hidden_layers=3, num_attention_heads=16)
with torch.device("cuda"):
    model = transformers.LlamaForCausalLM(config).bfloat16()
    tokens = torch.randint(32000, (2, 16, 1024))
model.gradient_checkpointing_enable({"use_reentrant": False})
model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"])).train()
optimizer = torch.optim.AdamW(it for it in model.parameters() if it.requires_grad)
for _ in range(15):
    for micro_batch in tokens:
        model(micro_batch, labels=micro_batch, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
