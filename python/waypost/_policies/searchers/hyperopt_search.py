"""The searcher that asks hyperopt's TPE."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from waypost._policies.searchers import hyperopt_space
from waypost._policies.searchers.library import Attempt, LibrarySearcher, Values
from waypost._policies.searchers.scales import Scale
from waypost._space.templates import opened_space
from waypost._util import checks
from waypost._util.errors import UsageError


class HyperOptSearch(LibrarySearcher):
    """hyperopt's TPE, over param_space or `space`. Either may hold `hp` distributions or ours.

    The first `n_initial_points` trials are random, and `gamma` sets how many count as good.
    """

    _module = _extra = "hyperopt"
    _understood_tools = ("Hyperopt",)

    def __init__(
        self,
        space: Any = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: list[dict[str, Any]] | None = None,
        n_initial_points: int = 20,
        random_state_seed: int | None = None,
        gamma: float = 0.25,
    ) -> None:
        self._startup = max(checks.whole("n_initial_points", n_initial_points, 0), 1)
        if not (isinstance(gamma, Real) and gamma > 0):
            raise UsageError(f"gamma must be a positive number, not {gamma!r}.")
        self._gamma: float = gamma
        super().__init__(space, metric, mode, points_to_evaluate, random_state_seed)

    def _take_space(self, space: Any) -> bool:
        hyperopt = self._library()
        if not isinstance(space, Mapping | hyperopt.pyll.Apply):
            raise UsageError(f"space must be a dict of distributions, not {space!r:.80}.")
        self._space = opened_space(space) if isinstance(space, Mapping) else space
        self._scales: dict[str, Scale] = {}
        expression = hyperopt_space.expression(self._space, hyperopt.hp, self._scales)
        try:
            self._domain = hyperopt.Domain(None, expression)
        except hyperopt.exceptions.DuplicateLabel as label:
            raise UsageError(f"Two parameters have the label '{label}'. Rename one.") from None
        return bool(self._domain.params)

    def _layout(self) -> dict[str, Any]:
        # A choice is recorded by its index.
        switches = (n for n in self._library().pyll.dfs(self._domain.expr) if n.name == "switch")
        options = {hyperopt_space.label_of(n.pos_args[0]): len(n.pos_args) for n in switches}
        return {label: options.get(label) for label in self._domain.params}

    def _values_in(self, point: dict[str, Any], strict: bool = True) -> Values:
        return hyperopt_space.values_in(self._space, self._in_shape(point), strict)

    def _completed(self, values: Values, seed: int) -> Values:
        import numpy

        sample, generator = self._library().pyll.stochastic.sample, numpy.random.default_rng(seed)
        drawn = {label: sample(node, generator) for label, node in self._domain.params.items()}
        values = self._from_positions(drawn) | values
        return {k: values[k] for k in hyperopt_space.active_labels(self._domain.expr, values)}

    def _propose(self, seed: int) -> Values:
        hyperopt = self._library()
        trials = hyperopt.Trials()
        trials.insert_trial_docs(
            [self._document(trials, *numbered) for numbered in enumerate(self._attempts)]
        )
        trials.refresh()
        (document,) = hyperopt.tpe.suggest(
            [len(self._attempts)],
            self._domain,
            trials,
            seed,
            n_startup_jobs=self._startup,
            gamma=self._gamma,
            verbose=False,
        )
        values = self._from_positions(hyperopt.base.spec_from_misc(document["misc"]))
        if self._expected is None:
            return values
        # Another seed or release of hyperopt draws otherwise, and must learn what really ran.
        recorded = self._values_in(self._expected, strict=False)
        drawn = self._values_in(self._config_of(values), strict=False)
        return values if drawn | recorded == drawn else self._completed(values | recorded, seed)

    def _document(self, trials: Any, number: int, attempt: Attempt) -> Any:
        """hyperopt's record of a trial. One without a loss counts among the bad ones."""
        positions = {
            label: self._scales[label].position_of(value) if label in self._scales else value
            for label, value in attempt.values.items()
        }
        labels = self._domain.params
        misc = {
            "tid": number,
            "cmd": self._domain.cmd,
            "idxs": {label: [number] * (label in positions) for label in labels},
            "vals": {label: [positions[label]] if label in positions else [] for label in labels},
        }
        result = {"status": "ok", "loss": attempt.loss}
        return trials.new_trial_docs([number], [None], [result], [misc])[0]

    def _from_positions(self, drawn: Mapping[str, Any]) -> Values:
        plain = {k: each.tolist() if hasattr(each, "tolist") else each for k, each in drawn.items()}
        scales = self._scales
        return {k: scales[k].value_at(each) if k in scales else each for k, each in plain.items()}

    def _config_of(self, values: Values) -> Any:
        return hyperopt_space.config_of(self._space, values, self._library().pyll)
