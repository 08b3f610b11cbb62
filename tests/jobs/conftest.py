import sys
from pathlib import Path

import pytest
from harness import read_json

RANK_PROGRAM = Path(__file__).with_name("rank.py")


class Node:
    """Processes that share two simulated GPUs of 80 GiB, and one trace."""

    def __init__(self, lab):
        self.lab = lab
        self.trace = lab.folder / "job"
        self.settings = {
            "CUDASIM_CAPACITY": "80G",
            "CUDASIM_DEVICES": 2,
            "CUDASIM_SHARED": lab.folder / "gpus",
        }
        self.command = [sys.executable, "-S", RANK_PROGRAM]

    def start(self, actions, **options):
        _, child = self.lab.start(*self.command, trace=self.trace, **{**self.settings, **options})
        self.tell(child, actions)
        return child

    @staticmethod
    def tell(child, actions):
        print(actions, file=child.stdin, flush=True)
        assert child.stdout.readline() == "done\n", child.communicate()[1]

    def run(self, actions, **options):
        child = self.start(actions, **options)
        child.communicate()
        return child

    def oom(self):
        (oom,) = read_json("oom", self.trace)["ooms"]
        assert sum(row["bytes"] for row in oom["table"]) == oom["total_bytes"]
        oom["rows"] = {row["kind"]: row["bytes"] for row in oom["table"]}
        oom["words"] = " ".join([oom["explanation"], *oom["remarks"], *oom["advice"]])
        return oom


@pytest.fixture
def node(lab):
    return Node(lab)
