"""What every command promises: the user's text stays text, 100 columns, colour, pipes and help."""

import json
import os
import pty
import re
import shlex
import subprocess
import unicodedata

import pytest
from harness import TOOL, Lab, clean_environment, vramtrace

COMMANDS = re.findall(r"^  (\w+) {2,}", vramtrace("--help").stdout.split("ubcommands:")[1], re.MULTILINE)
VIEWS = [
    "report",
    "report --all-frames",
    "report --at peak --range *",
    "report --by range",
    "report --by thread",
    "report --by stack",
    "oom",
    "timeline",
    "leaks",
    "leaks --all-frames",
    "diff --from 0",
    "check --max-peak 1M",
    "watch",
]
VALID = '=a,"b"\n</script>\x1b[2J\x1b]0;title\x07\u009b\r\t' + "層" * 60 + "🔥⭐" * 20 + " tail"
NAME = VALID.encode() + b"\xff\xc3("


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("named")).run("growth", "named", os.fsdecode(NAME)).trace


def line_of(view, trace):
    command, *arguments = view.split()
    return [command, trace, *arguments]


def status_of(view):
    return int(view.startswith("check"))


def columns(line):
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in line)


def on_terminal(arguments, **variables):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in clean_environment().items() if name != "NO_COLOR"}
    with subprocess.Popen(
        [TOOL, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=theirs,
        env=environment | {"TERM": "xterm"} | variables,
    ):
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 65536):
                output += chunk
        except OSError:  # The other end has closed.
            pass
    os.close(ours)
    return output.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("view", VIEWS)
def test_text_fits_and_names_cannot_control_the_terminal(trace, view):
    text = vramtrace(*line_of(view, trace), status=status_of(view)).stdout
    assert [letter for letter in text if unicodedata.category(letter) == "Cc" and letter != "\n"] == []
    assert [line for line in text.splitlines() if columns(line) > 100] == []
    assert '=a,"b"\\n' in text or view in ("report --by stack", "check --max-peak 1M")


@pytest.mark.parametrize("view", [view for view in VIEWS if "--all-frames" not in view])
def test_json_keeps_valid_names_exactly(trace, view):
    document = json.loads(vramtrace(*line_of(view, trace), "--json", status=status_of(view)).stdout)
    assert document["schema"] == 1
    assert json.dumps(VALID + "\ufffd\ufffd(")[1:-1] in json.dumps(document)


@pytest.mark.parametrize(
    "view", ["report", "oom", "timeline", "leaks", "diff --from 0", "check", "watch --once"]
)
def test_colour_is_for_terminals_that_want_it(trace, view):
    plain = vramtrace(*line_of(view, trace), status=status_of(view)).stdout
    coloured = on_terminal(line_of(view, trace))
    assert coloured != plain
    assert re.sub(r"\x1b\[[0-9;]*m", "", coloured) == plain
    assert on_terminal(line_of(view, trace), NO_COLOR="1") == plain
    assert on_terminal(line_of(view, trace), TERM="dumb") == plain


@pytest.mark.parametrize(
    "view", ["report", "report --json", "oom", "timeline", "leaks", "diff --from 0", "check", "watch"]
)
def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(trace, view):
    reader, writer = os.pipe()
    os.close(reader)
    closed = subprocess.run([TOOL, *line_of(view, trace)], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (closed.returncode, closed.stderr) == (status_of(view), b"")
    with open("/dev/full", "wb") as full:
        failed = subprocess.run([TOOL, *line_of(view, trace)], stdout=full, stderr=subprocess.PIPE)
    assert (failed.returncode, failed.stderr.count(b"\n")) == (2, 1)


@pytest.mark.parametrize("view", ["report", "oom", "timeline", "leaks", "diff --from 0", "check", "watch"])
def test_nothing_to_read_is_one_line_and_status_2(tmp_path, view):
    result = vramtrace(*line_of(view, tmp_path / "no\x1b[2Jthing"), status=2)
    assert (result.stdout, result.stderr.count("\n"), "\x1b" in result.stderr) == ("", 1, False)


def test_the_help_lists_the_commands():
    assert {"run", "report", "oom", "timeline", "leaks", "diff", "check", "watch"} <= set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_and_has_an_example_of_real_options(command):
    text = vramtrace(command, "--help").stdout
    assert [line for line in text.splitlines() if columns(line) > 100] == []
    options, examples = text.split("Example:")
    assert f"vramtrace {command}" in examples
    for word in shlex.split(examples.split(" -- ")[0]):
        assert not word.startswith("-") or re.search(rf"[ ,]{word}\b", options), word
