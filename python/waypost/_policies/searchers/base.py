"""The interface between a search and what chooses its configs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from waypost import _core
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.goal import Constraints, Names

STATE_FILE = "searcher-state.pkl"


class EvaluatedPoint(NamedTuple):
    """The arguments of `Searcher.add_evaluated_point`."""

    parameters: dict[str, Any]
    value: Any
    error: bool = False
    pruned: bool = False
    steps: Sequence[float] = ()

    @property
    def score(self) -> Any:
        """It is None for a failure."""
        if self.error:
            return None
        return self.steps[-1] if self.pruned and self.steps else self.value


class Searcher:
    """The base of the algorithms that choose configs.

    Subclass it and write `suggest`, and `on_trial_complete` to learn from results.
    It needs no stored form: a resumed search makes the same calls again, from the journal.
    """

    FINISHED = "FINISHED"

    _metric: Any = None
    _mode: Any = None
    _constraints: Sequence[list[Any]] = ()  # Those that it was offered, if it heeds them.
    # A search sets its id and seed before it asks for a suggestion.
    _experiment_id: str | None = None
    _experiment_seed: int | None = None
    # The other libraries whose distributions it draws, or None if that is not known.
    _understood_tools: ClassVar[tuple[str, ...] | None] = None

    def __init__(self, metric: Any = None, mode: Any = None) -> None:
        metric, mode = (list(each) if isinstance(each, tuple) else each for each in (metric, mode))
        for each in mode if isinstance(mode, list) else [mode]:
            checks.one_of("mode", each, "min", "max", None)
        self._metric = metric
        self._mode = mode

    @property
    def metric(self) -> Any:
        return self._metric

    @property
    def mode(self) -> Any:
        return self._mode

    def set_search_properties(
        self, metric: Any, mode: Any, config: dict[str, Any], **spec: Any
    ) -> bool:
        """Offers TuneConfig's metric and mode, and the space. True if it takes that space.

        If the search has constraints, `spec["constraints"]` holds them.
        """
        return False

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """Values to put into the space, None for "not now", or `Searcher.FINISHED`."""
        raise NotImplementedError(f"{type(self).__name__} must define suggest(trial_id).")

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Gets each result that does not stop its trial, with nested keys as "a/b"."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Gets the last result, or `error`, once for each trial."""

    def add_evaluated_point(
        self,
        parameters: dict[str, Any],
        value: Any,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: list[float] | None = None,
    ) -> None:
        """Learn from a trial that ran somewhere else.

        A `pruned` trial counts with the last of its `intermediate_values`. With several objectives
        `value` is a list, and with constraints a dict of the metrics.
        """
        if not isinstance(parameters, Mapping):
            raise UsageError(f"An evaluated point's parameters must be a dict, not {parameters!r}.")
        steps = [] if intermediate_values is None else list(intermediate_values)
        self._add_evaluated(EvaluatedPoint(dict(parameters), value, error, pruned, steps))

    def set_max_concurrency(self, max_concurrent: int) -> bool:
        """True if it keeps to this limit by itself."""
        return False

    def save(self, checkpoint_path: str | os.PathLike[str]) -> None:
        """Pickle its state, to warm-start another search."""
        import cloudpickle

        _core.replace_file(os.path.abspath(checkpoint_path), cloudpickle.dumps(vars(self)))

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        """Take the state that `save` wrote. It unpickles."""
        import pickle

        with open(checkpoint_path, "rb") as file:
            vars(self).update(pickle.load(file))

    def restore_from_dir(self, checkpoint_dir: str | os.PathLike[str]) -> None:
        """Take the state that a searcher of this kind left in that experiment's directory."""
        path = os.path.join(os.path.expanduser(checkpoint_dir), STATE_FILE)
        if not os.path.isfile(path):
            raise UsageError(f"There is no {path}. Only a searcher that runs in Python leaves one.")
        self.restore(path)

    def _add_evaluated(self, point: EvaluatedPoint) -> None:
        raise NotImplementedError(f"{type(self).__name__} takes no evaluated points.")

    def _join(self, experiment_id: str, seed: int) -> None:
        self._experiment_id, self._experiment_seed = experiment_id, seed

    def _points_to_run(self) -> int:
        """How many trials its `points_to_evaluate` need."""
        return 0

    def _forget_trials(self) -> None:
        """Called when another search begins, which will never complete the unfinished trials."""

    def _expect(self, config: dict[str, Any] | None) -> None:
        """During a replay, give the config that the journal records for the next suggestion."""


class EngineSearcher(Searcher):
    """A searcher for which the engine has a sampler."""

    # Whether the sampler learns from results, and so needs a metric and a mode.
    _learns: ClassVar[bool]
    _understood_tools = ()

    _space: dict[str, Any] | None = None  # The searcher's own space, laid over the search's.
    _points: list[dict[str, Any]]  # The configs that run first.
    _warm_start: Sequence[Any] = ()  # Each is a path, a result grid or a table.

    def _describe(self) -> dict[str, Any]:
        """The settings of the engine's sampler."""
        raise NotImplementedError

    def _runs_in_engine(self) -> bool:
        """Whether a search uses the engine's sampler, and never calls this object's methods."""
        raise NotImplementedError

    def _evaluated_points(
        self, space: dict[str, Any], metric: Names, constraints: Constraints
    ) -> list[dict[str, Any]]:
        """The trials from elsewhere that the engine's sampler starts from."""
        return []

    def _own_scheduler(self) -> dict[str, Any] | None:
        """The settings of the scheduler that it brings to a search that was given none."""
        return None

    def _concurrency_limit(self) -> int | None:
        return None


# Ray has two bases, which libraries name in annotations and in isinstance. Here one serves.
SearchAlgorithm = Searcher
