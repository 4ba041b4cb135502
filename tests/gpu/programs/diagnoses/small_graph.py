"""A graph neural network trains on one small graph, and is validated every twenty steps."""

import torch
import torch_geometric

model = torch_geometric.nn.GraphSAGE(128, 64, num_layers=4, out_channels=7, dropout=0.5).cuda()
with torch.device("cuda"):
    features, edges, labels = torch.randn(2700, 128), torch.randint(2700, (2, 10000)), torch.randint(7, (2700,))
optimizer = torch.optim.Adam(model.parameters())
for step in range(200):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model.train()(features, edges)[:2000], labels[:2000]).backward()
    optimizer.step()
    if step % 20 == 19:
        with torch.no_grad():
            print((model.eval()(features, edges).argmax(1) == labels)[2000:].float().mean().item())
