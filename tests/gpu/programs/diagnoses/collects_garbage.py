"""BERT classifies text beside a large vocabulary of Python objects, and collects garbage after each batch."""

import gc

import torch
import transformers

vocabulary = {number: [number] for number in range(200_000)}
with torch.device("cuda"):
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=4)).half().eval()
    tokens = torch.randint(30000, (64, 256))
with torch.inference_mode():
    for _ in range(12):
        pooled = model(tokens).pooler_output.cpu()
        gc.collect()  # cause
print(pooled.shape)
