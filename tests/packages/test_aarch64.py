"""The cross-compiled shim, under qemu-user. This machine's own tool reads its traces."""

import platform
import re
import sys

import pytest
from harness import KILLED, vramtrace
from packages.installed import LEAK, TRAINER, VERSION, output
from packages.releases import CORE_SCENARIOS, ForeignLab, build_scenarios, make_packages

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles from x86-64"),
]
BEYOND_QEMU = {
    "fork_under_load": "hangs under qemu-user, also without the shim",
    "main_thread_exits_first": "the shim never sees the last thread end, as qemu-user has one of its own",
    "small_stacks": "AArch64 allows no thread a stack this small",
}


@pytest.fixture(scope="session")
def build():
    return build_scenarios("aarch64", "vramtrace_shim", "stack_tests")


QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def under_qemu(libraries, preload):
    variables = ["-E", f"LD_LIBRARY_PATH={libraries}", "-E", f"LD_PRELOAD={preload}"]
    return [*QEMU, *variables]


@pytest.fixture
def arm(build, tmp_path):
    lab = ForeignLab(tmp_path, build, build / "lib/vramtrace/libvramtrace.so", under_qemu)
    yield lab
    lab.close()


@pytest.mark.parametrize(("program", "name"), CORE_SCENARIOS)
def test_is_unharmed_and_exact(arm, program, name):
    if name in BEYOND_QEMU:
        pytest.skip(BEYOND_QEMU[name])
    arm.assert_is_unharmed_and_exact(program, name)


REMEMBERED = ["plain", "loops", "alloca", "realigned"]
# Not "reload": qemu-user never gives a library the addresses of an earlier one.
BY_THE_RULES = ["deep", "huge_frames", "nested_hooks", "fibers", "generated_code", "wrong_cfi"]
BY_LIBGCC = ["signals", "odd_register"]


@pytest.mark.parametrize("program", ["stack_hazards", "stack_hazards_signed", "stack_hazards_b_key"])
@pytest.mark.parametrize("scenario", [*REMEMBERED, *BY_THE_RULES, *BY_LIBGCC])
def test_stacks_are_libgccs(build, program, scenario):
    # The architecture's own algorithm for signatures is very slow to emulate.
    answer = output(*QEMU, "-cpu", "max,pauth-impdef=on", build / "tests/stack" / program, scenario, "1")
    comparisons, differences, unwindings, fallbacks = map(int, answer.split())
    assert comparisons > 0 and differences == 0
    assert (fallbacks > 0) == (scenario in BY_LIBGCC)
    assert scenario not in REMEMBERED or unwindings < comparisons / 4


def test_our_calls_skip_other_wrappers(arm):
    arm.assert_calls_skip_other_wrappers()


def test_a_leak_is_traced_to_its_line(arm):
    assert "AArch64" in output("readelf", "--file-header", arm.shim)
    run = arm.run(arm.build / TRAINER, status=1)
    assert LEAK in vramtrace("oom", run.trace).stdout


def test_a_killed_process_leaves_an_exact_trace(arm):
    run = arm.run("basics", "fail_then_die", status=KILLED)
    run.assert_matches_simulator()
    assert run.process()["status"] == "interrupted"


def test_the_wheel_records_and_explains(build, tmp_path, tmp_path_factory):
    (wheel,) = make_packages(tmp_path_factory).glob(f"vramtrace-{VERSION}-py3-none-manylinux_*_aarch64.whl")
    tag = wheel.stem.rpartition("-")[2]
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--dry-run", "--target", tmp_path / "unused"]
    assert "Would install" in output(*pip, "--platform", tag, "--only-binary", ":all:", wheel)
    output(sys.executable, "-m", "zipfile", "--extract", wheel, tmp_path / "wheel")
    prefix = tmp_path / f"wheel/vramtrace-{VERSION}.data/data"
    (prefix / "bin/vramtrace").chmod(0o755)
    assert "VRAMTRACE_DIR" in (prefix / "share/man/man1/vramtrace.1").read_text()

    versions = output("readelf", "--version-info", prefix / "bin/vramtrace", *prefix.rglob("*.so*"))
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))) == int(tag.split("_")[2])

    lab = ForeignLab(tmp_path, build, prefix / "lib/vramtrace/libvramtrace.so", under_qemu)
    run = lab.run(build / TRAINER, status=1)
    lab.close()
    run.assert_matches_simulator()
    answer = output(*QEMU, prefix / "bin/vramtrace", "oom", run.trace)
    assert LEAK in answer and answer == vramtrace("oom", run.trace).stdout
