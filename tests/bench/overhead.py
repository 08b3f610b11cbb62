"""Usage: overhead.py BUILD_FOLDER MEMRAY_PYTHON

What recording adds to each event, beside heaptrack and memray on the same pattern of malloc calls. The rounds
interleave the recorders, and each figure is the least of its rounds.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD, MEMRAY_PYTHON = Path(sys.argv[1]).resolve(), sys.argv[2]
EVENTS = 2_000_000
ROUNDS = 3
CASES = [("train", 1), ("random", 1), ("train", 2)]
LIBRARY = BUILD / "tests/bench/libpatterns.so"
TOOL = BUILD / "bin/vramtrace"

# memray records only inside a Python process, so every recorder gets the same host.
HOST = """
import ctypes, contextlib, sys
library, memray_file, *arguments = sys.argv[1:]
run = ctypes.CDLL(library).RunPattern
tracker = memray_file and __import__("memray").Tracker(memray_file, native_traces=True)
with tracker or contextlib.nullcontext():
    run(*map(int, arguments))
"""


def children_ns():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e9


def measure(recorder, pattern, threads, folder):
    """Nanoseconds per event: in the allocating threads, and in all that ran."""
    uses_cuda = recorder in ("vramtrace", "bare cuda")
    launcher = {
        "vramtrace": [TOOL, "run", "-q", "-o", folder / "trace", "--"],
        "heaptrack": ["heaptrack", "--raw", "-o", folder / "heaptrack"],
    }.get(recorder, [])
    memray_file = folder / "memray.bin" if recorder == "memray" else ""
    arguments = [int(uses_cuda), int(pattern == "random"), threads, EVENTS]
    command = [*launcher, MEMRAY_PYTHON, "-c", HOST, LIBRARY, memray_file, *arguments]
    environment = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests/bench/driver")}
    before = children_ns()
    output = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, check=True
    )
    return float(re.search(r"^ns (\S+)", output.stdout, re.M)[1]), (children_ns() - before) / EVENTS


def bytes_per_event(trace):
    (process,) = json.loads(subprocess.check_output([TOOL, "report", trace, "--json"]))["processes"]
    assert process["exact"] and process["lost_events"] == 0 and process["events"] > EVENTS * 0.99
    return sum(segment.stat().st_size for segment in trace.glob("*/segment-*")) / process["events"]


def main():
    print(f"{'added ns per event':34}{'vramtrace':>10}{'heaptrack':>10}{'memray':>10}  peer/ours")
    for pattern, threads in CASES:
        best = {}
        for _ in range(ROUNDS):
            for recorder in ("bare cuda", "vramtrace", "bare malloc", "heaptrack", "memray"):
                with tempfile.TemporaryDirectory() as folder:
                    times = measure(recorder, pattern, threads, Path(folder))
                    best[recorder] = tuple(map(min, best.get(recorder, times), times))
                    if recorder == "vramtrace":
                        disk = bytes_per_event(Path(folder) / "trace")
        for column, what in enumerate(("calling thread", "all CPU")):
            ours = best["vramtrace"][column] - best["bare cuda"][column]
            peers = [best[peer][column] - best["bare malloc"][column] for peer in ("heaptrack", "memray")]
            figures = "".join(f"{added:10.0f}" for added in (ours, *peers))
            print(f"{f'{pattern} x{threads}, {what}':34}{figures}  {min(peers) / ours:.1f}")
        print(f"{f'{pattern} x{threads}, bytes on disk':34}{disk:10.2f}", flush=True)


main()
