"""Does the same GPU work again and again, until its stdin closes. With `small`, it is bound by its launches."""

import sys
import threading

import torch

size = 64 if sys.argv[1:] == ["small"] else 4096
model, inputs = torch.nn.Linear(size, size).cuda(), torch.randn(size, size, device="cuda")
closed = threading.Thread(target=sys.stdin.read)
closed.start()
model(inputs)
print("ready", flush=True)
while closed.is_alive():
    with torch.cuda.nvtx.range("request"), torch.no_grad():
        model(inputs).relu()
