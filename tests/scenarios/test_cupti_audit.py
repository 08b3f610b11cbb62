"""VRAMTRACE_CUPTI=1: a second opinion that never reaches the totals and never stops the recording."""

import subprocess

from harness import LIBRARIES, ROOT, SIM, MiB, finding_kinds

AUDITED = {"VRAMTRACE_CUPTI": 1, "LD_LIBRARY_PATH": f"{SIM}:{SIM}/cupti:{LIBRARIES}"}


def message(run, kind):
    (finding,) = [finding for finding in run.report()["findings"] if finding["kind"] == kind]
    return finding["message"]


def assert_recorded_without_audit(run, reason):
    run.assert_matches_simulator()
    assert run.process()["cupti"] is None
    assert reason in message(run, "cupti_unavailable")


def test_is_off_by_default(lab):
    run = lab.run("basics", "each_kind", LD_LIBRARY_PATH=AUDITED["LD_LIBRARY_PATH"], LD_DEBUG="files")
    assert "libcuda.so" in run.stderr and "libcupti" not in run.stderr
    assert run.process()["cupti"] is None


def test_records_stand_beside_ours(lab):
    run = lab.compare("basics", "async_and_pool", **AUDITED)
    run.assert_matches_simulator()
    audit = run.process()["cupti"]
    assert (audit["allocations"], audit["frees"], audit["unseen_allocations"]) == (3, 1, 0)
    assert audit["pool_records"] == 4  # Each of two pools was created, and shrank at the sync.
    assert "missed none" in message(run, "cupti_audit")


def test_finds_nothing_amiss_in_any_kind_of_memory(lab):
    run = lab.run(
        "random_calls",
        "walk",
        5,
        20_000,
        CUDASIM_DEVICES=2,
        VRAMTRACE_SEGMENT_SIZE="64K",
        VRAMTRACE_MAX_SIZE="256K",
        **AUDITED,
    )
    run.assert_matches_simulator()
    audit = run.process()["cupti"]
    assert audit["allocations"] > 1000 and audit["unseen_allocations"] == 0


def test_names_static_variables(lab):
    run = lab.compare("lifetimes", "code_and_limits", CUDASIM_MODULE_STATIC_BYTES="3M", **AUDITED)
    audit = run.process()["cupti"]
    assert (audit["static_variables"], audit["static_bytes"]) == (2, 6 * MiB)
    assert "2 static device variables" in message(run, "cupti_static")
    assert run.device()["peak_bytes"] == 0


def test_names_calls_that_bypass_the_hooks(lab):
    run = lab.compare("loader_host", "deep_binding", **AUDITED)
    audit = run.process()["cupti"]
    assert (audit["unseen_allocations"], audit["unseen_bytes"]) == (1, 6 * MiB)
    assert "RTLD_DEEPBIND" in message(run, "cupti_unseen")
    assert "cupti_audit" not in finding_kinds(run.report())
    assert run.device()["live_bytes"] == 2 * MiB


def test_forked_children_leave_the_audit_alone(lab):
    run = lab.compare("host_process", "fork_under_load", **AUDITED)
    audit = run.process()["cupti"]
    assert (audit["allocations"], audit["unseen_allocations"]) == (6002, 0)


def test_missing_library_is_said(lab):
    # The loader gives up at a broken file, so these also hide a CUPTI that is installed.
    for name in ("libcupti.so.13", "libcupti.so.12", "libcupti.so"):
        (lab.folder / name).touch()
    run = lab.compare("basics", "each_kind", VRAMTRACE_CUPTI=1, LD_LIBRARY_PATH=f"{SIM}:{lab.folder}")
    assert_recorded_without_audit(run, "not found")


def test_yields_to_another_tool(lab):
    run = lab.compare("basics", "each_kind", CUDASIM_CUPTI_TAKEN=1, **AUDITED)
    assert_recorded_without_audit(run, "another tool")


def test_nvidias_own_library_refuses_the_simulator(lab):
    wheel = [ROOT / "tools/setup/nvidia-wheel", "nvidia-cuda-cupti==13.0.85"]
    prefix = subprocess.run(wheel, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    # Not compared call by call, since this library asks the driver for its private interface.
    run = lab.run("basics", "each_kind", VRAMTRACE_CUPTI=1, LD_LIBRARY_PATH=f"{SIM}:{prefix}/lib")
    assert (run.stdout, run.stderr) == (lab.run("basics", "each_kind", shim=False).stdout, "")
    assert_recorded_without_audit(run, "refused with error")
