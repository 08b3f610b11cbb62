"""How fast the tool reads, on one core and from the page cache."""

import os
import re
from statistics import median

from bench.support import measure, recording_into, run_pattern, scratch, segment_bytes, show, whole_process
from harness import BUILD, SIM, TOOL, MiB

ROUNDS = 5
TEN_MILLION = 10_000_000


def on_one_core(*command, rounds=ROUNDS):
    """Median seconds, and the most resident MiB."""
    pinned = ["taskset", "-c", min(os.sched_getaffinity(0)), *command]
    # A child of this Python would start with its parent's peak.
    usages = [measure(["/usr/bin/time", "-f", r"\nresident %M", *pinned]) for _ in range(rounds)]
    return median(usage.wall_s for usage in usages), max(usage.figure("resident") for usage in usages) / 1024


def report():
    """10 million events of the repeating step"""
    with scratch() as folder:
        run_pattern("vramtrace", folder, "train", TEN_MILLION)
        run_pattern("heaptrack, interpreted", folder, "train", TEN_MILLION)
        events = whole_process(folder, TEN_MILLION * 0.99)["events"]
        (profile,) = folder.glob("heaptrack.*")
        calls = re.search(
            r"calls to allocation functions: (\d+)", measure(["heaptrack_print", profile]).output
        )
        assert int(calls[1]) >= TEN_MILLION / 2, "heaptrack lost events"
        theirs = TEN_MILLION / on_one_core("heaptrack_print", profile)[0]
        for command, goal in (("report", 4), ("timeline", 3)):
            ours = events / on_one_core(TOOL, command, folder / "trace")[0]
            figures = f"{ours / 1e6:.1f}, heaptrack_print {theirs / 1e6:.1f}: {ours / theirs:.1f} times"
            show(f"{command}, million a second", figures, goal, goal and ours >= goal * theirs)


def scaling():
    """10 million against 100 million events of the repeating step"""
    with scratch() as small, scratch() as large:
        for folder, events in ((small, TEN_MILLION), (large, 10 * TEN_MILLION)):
            run_pattern("vramtrace", folder, "train", events)
            whole_process(folder, events * 0.99)
        for command in ("report", "timeline"):
            (small_s, small_mib), (large_s, large_mib) = (
                on_one_core(TOOL, command, folder / "trace", rounds=3) for folder in (small, large)
            )
            show(f"{command}, s", f"{small_s:.2f} and {large_s:.2f}", "linear", large_s <= 11 * small_s)
            show(
                f"{command}, MiB",
                f"{small_mib:.0f} and {large_mib:.0f}",
                "flat",
                large_mib <= 1.1 * small_mib,
            )


def oom():
    """a trace of the random pattern that has reached its 512 MiB, and ends in a failure"""
    with scratch() as folder:
        run_pattern("vramtrace", folder, "random", 10 * TEN_MILLION, then_fail=True)
        whole_process(folder, 9 * TEN_MILLION)
        assert segment_bytes(folder) > 470 * MiB
        assert "Out of memory" in measure([TOOL, "oom", folder / "trace"]).output
        seconds, _ = on_one_core(TOOL, "oom", folder / "trace")
        sizes = [segment.stat().st_size / MiB for segment in sorted(folder.glob("trace/*/segment-*"))]
        figures = f"{seconds:.2f} on {sum(sizes):.0f} MiB, {sizes[-1]:.0f} of them in the newest segment"
        show("s", figures, 1, seconds < 1)


def many_stacks():
    """`oom` on a live block from each of 100,000 stacks"""
    with scratch() as folder:
        program = [BUILD / "tests/bench/many_stacks", "fail", 100_000]
        measure(program, LD_LIBRARY_PATH=SIM, CUDASIM_CAPACITY="12G", **recording_into(folder))
        assert "Out of memory" in measure([TOOL, "oom", folder / "trace"]).output
        seconds, mib = on_one_core(TOOL, "oom", folder / "trace")
        show("s", f"{seconds:.2f}", 1, seconds <= 1)
        show("MiB", f"{mib:.0f}", "200 MB", mib * MiB <= 200e6)
