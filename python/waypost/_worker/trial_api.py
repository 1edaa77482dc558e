"""The functions that a trainable calls. Outside a search they do nothing, so it also runs alone."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from waypost._checkpoint import Checkpoint
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.paths import removed_unless_taken
from waypost._worker import session
from waypost._worker.group import node_of
from waypost._worker.resources import PlacementGroupFactory

if TYPE_CHECKING:
    from waypost._worker.private_copy import PrivateCopy


def report(
    metrics: Mapping[str, Any] | None = None, *, checkpoint: Checkpoint | None = None, **values: Any
) -> None:
    """Record one iteration's results. If the trial is to stop, this may not return.

    The checkpoint's tensors or files are copied before it returns, and written in the background.
    As in Ray 1.x, the metrics may be keywords instead of a dict.
    """
    if values:
        if metrics is not None:
            raise UsageError(
                f"tune.report was given both a dict and {next(iter(values))}=. Put every metric in "
                "the dict."
            )
        metrics = values
    if type(metrics) is not dict and not isinstance(metrics, Mapping):
        raise UsageError(
            f"tune.report takes a dict such as {{'loss': 0.3}}, not a {type(metrics).__name__}."
        )
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        raise UsageError(
            f"checkpoint= takes a Checkpoint, not a {type(checkpoint).__name__}. "
            "Wrap it in Checkpoint.from_dict or Checkpoint.from_directory."
        )
    if session.current is None:
        warnings.warn("tune.report was called outside a trial, so it did nothing.", stacklevel=2)
    else:
        session.current.report(metrics, checkpoint)


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint that this trial resumes from, if any."""
    return session.current.checkpoint if session.current else None


def staging_dir() -> contextlib.AbstractContextManager[str]:
    """An empty directory to fill. Reporting it inside the `with` block moves it, with no copy."""
    if session.current:
        return removed_unless_taken(session.current.new_staging_directory())
    import tempfile

    return removed_unless_taken(tempfile.mkdtemp(prefix=".checkpoint_", dir=os.getcwd()))


def track(**objects: Any) -> None:
    """Have these objects saved with the trial, and restore them now if it is resuming.

    Each has `state_dict` and `load_state_dict`, or is a random generator, an array, a container or
    a plain object. All are restored in place, and `checkpoint.to_dict()` has them by these names.
    """
    if session.current:
        session.current.track(objects)


def steps(n: int | None = None) -> Iterator[int]:
    """Like `range(n)`, continuing where the checkpoint left off. Without `n` it has no end.

    A tracked trial saves and stops where this loop advances, after all of the step's code.
    """
    count = checks.whole_or_none("The n of tune.steps", n, 0)
    if session.current:
        return session.current.steps(count)
    return itertools.count() if count is None else iter(range(count))


class TuneContext:
    """Facts about the running trial. Outside one, its id and name are empty."""

    def get_trial_id(self) -> str:
        return str(self._start().get("trial", ""))

    def get_trial_name(self) -> str:
        return str(self._start().get("name", ""))

    def get_trial_dir(self) -> str:
        return str(self._start().get("directory") or os.getcwd())

    def get_trial_resources(self) -> PlacementGroupFactory:
        granted = self._start().get("resources", {})
        asked: PlacementGroupFactory | None = session.current.bundles if session.current else None
        if asked and asked.required_resources == granted:
            return asked
        return PlacementGroupFactory._of(granted)

    def get_world_rank(self) -> int:
        return int(self._start().get("rank", 0))

    def get_world_size(self) -> int:
        return int(self._start().get("ranks", 1))

    def get_local_rank(self) -> int:
        return self.get_world_rank() - int(node_of(self._start())["first_rank"])

    def get_local_world_size(self) -> int:
        return int(node_of(self._start())["ranks"])

    def get_node_rank(self) -> int:
        return int(node_of(self._start())["rank"])

    @property
    def rescale_count(self) -> int:
        """How often the trial's workers or resources have changed."""
        return int(self._start().get("rescale_count", 0))

    def private_copy(self) -> "PrivateCopy":
        """A directory with this rank's own writable copy of the checkpoint, or empty without one.

        It is removed when the trial ends, or sooner by a `with` block.
        """
        if session.current is None:
            raise UsageError("private_copy is for a trial. Elsewhere, use checkpoint.to_directory.")
        copy: PrivateCopy = session.current.private_copy()
        return copy

    def get_experiment_name(self) -> str:
        return os.path.basename(str(self._start().get("experiment", "")))

    @property
    def config_changed(self) -> bool:
        """Whether the checkpoint that this trial resumes from was trained with another config."""
        return bool(self._start().get("config_changed"))

    @staticmethod
    def _start() -> dict[str, Any]:
        return session.current.start if session.current else {}


def get_context() -> TuneContext:
    return TuneContext()


def get_gpu_ids() -> list[int | str]:
    """The GPUs in the trial's CUDA_VISIBLE_DEVICES. Outside a trial there are none."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "") if session.current else ""
    return [int(each) if each.isdecimal() else each for each in visible.split(",") if each]
