"""Checks the simulator against the rules that the product's tests rely on."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from sim.oracle import Ledger, forbidden_extra_calls, read_ledgers

MIB = 1 << 20
PRELUDE = "import ctypes, os, time\nfrom struct import pack\nfrom client import *\n"
SIM = Path(os.environ.get("VRAMTRACE_BUILD", Path(__file__).parents[2] / "build/dev")).resolve() / "sim"


def run(folder: Path, program: str, status: int = 0, **settings: object) -> list[Ledger]:
    """Runs a program, with the names of client.py, in a process of its own."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUDA")}
    environment |= {f"CUDASIM_{name.upper()}": str(value) for name, value in settings.items()}
    environment |= {"CUDASIM_LEDGER": str(folder), "LD_LIBRARY_PATH": f"{SIM}:{SIM}/cupti"}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    result = subprocess.run(command, env=environment, cwd=Path(__file__).parent, timeout=60)
    assert result.returncode == status
    return read_ledgers(folder)


def test_the_ledger_survives_sigkill(tmp_path: Path) -> None:
    program = """
        start()
        first = out("cuMemAlloc_v2", 3 * MIB)
        call("cuMemFree_v2", first)
        assert out("cuMemAlloc_v2", MIB) == first
        call("cuMemAlloc_v2", slot(), 8 * MIB, expect=2)
        out("cuMemAllocPitch_v2", slot(), 1000, 10, 4)
        out("cuMipmappedArrayCreate", pack("3Q3I", 8, 4, 0, 0x20, 2, 0), 3)
        out("cuMemAllocManaged", 50 * MIB, 1)
        out("cuMemHostAlloc", 700, 0)
        os.kill(os.getpid(), 9)
    """
    (ledger,) = run(tmp_path, program, status=-signal.SIGKILL, capacity="8M")
    (device,) = ledger["devices"]
    assert device["live_bytes"] == MIB + 1024 * 10 + (32 + 8 + 2) * 8
    assert (device["peak_bytes"], device["allocations"], device["frees"]) == (3 * MIB, 4, 1)
    assert (device["failures"], ledger["calls"]["cuMemAlloc_v2"]) == (1, 3)
    assert (ledger["managed_live_bytes"], ledger["pinned_live_bytes"]) == (50 * MIB, 700)


def test_rounding_and_overheads_cost_the_device_and_are_not_live(tmp_path: Path) -> None:
    program = """
        start()
        for size in (100, 200, 3 * MIB):
            out("cuMemAlloc_v2", size)
        assert out("cuMemGetInfo_v2", None) == (32 - 10 - 2 - 4) * MIB
        call("cuLaunchKernel", None, 1, 1, 1, 1, 1, 1, 0, None, None, None, expect=2)
    """
    (ledger,) = run(tmp_path, program, capacity="32M", round=1, context_bytes="10M", launch_bytes="20M")
    assert (ledger["devices"][0]["live_bytes"], ledger["devices"][0]["failures"]) == (3 * MIB + 300, 1)


def test_a_pool_keeps_its_reserve_until_a_sync_and_then_its_threshold(tmp_path: Path) -> None:
    program = """
        start()
        call("cuMemFreeAsync", out("cuMemAllocAsync", 9 * MIB, None), None)
        pool = out("cuDeviceGetMemPool", 0)
        assert last("cuMemPoolGetAttribute", pool, RESERVED) > 10 * MIB
        call("cuMemPoolSetAttribute", pool, THRESHOLD, slot(4 * MIB))
        call("cuCtxSynchronize")
    """
    (device,) = run(tmp_path, program)[0]["devices"]
    assert device["pool"] == {"allocations": 1, "frees": 1, "used_bytes": 0, "reserved_bytes": 4 * MIB}
    assert (device["live_bytes"], device["allocations"]) == (4 * MIB, 0)


def test_virtual_memory_lasts_while_mapped_or_exported(tmp_path: Path) -> None:
    program = """
        start()
        properties = pack("4I2Q", 1, 1, 1, 0, 0, 0)
        base = out("cuMemAddressReserve", 4 * MIB, 0, 0, 0)
        handles = set()
        for offset in (0, 2 * MIB):
            handle = out("cuMemCreate", 2 * MIB, properties, 0)
            call("cuMemMap", base + offset, 2 * MIB, 0, handle, 0)
            call("cuMemRelease", handle)
            handles.add(handle)
        assert len(handles) == 1 and used() == 4 * MIB
        handle = out("cuMemRetainAllocationHandle", base + 5)
        descriptor = out("cuMemExportToShareableHandle", handle, 1, 0)
        call("cuMemRelease", handle)
        call("cuMemUnmap", base, 4 * MIB)
        assert used() == 2 * MIB
        os.close(descriptor)
        assert used() == 0
        call("cuMemCreate", slot(), 2 * MIB, pack("4I2Q", 1, 8, 1, 0, 0, 0), 0, expect=801)
    """
    (device,) = run(tmp_path, program)[0]["devices"]
    assert (device["allocations"], device["frees"], device["failures"]) == (2, 2, 0)


def test_graph_memory_comes_alive_at_launch_and_stays_until_trimmed(tmp_path: Path) -> None:
    program = """
        start()
        stream = out("cuStreamCreate", 0)
        call("cuStreamBeginCapture_v2", stream, 0)
        address = out("cuMemAllocAsync", 3 * MIB, stream)
        executable = out("cuGraphInstantiateWithFlags", last("cuStreamEndCapture", stream), 0)
        assert used() == 0
        call("cuGraphLaunch", executable, stream)
        call("cuGraphLaunch", executable, stream, expect=1)
        call("cuMemFree_v2", address)
        assert used() == 4 * MIB
        call("cuDeviceGraphMemTrim", 0)
    """
    (device,) = run(tmp_path, program)[0]["devices"]
    assert (device["peak_bytes"], device["live_bytes"], device["pool"]["allocations"]) == (4 * MIB, 0, 0)


def test_a_pool_query_breaks_a_capture_unless_relaxed(tmp_path: Path) -> None:
    program = """
        start()
        stream, pool, mode = out("cuStreamCreate", 0), out("cuDeviceGetMemPool", 0), slot(2)
        call("cuStreamBeginCapture_v2", stream, 0)
        call("cuStreamIsCapturing", None, slot(), expect=906)
        call("cuThreadExchangeStreamCaptureMode", mode)
        last("cuMemPoolGetAttribute", pool, RESERVED)
        call("cuThreadExchangeStreamCaptureMode", mode)
        call("cuMemPoolGetAttribute", pool, RESERVED, slot(), expect=900)
        call("cuStreamEndCapture", stream, slot(), expect=901)
    """
    assert run(tmp_path, program)[0]["violations"] == ["cuMemPoolGetAttribute invalidated a stream capture"]


@pytest.mark.parametrize(("major", "direct"), [(12, 0), (13, 0), (13, 1)])
def test_a_device_reset_drops_plain_memory_but_not_pool_memory(
    tmp_path: Path, major: int, direct: int
) -> None:
    program = f"""
        load("cuda", "libcudart.so.{major}")
        call("cudaSetDevice", 1)
        out("cudaMalloc", MIB)
        out("cudaMallocAsync_ptsz", 512, None)
        call("cudaDeviceReset")
        out("cudaMalloc", 100)
        call("cudaMalloc", slot(), 1 << 40, expect=2)
        call("cudaGetLastError", expect=2)
        call("cudaGetLastError")
    """
    (ledger,) = run(tmp_path, program, devices=2, runtime_direct=direct)
    device = ledger["devices"][1]
    assert (device["allocations"], device["frees"], device["pool"]["used_bytes"]) == (2, 1, 512)
    assert ledger["calls"]["cudaMalloc"] == ledger["calls"]["cuMemAlloc_v2"] == 3
    assert ledger["calls"]["cuMemAllocAsync_ptsz"] == 1


def test_lookups_give_the_variant_of_the_version(tmp_path: Path) -> None:
    program = """
        assert look_up("cuCtxCreate", 11040) == address_of("cuCtxCreate_v3")
        assert look_up("cuMemAlloc", 3010) == address_of("cuMemAlloc")
        assert look_up("cuMemAlloc", 12000, 2) == address_of("cuMemAlloc_v2")
        assert look_up("cuMemcpyHtoD", 12000, 2) == address_of("cuMemcpyHtoD_v2_ptds")
        assert look_up("cuGreenCtxCreate", 12000) == look_up("cuNothing", 12000) == 0
        call("cuGetProcAddress", b"cuInit", slot(), 13000, 0, expect=1)
    """
    run(tmp_path, program, driver_version=12000)


def test_a_child_forked_after_init_is_refused(tmp_path: Path) -> None:
    program = """
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,GPU-c0da5100,7,1"
        start()
        if os.fork() == 0:
            call("cuMemAlloc_v2", slot(), 1, expect=3)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    parent, child = run(tmp_path, program, devices=3)
    assert [device["uuid"][:12] for device in parent["devices"]] == ["GPU-c0da5102", "GPU-c0da5100"]
    assert (child["devices"], child["calls"]) == ([], {"cuMemAlloc_v2": 1})


def test_processes_share_a_device_until_one_dies(tmp_path: Path) -> None:
    program = """
        ready, announce = os.pipe()
        if (child := os.fork()) == 0:
            start()
            out("cuMemAlloc_v2", 6 * MIB)
            os.write(announce, b"x")
            time.sleep(30)
            os._exit(1)
        os.read(ready, 1)
        start()
        call("cuMemAlloc_v2", slot(), 4 * MIB, expect=2)
        assert nvml_processes() == {child: 6 * MIB, os.getpid(): 0}
        os.kill(child, 9)
        os.wait()
        out("cuMemAlloc_v2", 4 * MIB)
        assert nvml_processes() == {os.getpid(): 4 * MIB}
    """
    run(tmp_path, program, capacity="8M", shared=tmp_path / "machine")


def test_a_blocked_free_has_released_its_address_and_can_be_cancelled(tmp_path: Path) -> None:
    program = """
        start()
        load("pthread", "libc.so.6")
        address = out("cuMemAlloc_v2", MIB)
        thread = out("pthread_create", None, address_of("cuMemFree_v2"), address)
        while used() > 0:
            time.sleep(0.001)
        assert out("cuMemAlloc_v2", MIB) == address
        call("pthread_cancel", thread)
        assert last("pthread_join", thread) == 2**64 - 1
        assert used() == MIB
    """
    run(tmp_path, program, free_delay_us=600_000_000)


def test_cupti_has_one_subscriber_and_reports_static_variables(tmp_path: Path) -> None:
    program = """
        start()
        load("cupti", "libcupti.so.13")
        out("cuptiSubscribe", None, None)
        call("cuptiSubscribe", slot(), None, None, expect=39)
        records = collect_memory_records()
        out("cuModuleLoadData", b"")
        call("cuMemFree_v2", out("cuMemAlloc_v2", 100))
        assert records == []
        call("cuptiActivityFlushAll", 0)
        assert records == [(1, 6, 4096), (1, 3, 100), (2, 3, 100)], records
    """
    run(tmp_path, program, module_static_bytes="4K")


def test_imported_memory_is_not_owned(tmp_path: Path) -> None:
    program = """
        start()
        pool = out("cuMemPoolCreate", pack("4I72x", 1, 1, 1, 0))
        block = out("cuMemAllocFromPoolAsync", 1000, pool, None)
        descriptor = out("cuMemPoolExportToShareableHandle", pool, 1, 0)
        call("cuMemPoolExportPointer", ticket := ctypes.create_string_buffer(64), block)
        imported = out("cuMemPoolImportFromShareableHandle", descriptor, 1, 0)
        before = used()
        copy = out("cuMemPoolImportPointer", imported, ticket)
        external = out("cuImportExternalMemory", pack("I20xQ72x", 1, MIB))
        buffer = out("cuExternalMemoryGetMappedBuffer", external, pack("2Q72x", 0, MIB))
        call("cuMemPoolDestroy", pool)
        assert used() == before > 0
        for address in (copy, buffer, block):
            call("cuMemFree_v2", address)
        assert used() == 0
    """
    (device,) = run(tmp_path, program)[0]["devices"]
    assert (device["frees"], device["pool"]["frees"], device["live_bytes"]) == (0, 1, 0)


def test_only_the_last_release_ends_the_primary_context(tmp_path: Path) -> None:
    program = """
        start()
        out("cuMemAlloc_v2", 100)
        out("cuMemHostAlloc", 100, 0)
        out("cuMemAllocFromPoolAsync", 64, out("cuMemPoolCreate", pack("4I72x", 1, 0, 3, 0)), None)
        green = out("cuGreenCtxCreate", None, 0, 1)
        call("cuDevicePrimaryCtxRelease", 0)
        assert used() == 100
        call("cuGreenCtxDestroy", green)
        call("cuMemAlloc_v2", slot(), 1, expect=709)
    """
    (ledger,) = run(tmp_path, program)
    assert (ledger["devices"][0]["live_bytes"], ledger["pinned_live_bytes"]) == (0, 64)


def test_the_future_variant_is_offered_only_at_its_version(tmp_path: Path) -> None:
    program = """
        start()
        assert look_up("cuMemAlloc", 13000) == address_of("cuMemAlloc_v2")
        assert ctypes.CFUNCTYPE(ctypes.c_int)(look_up("cuMemAlloc", 14000))(123, 0, slot()) == 0
    """
    (ledger,) = run(tmp_path, program, future_variant=1)
    assert (ledger["devices"][0]["live_bytes"], ledger["calls"]["cuMemAlloc_v3"]) == (123, 1)


def test_only_harmless_extra_calls_are_allowed() -> None:
    without = {"calls": {"cuInit": 1, "cuMemAlloc_v2": 2}}
    harmless = {"cuStreamIsCapturing_ptsz": 3, "cuDeviceGetUuid_v2": 1, "cuDeviceGet": 1}
    forbidden = {"cuInit": 1, "cudaGetDevice": 2, "cuStreamGetDevice": 1, "cuDeviceGetLuid": 1}
    assert forbidden_extra_calls(without, [without, {"calls": harmless | forbidden}]) == forbidden
