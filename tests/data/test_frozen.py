"""Every release reads the traces of every earlier format, and gives the same answers."""

import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import assert_process_matches

from data.frozen import ANSWERS, EVENTS_KEPT, answer, ask, digests, events

HERE = Path(__file__).parent
# Sentences for people, which a release may improve.
PROSE = {"message", "explanation", "advice", "label", "remark", "remarks", "evidence", "text"}


def traces_named(name):
    sources = sorted(HERE.glob(f"format-*/{name}"))
    return pytest.mark.parametrize(
        "source", sources, ids=lambda source: f"{source.parent.name}-{source.name}"
    )


every_trace = traces_named("*")


class Frozen:
    def __init__(self, source, folder):
        subprocess.run(["tar", "-xf", source / "trace.tar.xz", "--no-same-owner", "-C", folder], check=True)
        self.folder = folder
        self.expected = json.loads(lzma.decompress((source / "expected.json.xz").read_bytes()))
        # That release called a failure critical even if the program went on from it, as this program does.
        if source.parent.name == "format-1":
            self.expected["report"]["summary"]["level"] = "warning"
        self.ledgers = json.loads((source / "ledgers.json").read_text())

    def assert_answers(self):
        for command in ANSWERS:
            assert_contains(answer(self.folder, command), self.expected[command], command)

    def assert_events(self):
        rows = events(self.folder)
        assert_contains(rows[:EVENTS_KEPT], self.expected["first_events"], "first events")
        assert_contains(rows[-EVENTS_KEPT:], self.expected["last_events"], "last events")
        columns = {key: value for key, value in self.expected["columns"].items() if key not in PROSE}
        assert digests(rows, columns) == columns


@pytest.fixture
def frozen(source, tmp_path):
    return Frozen(source, tmp_path)


def assert_contains(actual, expected, where):
    """Equal, but for added keys, added findings and wording."""
    if where.endswith(".findings"):
        assert {finding["kind"] for finding in actual} >= {finding["kind"] for finding in expected}, where
    elif isinstance(expected, dict):
        assert actual.keys() >= expected.keys(), where
        for key in expected.keys() - PROSE:
            assert_contains(actual[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{where}[{index}]")
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected), where


def test_every_format_is_frozen(lab):
    (header,) = lab.run("growth", "warm_up_then_idle").trace.glob("*/process.vtp")
    newest = int.from_bytes(header.read_bytes()[8:12], "little")
    assert {path.name for path in HERE.glob("format-*")} == {f"format-{n + 1}" for n in range(newest)}


@every_trace
def test_answers_and_events_are_unchanged(frozen):
    frozen.assert_answers()
    frozen.assert_events()


@every_trace
def test_totals_equal_the_simulators(frozen):
    processes = {process["pid"]: process for process in answer(frozen.folder, "report")["processes"]}
    assert sorted(processes) == sorted(ledger["pid"] for ledger in frozen.ledgers)
    for ledger in frozen.ledgers:
        assert_process_matches(processes[ledger["pid"]], ledger)


@every_trace
def test_every_command_reads_it(frozen):
    for command in ("report", "oom", "timeline", "leaks", "diff --from peak", "watch --once"):
        assert "MiB" in ask(frozen.folder, *command.split()), command
        assert json.loads(ask(frozen.folder, *command.split(), "--json"))["schema"] == 1, command
    assert "out of memory" in ask(frozen.folder, "check", status=1).lower()
    assert "</html>" in ask(frozen.folder, "html", "-o", "-")
    pid = frozen.ledgers[0]["pid"]
    for form in ("csv", "perfetto", "pytorch", "pprof", "stormlog"):
        output = frozen.folder / f"{form}.jsonl"
        ask(frozen.folder, "export", "--format", form, "--pid", pid, "--last", 500, "-o", output)
        assert output.stat().st_size > 200, form
    ask(frozen.folder, "summarize")
    frozen.assert_answers()


@every_trace
def test_recover_changes_no_answer(frozen, source):
    outcomes = {process["outcome"] for process in answer(frozen.folder, "recover")["processes"]}
    assert outcomes == {"folded" if source.name == "killed" else "nothing_to_fold"}
    assert not list(frozen.folder.glob("trace/*/rings"))
    frozen.assert_answers()
    frozen.assert_events()


@traces_named("killed")
def test_only_the_rings_hold_the_last_events_and_their_definitions(frozen):
    def facts():
        rows = events(frozen.folder)
        sites = {frame["function"] for row in rows for frame in row.get("stack") or []}
        return {text for row in rows for text in (row["nvtx_inner_range"], row["thread_name"])} | sites

    last = {"last words", "last thread", "last_words"}
    assert last <= facts()
    shutil.rmtree(*frozen.folder.glob("trace/*/rings"))
    assert not last & facts()
    (process,) = answer(frozen.folder, "report")["processes"]
    assert (process["status"], process["exact"]) == ("interrupted", False)


@traces_named("killed")
def test_a_trace_may_hold_processes_of_two_formats(frozen, lab):
    lab.run("growth", "warm_up_then_idle", trace=frozen.folder / "trace")
    processes = json.loads(ask(frozen.folder, "report", "--json", "--run", "all"))["processes"]
    (old,) = frozen.expected["report"]["processes"]
    assert [process["exact"] for process in processes] == [True, True]
    assert_contains(
        next(each for each in processes if each["pid"] == old["pid"])["devices"], old["devices"], "devices"
    )


@traces_named("rotated")
def test_the_rotated_trace_was_pruned_and_kept_its_oom(frozen):
    (process,) = answer(frozen.folder, "report")["processes"]
    assert process["rotations"] > 2 and process["pruned_bytes"] > 0
    assert "wéights" in {holder["range"] for holder in process["devices"][0]["holders"]}
    assert list(frozen.folder.glob("trace/*/oom/segment-*"))
    assert len(answer(frozen.folder, "oom")["ooms"]) == 1


@traces_named("heaps")
def test_the_heaps_survive_a_checkpoint(frozen):
    (process,) = answer(frozen.folder, "report")["processes"]
    heaps = {heap["name"]: heap["allocated_bytes"] >> 20 for heap in process["devices"][0]["heaps"]}
    assert process["rotations"] > 0
    assert (heaps["outer"], heaps["inner"], heaps["pytorch"]) == (74, 60, 8)
    assert answer(frozen.folder, "oom")["ooms"][-1]["heap"] == "inner"
