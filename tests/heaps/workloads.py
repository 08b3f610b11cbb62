"""Ways to use any array library's allocator. Each prints the library's own figures at its end."""

import json
import os
import signal
import sys

MiB = 1 << 20


def healthy(make):
    weights = [make(8 * MiB) for _ in range(4)]
    for _ in range(12):
        batch = [make(size) for size in (1000, 3 * MiB, 16 * MiB)]
    return weights, batch


def killed(make):
    """Its figures are printed while its arrays live."""
    return healthy(make)


def leak(make):
    history = []
    while True:
        make(4 * MiB)
        history.append(make(32 * MiB))  # mark: leak


def only_keeps(make):
    """Nothing in it shows a step."""
    history = []
    while True:
        history.append(make(32 * MiB))


def grows_one(make):
    """As concatenating does."""
    for size in range(4 * MiB, 1024 * MiB, 4 * MiB):
        _whole = make(size)


def past_any_cap(make):
    """It would just fit in a device of 1 GiB, with no margin."""
    return make(500 * MiB), make(510 * MiB)


def too_large(make):
    """For a heap with a cap of 256 MiB."""
    return make(96 * MiB), make(96 * MiB), make(96 * MiB)  # mark: too large


def holes(make):
    """Likewise."""
    arrays = [make(16 * MiB) for _ in range(15)]
    del arrays[::2]
    return arrays, make(48 * MiB)


def build_weights(make, count=12):
    """As an initialiser does, each by way of a temporary."""
    weights = []
    for _ in range(count):
        weights.append((make(8 * MiB), make(8 * MiB))[1])
    return weights


def run_layers(make, size):
    batch = make(size)  # mark: batch
    for _ in range(6):
        _hidden = make(2 * size)
    return batch


def trains(make):
    weights = build_weights(make)
    for _ in range(5):
        run_layers(make, 2 * MiB)
    return weights


def long_input(make):
    """The rest are for a heap with a cap of 256 MiB too."""
    _weights = build_weights(make)
    for size in (4, 5, 3, 4, 5, 4, 48):
        run_layers(make, size * MiB)


def first_step_too_large(make):
    _weights = build_weights(make, 20)
    run_layers(make, 40 * MiB)


def late_evaluation(make):
    _weights = build_weights(make, 24)
    for _ in range(8):
        run_layers(make, MiB)
    return make(80 * MiB)


def attempt(make, size):
    first = make(size)
    second = make(size // 2)
    return first, second, make(size // 2)


def retries_in_handler(make):
    _weights = build_weights(make, 8)
    try:
        return attempt(make, 112 * MiB)
    except Exception:
        return attempt(make, 48 * MiB)  # mark: retry


def retries_after_handler(make, size=48 * MiB):
    _weights = build_weights(make, 8)
    try:
        return attempt(make, 112 * MiB)
    except Exception:
        pass
    return attempt(make, size)


def retries_too_large(make):
    return retries_after_handler(make, 108 * MiB)


WORKLOADS = [healthy, killed, leak, only_keeps, grows_one, past_any_cap, too_large, holes, trains, long_input]
WORKLOADS += [
    first_step_too_large,
    late_evaluation,
    retries_in_handler,
    retries_after_handler,
    retries_too_large,
]


def main(make, figures, errors, more=()):
    """`make` takes a size in bytes."""
    workloads = {work.__name__: work for work in (*WORKLOADS, *more)}
    try:
        _alive = workloads[sys.argv[1]](make)
    except errors:
        print(json.dumps(figures()))
        sys.exit(1)
    print(json.dumps(figures()), flush=True)
    if sys.argv[1] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
