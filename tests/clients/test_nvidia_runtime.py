"""NVIDIA's own runtime. It cannot start on the simulator, so only its look-ups and errors are checked."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import LIBRARIES, ROOT, SHIM

ALLOCATORS = """cuInit cuMemAlloc cuMemAllocPitch cuMemAllocManaged cuMemFree cuMemHostAlloc cuMemFreeHost
    cuMemHostRegister cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync cuArray3DCreate cuMemPoolCreate
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxReset cuGraphLaunch cuLaunchKernel"""
NVCC_WHEELS = """nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85"""


def nvcc():
    if installed := shutil.which("nvcc"):
        return [installed]
    prefix = Path(
        subprocess.check_output([ROOT / "tools/setup/nvidia-wheel", *NVCC_WHEELS.split()], text=True).strip()
    )
    return [prefix / "bin/nvcc", f"-L{prefix}/lib"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvcc") / "app"
    subprocess.run([*nvcc(), Path(__file__).with_name("nvcc_default.cu"), "-o", path], check=True)
    return path


def look_ups(lab, program, *preloads):
    run = lab.run(program, LD_PRELOAD=":".join(map(str, [LIBRARIES / "liblookup_spy.so", *preloads])))
    return [tuple(line.split()[1:]) for line in run.stderr.splitlines() if line.startswith("lookup ")]


def test_is_handed_our_hooks_and_behaves_as_without_them(lab, program):
    plain = look_ups(lab, program)
    hooked = look_ups(lab, program, SHIM)
    assert len(plain) > 300
    assert [name for name, _ in hooked] == [name for name, _ in plain]
    for name in ALLOCATORS.split():
        assert {library for each, library in plain if each == name} == {"libcuda.so.1"}
        assert {library for each, library in hooked if each == name} == {"libvramtrace.so"}
    assert {library for name, library in hooked if name == "cuGetExportTable"} == {"libcuda.so.1"}
    assert "cudaMalloc: cudaError" in lab.compare(program).stdout


def test_behaves_as_without_the_shim_on_whatever_driver_the_machine_has(lab, program):
    plain, traced = (lab.run(program, shim=shim, LD_LIBRARY_PATH=None) for shim in (False, True))
    assert plain.stdout.startswith("cudaMalloc: cuda")
    assert (traced.stdout, traced.stderr) == (plain.stdout, plain.stderr)
