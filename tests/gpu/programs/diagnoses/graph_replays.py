"""ResNet-50 serves batches by replaying a CUDA graph."""

import torch
import torchvision

model = torchvision.models.resnet50().cuda().half().eval()
requests = torch.randn(4, 64, 3, 224, 224, device="cuda", dtype=torch.half)
batch, graph = requests[0].clone(), torch.cuda.CUDAGraph()
with torch.no_grad():
    for _ in range(3):
        model(batch)
    with torch.cuda.graph(graph):
        scores = model(batch)
for number in range(150):
    batch.copy_(requests[number % 4])
    graph.replay()
    best = scores.argmax(1)
print(best.cpu())
