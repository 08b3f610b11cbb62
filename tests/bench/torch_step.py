"""Trains a model so small that its steps wait for the host.

Each line of its input asks for that many steps. The answer is the CPU time of all its threads since the last
answer, so that it includes what the recorder did in between.
"""

import sys
import time

import torch
from torch import nn

layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
model = nn.TransformerEncoder(layer, 6, enable_nested_tensor=False).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(2, 8, 64, device="cuda")

before = time.process_time_ns()
for line in sys.stdin:
    for _ in range(int(line)):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    now = time.process_time_ns()
    print("ns", now - before, flush=True)
    before = now
