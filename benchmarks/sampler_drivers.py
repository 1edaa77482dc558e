"""Each sampler behind the same calls, through its own public ask, tell and add."""

import functools
import importlib
import random
from typing import Any, Protocol

from sampler_tasks import Parameters
from waypost import tune
from waypost.tune.search import AutoSearch, GPSearch, SobolSearch, TPESearch


class Driver(Protocol):
    def ask(self) -> list[Any]: ...
    def tell(self, loss: float) -> None: ...
    def add(self, values: list[Any], loss: float) -> None: ...


def make_driver(sampler: str, parameters: Parameters, seed: int) -> Driver:
    if sampler in ("optuna", "rustuna"):
        return StudyDriver(sampler, parameters, seed)
    if sampler == "optuna gp":
        return StudyDriver("optuna", parameters, seed, "GPSampler")
    if sampler == "random":
        return RandomDriver(parameters, seed)
    return WaypostDriver(sampler, parameters, seed)


@functools.cache
def labels(count: int) -> list[str]:
    """Categories are text, so that no sampler can take them as ordered."""
    return [str(index) for index in range(count)]


def waypost_space(parameters: Parameters) -> dict[str, Any]:
    def domain(kind: str, *bounds: Any) -> Any:
        if kind == "category":
            return tune.choice(labels(*bounds))
        return tune.uniform(*bounds) if kind == "float" else tune.randint(0, *bounds)

    return {name: domain(*parameter) for name, parameter in parameters.items()}


class WaypostDriver:
    def __init__(self, sampler: str, parameters: Parameters, seed: int) -> None:
        self.space = waypost_space(parameters)
        kinds = {"tpe": TPESearch, "sobol": SobolSearch, "gp": GPSearch, "auto": AutoSearch}
        self.searcher = kinds[sampler](seed=seed)
        self.searcher.set_search_properties("loss", "min", self.space)

    def ask(self) -> list[Any]:
        return list(self.searcher.suggest("trial").values())

    def tell(self, loss: float) -> None:
        self.searcher.on_trial_complete("trial", {"loss": loss})

    def add(self, values: list[Any], loss: float) -> None:
        self.searcher.add_evaluated_point(dict(zip(self.space, values, strict=True)), loss)


class RandomDriver:
    def __init__(self, parameters: Parameters, seed: int) -> None:
        self.parameters = parameters
        self.random = random.Random(f"random search {seed}")

    def ask(self) -> list[Any]:
        return [self.draw(*parameter) for parameter in self.parameters.values()]

    def draw(self, kind: str, *bounds: Any) -> Any:
        if kind == "float":
            return self.random.uniform(*bounds)
        index = self.random.randrange(*bounds)
        return index if kind == "integer" else labels(*bounds)[index]

    def tell(self, loss: float) -> None:
        """It learns nothing."""

    def add(self, values: list[Any], loss: float) -> None:
        """It learns nothing."""


class StudyDriver:
    """A sampler of Optuna's or Rustuna's with a seed and `options`, and the study in memory."""

    def __init__(
        self,
        library: str,
        parameters: Parameters,
        seed: int,
        kind: str = "TPESampler",
        objectives: int = 1,
        **options: Any,
    ) -> None:
        self.library = importlib.import_module(library)
        if library == "optuna":
            self.library.logging.set_verbosity(self.library.logging.ERROR)
        self.parameters = parameters
        self.distributions = {name: self.distribution(*each) for name, each in parameters.items()}
        sampler = getattr(self.library.samplers, kind)(seed=seed, **options)
        several = {"directions": ["minimize"] * objectives} if objectives > 1 else {}
        self.study = self.library.create_study(sampler=sampler, **several)

    def distribution(self, kind: str, *bounds: Any) -> Any:
        if kind == "float":
            return self.library.distributions.FloatDistribution(*bounds)
        if kind == "integer":
            return self.library.distributions.IntDistribution(0, bounds[0] - 1)
        return self.library.distributions.CategoricalDistribution(labels(*bounds))

    def ask(self) -> list[Any]:
        self.trial = self.study.ask()
        return [self.suggest(name, *parameter) for name, parameter in self.parameters.items()]

    def suggest(self, name: str, kind: str, *bounds: Any) -> Any:
        if kind == "float":
            return self.trial.suggest_float(name, *bounds)
        if kind == "integer":
            return self.trial.suggest_int(name, 0, bounds[0] - 1)
        return self.trial.suggest_categorical(name, labels(*bounds))

    def tell(self, loss: float) -> None:
        self.study.tell(self.trial.number, loss)

    def add(self, values: list[Any], loss: float) -> None:
        params = dict(zip(self.parameters, values, strict=True))
        self.study.add_trial(
            self.library.create_trial(params=params, distributions=self.distributions, value=loss)
        )
