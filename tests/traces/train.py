import sys
import time

import torch


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        time.sleep(0.003)
        return torch.ones(4)


def step(batch):
    model(batch).sum().backward()
    optimizer.step()


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
schedule = torch.profiler.schedule(wait=0, warmup=1, active=2)
save = lambda profiler: profiler.export_chrome_trace(sys.argv[1])
with torch.profiler.profile(schedule=schedule, with_stack=True, on_trace_ready=save) as profiler:
    for batch in torch.utils.data.DataLoader(Images(), batch_size=2):
        step(batch)
        profiler.step()
