"""The settings for saving and keeping checkpoints."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, TypedDict

from waypost._util import checks
from waypost._util.directions import warn_if_backwards
from waypost._util.scalars import default_text
from waypost._util.user_warnings import warn_of_input

_UNSTATED_ORDER = default_text("max")


class _OptionalSettings(TypedDict, total=False):
    score_order_stated: bool  # It is absent if there is neither a score nor an order.
    keep_last: int
    keep_every: int
    keep_every_s: float


class CheckpointSettings(_OptionalSettings):
    """A CheckpointConfig in the form that the engine parses and stores."""

    num_to_keep: int | None
    experiment_num_to_keep: int | None
    max_bytes: int | None
    score_attribute: str | None
    score_order: str
    frequency: int
    at_end: bool
    max_memory_bytes: int | None


@dataclass
class CheckpointConfig:
    """When tracked state is saved, and which checkpoints of trials or of a manager are kept.

    Each keeps its newest, and those that any rule keeps: the best `num_to_keep`, the newest
    `keep_last`, the steps that are multiples of `keep_every`, and one for each `keep_every_s`
    seconds. With no rule, a tracked trial keeps one best, by TuneConfig's metric, and what you
    save yourself all stays. `experiment_num_to_keep` keeps the best over all trials. Over
    `max_bytes` on disk, the worst go first. `max_memory_bytes` caps the snapshots that wait to be
    written; by default it is a quarter of the memory limit. Without a `checkpoint_score_order`, a
    metric that the search has a mode for is ordered by that mode.
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = _UNSTATED_ORDER
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None
    _: KW_ONLY
    experiment_num_to_keep: int | None = None
    max_bytes: int | None = None
    max_memory_bytes: int | None = None
    keep_last: int | None = None
    keep_every: int | None = None
    keep_every_s: float | timedelta | None = None

    def __post_init__(self) -> None:
        self._settings()

    def __getstate__(self) -> dict[str, Any]:
        """An order that was not stated is left out, so that a copy finds the class's default."""
        return {name: value for name, value in vars(self).items() if value is not _UNSTATED_ORDER}

    def _settings(self) -> CheckpointSettings:
        attribute = self.checkpoint_score_attribute
        checks.instance("checkpoint_score_attribute", attribute, str, "a metric's name")
        checks.one_of("checkpoint_score_order", self.checkpoint_score_order, "min", "max")
        settings: CheckpointSettings = {
            "num_to_keep": checks.whole_or_none("num_to_keep", self.num_to_keep, 0),
            "experiment_num_to_keep": checks.whole_or_none(
                "experiment_num_to_keep", self.experiment_num_to_keep, 0
            ),
            "max_bytes": checks.byte_count("max_bytes", self.max_bytes),
            "score_attribute": attribute,
            "score_order": str(self.checkpoint_score_order),
            "frequency": checks.whole("checkpoint_frequency", self.checkpoint_frequency or 0, 0),
            "at_end": bool(self.checkpoint_at_end),
            "max_memory_bytes": checks.byte_count("max_memory_bytes", self.max_memory_bytes),
        }
        if self.keep_last is not None:
            settings["keep_last"] = checks.whole("keep_last", self.keep_last, 1)
        if self.keep_every is not None:
            settings["keep_every"] = checks.amount("keep_every", self.keep_every)
        if period := checks.seconds("keep_every_s", self.keep_every_s):
            settings["keep_every_s"] = period
        if (is_stated := self.checkpoint_score_order is not _UNSTATED_ORDER) or attribute:
            settings["score_order_stated"] = is_stated
        return settings


def warn_of_manager_settings(settings: CheckpointSettings) -> None:
    """A manager has no search to take a direction from."""
    attribute, is_stated = settings["score_attribute"], settings.get("score_order_stated")
    if attribute and not is_stated:
        warn_if_backwards(attribute, "max", what="checkpoint", argument="checkpoint_score_order")
    if is_stated and not attribute:
        warn_of_input(
            "ignored",
            "checkpoint_score_order has no effect by itself. Name the metric that it orders with "
            "checkpoint_score_attribute.",
            "checkpoint_score_order",
        )


def warn_of_saving_settings(settings: CheckpointSettings) -> None:
    """A manager that tracks nothing saves only when it is told to."""
    for name, value in {
        "checkpoint_frequency": settings["frequency"],
        "checkpoint_at_end": settings["at_end"],
    }.items():
        if value:
            message = (
                f"{name} has no effect on a CheckpointManager that tracks nothing. Use track() and "
                "steps(), or call save() when one is due."
            )
            warn_of_input("ignored", message, name)
