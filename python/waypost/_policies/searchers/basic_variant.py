"""Random and grid search, which is the default."""

from typing import Any

from waypost._policies.searchers.base import EngineSearcher
from waypost._space.domains import seed_from
from waypost._util import checks


class BasicVariantGenerator(EngineSearcher):
    """Draws at random, and runs every point of a grid. It is the default.

    `points_to_evaluate` are partial configs that run first, and count towards `num_samples`.
    With `constant_grid_search`, the points of a grid share their random values.
    """

    _learns = False

    def __init__(
        self,
        points_to_evaluate: list[dict[str, Any]] | None = None,
        max_concurrent: int = 0,
        constant_grid_search: bool = False,
        random_state: Any = None,
    ) -> None:
        self._points = checks.points(points_to_evaluate)
        self.max_concurrent = checks.whole("max_concurrent", max_concurrent or 0, 0)
        self._constant = bool(constant_grid_search)
        self._seed = None if random_state is None else seed_from(random_state) % 2**63

    def _runs_in_engine(self) -> bool:
        # This class has no `suggest` in Python, so its subclasses run in the engine too.
        return True

    def _concurrency_limit(self) -> int | None:
        return self.max_concurrent or None

    def _describe(self) -> dict[str, Any]:
        return {"kind": "random", "seed": self._seed, "constant_grid_search": self._constant}
