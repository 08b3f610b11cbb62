"""Heaps that report through vramtrace.h, arenas that nothing reports, and VRAMTRACE_HEAPS."""

import sys

import pytest
from harness import KILLED, ROOT, MiB, finding_kinds, marked_line, read_json, torch_python, vramtrace
from heaps.expected import actions, assert_no_alarm, fatal_incident, heap_of, suspect_lines

PROGRAM = ROOT / "tests/heaps/custom_programs.py"


def run_program(lab, *arguments, python=sys.executable, **options):
    return lab.run(python, PROGRAM, *arguments, PYTHONPATH=ROOT / "tests", CUDASIM_CAPACITY="1G", **options)


def test_a_leak_to_the_end_of_the_arena(lab):
    run = run_program(lab, "leak", status=1)
    oom = fatal_incident(run, "slab")
    assert (oom["cause"], actions(oom)) == ("leak", ["release", "raise_cap"])
    assert "slab could not get 1 MiB on GPU 0" in run.stderr
    assert marked_line("heaps/custom_programs.py", "leak") in [
        frame["line"] for frame in oom["holders"][0]["stack"]
    ]
    assert suspect_lines(oom)[0][0] == "custom_programs.py"


@pytest.mark.parametrize("blocks", [0, 60_000], ids=["in_the_rings", "pruned"])
def test_a_heap_in_another_counts_once(lab, blocks):
    run = run_program(
        lab, "nested", blocks, status=KILLED, VRAMTRACE_SEGMENT_SIZE="64K", VRAMTRACE_MAX_SIZE="128K"
    )
    assert ("pruned" in finding_kinds(run.report())) == (blocks != 0)
    device = run.device()
    held = {holder["heap"]: holder["bytes"] for holder in device["holders"]}
    assert held == {"outer": 10 * MiB, "<inner> & co": 30 * MiB}
    assert (device["live_bytes"], device["idle_bytes"]) == (256 * MiB, 216 * MiB)
    inner = heap_of(device, "<inner> & co")
    assert (inner["reserved_bytes"], inner["allocations"]) == (100 * MiB, blocks + 1)


def test_an_arena_that_is_announced_is_idle_from_the_start(lab):
    run = run_program(lab, "settles_for_less")
    assert_no_alarm(run)
    device = run.device()
    assert (heap_of(device, "slab")["reserved_bytes"], device["idle_bytes"]) == (1000 * MiB,) * 2
    assert [(oom["heap"], oom["outcome"]) for oom in run.ooms()] == [("slab", "recovered")]


def test_blocks_that_overlap_are_not_believed(lab):
    run = run_program(lab, "misses_frees")
    assert "overlapping_blocks" in finding_kinds(run.report())
    vramtrace("check", run.trace, status=1)


def test_a_heap_of_host_memory_is_not_the_devices(lab):
    device = run_program(lab, "on_the_host").device()
    assert [(holder["heap"], holder["bytes"]) for holder in device["holders"]] == [("slab", MiB)]
    assert (device["live_bytes"], heap_of(device, "staging")["allocated_bytes"]) == (256 * MiB, 0)


def test_pytorch_cannot_draw_on_another_heaps_idle_memory(lab):
    run = run_program(lab, "beside_pytorch", python=torch_python(), status=1)
    (oom,) = run.ooms()
    assert (oom["heap"], oom["cause"]) == ("pytorch", "framework_cache")
    rows = {row["label"]: row["bytes"] // MiB for row in oom["table"] if row["bytes"]}
    assert rows == {"PyTorch tensors": 100, "slab blocks": 50, "slab pool, idle": 650, "free": 224}


@pytest.mark.parametrize(
    ("megabytes", "status", "is_said"), [(600, 1, True), (600, 0, False), (400, 1, False)]
)
def test_a_failure_beside_one_large_block_is_not_called_safe(lab, megabytes, status, is_said):
    run = run_program(lab, "unreported", megabytes, status, status=status)
    assert ("failed_with_dominant_block" in finding_kinds(run.report())) == is_said
    assert ("Overall: safe" not in vramtrace("report", run.trace).stdout) == is_said
    assert ("No out-of-memory failure" not in vramtrace("oom", run.trace).stdout) == is_said


@pytest.mark.parametrize(
    ("heaps", "is_on"),
    [
        (None, True),
        ("all", True),
        ('"RMM, Custom"\r', True),
        ("custom # ours", True),
        ("rmm xla", False),
        ("none", False),
        ("off", False),
    ],
)
def test_misuse_is_refused_and_the_setting_chooses(lab, heaps, is_on):
    run = run_program(lab, "misuse", VRAMTRACE_HEAPS=heaps)
    assert (int(run.stdout), run.stderr) == (0 if is_on else -2, "")
    assert [heap["name"] for heap in run.device()["heaps"]] == ["early"] * is_on


def test_an_unknown_heap_is_named_and_the_default_holds(lab):
    run = run_program(lab, "misuse", VRAMTRACE_HEAPS="jax")
    assert int(run.stdout) == 0 and "VRAMTRACE_HEAPS=jax is invalid" in run.stderr and "xla" in run.stderr


@pytest.mark.parametrize("own", ["", "print('its own ran')", "import absent"])
def test_the_start_up_module_leaves_the_programs_own_working(lab, own):
    if own:
        (lab.folder / "sitecustomize.py").write_text(own)
    script = "import sys; print(sys.path, sorted(set(sys.modules) - {'__future__', 'sitecustomize'}))"
    script += "; print(sys.modules['sitecustomize'])" * ("print" in own)
    lab.compare(sys.executable, "-c", script, PYTHONPATH=lab.folder, VRAMTRACE_HEAPS="all")


def test_by_default_python_is_left_alone(lab):
    lab.compare(sys.executable, "-c", "import os; print(os.environ.get('PYTHONPATH'))")


def test_a_failure_is_put_down_to_the_line_that_asked(lab):
    oom = fatal_incident(run_program(lab, "long_request", status=1), "slab")
    assert (oom["mechanism"], oom["step"]) == ("unusual_input", 21)


def test_neither_epochs_nor_the_state_distort_a_leaks_rate(lab):
    run = run_program(lab, "state_beside_results", MiB)
    (leak,) = [each for each in read_json("leaks", run.trace)["leaks"] if each["verdict"] == "growing"]
    assert run.device()["steps"] == 40
    assert leak["growth"]["per_step"] == pytest.approx(MiB, rel=0.12)


def test_small_results_beside_the_state_raise_no_alarm(lab):
    assert_no_alarm(run_program(lab, "state_beside_results", 256))
