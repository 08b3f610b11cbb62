"""The program in the frozen traces: subject.py finished|killed|rotated|heaps"""

import ctypes
import os
import signal
import sys
import time

calls = ctypes.CDLL("libsubject.so")


def train(steps, leak_period):
    calls.train(ctypes.c_uint64(steps), ctypes.c_uint64(leak_period))


def last_words():
    """Its stacks, ranges and thread are new, and it is over long before the next flush."""
    calls.take_every_kind(b"last words")
    calls.use_second_device(b"last thread")
    os.kill(os.getpid(), signal.SIGKILL)


ending = sys.argv[1]
calls.take_every_kind("wéights".encode())
calls.use_second_device(b"loader")
for _ in range(6):
    train(10, 1)
    time.sleep(0.05)
calls.run_out_of_memory()
if ending == "heaps":
    calls.use_heaps()
if ending in ("rotated", "heaps"):
    for _ in range(20 if ending == "rotated" else 3):
        train(1000, 500)
        time.sleep(0.05)
if ending == "killed":
    train(400, 100)  # The ring wraps.
    time.sleep(0.5)
    last_words()
