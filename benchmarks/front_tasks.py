"""Problems with several objectives, with constraints, or both.

Every objective is minimised, and a constraint holds if its value is at most 0. The constants of the
samplers were chosen on the tuning tasks.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import hpo_benchmarks
import moocore
import numpy as np

from sampler_drivers import RandomDriver
from sampler_tasks import Parameters

SAMPLE_SIZE = 20_000

# The values of the objectives, and those of the constraints.
Outcome = tuple[list[float], list[float]]


@dataclass(frozen=True)
class FrontTask:
    parameters: Parameters
    evaluate: Callable[[list[Any]], Outcome]

    @functools.cached_property
    def _sample(self) -> list[Outcome]:
        source = RandomDriver(self.parameters, 0)
        return [self.evaluate(source.ask()) for _ in range(SAMPLE_SIZE)]

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of objectives and of constraints."""
        objectives, constraints = self.evaluate(RandomDriver(self.parameters, 0).ask())
        return len(objectives), len(constraints)

    @functools.cached_property
    def _reference(self) -> Any:
        """A tenth beyond the worst of the sample's front, or with one objective its median."""
        points = _feasible(self._sample)
        if points.shape[1] == 1:
            return np.median(points, axis=0)
        front = moocore.filter_dominated(points)
        return front.max(axis=0) + np.ptp(front, axis=0) / 10

    def _volume(self, outcomes: list[Outcome]) -> float:
        points = _feasible(outcomes)
        return float(moocore.hypervolume(points, ref=self._reference)) if len(points) else 0.0

    @functools.cached_property
    def _unit(self) -> float:
        return self._volume(self._sample)

    def hypervolume(self, outcomes: list[Outcome]) -> float:
        """That of the feasible outcomes, as a multiple of a large random sample's."""
        return self._volume(outcomes) / self._unit


def _feasible(outcomes: list[Outcome]) -> Any:
    return np.array([values for values, limits in outcomes if max(limits, default=0) <= 0])


def _box(evaluate: Callable[..., Outcome], *ranges: tuple[float, float]) -> FrontTask:
    parameters: Parameters = {f"x{i}": ("float", *map(float, r)) for i, r in enumerate(ranges)}
    return FrontTask(parameters, lambda values: evaluate(*values))


def _zdt(shape: Callable[[float, float], float]) -> FrontTask:
    def evaluate(first: float, *rest: float) -> Outcome:
        g = 1 + 9 * sum(rest) / len(rest)
        return [first, g * shape(first, first / g)], []

    return _box(evaluate, *[(0, 1)] * 6)


def _dtlz2(objectives: int, radius: float | None = None) -> FrontTask:
    """With a radius it is C2-DTLZ2, where only patches of the front are feasible."""

    def evaluate(*x: float) -> Outcome:
        angles = np.array(x[: objectives - 1]) * math.pi / 2
        length = 1 + sum((each - 0.5) ** 2 for each in x[objectives - 1 :])
        f = length * np.append(np.sin(angles), 1) * np.append(1, np.cumprod(np.cos(angles)))
        if radius is None:
            return f.tolist(), []
        centres = np.vstack([np.eye(objectives), np.full(objectives, objectives**-0.5)])
        return f.tolist(), [float(((f - centres) ** 2).sum(axis=1).min()) - radius**2]

    return _box(evaluate, *[(0, 1)] * (objectives + 3))


def _dtlz7(objectives: int) -> FrontTask:
    def evaluate(*x: float) -> Outcome:
        f, g = list(x[: objectives - 1]), 2 + 9 * sum(x[objectives - 1 :]) / 4
        return [*f, g * objectives - sum(y * (1 + math.sin(3 * math.pi * y)) for y in f)], []

    return _box(evaluate, *[(0, 1)] * (objectives + 3))


def _kursawe(*x: float) -> Outcome:
    first = sum(-10 * math.exp(-0.2 * math.hypot(x[i], x[i + 1])) for i in range(2))
    return [first, sum(abs(each) ** 0.8 + 5 * math.sin(each**3) for each in x)], []


def _fonseca(*x: float) -> Outcome:
    shift = len(x) ** -0.5
    return [1 - math.exp(-sum((each + s) ** 2 for each in x)) for s in (-shift, shift)], []


def _branin_currin(x: float, y: float) -> Outcome:
    a, b = 15 * x - 5, 15 * y
    branin = (b - 5.1 * (a / math.pi) ** 2 / 4 + 5 * a / math.pi - 6) ** 2
    branin += 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10
    ratio = np.polyval([2300, 1900, 2092, 60], x) / np.polyval([100, 500, 4, 20], x)
    return [branin, float(ratio) * (1 - math.exp(-0.5 / max(y, 1e-9)))], []


def _poloni(x: float, y: float) -> Outcome:
    def waves(u: float, v: float) -> Any:
        return np.array([[0.5, -2, 1, -1.5], [1.5, -1, 2, -0.5]]) @ [
            math.sin(u),
            math.cos(u),
            math.sin(v),
            math.cos(v),
        ]

    return [1 + float(((waves(1, 2) - waves(x, y)) ** 2).sum()), (x + 3) ** 2 + (y + 1) ** 2], []


def _viennet(x: float, y: float) -> Outcome:
    r = x * x + y * y
    second = (3 * x - 2 * y + 4) ** 2 / 8 + (x - y + 1) ** 2 / 27 + 15
    return [r / 2 + math.sin(r), second, 1 / (r + 1) - 1.1 * math.exp(-r)], []


def _binh_korn(x: float, y: float) -> Outcome:
    limits = [(x - 5) ** 2 + y * y - 25, 7.7 - (x - 8) ** 2 - (y + 3) ** 2]
    return [4 * x * x + 4 * y * y, (x - 5) ** 2 + (y - 5) ** 2], limits


def _srinivas(x: float, y: float) -> Outcome:
    values = [2 + (x - 2) ** 2 + (y - 1) ** 2, 9 * x - (y - 1) ** 2]
    return values, [x * x + y * y - 225, x - 3 * y + 10]


def _tanaka(x: float, y: float) -> Outcome:
    rim = 1 + 0.1 * math.cos(16 * math.atan2(x, y)) - x * x - y * y
    return [x, y], [rim, (x - 0.5) ** 2 + (y - 0.5) ** 2 - 0.5]


def _gramacy(x: float, y: float) -> Outcome:
    wave = 1.5 - x - 2 * y - math.sin(2 * math.pi * (x * x - 2 * y)) / 2
    return [x + y], [wave, x * x + y * y - 1.5]


def _gardner(x: float, y: float) -> Outcome:
    return [math.sin(x) + y], [math.sin(x) * math.sin(y) + 0.95]


def _spring(wire: float, coil: float, turns: float) -> Outcome:
    shear = (4 * coil**2 - wire * coil) / (12566 * wire**3 * (coil - wire)) + 1 / (5108 * wire**2)
    limits = [1 - coil**3 * turns / (71785 * wire**4), shear - 1]
    limits += [1 - 140.45 * wire / (coil**2 * turns), (wire + coil) / 1.5 - 1]
    return [(turns + 2) * coil * wire**2], limits


def _vessel(shell: float, head: float, radius: float, length: float) -> Outcome:
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += (3.1661 * length + 19.84 * radius) * shell**2
    volume = math.pi * radius**2 * (length + 4 * radius / 3)
    return [cost], [0.0193 * radius - shell, 0.00954 * radius - head, 1_296_000 - volume]


def _table(suite: str, dataset: str, *objectives: str, limited: str | None = None) -> FrontTask:
    """Recorded trainings, of which the first run counts. `limited` must be in its lowest fifth."""
    kind = getattr(hpo_benchmarks, suite)
    table = kind(dataset_name=dataset, metric_names=kind.available_metric_names)
    signs = {name: 1 if way == "minimize" else -1 for name, way in table.directions.items()}
    rows = table._dataset
    limits = [limited] if limited else []
    bounds = {name: np.quantile([row[name][0] for row in rows.values()], 0.2) for name in limits}

    def evaluate(values: list[Any]) -> Outcome:
        row = rows["".join(map(str, values))]
        excesses = [float(row[name][0] - bound) for name, bound in bounds.items()]
        return [float(signs[name] * row[name][0]) for name in objectives], excesses

    parameters: Parameters = {
        name: ("category" if table.param_types[name] is str else "integer", len(values))
        for name, values in table.search_space.items()
    }
    return FrontTask(parameters, evaluate)


def _mlp(dataset: str, *further: str, limited: str | None = None) -> FrontTask:
    return _table("HPOLib", dataset, "val_loss", *further, limited=limited)


def _cell(dataset: str, *further: str, limited: str | None = None) -> FrontTask:
    return _table("NASBench201", dataset, "val_acc", *further, limited=limited)


TUNING: dict[str, Callable[[], FrontTask]] = {
    "ZDT2": lambda: _zdt(lambda _, ratio: 1 - ratio**2),
    "Fonseca": lambda: _box(_fonseca, *[(-2, 2)] * 4),
    "Kursawe": lambda: _box(_kursawe, *[(-5, 5)] * 3),
    "Poloni": lambda: _box(_poloni, *[(-math.pi, math.pi)] * 2),
    "C2-DTLZ2, 3 objectives": lambda: _dtlz2(3, radius=0.4),
    "Parkinsons: loss, size": lambda: _mlp("parkinsons_telemonitoring", "model_size"),
    "ImageNet16: accuracy, size": lambda: _cell("imagenet", "model_size"),
    "Viennet": lambda: _box(_viennet, *[(-3, 3)] * 2),
    "DTLZ2, 3 objectives": lambda: _dtlz2(3),
    "DTLZ7, 4 objectives": lambda: _dtlz7(4),
    "Naval: loss, size": lambda: _mlp("naval_propulsion", "model_size"),
    "Slice: loss, size, time": lambda: _mlp("slice_localization", "model_size", "train_time"),
    "CIFAR-10: accuracy, size": lambda: _cell("cifar10", "model_size"),
    "Binh and Korn": lambda: _box(_binh_korn, (0, 5), (0, 3)),
    "Tanaka": lambda: _box(_tanaka, *[(0, math.pi)] * 2),
    "Gardner": lambda: _box(_gardner, *[(0, 6)] * 2),
    "Spring": lambda: _box(_spring, (0.05, 0.2), (0.25, 1.3), (2, 15)),
    "Naval: loss under a size": lambda: _mlp("naval_propulsion", limited="model_size"),
    "CIFAR-10: accuracy under a size": lambda: _cell("cifar10", limited="model_size"),
}
HELD_OUT: dict[str, Callable[[], FrontTask]] = {
    "Branin and Currin": lambda: _box(_branin_currin, *[(0, 1)] * 2),
    "ZDT1": lambda: _zdt(lambda _, ratio: 1 - math.sqrt(ratio)),
    "ZDT3": lambda: _zdt(lambda x, ratio: 1 - ratio**0.5 - ratio * math.sin(10 * math.pi * x)),
    "DTLZ7, 3 objectives": lambda: _dtlz7(3),
    "DTLZ2, 4 objectives": lambda: _dtlz2(4),
    "Protein: loss, size": lambda: _mlp("protein_structure", "model_size"),
    "CIFAR-100: accuracy, size": lambda: _cell("cifar100", "model_size"),
    "Srinivas": lambda: _box(_srinivas, *[(-20, 20)] * 2),
    "C2-DTLZ2": lambda: _dtlz2(2, radius=0.2),
    "Gramacy": lambda: _box(_gramacy, *[(0, 1)] * 2),
    "Pressure vessel": lambda: _box(_vessel, *[(0.0625, 6.1875)] * 2, (10, 200), (10, 200)),
    "Parkinsons: loss under a size": lambda: _mlp(
        "parkinsons_telemonitoring", limited="model_size"
    ),
    "ImageNet16: accuracy under a latency": lambda: _cell("imagenet", limited="latency"),
}


@functools.lru_cache(maxsize=1)
def load_front_task(name: str) -> FrontTask:
    return (TUNING | HELD_OUT)[name]()
