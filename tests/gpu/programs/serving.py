"""Does the same GPU work again and again, until its stdin closes."""

import sys
import threading

import torch

model, inputs = torch.nn.Linear(4096, 4096).cuda(), torch.randn(4096, 4096, device="cuda")
closed = threading.Thread(target=sys.stdin.read)
closed.start()
model(inputs)
print("ready", flush=True)
while closed.is_alive():
    with torch.cuda.nvtx.range("request"), torch.no_grad():
        model(inputs).relu()
