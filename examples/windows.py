"""Records three steps of a PyTorch training loop and one evaluation, and times each forward pass.

python windows.py && cuwake report cuwake-logs --window train
"""

import torch

import cuwake

model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs = torch.randn(4096, 1024, device="cuda")
statistics = cuwake.Statistics()

with cuwake.schedule("train", skip=5, warmup=2, active=3, batch=len(inputs)) as schedule:
    for _ in range(20):
        timer = cuwake.Timer(statistics, torch.cuda.current_stream())
        with cuwake.range("forward"):
            loss = model(inputs).square().mean()
        timer.stop_and_record("forward", "forward delay")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        cuwake.step()

with cuwake.window("evaluate", batch=8) as window, torch.no_grad():
    model(inputs[:8])

for summary in (schedule.windows[0].wait(), window.wait()):
    print(f"window {summary.index}: {summary.kernels} kernels and {summary.ranges} ranges in {summary.path}")
torch.cuda.synchronize()
for name in statistics:
    print(f"{name}: {statistics[name].count} times, median {statistics[name].p50_ns / 1e6:.3f} ms")
