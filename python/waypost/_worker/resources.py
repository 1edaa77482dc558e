"""The resources that a trial asks for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from waypost import _core
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_numbers


class PlacementGroupFactory:
    """Bundles of resources that a trial gets all at once. The first is the trainable's own.

    On one machine the trial holds their sum.
    """

    def __init__(self, bundles: Sequence[Mapping[str, float]], strategy: str = "PACK") -> None:
        if not isinstance(bundles, list | tuple) or not all(
            isinstance(b, Mapping) for b in bundles
        ):
            raise UsageError(f"bundles must be a list such as [{{'CPU': 1}}], not {bundles!r}.")
        checks.one_of("strategy", strategy, "PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")
        amounts = (_core.normalize_resources(plain_numbers(bundle)) for bundle in bundles)
        self._bundles = [{name: n for name, n in bundle.items() if n} for bundle in amounts]
        if not any(self._bundles):
            raise UsageError("A PlacementGroupFactory needs a bundle with some resource in it.")
        self.strategy = strategy

    @property
    def head_bundle_is_empty(self) -> bool:
        """Whether the first bundle asks for nothing."""
        return not self._bundles[0]

    @property
    def head_cpus(self) -> float:
        """The CPUs of the first bundle."""
        return self._bundles[0].get("CPU", 0.0)

    @property
    def bundles(self) -> list[dict[str, float]]:
        """The bundles that are not empty."""
        return [dict(bundle) for bundle in self._bundles if bundle]

    @property
    def required_resources(self) -> dict[str, float]:
        """The sum of the bundles."""
        total: Counter[str] = Counter()
        for bundle in self._bundles:
            total.update(bundle)
        return dict(total)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroupFactory) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(self.required_resources.items()))

    def __repr__(self) -> str:
        return f"PlacementGroupFactory({self._bundles!r}, strategy={self.strategy!r})"

    @classmethod
    def _of(cls, granted: Mapping[str, Any]) -> "PlacementGroupFactory":
        factory = cls.__new__(cls)
        factory._bundles, factory.strategy = [dict(granted)], "PACK"
        return factory


def plain_resources(resources: Any) -> Any:
    """Convert a request for resources to plain types, which the engine then checks."""
    if isinstance(resources, PlacementGroupFactory):
        if resources.strategy == "STRICT_SPREAD" and len(resources.bundles) > 1:
            raise UsageError("STRICT_SPREAD needs a machine for each bundle. Use PACK or SPREAD.")
        return resources.required_resources
    return plain_numbers(resources) if isinstance(resources, Mapping) else repr(resources)
