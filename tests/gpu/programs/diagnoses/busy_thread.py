"""A recommender trains while another thread counts words in Python."""

import collections
import threading

import torch


def count_words(text, done):
    counts = collections.Counter()
    while not done.is_set():  # cause
        for word in text.split():  # cause
            counts[word.lower().strip(".")] += 1  # cause


users, items = (torch.nn.Embedding(100_000, 128).cuda() for _ in range(2))
optimizer = torch.optim.SGD([*users.parameters(), *items.parameters()], lr=0.1)
pairs, done = torch.randint(100_000, (2, 65536), device="cuda"), threading.Event()
for step in range(25):
    (users(pairs[0]) * items(pairs[1])).sum(1).sigmoid().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 0:
        threading.Thread(target=count_words, args=("The quick brown fox. " * 500, done)).start()
done.set()
torch.cuda.synchronize()
