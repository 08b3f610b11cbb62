"""Accounting that needs settings or a closer look; test_every_scenario.py has the rest."""

import re

import pytest
from harness import EVERYTHING_COSTS, finding_kinds, marked_line, undriven_scenarios
from scenarios.expectations import stated_and_reported
from scenarios.hook_table import HOOKED

ACCOUNTING = ("basics", "memory_kinds", "graph_memory", "lifetimes", "runtime_calls")


def assert_as_stated(run):
    stated, reported = stated_and_reported(run.stdout, run.process())
    assert stated and reported == stated


def test_every_hook_is_exercised(lab):
    runs = [
        lab.run(program, name, shim=False)
        for program, name in undriven_scenarios()
        if program.removesuffix("_ptsz") in ACCOUNTING
    ]
    runs += [
        lab.run(f"graph_memory{form}", "full_device", shim=False, **EVERYTHING_COSTS)
        for form in ("", "_ptsz")
    ]
    runs.append(lab.run("loader_host", "future_variant", shim=False, CUDASIM_FUTURE_VARIANT=1))
    called = {name for run in runs for ledger in run.ledgers() for name in ledger["calls"]}
    newer = lab.run("newer_calls", "entry_points", 13050, shim=False)
    called |= set(re.findall(r"^driver: (\w+)", newer.stdout, re.MULTILINE))
    assert HOOKED - called == set()


@pytest.mark.parametrize("program", ["graph_memory", "graph_memory_ptsz"])
def test_launches_lookups_and_objects_can_run_out_of_memory(lab, program):
    run = lab.compare(program, "full_device", **EVERYTHING_COSTS)
    run.assert_matches_simulator()
    failed = re.findall(r"^fails (\w+)", run.stdout, re.MULTILINE)
    assert len(failed) == 15
    assert [oom["api"] for oom in run.ooms()] == failed


def test_memory_counts_on_the_device_of_its_stream_pool_or_location(lab):
    run = lab.compare("lifetimes", "memory_goes_where_it_is_asked_for", CUDASIM_DEVICES=3)
    run.assert_matches_simulator()
    assert_as_stated(run)


def test_report_says_where_objects_were_created(lab):
    line = marked_line("scenarios/programs/graph_memory.cpp", "leaks executables")
    findings = lab.run("graph_memory", "executables").report()["findings"]
    (message,) = [finding["message"] for finding in findings if finding["kind"] == "live_objects"]
    assert re.search(
        rf"570 graph executables created at .*graph_memory.cpp:{line}\b.*, none destroyed", message
    )

    objects = lab.run("lifetimes", "code_and_limits").device()["objects"]
    assert {each["kind"] for each in objects if each["stack"]} == {"context", "module", "limit"}
    (limit,) = [each for each in objects if each["kind"] == "limit"]
    assert limit["stack"][0]["line"] == marked_line("scenarios/programs/lifetimes.cpp", "sets a limit")


@pytest.mark.parametrize("name", ["every_kind", "reset", "nothing_and_too_much", "pools", "ipc"])
def test_runtime_that_bypasses_the_driver_hooks_is_counted_and_named(lab, name):
    run = lab.compare("runtime_calls", name, CUDASIM_RUNTIME_DIRECT=1)
    run.assert_matches_simulator()
    assert_as_stated(run)
    assert "runtime_only" in finding_kinds(run.report())


def test_usual_route_names_no_gap(lab):
    kinds = finding_kinds(lab.run("runtime_calls", "every_kind").report())
    assert not kinds & {"runtime_only", "unhooked_entry_point", "unknown_frees"}


def walk(lab, seed, steps, *arguments, **options):
    awkward = {"CUDASIM_ROUND": 1, "CUDASIM_CONTEXT_BYTES": "20M"} if seed % 2 else {}
    return lab.run(
        "random_calls",
        "walk",
        seed,
        steps,
        *arguments,
        CUDASIM_DEVICES=1 + seed % 3,
        CUDASIM_CAPACITY="2G",
        CUDASIM_PINNED_CAPACITY="1G",
        VRAMTRACE_SEGMENT_SIZE="64K",
        VRAMTRACE_MAX_SIZE="128K",
        VRAMTRACE_OOM_COUNT=0,
        **awkward,
        **options,
    )


def assert_walk_matches(run):
    run.assert_matches_simulator()
    (ledger,) = run.ledgers()
    for device in run.process()["devices"]:
        truth = ledger["devices"][device["ordinal"]]
        graph = device["graph"] or {"used_bytes": 0, "reserved_bytes": 0}
        assert graph["used_bytes"] == truth["graph_used_bytes"]
        assert graph["reserved_bytes"] == truth["graph_reserved_bytes"]


# Short walks end before a reset or a higher peak can hide a mistake. 149 meets a pool that no hook saw made.
@pytest.mark.parametrize(
    "seed", [*range(12), 149, *(pytest.param(s, marks=pytest.mark.full) for s in range(12, 200) if s != 149)]
)
def test_short_random_walk_matches_the_simulator(lab, seed):
    assert_walk_matches(walk(lab, seed, 300 + 100 * (seed % 20)))


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(s, marks=pytest.mark.full) for s in range(3, 24))]
)
def test_long_random_walk_matches_across_checkpoints(lab, seed):
    run = walk(lab, 1000 + seed, 60_000)
    assert_walk_matches(run)
    process = run.process()
    assert process["pruned_bytes"] > 0  # So the reader started from a checkpoint.
    assert all(device["failures"] and device["graph"] for device in process["devices"])


def assert_same_walk(one, other):
    """Every call gave the same result, and the devices ended alike."""
    pairs = enumerate(zip(one.stdout.split(), other.stdout.split(), strict=True))
    assert next(((step, *results) for step, results in pairs if results[0] != results[1]), None) is None
    assert one.ledgers()[0]["devices"] == other.ledgers()[0]["devices"]


@pytest.mark.parametrize(
    "seed", [1010, 1011, *(pytest.param(s, marks=pytest.mark.full) for s in range(1012, 1030))]
)
def test_a_seed_fixes_the_walk_whatever_else_uses_the_heap(lab, seed):
    assert_same_walk(*(walk(lab, seed, 60_000, shim=shim) for shim in (False, True)))


@pytest.mark.parametrize("pages", [257, 4097])
def test_a_seed_fixes_the_walk_whatever_else_is_mapped(lab, pages):
    assert_same_walk(*(walk(lab, 1010, 60_000, count, shim=False) for count in (0, pages)))


def test_a_warm_pool_costs_one_query_for_each_call(lab):
    """It asks whether the stream is being captured."""
    plain, traced = (
        sum(lab.run("memory_kinds", "pool_requests_repeat", shim=shim).ledgers()[0]["calls"].values())
        for shim in (False, True)
    )
    allocations_and_frees = 2 * 4 * 1000
    assert allocations_and_frees <= traced - plain < 1.05 * allocations_and_frees


def test_a_request_that_repeats_on_another_device_is_that_devices(lab):
    run = lab.compare("memory_kinds", "request_repeats_on_another_device", CUDASIM_DEVICES=2)
    run.assert_matches_simulator()
    assert [device["peak_bytes"] >> 28 for device in run.process()["devices"]] == [1, 1]
