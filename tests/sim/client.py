"""A terse ctypes client for the programs in test_simulator.py."""

import ctypes
import struct
from typing import Any

MIB = 1 << 20
THRESHOLD, RESERVED = 4, 5  # pool attributes

_libraries = {"cu": ctypes.CDLL("libcuda.so.1")}
_callbacks: list[object] = []


def load(prefix: str, soname: str) -> None:
    _libraries[prefix] = ctypes.CDLL(soname)


def _function(name: str) -> Any:
    return _libraries[max((prefix for prefix in _libraries if name.startswith(prefix)), key=len)][name]


def address_of(name: str) -> int | None:
    return ctypes.cast(_function(name), ctypes.c_void_p).value


def slot(value: int = 0) -> "ctypes.Array[ctypes.c_uint64]":
    return (ctypes.c_uint64 * 1)(value)


def call(name: str, *arguments: object, expect: int = 0) -> None:
    result = _function(name)(*(ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments))
    assert result == expect, f"{name} returned {result}"


def out(name: str, *arguments: object) -> int:
    """Calls a function whose first parameter receives its result."""
    call(name, result := slot(), *arguments)
    return int(result[0])


def last(name: str, *arguments: object) -> int:
    """Calls a function whose last parameter receives its result."""
    call(name, *arguments, result := slot())
    return int(result[0])


def start() -> None:
    call("cuInit", 0)
    call("cuCtxSetCurrent", out("cuDevicePrimaryCtxRetain", 0))


def used() -> int:
    return last("cuMemGetInfo_v2", None) - out("cuMemGetInfo_v2", None)


def look_up(name: str, version: int, flags: int = 0) -> int:
    call("cuGetProcAddress_v2", name.encode(), result := slot(), version, flags, None)
    return int(result[0])


def nvml_processes() -> dict[int, int]:
    load("nvml", "libnvidia-ml.so.1")
    call("nvmlInit_v2")
    count, entries = slot(8), ctypes.create_string_buffer(8 * 24)
    call("nvmlDeviceGetComputeRunningProcesses_v3", last("nvmlDeviceGetHandleByIndex_v2", 0), count, entries)
    return dict(struct.iter_unpack("IQ8x", entries.raw[: count[0] * 24]))


def collect_memory_records() -> list[tuple[int, ...]]:
    """Enables MEMORY2. The list receives (operation, memory kind, bytes), through a buffer of two records."""
    records: list[tuple[int, ...]] = []
    storage = ctypes.create_string_buffer(300)
    word, words = ctypes.c_uint64, ctypes.POINTER(ctypes.c_uint64)

    def request(buffer: Any, size: Any, _limit: Any) -> None:
        buffer[0], size[0] = ctypes.addressof(storage), len(storage)

    def complete(_context: int, _stream: int, _buffer: int, _size: int, valid: int) -> None:
        record = slot()
        while _function("cuptiActivityGetNextRecord")(storage, word(valid), record) == 0:
            records.append(struct.unpack("4xII12xQ", ctypes.string_at(record[0], 32)))

    _callbacks.append(ctypes.CFUNCTYPE(None, words, words, words)(request))
    _callbacks.append(ctypes.CFUNCTYPE(None, word, word, word, word, word)(complete))
    call("cuptiActivityRegisterCallbacks", *_callbacks)
    call("cuptiActivityEnable", 49)
    return records
