"""Each distribution against its documented meaning, by each way of drawing it."""

import bisect
import itertools
import math
from decimal import Decimal
from statistics import NormalDist

import pytest

from surface import lists
from waypost import _core, tune
from waypost._space.codec import encode_space
from waypost.tune.search import SobolSearch, TPESearch
from waypost.tune.search.optuna import OptunaSearch


def linear(lower, upper):
    return lambda x: min(max((x - lower) / (upper - lower), 0), 1)


def logarithmic(lower, upper):
    return lambda x: linear(math.log(lower), math.log(upper))(math.log(x))


def multiples(lower, upper, q):
    step = Decimal(str(q))
    return [float(k * step) for k in range(round(lower / q), round(upper / q) + 1)]


def equally(values):
    return list(values), lambda x: bisect.bisect(values, x) / len(values)


def rounded(cdf, q, values):
    return values, lambda x: cdf(x + q / 2)


# Each has the values that it gives, or None for any float, and the share of draws up to a value.
MEANINGS = {
    "uniform(-2, 4)": (None, linear(-2, 4)),
    "loguniform(1e-4, 1)": (None, logarithmic(1e-4, 1)),
    "randn(5, 2)": (None, NormalDist(5, 2).cdf),
    "randint(-2, 3)": equally(range(-2, 3)),
    "lograndint(1, 9)": (list(range(1, 9)), lambda x: logarithmic(1, 9)(x + 1)),
    "quniform(-0.3, 0.4, 0.1)": rounded(linear(-0.3, 0.4), 0.1, multiples(-0.3, 0.4, 0.1)),
    "quniform(0, 3, 1)": rounded(linear(0, 3), 1, multiples(0, 3, 1)),
    "qloguniform(0.1, 0.7, 0.1)": rounded(logarithmic(0.1, 0.7), 0.1, multiples(0.1, 0.7, 0.1)),
    "qrandn(1, 0.2, 0.1)": rounded(NormalDist(1, 0.2).cdf, 0.1, multiples(-1, 3, 0.1)),
    "qrandint(2, 10, 2)": equally(range(2, 11, 2)),
    "qrandint(-7, 10, 3)": equally(range(-6, 10, 3)),
    "qrandint(1, 4, 3)": equally([3]),
    "qrandint(1, 4)": equally(range(1, 4)),
    "qlograndint(2, 10, 2)": rounded(logarithmic(2, 10), 2, list(range(2, 11, 2))),
    "qlograndint(1, 35, 8)": rounded(logarithmic(8, 32), 8, list(range(8, 33, 8))),
    "choice([1, 2, 8])": equally([1, 2, 8]),
}
# Optuna has its own weights for the ends of a stepped float and of integers on a log scale.
UNDER_OPTUNA = {
    "quniform(-0.3, 0.4, 0.1)": equally(multiples(-0.3, 0.4, 0.1)),
    "quniform(0, 3, 1)": equally(multiples(0, 3, 1)),
    "lograndint(1, 9)": rounded(logarithmic(0.5, 8.5), 1, list(range(1, 9))),
    "qlograndint(2, 10, 2)": (list(range(2, 11, 2)), None),
    "qlograndint(1, 35, 8)": (list(range(8, 33, 8)), None),
}
SPACE = {text: eval(text, vars(tune.search.sample)) for text in MEANINGS}


def suggestions(searcher, count):
    return [searcher.suggest(str(trial)) for trial in range(count)]


def by_sample():
    columns = [each.sample(size=3000, random_state=0) for each in SPACE.values()]
    return [dict(zip(SPACE, row, strict=True)) for row in zip(*columns, strict=True)]


def by_random_search():
    return list(map(_core.Sampler({"kind": "random"}, encode_space(SPACE), 0).propose, range(3000)))


def by_optuna():
    import optuna

    space = {text: domain for text, domain in SPACE.items() if "randn" not in text}
    sampler = optuna.samplers.RandomSampler(seed=0)
    return suggestions(OptunaSearch(space, "loss", "min", sampler=sampler), 600)


@pytest.mark.parametrize(
    "draw",
    [
        by_sample,
        by_random_search,
        lambda: suggestions(SobolSearch(SPACE, seed=0), 2048),
        lambda: suggestions(TPESearch(SPACE, "loss", "min", seed=0), 2048),
        pytest.param(by_optuna, marks=pytest.mark.slow),
    ],
    ids=["sample", "random", "sobol", "tpe", "optuna"],
)
def test_draws_have_the_documented_values_and_shares(draw):
    configs = draw()
    for text in configs[0]:
        values, share_up_to = (MEANINGS | (UNDER_OPTUNA if draw is by_optuna else {}))[text]
        drawn, domain = sorted(config[text] for config in configs), SPACE[text]
        assert set(map(type, drawn)) == {int if "int" in text or "choice" in text else float}, text
        if values is None:
            assert domain.lower <= drawn[0] and drawn[-1] < domain.upper, text
        else:
            assert set(drawn) <= set(values) if "randn" in text else set(drawn) == set(values), text
            assert "-0.0" not in map(repr, drawn), text
        if share_up_to:
            gaps = (abs(bisect.bisect(drawn, x) / len(drawn) - share_up_to(x)) for x in set(drawn))
            # Kolmogorov's bound, which right draws pass 999 times in 1,000.
            assert max(gaps) < 1.95 / math.sqrt(len(drawn)), text


def test_random_search_draws_each_parameter_independently():
    configs = by_random_search()
    pairs = [(each["qrandint(2, 10, 2)"], each["randint(-2, 3)"]) for each in configs]
    counts = [pairs.count(pair) for pair in itertools.product(range(2, 11, 2), range(-2, 3))]
    assert min(counts) > 80 and max(counts) < 160


def test_every_distribution_has_a_meaning_here():
    listed = {line.removeprefix("space ") for line in lists.listed("sweep") if "space " in line}
    assert listed - {"constant", "grid_search"} == {text.partition("(")[0] for text in MEANINGS}
