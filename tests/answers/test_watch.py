"""`watch`, in a real terminal and in a pipe."""

import json
import shlex
import subprocess
import time

import pytest
from harness import TOOL, MiB, clean_environment, vramtrace


class Terminal:
    """A tmux server of its own, whose window runs `command` and then tells how that left the terminal."""

    def __init__(self, folder, command, columns, rows):
        self._folder = folder
        script = f'trap : INT; found=$(stty -g); {shlex.join(map(str, command))}; echo "status $?"; '
        script += '[ "$found" = "$(stty -g)" ] && echo restored; read -r _'
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "sh", "-c", script)

    def tmux(self, *arguments):
        command = ["tmux", "-f", "/dev/null", "-S", "tmux.socket", *map(str, arguments)]
        environment = {name: value for name, value in clean_environment().items() if name != "TMUX"}
        return subprocess.run(
            command, cwd=self._folder, env=environment, capture_output=True, text=True, check=True
        ).stdout

    def wait_for(self, *parts):
        deadline = time.monotonic() + 60
        while True:
            screen = self.tmux("capture-pane", "-p")
            if all(part in screen for part in parts):
                return screen
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)

    def modes(self):
        return self.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}").strip()


@pytest.fixture
def watch(lab):
    terminals = []

    def start(trace, *arguments, columns=100, rows=30):
        terminals.append(
            Terminal(lab.folder, [TOOL, "watch", trace, "--interval", "100ms", *arguments], columns, rows)
        )
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.tmux("kill-server")


def order(child, letters):
    child.stdin.write(letters)
    child.stdin.flush()


def test_it_waits_for_the_job_follows_it_and_leaves_the_last_view(lab, watch):
    terminal = watch(lab.folder / "job")
    terminal.wait_for("Waiting for the job")
    _, child = lab.start("growth", "obedient", trace=lab.folder / "job")
    order(child, "a")
    terminal.wait_for("1 running", "GPU 0", "peak 100 MiB", "No alerts.", "Top holders")
    assert terminal.modes() == "1 0 0"
    order(child, "af")
    screen = terminal.wait_for("peak 200 MiB", "ran out of memory", "2  blocks")
    assert "100 MiB" not in screen
    child.kill()
    terminal.wait_for("1 interrupted", "peak 200 MiB", "status 0", "restored")
    assert terminal.modes() == "0 1 1"


@pytest.mark.parametrize("key", ["q", "C-c"])
def test_a_small_terminal_keeps_the_top_and_is_restored(lab, watch, key):
    run, child = lab.start("growth", "obedient")
    order(child, "a")
    terminal = watch(run.trace, columns=40, rows=5)
    lines = terminal.wait_for("1 running", "GPU 0", "q quits").splitlines()
    assert lines[0].startswith("growth: 1 running")
    terminal.tmux("resize-window", "-x", 100, "-y", 20)
    terminal.wait_for("peak 100 MiB", "Top holders")
    terminal.tmux("send-keys", key)
    terminal.wait_for("status 0", "restored")
    assert terminal.modes() == "0 1 1"
    assert child.poll() is None


@pytest.mark.parametrize("ends", ["job", "reader"])
def test_in_a_pipe_it_gives_a_line_of_json_per_refresh_until_either_end_goes(lab, ends):
    run, child = lab.start("growth", "obedient")
    order(child, "aaa")
    arguments = ["--json", "--interval", "50ms"]
    _, follower = lab.start(TOOL, "watch", run.trace, "--follow", *arguments, shim=False)
    for line in follower.stdout:
        if [device["live_bytes"] for device in json.loads(line)["processes"][0]["devices"]] == [300 * MiB]:
            break
    else:
        pytest.fail(follower.stderr.read())
    assert "1 running" in vramtrace("watch", run.trace, "--once").stdout
    if ends == "reader":
        follower.stdout.close()
        assert (follower.wait(60), follower.stderr.read()) == (0, "")
        return
    _, watcher = lab.start(TOOL, "watch", run.trace, *arguments, shim=False)
    assert json.loads(watcher.stdout.readline())["processes"][0]["status"] == "running"
    child.stdin.close()
    assert json.loads(watcher.stdout.readlines()[-1])["processes"][0]["status"] == "completed"
    assert watcher.wait(60) == 0
