"""Allocators of a program's own, which report through vramtrace.h."""

import ctypes
import os
import signal
import sys

from sim import client

MiB = 1 << 20
SHIM = ctypes.CDLL(None)
OK, NOT_RECORDING, INVALID, UNAVAILABLE = 0, -2, -3, -4


def call(name, *arguments):
    return SHIM[f"vramtrace_{name}"](*(ctypes.c_int64(a) if isinstance(a, int) else a for a in arguments))


class Slab:
    """Hands out an arena from its start, and takes back only the latest block."""

    def __init__(self, name, start, size, parent=None):
        self.id = call("register_heap", name.encode(), parent)
        self.top, self.end = start, start + size

    def take(self, size):
        if self.top + size > self.end:
            assert SHIM.vramtrace_heap_fail(self.id, 0, ctypes.c_uint64(size)) == OK
            os._exit(1)
        self.top += size
        block = map(ctypes.c_uint64, (self.top - size, size))
        assert SHIM.vramtrace_heap_allocate(self.id, -1, *block, None) == OK
        return self.top - size

    def give_back(self, address):
        assert call("heap_free", self.id, address) == OK
        self.top = address


def slab(name="slab", size=256 * MiB):
    return Slab(name, client.out("cuMemAlloc_v2", size), size)


def leak():
    heap = slab()
    while True:
        heap.give_back(heap.take(MiB))
        heap.take(8 * MiB)  # mark: leak


def long_request():
    """The allocator reports a failure from another line than a block."""
    heap = slab()
    for size in [2, 3, 1, 2] * 5 + [90]:
        request = heap.take(size * MiB)
        heap.give_back(heap.take(2 * size * MiB))
        heap.give_back(request)


def state_beside_results():
    """One line makes both, as a compiled step does, in epochs that begin with a permutation."""
    heap, state = slab(), []
    for _ in range(2):
        heap.take(4096)
        for _ in range(20):
            batch = heap.take(MiB)
            old, (*state, _result) = state, [heap.take(size) for size in (2 * MiB, 2 * MiB, int(sys.argv[2]))]
            for block in (batch, *old):
                assert call("heap_free", heap.id, block) == OK
    os._exit(0)


def nested():
    """The inner heap is registered late, and many segments follow."""
    outer = slab("outer")
    outer.take(10 * MiB)
    start = outer.take(100 * MiB)
    call("snapshot", b"before")
    inner = Slab("<inner> & co", start, 100 * MiB, b"outer")
    inner.take(30 * MiB)
    for _ in range(int(sys.argv[2])):
        inner.give_back(inner.take(1 + int.from_bytes(os.urandom(2), "little")))
    os.kill(os.getpid(), signal.SIGKILL)


def settles_for_less():
    heap = call("register_heap", b"slab", None)
    assert call("heap_begin_growth", heap) == OK
    client.call("cuMemAlloc_v2", client.slot(), 2000 * MiB, expect=2)
    client.out("cuMemAlloc_v2", 1000 * MiB)
    assert call("heap_end_growth") == OK
    client.out("cuMemAlloc_v2", MiB)


def on_the_host():
    Slab("staging", client.out("cuMemAllocHost_v2", MiB), MiB).take(1000)
    slab().take(MiB)


def beside_pytorch():
    import torch

    slab(size=700 * MiB).take(50 * MiB)
    _kept = torch.empty(100 * MiB, dtype=torch.uint8, device="cuda")
    torch.empty(400 * MiB, dtype=torch.uint8, device="cuda")


def misses_frees():
    heap = slab()
    for offset in range(3):
        call("heap_allocate", heap.id, 0, heap.top + offset, 100 * MiB, None)


def unreported():
    client.out("cuMemAlloc_v2", int(sys.argv[2]) * MiB)
    sys.exit(int(sys.argv[3]))


def misuse():
    assert call("register_heap", b"early", None) == EARLY
    for name in (None, b"", b"x" * 64, b"pytorch", b"cuda_pool"):
        assert call("register_heap", name, None) == INVALID, name
    for name, parent in ((b"orphan", b"nobody"), (b"early", b"pytorch")):
        assert call("register_heap", name, parent) == INVALID, name
    for arguments in (
        (99, 0, 4096, 1),
        (-1, 0, 4096, 1),
        (EARLY, 0, 0, 1),
        (EARLY, 0, 4096, 0),
    ):
        assert call("heap_allocate", *arguments, None) == INVALID, arguments
    assert call("heap_fail", EARLY, 7, 1) in (INVALID, NOT_RECORDING)
    ids = [call("register_heap", b"heap %d" % i, None) for i in range(32)]
    assert len(set(ids[:-1])) == 31 and min(ids[:-1]) > 0 and ids[-1] == UNAVAILABLE
    print(call("heap_allocate", EARLY, 0, client.out("cuMemAlloc_v2", MiB), 100, None))


if sys.argv[1] == "misuse":
    EARLY = call("register_heap", b"early", None)
    assert call("heap_allocate", EARLY, 0, 4096, 1, None) == NOT_RECORDING
client.start()
globals()[sys.argv[1]]()
