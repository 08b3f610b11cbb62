"""Usage: tools/dev bench [PART...]

Measures what vramtrace costs, and holds each figure against its goal. docs/performance.md has the methods.
"""

import sys

from bench import aarch64, cupy_hook, footprint, pytorch, reading, recording

PARTS = {
    "step": pytorch.step,
    "train": recording.train,
    "wander": recording.wander,
    "random": recording.random,
    "threads": recording.threads,
    "nvtx": recording.nvtx,
    "pytorch": pytorch.compare,
    "cupy": cupy_hook.cost,
    "aarch64": aarch64.stacks,
    "report": reading.report,
    "scaling": reading.scaling,
    "oom": reading.oom,
    "stacks": reading.many_stacks,
    "memory": footprint.memory,
    "ledger": footprint.ledger,
    "start-up": footprint.start_up,
    "idle": footprint.idle,
}

chosen = sys.argv[1:] or list(PARTS)
if not set(chosen) <= set(PARTS):
    sys.exit(f"The parts are: {' '.join(PARTS)}")
for name in chosen:
    print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
    PARTS[name]()
