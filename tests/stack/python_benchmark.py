"""Usage: PYTHONPATH=tests python -m stack.python_benchmark

Prints what ten Python frames add to the cost of a stack that has been seen before.
"""

import ctypes
import platform
import sys
import traceback

from stack.probe import FAST, PROGRAMS

FRAMES = 10
TAKES = 20_000

probe = ctypes.CDLL(str(PROGRAMS / "libstack_probe.so"))


def nanoseconds(python: bool) -> float:
    if len(traceback.extract_stack()) < FRAMES:
        return nanoseconds(python)
    probe.ProbeConfigure(64, python, FAST)
    return float(probe.ProbeNanosecondsFor(TAKES) / TAKES)


native, both = float("inf"), float("inf")
for _ in range(30):
    native, both = min(native, nanoseconds(False)), min(both, nanoseconds(True))
version = platform.python_version() + sys.abiflags
print(f"{version}: native {native:.0f} ns, Python adds {both - native:.0f} ns")
