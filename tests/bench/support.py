"""Runs a pattern of calls under a recorder, and prints figures."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, SHIM, TOOL, clean_environment

HOST = Path(__file__).with_name("host.py")
NULL_DRIVER = BUILD / "tests/bench/driver"
PATTERNS = {"train": 0, "random": 1, "random, 8 threads": 2, "wander": 3}


class Usage(NamedTuple):
    output: str
    wall_s: float
    cpu_s: float  # With all its threads and children.

    def figure(self, name):
        (line,) = [line for line in self.output.splitlines() if line.startswith(name + " ")]
        return float(line.split()[1])


class Program:
    def __init__(self, command, **variables):
        environment = clean_environment() | {name: str(value) for name, value in variables.items()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.start = time.perf_counter()
        self.child = subprocess.Popen(list(map(str, command)), env=environment, text=True, **pipes)

    def burst(self, request):
        """Sends a line, and gives the nanoseconds of the answer."""
        print(request, file=self.child.stdin, flush=True)
        return next(float(line.split()[1]) for line in self.child.stdout if line.startswith("ns "))

    def finish(self):
        self.child.stdin.close()
        output = self.child.stdout.read()
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        assert self.child.returncode == 0, output
        return Usage(output, time.perf_counter() - self.start, usage.ru_utime + usage.ru_stime)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="vramtrace-bench-") as folder:
        yield Path(folder)


def measure(command, **variables):
    return Program(command, **variables).finish()


def recording_into(folder):
    return {"LD_PRELOAD": str(SHIM), "VRAMTRACE_DIR": str(folder / "trace"), "VRAMTRACE_QUIET": "1"}


def start_pattern(recorder, folder, pattern, threads=1, then_fail=False):
    """What the recorder writes goes into `folder`."""
    heaptrack = ["heaptrack", "-o", folder / "heaptrack"]
    launcher = {"heaptrack": [*heaptrack, "--raw"], "heaptrack, interpreted": heaptrack}.get(recorder, [])
    memray_file = folder / "memray.bin" if recorder == "memray" else ""
    host = [sys.executable, HOST, BUILD / "tests/bench/libpatterns.so", memray_file]
    arguments = (recorder in ("vramtrace", "bare cuda"), PATTERNS[pattern], threads, then_fail)
    variables = recording_into(folder) if recorder == "vramtrace" else {}
    return Program([*launcher, *host, *map(int, arguments)], LD_LIBRARY_PATH=NULL_DRIVER, **variables)


def run_pattern(recorder, folder, pattern, events, **options):
    program = start_pattern(recorder, folder, pattern, **options)
    program.burst(events)
    return program.finish()


def whole_process(folder, least_events):
    """The report of the one recorded process, which must have lost nothing."""
    (process,) = json.loads(subprocess.check_output([TOOL, "report", folder / "trace", "--json"]))[
        "processes"
    ]
    assert process["exact"] and process["lost_events"] == 0 and process["events"] >= least_events
    return process


def segment_bytes(folder):
    return sum(segment.stat().st_size for segment in folder.glob("trace/*/segment-*"))


def show(what, figures, goal=None, is_met=None):
    verdict = "" if goal is None else f"  [goal {goal}: {'met' if is_met else 'MISSED'}]"
    print(f"  {what:30}{figures}{verdict}", flush=True)


def show_against(what, ours, peers, share=None):
    """Our added nanoseconds beside the peers'. The goal is 1/share of the least of theirs."""
    least = min(peers.values())
    figures = ", ".join(f"{name} {added:.0f}" for name, added in {"vramtrace": ours, **peers}.items())
    ratio = f"1/{least / ours:.1f}" if ours > 0 else "lost in the noise"
    show(what, f"{figures}: {ratio}", share and f"1/{share}", share and 0 < ours <= least / share)
