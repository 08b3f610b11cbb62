"""Stacks on AArch64. qemu's times mean nothing, so this counts the instructions that it runs."""

import subprocess

from bench.support import scratch, show
from harness import ROOT

UNWINDERS = {"fast": 0, "libgcc": 2}
ROUNDS = 2


def instructions(unwinder, rounds):
    program = [ROOT / "build/aarch64/tests/stack/stack_benchmark", unwinder, rounds]
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-singlestep", "-d", "exec,nochain"]
    with scratch() as folder, open(folder / "out", "w+") as out:
        with subprocess.Popen(list(map(str, qemu + program)), stdout=out, stderr=subprocess.PIPE) as child:
            count = sum(part.count(b"\n") for part in iter(lambda: child.stderr.read(1 << 20), b""))
        assert child.returncode == 0
        out.seek(0)
        return count, int(out.read())


def stacks():
    """instructions added by a stack of 32 frames, in a loop over 20 of them"""
    for step in (["--preset", "aarch64"], ["--build", "--preset", "aarch64", "--target", "stack_benchmark"]):
        subprocess.run(["cmake", *step], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)

    def each(unwinder):
        """The first rounds learn the stacks."""
        (few, before), (many, after) = (instructions(unwinder, rounds) for rounds in (ROUNDS, 2 * ROUNDS))
        return (many - few) / (after - before)

    bare = each(-1)
    ours, libgcc = (each(unwinder) - bare for unwinder in UNWINDERS.values())
    show(
        "instructions", f"{ours:.0f}, libgcc {libgcc:.0f}: 1/{libgcc / ours:.0f}", "1/20", ours <= libgcc / 20
    )
