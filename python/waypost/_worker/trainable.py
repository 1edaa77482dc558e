"""The class form of a trainable."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._util.classes import built_in
from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, local_path, removed_unless_taken
from waypost._worker import class_state, trial_api
from waypost._worker.resources import PlacementGroupFactory

_TOTALS = {"timesteps_this_iter": "timesteps_total", "episodes_this_iter": "episodes_total"}
_SINCE_RESTORE = {
    "training_iteration": "iterations_since_restore",
    "time_total_s": "time_since_restore",
    "timesteps_total": "timesteps_since_restore",
}
_node_ip = functools.cache(_core.host_address)
_COUNTERS_KEY = "waypost_counters"


@dataclass(frozen=True)
class SaveResult:
    """What `Trainable.save` gives. It also serves as the checkpoint's path."""

    checkpoint: Checkpoint
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return self.checkpoint.path


@built_in
class Trainable:
    """A trainable as a class, which a search drives one step at a time.

    Subclass it and write `setup` and `step`, and `save_checkpoint` and `load_checkpoint`.
    Outside a search, call `train`, `save`, `restore` and `stop`.
    Its private names start with `_waypost`, to stay clear of a subclass's.
    """

    _waypost_parameters: ClassVar[dict[str, Any]] = {}

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self.config: dict[str, Any] = dict(config or {})
        self._waypost_own_logdir: str | None = None
        self._last_result: dict[str, Any] = {}
        self._waypost_set_counters({})
        self.setup(_copied(self.config), **self._waypost_parameters)

    def setup(self, config: dict[str, Any]) -> None:
        """Build the model and whatever else the steps need."""

    def step(self) -> dict[str, Any]:
        """Train for one iteration, and return its metrics. `done=True` ends the trial."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def save_checkpoint(self, checkpoint_dir: str) -> Mapping[Any, Any] | str | None:
        """Return the state as a dict, which is the fast way, or write files into the directory."""
        raise NotImplementedError(f"{type(self).__name__} must define save_checkpoint().")

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Gets the dict that `save_checkpoint` returned, or a directory with its files."""
        raise NotImplementedError(f"{type(self).__name__} must define load_checkpoint().")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """With `reuse_actors`: become a trial of this config without `setup`, and return True."""
        return False

    def cleanup(self) -> None:
        """Release what `setup` acquired."""

    def log_result(self, result: dict[str, Any]) -> None:
        """Sees each result, in the trial's own process."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        """What a trial of this config needs, as for `with_resources`. None is one CPU."""
        return None

    @property
    def iteration(self) -> int:
        """How many steps are done."""
        return self._iteration

    @property
    def training_iteration(self) -> int:
        """The same as `iteration`."""
        return self._iteration

    @property
    def trial_id(self) -> str:
        """The trial's id, or "default" outside a search."""
        return trial_api.get_context().get_trial_id() or "default"

    @property
    def trial_name(self) -> str:
        """The trial's name, or "default" outside a search."""
        return trial_api.get_context().get_trial_name() or "default"

    @property
    def trial_resources(self) -> PlacementGroupFactory:
        """What the trial holds."""
        return trial_api.get_context().get_trial_resources()

    @property
    def logdir(self) -> str:
        """The trial's directory. Outside a search, one is made under ~/waypost_results."""
        if trial_api.get_context().get_trial_id():
            return trial_api.get_context().get_trial_dir()
        if self._waypost_own_logdir is None:
            self._waypost_own_logdir = _new_directory(
                local_path("~/waypost_results"), f"{type(self).__name__}_"
            )
        return self._waypost_own_logdir

    def get_config(self) -> dict[str, Any]:
        """The same as `config`."""
        return self.config

    def train(self) -> dict[str, Any]:
        """Run one step. Returns its metrics, with the counters filled in."""
        self._waypost_take_step()
        return dict(self._last_result)

    def save(self, checkpoint_dir: PathLike | None = None) -> SaveResult:
        """Save into that directory, or into a new one in `logdir`."""
        if checkpoint_dir is not None:
            target = local_path(checkpoint_dir)
            os.makedirs(target, exist_ok=True)
            class_state.write(self, target)
        else:
            with removed_unless_taken(_new_directory(self.logdir, ".saving_")) as staged:
                class_state.write(self, staged)
                target = _new_directory(self.logdir, f"checkpoint_{self._iteration:06}_")
                os.rename(staged, target)
        return SaveResult(Checkpoint(target), {**self._last_result, **self._waypost_counters()})

    def restore(self, checkpoint_path: SaveResult | Checkpoint | PathLike) -> None:
        """Load a checkpoint. The counters continue only if it is what `save` gave."""
        given = checkpoint_path
        if isinstance(given, SaveResult):
            self._waypost_load(given.checkpoint, given.metrics)
        else:
            self._waypost_load(given if isinstance(given, Checkpoint) else Checkpoint(given), {})

    def save_to_object(self) -> bytes:
        """The checkpoint and the counters, as the bytes of a tar."""
        with removed_unless_taken(_new_directory(self.logdir, ".saving_")) as staged:
            checkpoint = class_state.capture(self, staged)
            checkpoint.update_metadata({_COUNTERS_KEY: self._waypost_counters()})
            return checkpoint.to_bytes()

    def restore_from_object(self, obj: bytes) -> None:
        """Continue from what `save_to_object` gave."""
        checkpoint = Checkpoint.from_bytes(obj)
        counters = checkpoint.get_metadata().get(_COUNTERS_KEY, {})
        if checkpoint._holds_dict():
            self._waypost_load(checkpoint, counters)
            return
        with removed_unless_taken(_new_directory(self.logdir, ".restoring_")) as unpacked:
            self._waypost_load(Checkpoint(checkpoint.to_directory(unpacked)), counters)

    def reset(self, new_config: Mapping[str, Any]) -> bool:
        """Start over with another config, if `reset_config` can."""
        before, self.config = self.config, dict(new_config)
        if not self.reset_config(_copied(self.config)):
            self.config = before
            return False
        self._waypost_set_counters({})
        return True

    def stop(self) -> None:
        """Call `cleanup`."""
        self.cleanup()
        if (
            self._waypost_own_logdir
            and os.path.isdir(self._waypost_own_logdir)
            and not os.listdir(self._waypost_own_logdir)
        ):
            os.rmdir(self._waypost_own_logdir)
            self._waypost_own_logdir = None

    def _waypost_take_step(self) -> dict[str, Any]:
        """Run `step`, update the counters, and return the step's own metrics.

        The counters are left out because the engine adds its own.
        """
        began = time.monotonic()
        metrics = self.step()
        if not isinstance(metrics, Mapping):
            raise UsageError(f"step() must return a dict of metrics, not {metrics!r}.")
        metrics = dict(metrics)
        metrics.setdefault("time_this_iter_s", round(time.monotonic() - began, 6))
        self._iteration += 1
        self._waypost_totals["time_total_s"] += float(metrics["time_this_iter_s"])
        for part, total in _TOTALS.items():
            if metrics.get(part) is not None:
                self._waypost_totals[total] = self._waypost_totals.get(total, 0) + int(
                    metrics[part]
                )
        counters = self._waypost_counters()
        since_restore = {
            name: counters[total] - self._waypost_restored_at.get(total, 0)
            for total, name in _SINCE_RESTORE.items()
            if total in counters
        }
        self._last_result = {
            "done": False,
            "timestamp": int(time.time()),
            **counters,
            **metrics,
            **since_restore,
            "trial_id": self.trial_id,
            "date": time.strftime("%Y-%m-%d_%H-%M-%S"),
            "pid": os.getpid(),
            "hostname": os.uname().nodename,
            "node_ip": _node_ip(),
            "config": self.config,
        }
        self.log_result(self._last_result)
        return metrics

    def _waypost_load(self, checkpoint: Checkpoint, counters: Mapping[str, Any]) -> None:
        self._waypost_set_counters(counters)
        class_state.load(self, checkpoint)

    def _waypost_counters(self) -> dict[str, Any]:
        return {"training_iteration": self._iteration, **self._waypost_totals}

    def _waypost_set_counters(self, counters: Mapping[str, Any]) -> None:
        self._iteration: int = counters.get("training_iteration", 0)
        self._waypost_totals = {key: counters[key] for key in _TOTALS.values() if key in counters}
        self._waypost_totals["time_total_s"] = counters.get("time_total_s", 0.0)
        self._waypost_restored_at = self._waypost_counters()
        self._last_result = {}


def _copied(value: Any) -> Any:
    """Copy only the containers, since an object in a config may be large or impossible to copy."""
    if type(value) is dict:
        return {key: _copied(member) for key, member in value.items()}
    return [_copied(member) for member in value] if type(value) is list else value


def _new_directory(parent: str, prefix: str) -> str:
    path = os.path.join(parent, prefix + os.urandom(4).hex())
    os.makedirs(path)
    return path
