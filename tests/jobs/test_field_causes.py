"""Failures whose cause lies outside the failing process's own allocations."""

import pytest
from harness import GiB, MiB, marked_line, read_json, vramtrace

WITH_AND_WITHOUT_NVML = pytest.mark.parametrize("nvml", [None, "init"], ids=["nvml", "no_nvml"])


def site(mark):
    return f"rank.py:{marked_line('jobs/rank.py', mark)}"


def findings(trace):
    return {finding["kind"]: finding["message"] for finding in read_json("report", trace)["findings"]}


@WITH_AND_WITHOUT_NVML
def test_ranks_that_open_a_context_on_gpu_0(node, nvml):
    node.settings |= {"CUDASIM_CONTEXT_BYTES": "1G", "CUDASIM_NVML_FAIL": nvml, "WORLD_SIZE": 8}
    for rank in range(1, 8):
        node.start("device:0 device:1 weights:1", RANK=rank)
    node.run("device:0 weights:70 fail:4", RANK=0)
    oom = node.oom()
    assert (oom["rank"], oom["cause"]) == (0, "other_process")
    assert "anks 1-7 opened a context here and never allocated" in oom["words"]
    assert site("context") in oom["advice"][0]
    if not nvml:
        assert (oom["rows"]["other_processes"], oom["rows"]["own_untracked"]) == (7 * GiB, GiB)


@pytest.mark.parametrize(
    ("traced", "nvml", "cause", "row"),
    [
        (True, None, "other_process", "other_processes"),
        (True, "init", "other_process", "other_processes"),
        (True, "own_pids", "other_process", "other_processes"),
        (False, None, "other_process", "other_processes"),
        (False, "init", "untracked", "unattributed"),
        (False, "process_memory", "untracked", "unattributed"),
    ],
)
def test_another_tenant_is_never_taken_for_our_own_use(node, traced, nvml, cause, row):
    node.settings["CUDASIM_NVML_FAIL"] = nvml
    ours = node.start("device:0 weights:20")
    # The same GPU under another ordinal.
    tenant = node.start("device:1 weights:55", shim=traced, CUDA_VISIBLE_DEVICES="1,0")
    node.tell(ours, "fail:10")
    oom = node.oom()
    assert (oom["cause"], oom["live_bytes"], oom["rows"][row], oom["rows"]["free"]) == (
        cause,
        20 * GiB,
        55 * GiB,
        5 * GiB,
    )
    if cause == "other_process":
        assert [(other["pid"], other["traced"]) for other in oom["other_processes"]] == [(tenant.pid, traced)]


@WITH_AND_WITHOUT_NVML
def test_a_process_on_another_gpu_or_long_gone_is_not_blamed(node, nvml):
    node.settings["CUDASIM_NVML_FAIL"] = nvml
    node.run("device:0 weights:55")
    node.start("device:1 weights:55")
    node.run("device:0 weights:75 fail:10")
    oom = node.oom()
    assert (oom["cause"], oom["other_processes"]) == ("exhausted", [])


@WITH_AND_WITHOUT_NVML
def test_graph_executables_that_are_never_destroyed(node, nvml):
    node.run("device:0 weights:72 graphs:1000 fail:3", CUDASIM_GRAPH_EXEC_BYTES="6M", CUDASIM_NVML_FAIL=nvml)
    oom = node.oom()
    assert oom["cause"] == "untracked"
    assert (
        f"1,000 graph executables created at {site('graph')} graphs, none destroyed: ~6 MiB each"
        in oom["words"]
    )


def test_a_raised_stack_limit(node):
    # 16 KiB for each of 270,336 resident threads.
    node.run("device:0 stack_size:16384 weights:74 fail:3")
    oom = node.oom()
    assert oom["cause"] == "untracked"
    assert site("limit") in oom["advice"][0]


def test_an_ordinary_context_is_not_the_cause(node):
    node.run("device:0 weights:78.5 fail:1", CUDASIM_CONTEXT_BYTES="900M")
    oom = node.oom()
    assert (oom["cause"], oom["rows"]["own_untracked"]) == ("exhausted", 900 * MiB)


def test_an_idle_pool_in_this_process_and_in_another(node):
    node.run("device:0 idle_pool:60 fail:30")
    assert node.oom()["cause"] == "pool_idle"

    node.trace = node.trace.with_name("two")
    owner = node.start("device:0 idle_pool:60")
    node.run("device:0 fail:30")
    oom = node.oom()
    assert (oom["cause"], oom["other_processes"][0]["pid"]) == ("other_process", owner.pid)
    assert "lay idle in its pool" in oom["words"] and "leak" not in oom["words"]


def test_a_wake_that_fails_because_another_process_moved_in(node):
    sleeper = node.start("device:0 wake:15 sleep")
    other = node.start("device:0 weights:50")
    node.tell(sleeper, "wake:15")
    oom = node.oom()
    assert (oom["cause"], oom["live_bytes"], oom["other_processes"][0]["pid"]) == (
        "other_process",
        28 * GiB,
        other.pid,
    )


@pytest.mark.parametrize("owner_frees", [True, False])
def test_imports_that_are_never_closed(node, owner_frees):
    node.settings["CUDASIM_NVML_FAIL"] = "init"
    owner, importer = node.start("device:0"), node.start("device:0")
    for _ in range(20):
        node.tell(owner, "weights:1 export:handle")
        node.tell(importer, "open_export:handle")
        node.tell(owner, "free" if owner_frees else "")
    if owner_frees:
        # The simulator frees such memory, so this stands in for a driver that keeps it for the importer.
        node.start("device:0 weights:20", shim=False)
    node.tell(owner, "fail:70")
    oom = node.oom()
    if owner_frees:
        assert (oom["cause"], oom["live_bytes"], oom["rows"]["other_processes"]) == (
            "other_process",
            0,
            20 * GiB,
        )
        assert site("import") in oom["advice"][0]
        assert "likely hold 20.00 GiB" in findings(node.trace)["stranded_imports"]
    else:
        assert (oom["live_bytes"], oom["rows"].get("other_processes", 0)) == (20 * GiB, 0)
        assert oom["holders"][0]["site"].startswith(site("weights"))
        assert "stranded_imports" not in findings(node.trace)


@pytest.mark.parametrize("action", ["fail_to_reserve:2", "fail_to_pin:2"])
def test_a_failure_that_is_not_about_device_memory(node, action):
    node.run(f"device:0 weights:1 {action}", CUDASIM_ADDRESS_SPACE="1G", CUDASIM_PINNED_CAPACITY="1G")
    oom = node.oom()
    assert (oom["cause"], oom["free_bytes"]) == ("not_device_memory", 79 * GiB)
    assert "batch" not in oom["words"]


def test_an_opaque_library_that_fills_the_device(node):
    node.run("device:0 " + "weights:0.5 " * 159 + "fail:0.6")
    assert node.oom()["cause"] == "exhausted"


def test_the_first_rank_to_fail_leads_and_a_bogus_size_is_called_one(node):
    node.settings |= {"WORLD_SIZE": 8, "CUDASIM_SHARED": None}
    ranks = {
        rank: node.start("device:0 weights:60 experts:19.999*({rank}==5)", RANK=rank)
        for rank in (0, 1, 2, 3, 5, 6)
    }
    node.tell(ranks[5], "fail:6/1024")
    node.tell(ranks[2], "fail:2**30")
    for child in ranks.values():
        child.kill()
        child.wait()

    document = read_json("oom", node.trace)
    first, second = document["ooms"]
    assert (first["rank"], first["cause"], second["rank"], second["cause"]) == (
        5,
        "exhausted",
        2,
        "oversized",
    )
    assert "overflow" in second["advice"][0]
    assert (first["peers"]["count"], first["peers"]["median_peak_bytes"]) == (5, 60 * GiB)
    assert (first["peers"]["site"], first["peers"]["site_median_bytes"]) == (f"{site('experts')} experts", 0)
    assert document["missing_ranks"] == [4, 7]
    text = vramtrace("oom", node.trace).stdout
    assert text.startswith("Out of memory on rank 5 ")
    assert "First failure among 8 ranks." in text and "ranks 4, 7 of 8 not traced" in text
