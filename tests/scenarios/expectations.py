"""What scenario programs say of themselves. It needs no pytest, so that the GPU suite can use it too."""

import subprocess


def list_scenarios(folder, environment):
    """(program, scenario, where it runs) for every program in the folder."""
    found = []
    for program in sorted(folder.iterdir()):
        listing = subprocess.run(
            [program, "--list"], env=environment, capture_output=True, text=True, check=True
        )
        found += [(program.name, *line.split()) for line in listing.stdout.splitlines()]
    return found


def stated_and_reported(stdout, process):
    """Two dictionaries by path: the scenario's `expect` lines, and the report's values for them."""
    stated = {}
    reported = {}
    for line in stdout.splitlines():
        if line.startswith("expect "):
            _, path, value = line.split()
            stated[path] = int(value)
            reported[path] = follow(process, path.split("."))
    return stated, reported


def follow(value, keys):
    for key in keys:
        try:
            value = value[int(key)] if isinstance(value, list) else value[key]
        except (IndexError, KeyError, TypeError):
            return None
    return value
