"""How near importances come to known answers, and how long they take, beside Optuna's."""

import functools
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from harness import SCRATCH, Row
from sampler_drivers import StudyDriver
from waypost import tune

PARAMETERS = 10
TRIALS = (50, 200, 1_000, 10_000)
# fANOVA takes minutes beyond this.
MAX_FANOVA_TRIALS = 1_000
NAMES = [f"x{i}" for i in range(PARAMETERS)]
G_OFFSETS = (0, 1, 4.5, 9)


def ishigami(x: list[float]) -> float:
    a, b, c = (math.pi * (2 * each - 1) for each in x[:3])
    return math.sin(a) + 7 * math.sin(b) ** 2 + 0.1 * c**4 * math.sin(a)


def sobol_g(x: list[float]) -> float:
    return math.prod((abs(4 * x[i] - 2) + a) / (1 + a) for i, a in enumerate(G_OFFSETS))


def bowl(x: list[float]) -> float:
    return sum(weight * (x[i] - 0.5) ** 2 for i, weight in enumerate((4, 2, 1)))


# Each has the first parameters' main effects and total effects, in proportion. The rest have none.
_G_PARTS = [1 / 3 / (1 + a) ** 2 for a in G_OFFSETS]
FUNCTIONS: dict[str, tuple[Callable[[list[float]], float], list[float], list[float]]] = {
    "a bowl": (bowl, [16, 4, 1], [16, 4, 1]),
    "Ishigami": (ishigami, [0.3139, 0.4424], [0.5576, 0.4424, 0.2437]),
    "Sobol's G": (sobol_g, _G_PARTS, [part / (1 + part) for part in _G_PARTS]),
}


def misplaced(shares: dict[str, float], effects: list[float]) -> float:
    """The share of the importance that goes to the wrong parameter."""
    truth = dict(zip(NAMES, effects, strict=False))
    return sum(abs(shares[name] - truth.get(name, 0) / sum(effects)) for name in NAMES) / 2


def searched(
    function: Callable[[list[float]], float], trials: int, storage: str
) -> tune.ResultGrid:
    return tune.Tuner(
        lambda config: {"loss": function([config[name] for name in NAMES])},
        param_space=dict.fromkeys(NAMES, tune.uniform(0, 1)),
        tune_config=tune.TuneConfig("min", "loss", num_samples=trials, reuse_actors=True, seed=0),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()


def timed(compute: Callable[[], dict[str, float]], effects: list[float]) -> str:
    began = time.process_time()
    shares = compute()
    return f"{misplaced(shares, effects):.0%} in {time.process_time() - began:.2f} s"


def by_optuna(results: tune.ResultGrid, effects: list[float]) -> Iterator[str]:
    """Its evaluators give main effects, so they are held to those."""
    driver = StudyDriver("optuna", dict.fromkeys(NAMES, ("float", 0.0, 1.0)), 0)
    for result in results:
        driver.add([result.config[name] for name in NAMES], result.metrics["loss"])
    importance = driver.library.importance
    evaluators: dict[str, Any] = {"PED-ANOVA": importance.PedAnovaImportanceEvaluator()}
    if len(results) <= MAX_FANOVA_TRIALS:
        evaluators["fANOVA"] = importance.FanovaImportanceEvaluator(seed=0)
    for name, evaluator in evaluators.items():
        compute = functools.partial(
            importance.get_param_importances, driver.study, evaluator=evaluator
        )
        yield f"{name} {timed(compute, effects)}"


def importances() -> Iterator[Row]:
    for name, (function, main_effects, total_effects) in FUNCTIONS.items():
        for trials in TRIALS:
            with tempfile.TemporaryDirectory(dir=SCRATCH) as storage:
                results = searched(function, trials, storage)
                yield (
                    f"Importance misplaced: {name}, {trials} trials",
                    timed(results.importances, total_effects),
                    "; ".join(by_optuna(results, main_effects)),
                    "",
                )


GROUPS = (importances,)
