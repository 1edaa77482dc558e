"""State that differs between ranks comes back to its own rank."""

import functools

import pytest
from distributed_loops import LOOPS

from support.exact_resume import assert_same_bits, run_three_ways
from waypost import tune

pytestmark = [pytest.mark.xdist_group("ranks"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    wrap = functools.partial(tune.with_workers, workers=2)
    return run_three_ways(LOOPS, tmp_path_factory.mktemp("loops"), wrap=wrap)


@pytest.mark.slow(seconds=8)
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_ends_with_the_bits_of_its_unbroken_run(runs, name):
    assert_same_bits(runs[0], name)
    assert "WAYPOST_SILENCE" not in "".join(runs[1].values())
