"""Leaves PyTorch's cache with holes in it, runs out of memory once, and prints what PyTorch itself counts."""

import contextlib
import json
import os

import torch

MiB = 1 << 20


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


tensors = [empty(size) for size in (512, 4096, 3 * MiB, 30 * MiB, 90 * MiB, 50 * MiB, 200 * MiB, 24 * MiB)]
del tensors[6], tensors[4], tensors[1]
torch.cuda.empty_cache()
tensors += [empty(size) for size in (8 * MiB, 44 * MiB, 1024)]
with contextlib.suppress(torch.OutOfMemoryError):
    empty(9 << 30)
del tensors[2]
torch.cuda.synchronize()

counts = {
    "reserved": torch.cuda.memory_reserved(),
    "allocated": torch.cuda.memory_allocated(),
    "peak": torch.cuda.max_memory_allocated(),
    "addresses": sorted(tensor.data_ptr() for tensor in tensors),
}
print(json.dumps(counts), flush=True)
os._exit(0)  # With the tensors still there.
