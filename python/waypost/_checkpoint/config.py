"""The settings for saving and keeping checkpoints."""

from dataclasses import KW_ONLY, dataclass
from typing import TypedDict

from waypost._util import checks


class CheckpointSettings(TypedDict):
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
    """When a tracked trial saves, and which checkpoints of trials or of a manager are kept.

    Each keeps its best `num_to_keep` and its newest. By default a tracked trial keeps one best, by
    TuneConfig's metric, and any other keeps all. `experiment_num_to_keep` keeps the best over all
    trials. Over `max_bytes` on disk, the worst go first. `max_memory_bytes` caps the snapshots
    that wait to be written; by default it is a quarter of the memory limit.
    """

    num_to_keep: int | None = None
    checkpoint_score_attribute: str | None = None
    checkpoint_score_order: str = "max"
    checkpoint_frequency: int = 0
    checkpoint_at_end: bool | None = None
    _: KW_ONLY
    experiment_num_to_keep: int | None = None
    max_bytes: int | None = None
    max_memory_bytes: int | None = None

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> CheckpointSettings:
        attribute = self.checkpoint_score_attribute
        checks.instance("checkpoint_score_attribute", attribute, str, "a metric's name")
        checks.one_of("checkpoint_score_order", self.checkpoint_score_order, "min", "max")
        return {
            "num_to_keep": checks.whole_or_none("num_to_keep", self.num_to_keep, 0),
            "experiment_num_to_keep": checks.whole_or_none(
                "experiment_num_to_keep", self.experiment_num_to_keep, 0
            ),
            "max_bytes": checks.byte_count("max_bytes", self.max_bytes),
            "score_attribute": attribute,
            "score_order": self.checkpoint_score_order,
            "frequency": checks.whole("checkpoint_frequency", self.checkpoint_frequency or 0, 0),
            "at_end": bool(self.checkpoint_at_end),
            "max_memory_bytes": checks.byte_count("max_memory_bytes", self.max_memory_bytes),
        }
