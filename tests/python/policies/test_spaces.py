import collections
import enum
import math
import random
import statistics
from pathlib import Path

import numpy as np
import pytest

from waypost import UsageError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def nothing(config):
    pass


def configs(results):
    assert results.errors == []
    return [result.config for result in results]


def test_trials_are_samples_times_the_grid_with_random_values_redrawn(fit):
    space = {"b": tune.grid_search(["x", "y"]), "a": {"grid_search": range(3)}}
    drawn = configs(fit(nothing, {**space, "u": tune.uniform(0, 1)}, num_samples=4))
    assert [(c["a"], c["b"]) for c in drawn] == [(a, b) for b in "xy" for a in range(3)] * 4
    assert len({c["u"] for c in drawn}) == 24


@pytest.mark.slow
def test_a_seed_fixes_the_configs_and_no_seed_does_not(fit):
    space = {"u": tune.uniform(0, 1), "f": tune.sample_from(lambda: np.random.rand())}
    first, again, other = (configs(fit(nothing, space, num_samples=3, seed=s)) for s in (1, 1, 2))
    assert first == again != other
    assert configs(fit(nothing, space)) != configs(fit(nothing, space))


@pytest.mark.parametrize(
    ("domain", "values"),
    [
        (tune.randint(0, 3), {0, 1, 2}),
        (tune.qrandint(0, 3), {0, 1, 2}),
        (tune.qrandint(1, 10, 5), {5, 10}),
        (tune.lograndint(1, 4), {1, 2, 3}),
        (tune.qlograndint(2, 8, 2), {2, 4, 6, 8}),
        (tune.quniform(0, 2, 1), {0.0, 1.0, 2.0}),
        (tune.qloguniform(0.1, 0.3, 0.1), {0.1, 0.2, 0.3}),
        (tune.choice(["a", None]), {"a", None}),
        (tune.randint(np.int64(0), np.int64(2)), {0, 1}),
    ],
    ids=lambda value: "values" if isinstance(value, set) else repr(value),
)
def test_discrete_domains_give_exactly_their_values(domain, values):
    drawn = domain.sample(size=1000, random_state=0)
    assert set(drawn) == values
    assert set(map(type, drawn)) == set(map(type, values))


def test_continuous_domains_have_their_shapes():
    def moments(values):
        return pytest.approx((statistics.mean(values), statistics.stdev(values)), abs=0.05)

    def draws(domain):
        return domain.sample(size=20_000, random_state=0)

    assert moments(draws(tune.uniform(2, 4))) == (3, 2 / 12**0.5)
    assert moments([math.log10(x) for x in draws(tune.loguniform(1e-4, 1))]) == (-2, 4 / 12**0.5)
    assert moments(draws(tune.randn(5, 2))) == (5, 2)
    assert {x % 0.5 for x in draws(tune.qrandn(0, 1, 0.5))} == {0}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tune.uniform(1, 0), r"uniform\(1, 0\): lower .* above upper"),
        (lambda: tune.loguniform(0, 1), "positive bounds"),
        (lambda: tune.uniform("1e-4", 1), "finite number"),
        (lambda: tune.uniform(0, math.inf), "finite number"),
        (lambda: tune.quniform(0.15, 1, 0.1), "not a multiple"),
        (lambda: tune.randint(3, 3), "upper is excluded"),
        (lambda: tune.randint(0.5, 3), "whole number"),
        (lambda: tune.qrandint(1, 4, 5), "No multiple"),
        (lambda: tune.choice([]), "at least one"),
        (lambda: tune.grid_search("abc"), "list of values"),
    ],
)
def test_impossible_domains_are_refused_where_they_are_written(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_spaces_nest_and_plain_values_keep_their_types(fit):
    constants = {"t": (1, [2.0]), "k": {1: b"\0", (2,): None}, "$": {"$x": 2**80}, "inf": math.inf}
    space = {
        "nested": [{"n": tune.randint(4, 5)}, (tune.choice([{"m": tune.randint(7, 8)}]),)],
        "ordered": collections.OrderedDict(x=tune.grid_search(np.array([0.5]))),
        **constants,
    }
    expected = {"nested": [{"n": 4}, ({"m": 7},)], "ordered": {"x": 0.5}, **constants}
    result = fit(lambda config: {"seen": repr(config)}, space)[0]
    assert result.metrics["seen"] == repr(result.config) == repr(expected)


def test_objects_reach_the_trial_and_the_results(fit):
    Colour = enum.Enum("Colour", "RED")
    space = {"kind": tune.grid_search([int, str]), "path": Path("/data"), "colour": Colour.RED}
    results = fit(
        lambda c: {"made": c["kind"]("3"), "name": c["path"].name + c["colour"].name}, space
    )
    assert [(r.metrics["made"], r.metrics["name"]) for r in results] == [
        (3, "dataRED"),
        ("3", "dataRED"),
    ]
    assert results[1].config == {"kind": str, "path": Path("/data"), "colour": Colour.RED}


def test_sample_from_reads_other_values_in_any_order_and_may_give_objects(fit):
    space = {
        "c": tune.sample_from(lambda spec: spec.config.inner.b + 1),
        "inner": {"b": tune.sample_from(lambda config: config["a"] * 10)},
        "a": tune.grid_search([1, 2]),
        "path": tune.sample_from(lambda: Path(str(random.random()))),
        "drawn": tune.sample_from(lambda config: tune.randint(config["a"], config["a"] + 1)),
    }
    before = random.getstate()
    results = fit(lambda config: {"path": str(config["path"])}, space)
    assert [(c["c"], c["drawn"]) for c in configs(results)] == [(11, 1), (21, 2)]
    assert [r.metrics["path"] for r in results] == [str(r.config["path"]) for r in results]
    assert random.getstate() == before


def test_an_error_in_sample_from_is_raised_as_it_is(fit):
    with pytest.raises(ZeroDivisionError):
        fit(nothing, {"x": tune.sample_from(lambda: 1 / 0)})
    cycle = {"a": tune.sample_from(lambda c: c["b"]), "b": tune.sample_from(lambda c: c["a"])}
    with pytest.raises(UsageError, match="a -> b -> a"):
        fit(nothing, cycle)


def test_a_space_that_contains_itself_is_refused(fit):
    space = {}
    space["self"] = space
    with pytest.raises(UsageError, match="contains itself"):
        fit(nothing, space)


@pytest.mark.slow
def test_a_trial_trains_on_the_sample_that_its_result_shows(fit):
    generator = np.random.default_rng(0)
    space = {"w": tune.sample_from(lambda: generator.random(2))}
    results = fit(lambda config: {"w": config["w"]}, space, num_samples=3)
    assert [r.metrics["w"] for r in results] == [r.config["w"].tolist() for r in results]
    assert len({r.metrics["w"][0] for r in results}) == 3

    space = {"w": tune.sample_from(lambda: Path(str(generator.random())))}
    assert "another one when it ran again" in str(fit(nothing, space, num_samples=2)[1].error)
