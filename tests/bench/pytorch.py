"""Real PyTorch on the simulator: vramtrace beside PyTorch's own memory history."""

import os
from collections import defaultdict
from statistics import mean, median, stdev

from bench.support import Program, recording_into, scratch, show, show_against, whole_process
from harness import ROOT, SIM, torch_python

# Two runs of one program differ by more than is being measured, so there are many of each.
PROCESS_PAIRS = 8
ROUNDS = 60
GOALS = {"empty": ("torch.empty loop, ns", 5), "steps": ("transformer steps, ns", 5)}


STEP_PAIRS = 12
STEP_ROUNDS = 16
STEPS_IN_A_BURST = 20


def start(python, module="torch_loops", launcher=(), **variables):
    command = [*launcher, python, "-W", "ignore", "-m", f"bench.{module}"]
    return Program(command, LD_LIBRARY_PATH=SIM, PYTHONPATH=ROOT / "tests", PYTHONHASHSEED=0, **variables)


def step():
    """slowdown of a small encoder's training step, with all threads on one core; paired bursts"""
    python, one_core = torch_python(), ["taskset", "-c", max(os.sched_getaffinity(0))]
    percents, step_ms = [], []
    for _ in range(STEP_PAIRS):
        with scratch() as folder:
            pair = [start(python, "torch_step", one_core, **more) for more in ({}, recording_into(folder))]
            # The first two warm up.
            rounds = [[who.burst(STEPS_IN_A_BURST) for who in pair] for _ in range(2 + STEP_ROUNDS)][2:]
            for who in pair:
                who.finish()
            events = whole_process(folder, 1)["events"] / ((2 + STEP_ROUNDS) * STEPS_IN_A_BURST)
        percents.append(100 * median(recorded / bare - 1 for bare, recorded in rounds))
        step_ms.append(median(bare for bare, _ in rounds) / STEPS_IN_A_BURST / 1e6)
    slowdown, error = mean(percents), stdev(percents) / STEP_PAIRS**0.5
    figures = f"{slowdown:.1f} ± {error:.1f}, of {median(step_ms):.1f} ms with {events:.0f} events"
    show("percent", figures, 2, slowdown <= 2)


def compare():
    """wall time added per tensor event, with Python stacks; medians of paired bursts"""
    python = torch_python()
    ours, theirs = defaultdict(list), defaultdict(list)
    for _ in range(PROCESS_PAIRS):
        with scratch() as folder:
            bare, recorded = start(python), start(python, **recording_into(folder))
            for name in GOALS:
                turns = ((bare, "none"), (recorded, "none"), (bare, "history"))
                rounds = [[who.burst(f"{name} {history}") for who, history in turns] for _ in range(ROUNDS)]
                ours[name].append(median(traced - plain for plain, traced, _ in rounds))
                theirs[name].append(median(history - plain for plain, _, history in rounds))
            bare.finish()
            recorded.finish()
            (device,) = whole_process(folder, 1)["devices"]
            assert device["framework"]["allocations"] > ROUNDS * 4000
    for name, (what, share) in GOALS.items():
        show_against(what, median(ours[name]), {"PyTorch's history": median(theirs[name])}, share)
        show("  ours, by pair of processes", " ".join(f"{added:.0f}" for added in sorted(ours[name])))
