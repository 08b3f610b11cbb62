"""JAX, TensorFlow and CuPy, as published, on the simulator."""

import pytest
from harness import KILLED, ROOT, MiB, finding_kinds, marked_line, vramtrace
from heaps.expected import (
    actions,
    assert_figures_are_its_own,
    assert_no_alarm,
    fatal_incident,
    figures_of,
    heap_of,
    suspect_lines,
)

HEAPS = {"jax": "xla", "tensorflow": "xla", "cupy": "cupy"}
# Each makes a cap of 256 MiB, whose name the advice must have.
CAPS = {
    "jax": ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".25"}, "XLA_PYTHON_CLIENT_MEM_FRACTION"),
    "tensorflow": ({"MEMORY_LIMIT": 256}, "memory_limit"),
    "cupy": ({"CUPY_GPU_MEMORY_LIMIT": 256 * MiB}, "CUPY_GPU_MEMORY_LIMIT"),
}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


each_library = pytest.mark.parametrize("name", ["jax", full("tensorflow"), full("cupy")])


@each_library
def test_a_healthy_run_is_unchanged_and_raises_no_alarm(lab, package, name):
    plain = package(name).run(lab, "healthy", shim=False)
    run = package(name).run(lab, "healthy")
    assert run.stdout == plain.stdout
    assert_no_alarm(run)
    assert "Overall: safe" in vramtrace("report", run.trace).stdout


@each_library
def test_figures_are_the_librarys_own_even_after_a_kill(lab, package, name):
    assert_figures_are_its_own(package(name).run(lab, "killed", status=KILLED), HEAPS[name])


@each_library
def test_a_leak_gets_its_line(lab, package, name):
    run = package(name).run(lab, "leak", status=1)
    oom = fatal_incident(run, HEAPS[name])
    assert (oom["cause"], oom["mechanism"], actions(oom)[0]) == ("leak", "accumulation", "release")
    assert suspect_lines(oom)[0][0] == f"{name}_programs.py"
    callers = [frame["line"] for frame in oom["holders"][0]["stack"] if frame["function"] == "leak"]
    assert callers == [marked_line("heaps/workloads.py", "leak")]
    assert [
        each["kind"]
        for each in run.report()["findings"]
        if each["severity"] == "warning" and each["kind"] != "alert"
    ] == ["growing"]
    assert sum(oom["roles"].values()) == oom["roles"]["other"] >= figures_of(run)["allocated_bytes"]
    assert run.stderr.count("vramtrace: out of memory") == 1


@each_library
def test_a_cap_on_a_device_with_room_says_so(lab, package, name):
    variables, setting = CAPS[name]
    oom = fatal_incident(package(name).run(lab, "too_large", status=1, **variables), HEAPS[name])
    assert (oom["cause"], oom["mechanism"], oom["requested_bytes"]) == ("limit", "heap_cap", 96 * MiB)
    assert actions(oom) == ["raise_cap"] and setting in oom["advice"][0]


@pytest.mark.full
@each_library
def test_a_line_that_only_keeps_is_a_leak(lab, package, name):
    oom = fatal_incident(package(name).run(lab, "only_keeps", status=1, **CAPS[name][0]), HEAPS[name])
    assert (oom["cause"], actions(oom)[0]) == ("leak", "release") and "per hour" not in oom["explanation"]


@pytest.mark.full
@each_library
def test_an_array_that_is_made_again_larger_is_a_growing_buffer(lab, package, name):
    oom = fatal_incident(package(name).run(lab, "grows_one", status=1, **CAPS[name][0]), HEAPS[name])
    assert (oom["mechanism"], actions(oom)[0]) == ("growing_buffer", "release")


@each_library
def test_loops_over_weights_and_layers_are_no_steps_and_no_leak(lab, package, name):
    run = package(name).run(lab, "trains")
    assert run.device()["steps"] == 5
    assert_no_alarm(run)


@each_library
def test_an_unusually_large_input_is_named(lab, package, name):
    oom = fatal_incident(package(name).run(lab, "long_input", status=1, **CAPS[name][0]), HEAPS[name])
    assert (oom["mechanism"], oom["step"], oom["needed_bytes"]) == ("unusual_input", 7, None)
    assert "9.6 times" in oom["explanation"] and "limit_input" in actions(oom)


@pytest.mark.full
@each_library
@pytest.mark.parametrize(
    ("workload", "mechanism", "step"),
    [("first_step_too_large", "heap_cap", None), ("late_evaluation", "new_path", 8)],
)
def test_weights_that_were_just_built_are_no_leak(lab, package, name, workload, mechanism, step):
    run = package(name).run(lab, workload, status=1, **CAPS[name][0])
    oom = fatal_incident(run, HEAPS[name])
    assert (oom["mechanism"], oom["step"]) == (mechanism, step)
    assert "growing" not in finding_kinds(run.report())


@pytest.mark.full
@each_library
@pytest.mark.parametrize(
    ("workload", "status", "is_to_blame"),
    [("retries_in_handler", 1, True), ("retries_after_handler", 0, False), ("retries_too_large", 1, False)],
)
def test_a_failed_attempt_is_blamed_only_while_it_lives(lab, package, name, workload, status, is_to_blame):
    ooms = package(name).run(lab, workload, status=status, **CAPS[name][0]).ooms()
    assert [oom["outcome"] for oom in ooms if oom["outcome"] == "fatal"] == ["fatal"] * status
    assert (ooms[-1]["mechanism"] == "failed_attempt") == is_to_blame
    if is_to_blame:
        assert actions(ooms[-1])[0] == "leave_handler"
        assert suspect_lines(ooms[-1])[0] == ("workloads.py", marked_line("heaps/workloads.py", "retry"))


@pytest.mark.full
def test_a_higher_cap_is_not_advised_where_it_cannot_help(lab, package):
    oom = fatal_incident(package("jax").run(lab, "past_any_cap", status=1), "xla")
    assert (oom["mechanism"], actions(oom)) == ("large_request", ["chunk"])


@pytest.mark.parametrize("name", [full("jax"), full("tensorflow")])
def test_holes_are_fragmentation(lab, package, name):
    run = package(name).run(lab, "holes", status=1, **CAPS[name][0])
    oom = fatal_incident(run, "xla")
    assert "growing" not in finding_kinds(run.report())
    assert (oom["cause"], actions(oom)[0]) == ("fragmentation", "allocator_setting")
    assert 16 * MiB <= oom["largest_free_block"] < 48 * MiB


@pytest.mark.full
def test_the_advice_against_fragmentation_cures_jax(lab, package):
    run = package("jax").run(lab, "holes", XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async", **CAPS["jax"][0])
    assert run.ooms() == [] and heap_of(run.device(), "cuda_pool")["allocations"] >= 16


@pytest.mark.parametrize(
    ("name", "title"), [full("jax", "JAX"), full("tensorflow", "TensorFlow"), full("cupy", "CuPy")]
)
def test_with_its_heap_off_a_full_arena_is_not_called_safe(lab, package, name, title):
    run = package(name).run(lab, "leak", status=1, VRAMTRACE_HEAPS="pytorch", **CAPS[name][0])
    assert run.ooms() == [] and run.device()["heaps"] == []
    (finding,) = [each for each in run.report()["findings"] if each["kind"] == "failed_with_opaque_arena"]
    assert title in finding["message"] and "VRAMTRACE_HEAPS=all" in finding["message"]


@pytest.mark.full
@pytest.mark.parametrize(
    "workload", ["in_an_earlier_thread", "freed_by_another_thread", "beside_its_own_hook"]
)
def test_cupy_in_every_thread(lab, package, workload):
    run = package("cupy").compare(lab, workload)
    heap = heap_of(run.device(), "cupy")
    assert (
        heap["allocations"]
        == {"in_an_earlier_thread": 40, "freed_by_another_thread": 5, "beside_its_own_hook": 1}[workload]
    )
    assert heap["frees"] == heap["allocations"] and "unknown_frees" not in finding_kinds(run.report())


@pytest.mark.full
def test_cupys_hook_swallows_no_interrupt(lab, package):
    assert figures_of(package("cupy").run(lab, "interrupted"))["allocated_bytes"] == 0


@pytest.mark.full
def test_cupy_is_imported_beside_another_finder_that_passes_the_question_on(lab, package):
    (lab.folder / "sitecustomize.py").write_text((ROOT / "shim/heaps/cupy/sitecustomize.py").read_text())
    assert_no_alarm(package("cupy").compare(lab, "healthy", PYTHONPATH=lab.folder))


@pytest.mark.full
def test_our_start_up_module_is_not_taken_for_the_script(lab, package):
    assert package("cupy").run(lab, "in_a_new_thread").process()["script"] == "workloads.py"


@pytest.mark.full
def test_an_opaque_arena_is_named_when_another_library_fails(lab, package):
    run = package("cupy").run(lab, "starves_another", status=1, VRAMTRACE_HEAPS=None)
    oom = fatal_incident(run, None)
    assert "CuPy's arena was not seen into" in str(oom["remarks"]) and "free_all_blocks" in str(oom["advice"])


@pytest.mark.full
def test_onnx_runtime_is_never_called_safe(lab, package):
    healthy = package("onnx_runtime").run(lab, "healthy")
    assert_no_alarm(healthy)
    capped = package("onnx_runtime").run(lab, "leak", status=1, MEMORY_LIMIT=256)
    assert capped.ooms() == [] and "gpu_mem_limit" in vramtrace("oom", capped.trace).stdout
    vramtrace("check", capped.trace, status=1)
    for run in (healthy, capped):
        assert "safe" not in vramtrace("report", run.trace).stdout.replace(str(lab.folder), "")
        assert "No out-of-memory failure" not in vramtrace("oom", run.trace).stdout
        assert (
            "no allocation failed"
            not in vramtrace("check", run.trace, "--allow-incomplete", "--allow-leaks").stdout
        )


@pytest.mark.full
def test_only_the_last_of_onnx_runtimes_failures_is_fatal(lab, package):
    oom = fatal_incident(package("onnx_runtime").run(lab, "leak", status=1), None)
    assert "ONNX Runtime's arena was not seen into" in str(oom["remarks"])
