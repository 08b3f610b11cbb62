"""Runs exports, and reads them in the ways that need no other program."""

import json
import pickle
import pickletools
from collections import Counter

from harness import vramtrace

# Those that PyTorch's viewer, which has an unpickler of its own, is known to take.
OPCODES = {
    *("PROTO", "STOP", "EMPTY_DICT", "MARK", "SETITEMS", "EMPTY_LIST", "APPENDS"),
    *("BINUNICODE", "BININT", "LONG1", "TUPLE2", "LONG_BINPUT", "LONG_BINGET"),
}


def export(run, kind, path, *options):
    vramtrace("export", run.trace, "--format", kind, "-o", path, *options)
    return path


def rows_of(run, *options):
    text = vramtrace("export", run.trace, "--format", "jsonl", *options).stdout
    return [json.loads(line) for line in text.split("\n") if line]


def by_rank(run):
    return {process["rank"]: process for process in run.report()["processes"]}


def used_bytes(device):
    return device["live_bytes"] - device["idle_bytes"]


def assert_deltas_add_up(rows):
    """After each event of one process, every running total is the sum of the deltas so far."""
    sums = Counter()
    for row, after in zip(rows, [*rows[1:], None], strict=True):
        sums[row["kind"]] += row["delta_bytes"]
        sums[row["level"]] += row["delta_bytes"]
        same_event = after and after["sequence"] == row["sequence"]
        if same_event or row["type"] == "restore" or row["sequence"] is None:
            continue
        assert row["live_bytes"] == sums["physical"], row
        assert row["pinned_bytes"] == sums["pinned"] + sums["registered"] + sums["host_vmm"], row
        assert row["reserve_bytes"] == sums["pool_reserve"] + sums["graph_reserve"], row
        for kind in ("plain", "pitched", "array", "vmm", "pool", "graph", "tensor", "managed"):
            assert row[f"{kind}_bytes"] == sums[kind], row


def load_snapshot(path):
    data = path.read_bytes()
    assert {opcode.name for opcode, _, _ in pickletools.genops(data)} <= OPCODES
    return pickle.loads(data)


def rewind(snapshot, index):
    """Plays one device backwards from its final segments, as the viewer does, and checks every step.

    Gives (reserved, allocated) after each entry, with the state before the first entry in front.
    """
    segments, blocks = {}, {}
    for segment in (segment for segment in snapshot["segments"] if segment["device"] == index):
        end = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == end
            end += block["size"]
            if block["state"] == "active_allocated":
                blocks[block["address"]] = block["size"]
        assert end == segment["address"] + segment["total_size"] < 2**53
        segments[segment["address"]] = end

    def enclosing(start, end):
        (found,) = [first for first, last in segments.items() if first <= start and end <= last]
        return found

    def totals():
        return sum(end - start for start, end in segments.items()), sum(blocks.values())

    states = [totals()]
    for entry in reversed(snapshot["device_traces"][index]):
        action, start = entry["action"], entry.get("addr", 0)
        end = start + entry["size"]
        if action == "alloc":
            enclosing(start, end)
            assert blocks.pop(start) == entry["size"]
        elif action == "free_completed":
            enclosing(start, end)
            assert not any(first < end and start < first + size for first, size in blocks.items())
            blocks[start] = entry["size"]
        elif action in ("segment_alloc", "segment_map"):
            assert not any(first < end and start < first + size for first, size in blocks.items())
            first = enclosing(start, end)
            last = segments.pop(first)
            assert action == "segment_map" or (first, last) == (start, end)
            segments |= {a: b for a, b in ((first, start), (end, last)) if a < b}
        elif action in ("segment_free", "segment_unmap"):
            assert not any(first < end and start < last for first, last in segments.items())
            if action == "segment_unmap":
                end = segments.pop(end, end)
                start = next((first for first, last in segments.items() if last == start), start)
            segments[start] = end
        else:
            assert action in ("free_requested", "oom")
        states.append(totals())
    return states[::-1]
