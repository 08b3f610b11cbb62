import pytest
from harness import LIBRARIES, PROGRAMS, SIM, clean_environment
from scenarios.expectations import list_scenarios, stated_and_reported

ALL = list_scenarios(PROGRAMS, clean_environment() | {"LD_LIBRARY_PATH": f"{SIM}:{LIBRARIES}"})


@pytest.mark.parametrize(
    ("program", "name"), [(program, name) for program, name, runs in ALL if runs != "driven"]
)
def test_is_unharmed_and_exact(lab, program, name):
    run = lab.compare(program, name)
    run.assert_matches_simulator()
    stated, reported = stated_and_reported(run.stdout, run.report()["processes"][0])
    assert reported == stated
