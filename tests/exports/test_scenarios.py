"""Whatever a scenario does to its memory, the rows and the snapshot add up to the report."""

import pytest
from harness import LIBRARIES, PROGRAMS, SIM, clean_environment
from scenarios.expectations import list_scenarios

from exports.support import assert_deltas_add_up, export, load_snapshot, rewind, rows_of, used_bytes

ALL = list_scenarios(PROGRAMS, clean_environment() | {"LD_LIBRARY_PATH": f"{SIM}:{LIBRARIES}"})


@pytest.mark.full
@pytest.mark.parametrize(
    ("program", "name"), [(program, name) for program, name, runs in ALL if runs != "driven"]
)
def test_adds_up(lab, tmp_path, program, name):
    run = lab.run(program, name)
    process = run.report()["processes"][0]
    rows = rows_of(run, "--pid", process["pid"])
    assert_deltas_add_up(rows)
    assert rows[-1]["pinned_bytes"] == process["pinned_live_bytes"]
    assert rows[-1]["managed_bytes"] == process["managed_live_bytes"]

    snapshot = load_snapshot(export(run, "pytorch", tmp_path / "snapshot", "--pid", process["pid"]))
    for device in process["devices"]:
        states = rewind(snapshot, device["ordinal"])
        assert (states[0], states[-1]) == ((0, 0), (device["live_bytes"], used_bytes(device)))
