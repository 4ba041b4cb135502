"""Work before, under and after another profiler. Usage: other_profiler.py proton|jax FOLDER"""

import sys

name, folder = sys.argv[1:]
if name == "proton":
    import torch
    import triton.profiler as proton

    values = torch.zeros(8, device="cuda")
    work, stop = (lambda: values.cos().sum().item()), proton.finalize

    def start():
        proton.start(f"{folder}/profile")
else:
    import jax

    values = jax.numpy.zeros(8)
    work, stop = (lambda: jax.numpy.cos(values).block_until_ready()), jax.profiler.stop_trace

    def start():
        jax.profiler.start_trace(folder)


for action in (start, stop, work):
    for _ in range(2000):
        work()
    action()
print("survived")
