"""The options with which one `waypost gc` overrides the stored retention settings."""

from dataclasses import astuple, dataclass
from typing import Any

from waypost._checkpoint.config import CheckpointConfig
from waypost._ui.cli.sizes import parse_size


@dataclass(frozen=True, kw_only=True)
class RetentionOptions:
    num_to_keep: int | None
    experiment_num_to_keep: int | None
    keep_last: int | None
    keep_every: int | None
    keep_every_s: float | None
    max_bytes: str | None
    metric: str | None
    mode: str | None

    def are_given(self) -> bool:
        return any(each is not None for each in astuple(self))

    def config(self, stored: dict[str, Any], score: tuple[str | None, str]) -> CheckpointConfig:
        """What is not given stays as it is stored. A 0 turns one of the keep_ rules off."""
        counts = self.num_to_keep, self.experiment_num_to_keep
        if counts == (None, None):
            counts = stored.get("num_to_keep"), stored.get("experiment_num_to_keep")

        def rule(name: str) -> Any:
            given = getattr(self, name)
            return stored.get(name) if given is None else given or None

        budget = stored.get("max_bytes") if self.max_bytes is None else parse_size(self.max_bytes)
        return CheckpointConfig(
            counts[0],
            *score,
            experiment_num_to_keep=counts[1],
            max_bytes=budget,
            keep_last=rule("keep_last"),
            keep_every=rule("keep_every"),
            keep_every_s=rule("keep_every_s"),
        )
