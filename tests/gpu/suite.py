"""The checks that tests/gpu/run makes on a real GPU. It uses the standard library alone."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from scenarios.expectations import list_scenarios, stated_and_reported

TESTS = Path(__file__).resolve().parent.parent
ALLOCATORS = {"native": "", "expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}


class Skip(Exception):
    pass


def expect_equal(what, ours, theirs):
    if ours != theirs:
        raise AssertionError(f"{what}: {ours} is not {theirs}")


class Suite:
    def __init__(self, bundle, out, simulator):
        self.bundle, self.out, self.simulator = bundle, out, simulator
        self.scratch = Path(tempfile.mkdtemp())
        runtime = simulator or bundle / "lib/cuda"
        self.environment = self.with_libraries(bundle / "lib/scenarios", runtime)

    @staticmethod
    def with_libraries(*folders):
        path = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        return {**os.environ, "LD_LIBRARY_PATH": ":".join(path)}

    def run(self, command, environment, trace=None):
        if trace:
            shutil.rmtree(trace, ignore_errors=True)
            shim = self.bundle / "lib/vramtrace/libvramtrace.so"
            environment = {**environment, "LD_PRELOAD": str(shim), "VRAMTRACE_DIR": str(trace)}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", timeout=180
        )

    def read(self, command, trace):
        tool = [self.bundle / "bin/vramtrace", command, trace, "--json"]
        result = self.run(tool, self.with_libraries(self.bundle / "lib/tool"))
        expect_equal(result.stderr, result.returncode, 0)
        return json.loads(result.stdout)

    def scenario(self, program, name, trace, environment=None):
        """It behaves as it does without the shim, and the report says what the program says it should."""
        plain = self.run([program, name], environment or self.environment)
        expect_equal(f"without the shim: {plain.stderr}", plain.returncode, 0)
        traced = self.run([program, name], environment or self.environment, trace)
        expect_equal(traced.stderr, (traced.returncode, traced.stdout), (0, plain.stdout))
        report = self.read("report", trace)
        process = report["processes"][0]
        stated, reported = stated_and_reported(traced.stdout, process)
        wrong = {path: reported[path] for path in stated if reported[path] != stated[path]}
        expect_equal("reported", wrong, {path: stated[path] for path in wrong})
        expect_equal("exact", (process["exact"], process["lost_events"]), (True, 0))
        gaps = ("runtime_only", "unhooked_entry_point")
        expect_equal("gaps", [each["message"] for each in report["findings"] if each["kind"] in gaps], [])

    def nvidia_runtime(self, linking, trace):
        """A static runtime has no symbol to hook, and a shared one's own hooks would be named as a gap."""
        if self.simulator:
            raise Skip("NVIDIA's runtime does not start on the simulator")
        nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
        if not nvcc:
            raise Skip("there is no nvcc")
        program = self.scratch / linking
        sources = [TESTS / "scenarios/special/runtime_route.cpp", TESTS / "scenarios/scenario_main.cpp"]
        command = [
            nvcc,
            "-std=c++17",
            "-g",
            f"-cudart={linking}",
            f"-I{TESTS.parent}",
            *sources,
            "-o",
            program,
        ]
        built = self.run(command, os.environ)
        expect_equal(built.stderr, built.returncode, 0)
        self.scenario(
            program, "workload", trace, self.with_libraries(Path(nvcc).resolve().parent.parent / "lib64")
        )

    def torch(self, allocator, trace):
        if self.simulator:
            raise Skip("tests/clients runs PyTorch on the simulator")
        if self.run([sys.executable, "-c", "import torch"], os.environ).returncode != 0:
            raise Skip("this Python has no PyTorch")
        command = [sys.executable, TESTS / "clients/torch_programs.py", "train", "transformer"]
        result = self.run(command, {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]}, trace)
        expect_equal(result.stderr, result.stdout.startswith("{"), True)
        stats = json.loads(result.stdout)
        (device,) = self.read("report", trace)["processes"][0]["devices"]
        shares = {share["kind"]: share["bytes"] for share in device["shares"]}
        expect_equal("allocated", shares.get("tensors"), stats["allocated_bytes.all.current"])
        idle = shares.get("framework_idle", shares.get("pool_idle", 0))
        expect_equal("reserved", shares["tensors"] + idle, stats["reserved"])

    def checks(self):
        # All else rests on NVIDIA's runtimes allocating through the pointers that they look up.
        for linking in ("static", "shared"):
            yield f"nvidia_runtime.{linking}", partial(self.nvidia_runtime, linking)
        for program, name, runs in list_scenarios(self.bundle / "scenarios", self.environment):
            # That one has the simulated runtime linked in.
            if runs == "anywhere" and program != "runtime_static":
                yield f"{program}.{name}", partial(self.scenario, self.bundle / "scenarios" / program, name)
        for allocator in ALLOCATORS:
            yield f"torch.{allocator}", partial(self.torch, allocator)


def describe_gpu():
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True) if shutil.which("nvidia-smi") else None
    if not found or found.returncode != 0:
        sys.exit("There is no GPU here, so nothing was checked. `tests/gpu/run --simulator` needs none.")
    return found.stdout.splitlines()[0]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--simulator", type=Path)
    parser.add_argument("--out", type=Path, default=TESTS.parent / "build/gpu-traces")
    arguments = parser.parse_args()
    print(
        "On the simulator, which says nothing of hardware" if arguments.simulator else f"On {describe_gpu()}"
    )
    suite = Suite(arguments.bundle, arguments.out.resolve(), arguments.simulator)
    counts = dict.fromkeys(("passed", "FAILED", "skipped"), 0)
    for name, check in suite.checks():
        start = time.monotonic()
        try:
            check(suite.out / name)
            outcome, detail = "passed", ""
        except Skip as reason:
            outcome, detail = "skipped", reason
        except Exception as error:  # Time on a GPU is scarce, so one failure must not hide the others.
            outcome, detail = "FAILED", repr(error)[-600:]
        counts[outcome] += 1
        print(f"{outcome:8}{time.monotonic() - start:5.1f} s  {name:48}{detail}".rstrip(), flush=True)
    shutil.rmtree(suite.scratch)
    print(
        ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.items())
        + f"; traces in {suite.out}"
    )
    return 1 if counts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
