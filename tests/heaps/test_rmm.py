"""The published librmm.so, on the simulator."""

import csv
import re
import shutil

import pytest
from harness import KILLED, SIM, MiB, finding_kinds, functions, marked_line, read_json, vramtrace
from heaps.expected import (
    actions,
    assert_figures_are_its_own,
    assert_no_alarm,
    fatal_incident,
    heap_of,
    suspect_lines,
)
from heaps.published import output, rmm_folders

SOURCE = "heaps/rmm_programs.cpp.in"
NEWEST = "26.10"
# Their pools are in the library. Their names differ in the namespace, and in the type of a stream.
WITH_POOLS = [NEWEST, "26.6", pytest.param("26.8", marks=pytest.mark.full)]
each_release = pytest.mark.parametrize("release", [*WITH_POOLS, pytest.param("26.4", marks=pytest.mark.full)])


@each_release
def test_a_healthy_run_is_unchanged_and_raises_no_alarm(lab, package, release):
    run = package("rmm", release).compare(lab, "healthy")
    assert_no_alarm(run)
    assert_figures_are_its_own(run, "rmm")
    heap = heap_of(run.device(), "rmm")
    assert (heap["allocations"], heap["frees"], heap["peak_allocated_bytes"]) == (13, 10, 32 * MiB)


@pytest.mark.parametrize("workload", ["killed", "no_pool", "cuda_pool", "pool_in_pool", "pinned_pool"])
def test_each_buffer_counts_once_whatever_serves_it(lab, package, workload):
    run = package("rmm", NEWEST).run(lab, workload, status=KILLED if workload == "killed" else 0)
    assert_figures_are_its_own(run, "rmm")
    assert heap_of(run.device(), "rmm")["allocations"] == 13 and run.ooms() == []


@pytest.mark.parametrize(
    ("workload", "release"),
    [
        *((workload, release) for workload in ("no_pool", "direct") for release in (NEWEST, "26.6")),
        pytest.param("no_pool", "26.8", marks=pytest.mark.full),
        pytest.param("direct", "26.8", marks=pytest.mark.full),
        pytest.param("no_pool", "26.4", marks=pytest.mark.full),
    ],
)
def test_a_block_has_its_stream(lab, package, workload, release):
    run = package("rmm", release).run(lab, workload)
    rows = csv.DictReader(vramtrace("export", run.trace, "--format", "csv", "-o", "-").stdout.splitlines())
    streams = {row["stream"] for row in rows if (row["kind"], row["type"]) == ("tensor", "allocate")}
    assert {int(each, 0) for each in streams} == {int(run.stderr)}


@pytest.mark.parametrize("release", WITH_POOLS)
def test_what_is_asked_of_a_pool_directly_is_a_block_too(lab, package, release):
    device = package("rmm", release).run(lab, "direct").device()
    (holder,) = device["holders"]
    assert (holder["bytes"], holder["heap"], heap_of(device, "rmm")["allocations"]) == (1024, "rmm", 2)
    assert holder["site"].startswith(f"rmm_programs.cpp.in:{marked_line(SOURCE, 'direct')}")
    assert any("rmm::" in name for name in functions(holder))


@each_release
@pytest.mark.parametrize(("workload", "status"), [("leak", 1), ("capped_leak", 1), ("uncaught", -6)])
def test_a_leak_gets_its_line_and_its_range(lab, package, release, workload, status):
    run = package("rmm", release).compare(lab, workload, status=status)
    oom = fatal_incident(run, "rmm")
    assert (oom["cause"], oom["range"], oom["holders"][0]["range"]) == ("leak", "step", "step")
    assert suspect_lines(oom)[0] == ("rmm_programs.cpp.in", marked_line(SOURCE, "keep"))
    rate = float(re.search(r"grew by ([\d.]+) MiB per step", oom["explanation"])[1])
    assert rate == pytest.approx(8, rel=0.35)
    assert ("raise_cap" in actions(oom)) == (workload != "leak")
    assert run.stderr.count("vramtrace: out of memory") == 1


def test_what_a_callback_frees_to_make_room_is_freed(lab, package):
    assert_figures_are_its_own(package("rmm", NEWEST).run(lab, "spill"), "rmm")


@pytest.mark.parametrize("workload", ["too_large", "first_too_large"])
def test_a_cap_on_a_device_with_room_says_so(lab, package, workload):
    oom = fatal_incident(package("rmm", NEWEST).run(lab, workload, status=1), "rmm")
    assert (oom["cause"], oom["mechanism"], oom["failed_calls"]) == ("limit", "heap_cap", 0)
    assert "maximum_pool_size" in oom["advice"][0]


def test_holes_are_fragmentation(lab, package):
    oom = fatal_incident(package("rmm", NEWEST).run(lab, "holes", status=1), "rmm")
    assert (oom["cause"], oom["largest_free_block"]) == ("fragmentation", 8 * MiB)


def test_every_output_reads_its_trace(lab, package):
    run = package("rmm", NEWEST).run(lab, "capped_leak", status=1)
    assert "RMM buffers" in vramtrace("report", run.trace).stdout
    assert read_json("leaks", run.trace)["leaks"][0]["heap"] == "rmm"
    vramtrace("timeline", run.trace)
    vramtrace("html", run.trace, "-o", lab.folder / "page.html")
    for name in ("perfetto", "pprof", "pytorch", "stormlog"):
        vramtrace("export", run.trace, "--format", name, "-o", lab.folder / name)
    assert (
        read_json("report", lab.folder / "pytorch")["processes"][0]["devices"][0]["heaps"][0][
            "allocated_bytes"
        ]
        == heap_of(run.device(), "rmm")["allocated_bytes"]
    )


def gnu_hash(name):
    value = 5381
    for byte in name:
        value = (value * 33 + byte) % 2**32
    return value


def renamed(lab, package, old, new):
    """The client and the library with part of their symbols changed, in a way that keeps each name's hash."""
    assert gnu_hash(old) == gnu_hash(new) and len(old) == len(new)
    client = package("rmm", NEWEST)
    for path in (client.command[0], rmm_folders(NEWEST)[0] / "lib64/librmm.so"):
        copy = lab.folder / path.name
        shutil.copy(path, copy)
        copy.write_bytes(copy.read_bytes().replace(old, new))
    search = f"{lab.folder}:{client.variables['LD_LIBRARY_PATH']}"
    return type(client)([lab.folder / "client"], client.variables | {"LD_LIBRARY_PATH": search})


def test_a_library_with_a_missing_symbol_is_left_alone_and_named(lab, package):
    client = renamed(lab, package, b"16deallocate_async", b"16deallocate_asyoB")
    run = client.compare(lab, "capped_leak", status=1)
    (note,) = [each for each in run.report()["findings"] if each["kind"] == "heap_left_alone"]
    assert "librmm.so lacks" in note["message"] and "deallocate_async" in note["message"]
    assert run.device()["heaps"] == [] and "failed_with_opaque_arena" in finding_kinds(run.report())
    run.assert_matches_simulator()


def test_doctor_says_which_heap_it_recognised(lab, package):
    client = package("rmm", NEWEST)
    _, environment = lab.prepare(shim=False, **client.variables)
    answer = vramtrace("doctor", "--run", "--", *client.command, "healthy", env=environment, cwd=lab.folder)
    assert "Recognised: RMM." in answer.stdout


def test_a_release_that_does_not_exist_yet(lab):
    """Only the names are RMM's here."""
    library = """
        #include <cstddef>
        extern "C" int cudaMalloc(void**, size_t), cudaFree(void*);
        namespace rmm::_RMM_31_4 {
        struct device_buffer {
          void* data;
          size_t size, capacity, rest[2];
          void allocate_async(size_t), deallocate_async();
        };
        #ifdef LIBRARY
        void device_buffer::allocate_async(size_t bytes) { cudaMalloc(&data, size = capacity = bytes); }
        void device_buffer::deallocate_async() { cudaFree(data); }
        }
        #else
        }
        int main() {
          cudaFree(nullptr);
          rmm::_RMM_31_4::device_buffer kept{}, freed{};
          kept.allocate_async(4096), freed.allocate_async(512), freed.deallocate_async();
        }
        #endif"""
    (lab.folder / "rmm.cpp").write_text(library)
    runtime = [SIM / "libcudart.so.13", f"-Wl,-rpath,{lab.folder}"]
    output(
        "g++",
        "-DLIBRARY",
        "-shared",
        "-fPIC",
        lab.folder / "rmm.cpp",
        *runtime,
        "-o",
        lab.folder / "librmm.so",
    )
    output("g++", lab.folder / "rmm.cpp", lab.folder / "librmm.so", *runtime, "-o", lab.folder / "client")
    heap = heap_of(lab.compare(lab.folder / "client").device(), "rmm")
    assert (heap["allocations"], heap["allocated_bytes"]) == (2, 4096)
