"""State that differs between ranks comes back to its own rank."""

import functools

import pytest

import waypost
from support.distributed_loops import LOOPS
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


@pytest.mark.parametrize("differs", [True, False])
def test_only_state_that_differs_is_refused_at_another_size(fit, tmp_path, differs):
    def train(config):
        context, state = tune.get_context(), {"total": 0}
        tune.track(state=state)
        for _ in tune.steps(2):
            state["total"] += 1 + differs * context.get_world_rank()
            tune.report(state)

    (first,) = fit(tune.with_workers(train, 2), resume=True)
    waypost.open_experiment(tmp_path / "run").extend(first, iterations=3)
    (result,) = fit(tune.with_workers(train, 1), resume=True)
    if differs:
        assert "'state/total' differed between the 2 ranks" in str(result.error)
    else:
        assert result.metrics["total"] == 3
