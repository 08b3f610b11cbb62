"""Our unwinder agrees with glibc and libunwind, names frames stably and does the host no harm."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from stack.probe import FAST, LIBGCC, LIBUNWIND, PROGRAMS, Stack, parse_stack

any_glibc = pytest.mark.parametrize("host", [[], ["env", "OLD_GLIBC=1"]], ids=["this glibc", "old glibc"])


class Totals(NamedTuple):
    comparisons: int
    differences: int
    unwindings: int
    fallbacks: int


def run(*command: str | Path, cwd: Path | None = None) -> bytes:
    result = subprocess.run(command, cwd=cwd, capture_output=True, timeout=120)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return result.stdout


def compare(scenario: str, seed: int = 1, *options: str) -> Totals:
    totals = Totals(*map(int, run(PROGRAMS / "stack_hazards", scenario, str(seed), *options).split()))
    assert totals.comparisons > 0
    assert totals.differences == 0
    return totals


def describe(
    depth: int = 64, unwinder: int = FAST, plugin: str = "./libstack_small_plugin.so", cwd: Path = PROGRAMS
) -> Stack:
    return parse_stack(run(PROGRAMS / "stack_host", "describe", str(depth), str(unwinder), plugin, cwd=cwd))


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 10))])
@pytest.mark.parametrize("scenario", ["plain", "loops", "alloca", "realigned"])
def test_remembered_stacks_are_exact(scenario: str, seed: int) -> None:
    totals = compare(scenario, seed)
    assert totals.unwindings < totals.comparisons / 4
    assert totals.fallbacks == 0


@pytest.mark.parametrize("scenario", ["deep", "huge_frames", "nested_hooks", "fibers", "reload"])
def test_awkward_stacks_need_no_fallback(scenario: str) -> None:
    assert compare(scenario).fallbacks == 0


@pytest.mark.parametrize("scenario", ["signals", "odd_register"])
def test_frames_beyond_the_rules_fall_back(scenario: str) -> None:
    assert compare(scenario).fallbacks > 0


@pytest.mark.parametrize("scenario", ["generated_code", "wrong_cfi"])
def test_stack_ends_where_frame_information_does(scenario: str) -> None:
    compare(scenario)


@pytest.mark.parametrize("scenario", ["plain", "reload", "signals", "generated_code"])
def test_lookup_of_an_older_glibc(scenario: str) -> None:
    compare(scenario, 1, "old-glibc")


@any_glibc
@pytest.mark.parametrize("scenario", ["errors", "small_stack", "endless_stacks", "loader_lock"])
def test_host_is_unharmed(host: list[str], scenario: str) -> None:
    run(*host, PROGRAMS / "stack_host", scenario)


def test_a_fork_never_copies_the_loaders_lock_from_us() -> None:
    run(PROGRAMS / "stack_host", "fork", PROGRAMS / "libstack_based_plugin.so")


@any_glibc
@pytest.mark.parametrize("scenario", ["unannounced_unload", "churning_loader"])
def test_unloading_misleads_no_lookup(host: list[str], scenario: str) -> None:
    plugins = [PROGRAMS / f"libstack_{name}_plugin.so" for name in ("small", "twin")]
    run(*host, PROGRAMS / "stack_host", scenario, *plugins)


def test_every_process_and_unwinder_gives_one_id() -> None:
    first = describe()
    assert first.id != 0
    assert [describe(unwinder=unwinder) for unwinder in (FAST, LIBUNWIND, LIBGCC)] == [first] * 3


def test_own_frames_are_left_out_and_not_counted() -> None:
    whole = describe()
    assert not any("libstack_probe" in frame.module for frame in whole.native)
    assert describe(depth=3).frames == whole.frames[:3]
    assert describe(depth=3).id != whole.id
    assert describe(depth=0) == (0, 0, [])


def test_paths_are_absolute_after_a_change_of_directory() -> None:
    modules = [frame.module for frame in describe().native]
    assert str(PROGRAMS / "stack_host") in modules
    assert str(PROGRAMS / "libstack_small_plugin.so") in modules


def test_offset_and_build_id_identify_the_code() -> None:
    [frame] = (frame for frame in describe().native if "plugin" in frame.module)
    assert frame.build_id == "0123456789abcdef"
    [symbol] = (line for line in run("nm", "-DS", frame.module).splitlines() if b"CallThroughPlugin" in line)
    start, size = (int(field, 16) for field in symbol.split()[:2])
    assert start < frame.offset < start + size


def test_size_and_time_stand_in_for_a_build_id(tmp_path: Path) -> None:
    plugin = Path(shutil.copy(PROGRAMS / "libstack_large_plugin.so", tmp_path))
    stack = describe(plugin=str(plugin))
    [frame] = (frame for frame in stack.native if frame.module == str(plugin))
    assert frame[2:] == ("", plugin.stat().st_size, plugin.stat().st_mtime_ns)
    plugin.touch()
    assert describe(plugin=str(plugin)).id != stack.id
