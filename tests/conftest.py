import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
