"""Loops in other people's styles end with the same bits, however often they are interrupted."""

from pathlib import Path

import pytest
from loops import LOOPS

import waypost
from support.exact_resume import assert_same_bits, leave_each_out, run_three_ways
from waypost import tune

pytestmark = [
    pytest.mark.slow(seconds=3),
    pytest.mark.xdist_group("loops"),
    pytest.mark.timeout(600),
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_three_ways(LOOPS, tmp_path_factory.mktemp("loops"))


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_ends_with_the_bits_of_its_unbroken_run(runs, name):
    assert_same_bits(runs[0], name)


def test_no_loop_draws_a_warning(runs):
    assert runs[1]["unbroken"] == runs[1]["paused"] == ""
    assert "WAYPOST_SILENCE" not in runs[1]["killed"]


def test_a_clone_has_its_own_rate_in_a_scheduler_that_another_holds(tmp_path):
    def search():
        run_config = tune.RunConfig(name="run", storage_path=tmp_path, verbose=0, resume=True)
        train = LOOPS["scheduler_in_a_scheduler"]
        return tune.Tuner(train, param_space={"lr": 0.1}, run_config=run_config).fit()

    (donor,) = search()
    waypost.open_experiment(tmp_path / "run").clone(donor, config={"lr": 0.4}, iterations=5)
    clone = search()[1]
    assert clone.metrics["lr"] == pytest.approx(0.4 / 2)
    assert clone.checkpoint.to_dict()["schedule"]["then"].base_lrs == [0.4]


def test_an_object_that_is_left_out_is_named(runs, tmp_path):
    results = runs[0]["unbroken"]
    names = {name: Path(each.path, "tracked").read_text().split() for name, each in results.items()}
    found = leave_each_out(LOOPS, names, tmp_path)
    unwarned = [key for key, (_, was_warned) in found.items() if not was_warned]
    print(f"{len(found)} omissions changed a run. No warning named {len(unwarned)}: {unwarned}")
    assert len(found) > 55
    assert {key: text for key, (text, _) in found.items() if f"'{key[1]}" not in text} == {}
    # The warning in every search leaves some plain containers and objects to check_resume.
    assert [key for key in unwarned if f"The variable '{key[1]}'" not in found[key][0]] == []
