"""Finds the test programs and reads the stacks that they print. Runs on every Python that we test."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("VRAMTRACE_BUILD", ROOT / "build/dev")).resolve() / "tests/stack"
FAST, LIBUNWIND, LIBGCC = range(3)


class PythonFrame(NamedTuple):
    function: str
    file: str
    line: int


class NativeFrame(NamedTuple):
    module: str
    offset: int
    build_id: str
    file_size: int
    modified_ns: int


class Stack(NamedTuple):
    id: int
    record_bytes: int
    frames: list[PythonFrame | NativeFrame]

    @property
    def python(self) -> list[PythonFrame]:
        return [frame for frame in self.frames if isinstance(frame, PythonFrame)]

    @property
    def native(self) -> list[NativeFrame]:
        return [frame for frame in self.frames if isinstance(frame, NativeFrame)]


def parse_frame(line: str) -> PythonFrame | NativeFrame:
    kind, number, path, *rest = line.split("\t")
    if kind == "python":
        return PythonFrame(rest[0], path, int(number))
    return NativeFrame(path, int(number), rest[0], int(rest[1]), int(rest[2]))


def parse_stack(text: bytes) -> Stack:
    header, *lines = text.decode(errors="surrogateescape").rstrip("\n").split("\n")
    stack_id, record_bytes = map(int, header.split("\t"))
    return Stack(stack_id, record_bytes, [parse_frame(line) for line in lines])
