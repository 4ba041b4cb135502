"""A small Llama generates one sequence, token by token."""

import torch
import transformers

config = transformers.LlamaConfig(hidden_size=512, intermediate_size=1408, num_hidden_layers=6, num_attention_heads=8)
with torch.device("cuda"):
    model = transformers.LlamaForCausalLM(config).eval()
    prompt = torch.randint(1000, (1, 24))
print(model.generate(prompt, min_new_tokens=120, max_new_tokens=120, do_sample=False).shape)  # cause
