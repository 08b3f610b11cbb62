import pytest

from live.puppet import OUT_OF_MEMORY, Puppet

QUIET = {"VRAMTRACE_QUIET": 1, "VRAMTRACE_SAMPLE_INTERVAL": 0}


@pytest.mark.parametrize("kind", ["plain", "pitched", "array", "vmm", "pool"])
def test_each_kind_fits_to_the_byte_and_is_refused_past_it(lab, kind):
    puppet = Puppet(lab, VRAMTRACE_LIMIT="100M", CUDASIM_CONTEXT_BYTES="300M", **QUIET)
    puppet.do("take plain 36", "take managed 200", "take pinned 200")
    assert puppet.ask(f"take {kind} 66") == OUT_OF_MEMORY
    puppet.do(f"take {kind} 64")
    assert puppet.ask("info") == [0, 100, 100]
    assert puppet.ask("take plain 1") == OUT_OF_MEMORY
    puppet.do("free")
    assert puppet.ask("info") == [64, 100, 100]
    puppet.do("take plain 64")
    puppet.end()
    assert puppet.run.device()["failures"] == 2
    assert [oom["cause"] for oom in puppet.run.ooms()] == ["limit", "limit"]


def test_a_share_is_of_each_device_and_a_reset_gives_it_back(lab):
    puppet = Puppet(lab, VRAMTRACE_LIMIT="25%", CUDASIM_DEVICES=2, **QUIET)
    puppet.do("take plain 250")
    puppet.ask("use 1")
    puppet.do("take plain 200")
    assert puppet.ask("info") == [50, 250, 250]
    puppet.do("reset")
    puppet.ask("use 0")
    assert puppet.ask("info") == [250, 250, 250]


def test_a_request_that_the_driver_refuses_is_rolled_back(lab):
    puppet = Puppet(lab, VRAMTRACE_LIMIT="900M", CUDASIM_CONTEXT_BYTES="300M", **QUIET)
    assert puppet.ask("take plain 800") == OUT_OF_MEMORY
    assert puppet.ask("info") == [700, 900, 900]
    puppet.do("take plain 700")


def test_pinned_and_registered_memory_share_a_limit_of_their_own(lab):
    puppet = Puppet(lab, VRAMTRACE_PINNED_LIMIT="10M", **QUIET)
    puppet.do("take plain 500", "take pinned 6", "take registered 4")
    assert [puppet.ask(f"take {kind} 1") for kind in ("pinned", "registered")] == [OUT_OF_MEMORY] * 2
    puppet.do("free", "take pinned 4")
    assert puppet.ask("info") == [500, 1000, 1000]


def test_racing_threads_get_exactly_the_limit(lab):
    puppet = Puppet(lab, VRAMTRACE_LIMIT="777M", **QUIET)
    assert puppet.ask("race 1 200") == 777


def test_memory_is_not_given_out_before_its_free_has_returned(lab):
    puppet = Puppet(lab, VRAMTRACE_LIMIT="4M", CUDASIM_FREE_DELAY_US=2_000_000, **QUIET)
    assert puppet.ask("race_and_free 4 1") == 1
    assert puppet.ask("info") == [4, 4, 4]
