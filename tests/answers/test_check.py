"""`check` passes a healthy run, and names each gate that another fails."""

import pytest
from answers.loops import run_loop, run_pruned
from harness import MiB, read_json, vramtrace

STEADY_PEAK = (64 + 1 + 8) * MiB


def failed(trace, *arguments, status=1):
    document = read_json("check", trace, *arguments, status=status)
    assert document["passed"] == (status == 0)
    names = [check["name"] for check in document["checks"] if not check["passed"]]
    headline = vramtrace("check", trace, *arguments, status=status).stdout.splitlines()[0]
    assert headline == (f"FAILED: {', '.join(names)}." if names else "Passed.")
    return names


def test_a_leak_fails_unless_it_is_suppressed_or_allowed(lab):
    trace = run_loop(lab, "leak").trace
    (lab.folder / "known.supp").write_text("leak:Suspect\n")
    assert failed(trace) == ["leak"]
    assert failed(trace, "--suppressions", lab.folder / "known.supp", status=0) == []
    assert failed(trace, "--allow-leaks", status=0) == []


def test_unfreed_memory_fails_only_on_request(lab):
    trace = run_loop(lab, "cache").trace
    assert failed(trace, status=0) == []
    assert failed(trace, "--fail-on-unfreed") == ["leak"]
    assert failed(lab.run("growth", "phases").trace, "--fail-on-unfreed", status=0) == []


def test_an_oom_fails_although_the_program_exits_0(lab):
    trace = lab.run("basics", "failures").trace
    assert failed(trace) == ["oom"]
    assert failed(trace, "--allow-oom", status=0) == []


def test_the_budget_is_exact_to_the_byte(lab):
    trace = run_loop(lab, "steady", CUDASIM_CAPACITY="100M").trace
    for budget in (STEADY_PEAK, "73%", "73 MiB"):
        assert failed(trace, "--max-peak", budget, status=0) == []
    for budget in (STEADY_PEAK - 1, "72.9%", "0"):
        assert failed(trace, "--max-peak", budget) == ["peak"]


def test_a_peak_may_exceed_the_baseline_by_so_much(lab):
    baseline, larger = run_loop(lab, "steady").trace, run_loop(lab, "cache").trace  # 73 and 85 MiB: 16.44%.
    assert failed(larger, "--baseline", baseline) == ["baseline"]
    assert failed(larger, "--baseline", baseline, "--max-increase", "16.4%") == ["baseline"]
    for allowed in ("16.5%", "17", "150 %"):
        assert failed(larger, "--baseline", baseline, "--max-increase", allowed, status=0) == []
    assert failed(baseline, "--baseline", baseline, "--max-increase", "0%", status=0) == []


def test_each_rank_is_held_to_its_own_baseline(lab):
    for name, shapes in (("before", ["cache", "steady"]), ("after", ["cache", "cache"])):
        for rank, shape in enumerate(shapes):
            run_loop(lab, shape, trace=lab.folder / name, RANK=rank, WORLD_SIZE=2)
    (problem,) = read_json("check", lab.folder / "after", "--baseline", lab.folder / "before", status=1)[
        "checks"
    ][-1]["problems"]
    assert problem.startswith("rank 1 ")


def test_a_trace_with_gaps_never_passes_silently(lab):
    whole, cut = run_loop(lab, "steady").trace, run_loop(lab, "steady").trace
    segment = max(cut.glob("*/segment*"), key=lambda path: path.stat().st_size)
    segment.write_bytes(segment.read_bytes()[:-40])
    assert failed(cut) == ["trace"]
    assert "trace" in failed(whole, "--baseline", cut)
    assert "  allowed  trace" in vramtrace("check", cut, "--allow-incomplete").stdout

    one_of_two = run_loop(lab, "steady", RANK=0, WORLD_SIZE=2).trace
    assert failed(one_of_two) == ["trace"]
    assert failed(one_of_two, "--rank", 0, status=0) == []


def test_pruning_is_no_gap(lab):
    assert failed(run_pruned(lab).trace) == ["oom", "leak"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--max-peak", "lots"],
        ["--max-peak", "1,5G"],
        ["--max-peak", ""],
        ["--max-increase", "5%"],
        ["--max-increase", "-5%", "--baseline", "."],
        ["--max-increase", "nan", "--baseline", "."],
        ["--baseline", ""],
    ],
)
def test_a_mistyped_gate_is_an_error_and_not_a_pass(lab, arguments):
    (line,) = vramtrace("check", run_loop(lab, "steady").trace, *arguments, status=2).stderr.splitlines()
    assert arguments[0] in line
