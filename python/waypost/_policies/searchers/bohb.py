"""The searcher of Ray's BOHB pair, on the engine's TPE."""

from collections.abc import Mapping, Sequence
from typing import Any

from waypost._policies.searchers.native import TPESearch
from waypost._space.other_tools import tool_of
from waypost._util import checks
from waypost._util.classes import built_in
from waypost._util.errors import UsageError


@built_in
class TuneBOHB(TPESearch):
    """`TPESearch` with the arguments of Ray's BOHB searcher. It does not use HpBandSter.

    Of `bohb_config`, "min_points_in_model" sets `n_startup_trials`. At most `max_concurrent` trials
    run at once, unless it is 0.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        bohb_config: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
        max_concurrent: int = 0,
    ) -> None:
        if tool_of(space) == "ConfigSpace":
            raise UsageError(
                "TuneBOHB takes no ConfigSpace. Give a dict such as {'x': tune.uniform(0, 1)}."
            )
        checks.instance("bohb_config", bohb_config, Mapping, "a dict")
        others = dict(bohb_config or {})
        startup = others.pop("min_points_in_model", None)
        if others:
            checks.ignored(
                "bohb_config",
                f"TuneBOHB runs Waypost's TPE, which has no {', '.join(others)}. Remove that from "
                "bohb_config.",
            )
        self._limit = checks.whole("max_concurrent", max_concurrent or 0, 0)
        options: dict[str, Any] = {} if startup is None else {"n_startup_trials": startup}
        super().__init__(space, metric, mode, points_to_evaluate, seed=seed, **options)

    def _concurrency_limit(self) -> int | None:
        return self._limit or None
