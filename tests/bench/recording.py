"""What recording adds to each call, beside heaptrack and memray on the same pattern of malloc calls."""

import json
from collections import defaultdict
from statistics import median

from bench.support import (
    NULL_DRIVER,
    measure,
    recording_into,
    scratch,
    segment_bytes,
    show,
    show_against,
    start_pattern,
    whole_process,
)
from harness import BUILD

# A shared machine's speed drifts by more than is being measured, so the recorders take turns in short bursts.
RUNS = 5
BURSTS = 20
BURST_EVENTS = 200_000
EVENTS = BURSTS * BURST_EVENTS
BASELINES = {"vramtrace": "bare cuda", "heaptrack": "bare malloc", "memray": "bare malloc"}
RECORDERS = ("bare cuda", "vramtrace", "heaptrack", "bare malloc", "memray")


def compare(pattern, thread_count, thread_share, cpu_share=None, most_bytes=None):
    thread_ns, all_ns, disk = defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(RUNS):
        with scratch() as folder:
            programs = {name: start_pattern(name, folder, pattern, thread_count) for name in RECORDERS}
            bursts = [{name: programs[name].burst(BURST_EVENTS) for name in RECORDERS} for _ in range(BURSTS)]
            cpu_s = {name: programs[name].finish().cpu_s for name in RECORDERS}
            for name, bare in BASELINES.items():
                thread_ns[name] += [burst[name] - burst[bare] for burst in bursts]
                all_ns[name].append((cpu_s[name] - cpu_s[bare]) * 1e9 / EVENTS)
            disk["vramtrace"].append(segment_bytes(folder) / whole_process(folder, EVENTS * 0.99)["events"])
            disk["memray"].append((folder / "memray.bin").stat().st_size / EVENTS)
    for what, times, share in (("calling thread", thread_ns, thread_share), ("all CPU", all_ns, cpu_share)):
        added = {name: median(times[name]) for name in BASELINES}
        show_against(f"{what}, ns", added.pop("vramtrace"), added, share)
    figures = ", ".join(f"{name} {median(sizes):.2f}" for name, sizes in disk.items())
    show("disk, bytes", figures, most_bytes, most_bytes and median(disk["vramtrace"]) <= most_bytes)


def train():
    """added per event by a repeating step of 2,000 events from 200 stacks"""
    compare("train", 1, thread_share=8, cpu_share=4, most_bytes=2.5)


def wander():
    """added per event by that step, when it gets other addresses each time"""
    compare("wander", 1, thread_share=8, cpu_share=4, most_bytes=2.5)


def random():
    """added per event by random sizes from 1,000 stacks, with 10,000 blocks live"""
    compare("random", 1, thread_share=4)


def threads():
    """added per event by the repeating step in two threads"""
    compare("train", 2, thread_share=8)


def nvtx():
    """a push and a pop with nothing between them"""
    with scratch() as folder:
        options = ["format=json", "repetitions=9", "min_time=0.1", "enable_random_interleaving=true"]
        command = [BUILD / "tests/bench/empty_ranges", *(f"--benchmark_{option}" for option in options)]
        output = measure(command, LD_LIBRARY_PATH=NULL_DRIVER, **recording_into(folder)).output
        whole_process(folder, 1)
    times = {row["name"]: row["cpu_time"] for row in json.loads(output)["benchmarks"]}
    pair, clock = times["PushAndPop_median"], times["ReadClock_median"]
    show("ns", f"{pair:.0f}, clock_gettime {clock:.0f}: {pair / clock:.2f} calls", 2, pair <= 2 * clock)
