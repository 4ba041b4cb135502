"""Trains GPT-2 and ResNet-18 with random weights for a few steps.

With the argument "profile", it prints the operator that torch.profiler gives each kernel, in the order of the launches.
"""

import json
import sys
import tempfile

import torch
import torchvision
import transformers


def train():
    torch.manual_seed(0)
    gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4)).cuda()
    resnet = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.AdamW([*gpt.parameters(), *resnet.parameters()])
    tokens, images = torch.randint(50000, (4, 256)).cuda(), torch.randn(16, 3, 224, 224).cuda()
    for _ in range(5):
        with torch.autocast("cuda", torch.bfloat16):
            loss = gpt(tokens, labels=tokens).loss  # gpt
            loss = loss + resnet(images).square().mean()  # resnet
        loss.backward()
        torch.nn.utils.clip_grad_norm_(gpt.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize()


def print_operators():
    with torch.profiler.profile() as profiler:
        train()
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        with open(f"{folder}/trace.json") as trace:
            events = json.load(trace)["traceEvents"]
    operators = {it["args"]["External id"]: it["name"] for it in events if it.get("cat") == "cpu_op"}
    kernels = sorted((it["args"] for it in events if it.get("cat") == "kernel"), key=lambda it: it["correlation"])
    print(json.dumps([operators.get(kernel.get("External id")) for kernel in kernels]))


print_operators() if sys.argv[1:] else train()
