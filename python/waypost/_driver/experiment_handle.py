"""Reads and steers an experiment, live or ended, from any process."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost import _core
from waypost._buckets import shown_path, stored_path
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.config import CheckpointConfig
from waypost._driver.plan import checked_space
from waypost._driver.search import is_running_on_this_thread
from waypost._policies.trial import Trial
from waypost._results.result import Result
from waypost._results.result_grid import ResultGrid
from waypost._space.codec import check_size, encode_space, tags_in, unbound
from waypost._util import checks
from waypost._util.errors import DamagedError, UsageError
from waypost._util.metric_values import flatten
from waypost._util.paths import PathLike, local_path
from waypost._util.scalars import plain_numbers
from waypost._worker.resources import plain_resources

_MAX_DELETION_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class TrialInfo:
    """A trial as it stood when `ExperimentHandle.trials` was read.

    `status` is PENDING, RUNNING, PAUSED, SAVING, TERMINATED or ERROR. `lineage` has the
    `trial_id`, `config` and starting `iteration` of each stretch that trained its state.
    `workers` is how many it holds now.
    """

    trial_id: str
    status: str
    iteration: int
    config: dict[str, Any]
    metrics: dict[str, Any] = field(repr=False)
    lineage: list[dict[str, Any]] = field(repr=False)
    workers: int
    rescale_count: int


@dataclass(frozen=True, kw_only=True)
class GcDecision:
    """What `gc` does with one checkpoint, and why."""

    trial_id: str
    path: str
    deleted: bool
    reason: str


TrialLike = TrialInfo | Result | str
Trials = TrialLike | Iterable[TrialLike] | None


class ExperimentHandle:
    """A live or ended experiment, as `open_experiment` gives it.

    A command returns once it is accepted and durable, or raises. A live search acts on it at once.
    Otherwise what needs training happens at the next run.
    Those that take trials take one or several, and return the ids that they applied to.
    """

    def __init__(self, path: str) -> None:
        self.path = path

    @property
    def trials(self) -> list[TrialInfo]:
        """Every trial as it stands now, in the order of creation."""
        results = _core.Results.read_summary(self.path)
        return [_trial_of(results, index) for index in range(len(results))]

    def results(self) -> ResultGrid:
        """What has been reported so far."""
        return ResultGrid(_core.Results.read(self.path), self.path, None)

    def pause(self, trials: Trials = None) -> list[str]:
        """Have trials save at their next save point and wait. By default all; none then starts."""
        return self._command_trials("pause", trials)

    def resume(self, trials: Trials = None) -> list[str]:
        """Let paused trials go on. By default all that `pause` held back, and new ones again."""
        return self._command_trials("resume", trials)

    def stop(self, trials: Trials = None) -> list[str]:
        """End trials at their next save point. By default all, and no new one starts."""
        return self._command_trials("stop", trials)

    def rescale(self, trial: TrialLike, workers: int | None) -> None:
        """Have a trial go on with that many workers, from its next save point. 0 pauses it.

        It keeps that size whatever the scheduler says, until `workers` is None.
        """
        self._command(
            "rescale", trial=_id_of(trial), workers=checks.whole_or_none("workers", workers, 0)
        )

    def retry(
        self,
        trials: Trials = None,
        *,
        resources: Mapping[str, Any] | None = None,
        from_scratch: bool = False,
    ) -> list[str]:
        """Run failed trials again, by default all, from their checkpoints and with `resources`."""
        demand = None if resources is None else plain_resources(resources)
        return self._command_trials(
            "retry",
            trials,
            resources=demand,
            from_scratch=checks.flag("from_scratch", from_scratch),
        )

    def clone(
        self,
        trial: TrialLike,
        checkpoint: Checkpoint | PathLike | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        iterations: int | None = None,
    ) -> str:
        """Start a new trial from one of `trial`'s checkpoints, by default its newest.

        `config` holds the values to change. `iterations` is as for `extend`. Returns the new id.
        """
        checks.instance("config", config, Mapping, "a dict of the values to change")
        check_size(config, "The clone's config")
        changes = None if config is None else encode_space(plain_numbers(config))
        if tags_in(changes):
            raise UsageError("A clone's config takes plain values only, not objects or samplers.")
        place = self._locate(trial, checkpoint)
        until = checks.whole_or_none("iterations", iterations, 1)
        clone = str(self._command("clone", **place, config=changes, iterations=until))
        if config:
            self._warn_of_new_keys(place["trial"], config)
        return clone

    def extend(
        self,
        trials: Trials = None,
        *,
        iterations: int | None = None,
        num_samples: int | None = None,
        param_space: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Train `trials` up to `iterations`, or draw up to `num_samples`, or from a wider space.

        Both numbers are new totals. An extended trial is no longer the scheduler's to stop.
        """
        if iterations is None and (
            trials is not None or (num_samples, param_space) == (None, None)
        ):
            raise UsageError(
                "extend needs iterations= for trials, or num_samples= or param_space=."
            )
        return self._command_trials(
            "extend",
            trials,
            iterations=checks.whole_or_none("iterations", iterations, 1),
            num_samples=checks.whole_or_none("num_samples", num_samples, 1),
            space=None if param_space is None else encode_space(checked_space(param_space)),
        )

    def pin(self, checkpoint: Checkpoint | PathLike | TrialLike) -> Checkpoint:
        """Keep the checkpoint, or a trial's newest, whatever the settings. Returns it."""
        return self._set_pinned("pin", checkpoint)

    def unpin(self, checkpoint: Checkpoint | PathLike | TrialLike) -> None:
        """Leave the checkpoint to retention again, which may delete it at once."""
        self._set_pinned("unpin", checkpoint)

    def gc(
        self, *, dry_run: bool = False, config: CheckpointConfig | None = None
    ) -> list[GcDecision]:
        """Delete what the settings, or this once `config`, do not keep, and damaged checkpoints."""
        checks.instance("config", config, CheckpointConfig, "a CheckpointConfig")
        settings = dict(config._settings()) if config else None
        rows = (
            _core.plan_collection(self.path, settings)
            if checks.flag("dry_run", dry_run)
            else self._command("gc", checkpoints=settings)
        )
        plan = [
            GcDecision(
                trial_id=row["trial_id"],
                path=self._path_of(row["directory"], row["name"]),
                deleted=row["deleted"],
                reason=row["reason"],
            )
            for row in rows
        ]
        # A live search deletes in the background, and a reader's lease may delay a deletion.
        deadline = time.monotonic() + _MAX_DELETION_SECONDS * (not dry_run)
        for each in plan:
            while each.deleted and _core.exists(each.path) and time.monotonic() < deadline:
                time.sleep(0.005)
        return plan

    def verify(self) -> list[str]:
        """Read the journal and every checkpoint. Returns a message for each that is damaged."""
        problems = {}
        for path in self._checkpoint_paths():
            try:
                with Checkpoint._from_store(path).as_directory():
                    pass
            except DamagedError as error:
                problems[path] = str(error)
        # A checkpoint that retention has deleted meanwhile is not damaged.
        return [problems[path] for path in self._checkpoint_paths() if path in problems]

    def __repr__(self) -> str:
        return f"ExperimentHandle({self.path!r})"

    def _command(self, verb: str, **arguments: Any) -> Any:
        if not _core.holds_experiment(self.path):
            raise UsageError(f"The experiment in {self.path} has been moved or deleted.")
        if is_running_on_this_thread(self.path):
            raise UsageError(
                f"The search waits for this callback, so it cannot answer {verb}(). Call that from "
                "another thread, or use a Stopper or a scheduler."
            )
        return _core.send_command(self.path, {"verb": verb, **arguments})

    def _command_trials(self, verb: str, trials: Trials, **arguments: Any) -> list[str]:
        several = (
            [trials] if isinstance(trials, str) or not isinstance(trials, Iterable) else trials
        )
        ids = None if trials is None else [_id_of(trial) for trial in several]
        return list(self._command(verb, trials=ids, **arguments))

    def _warn_of_new_keys(self, donor: str, changes: Mapping[str, Any]) -> None:
        results = _core.Results.read_summary(self.path)
        for index, names in enumerate(results.directories()):
            if donor in names:
                known = list(flatten(results.config(index)))
                for key in _new_keys(results.config(index), changes):
                    checks.ignored(
                        key,
                        f"The config of {donor} has no {key!r}, so the clone gains that key and "
                        f"keeps the others.{_core.did_you_mean(key.split('/')[-1], known)} To "
                        "change a nested value, nest the dicts.",
                    )

    def _set_pinned(self, verb: str, subject: Any) -> Checkpoint:
        is_trial = isinstance(subject, TrialInfo | Trial | Result) or (
            isinstance(subject, str) and "/" not in subject
        )
        place = self._locate(subject, None) if is_trial else self._locate(None, subject)
        name = self._command(verb, **place)
        return Checkpoint._from_store(self._path_of(self._directory_of(place["trial"]), name))

    def _locate(self, trial: Any, checkpoint: Any) -> dict[str, Any]:
        if checkpoint is None or (isinstance(checkpoint, str) and "/" not in checkpoint):
            return {"trial": _id_of(trial), "checkpoint": checkpoint}
        path = checkpoint.path if isinstance(checkpoint, Checkpoint) else local_path(checkpoint)
        directory, name = os.path.split(os.path.realpath(path))
        trial_id = os.path.basename(directory) if trial is None else _id_of(trial)
        if directory != os.path.realpath(_core.trial_path(self.path, self._directory_of(trial_id))):
            owner = self.path if trial is None else f"trial {trial_id}"
            raise UsageError(f"{path} is not one of the checkpoints of {owner}.")
        return {"trial": trial_id, "checkpoint": name}

    def _directory_of(self, trial: str) -> str:
        return _core.find_trial_directory(self.path, trial) or trial

    def _path_of(self, trial_directory: str, name: str) -> str:
        return os.path.join(_core.trial_path(self.path, trial_directory), name)

    def _checkpoint_paths(self) -> list[str]:
        results = _core.Results.read_summary(self.path)
        return [
            self._path_of(directory, checkpoint["name"])
            for index, (_, directory) in enumerate(results.directories())
            for checkpoint in results.checkpoints(index)["all"]
        ]


def open_experiment(path: PathLike, *, storage_filesystem: Any = None) -> ExperimentHandle:
    """Open `<storage_path>/<name>`, whether or not a search is running there."""
    directory = stored_path(path, storage_filesystem)
    try:
        _core.require_experiment(directory)
    except UsageError:
        if not _core.RunDirectory(directory, 0).exists():
            raise
        raise UsageError(
            f"{shown_path(directory)} is a CheckpointManager's directory, not a search's. Open it "
            "with waypost.CheckpointManager."
        ) from None
    return ExperimentHandle(directory)


def _trial_of(results: _core.Results, index: int) -> TrialInfo:
    summary = results.summary(index)
    return TrialInfo(
        trial_id=summary["id"],
        status=summary["status"],
        iteration=summary["iteration"],
        config=unbound(results.config(index)),
        metrics=summary["metrics"],
        lineage=unbound(results.lineage(index)),
        workers=summary["workers"],
        rescale_count=summary["rescale_count"],
    )


def _new_keys(config: Mapping[Any, Any], changes: Mapping[Any, Any]) -> Iterator[str]:
    for key, value in changes.items():
        if key not in config:
            yield str(key)
        elif isinstance(value, Mapping) and isinstance(config[key], Mapping):
            yield from (f"{key}/{inner}" for inner in _new_keys(config[key], value))


def _id_of(trial: Any) -> str:
    if isinstance(trial, TrialInfo | Trial):
        return trial.trial_id
    if isinstance(trial, Result):
        return str(trial.metrics["trial_id"])
    if not isinstance(trial, str):
        raise UsageError(f"Expected a trial, a result or a trial's id, not {trial!r}.")
    return trial
