"""Keeps the GPU suite in working order between the rare runs on hardware."""

import re
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT, clean_environment


def test_packs_small_and_passes_on_the_simulator(tmp_path):
    bundle = tmp_path / "bundle"
    result = subprocess.run(
        [ROOT / "tests/gpu/run", "--simulator", "--out", tmp_path / "traces"],
        env=clean_environment() | {"VRAMTRACE_BUILD": str(BUILD), "VRAMTRACE_GPU_BUNDLE": str(bundle)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 60e6
    rows = re.findall(r"^(\w+) +[\d.]+ s  (\S+)", result.stdout, re.MULTILINE)
    assert rows[:2] == [("skipped", "nvidia_runtime.static"), ("skipped", "nvidia_runtime.shared")]
    assert ("passed", "lookups.by_second_form") in rows


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_its_first_check_compiles_with_nvcc(tmp_path):
    sources = ["tests/scenarios/special/runtime_route.cpp", "tests/scenarios/scenario_main.cpp"]
    subprocess.run(["nvcc", "-std=c++17", "-I.", *sources, "-o", tmp_path / "app"], cwd=ROOT, check=True)
    assert "workload anywhere" in subprocess.check_output([tmp_path / "app", "--list"], text=True)
