"""The `metrics` argument of the frameworks' callbacks."""

from collections.abc import Collection, Mapping
from typing import Any

from waypost import _core
from waypost._util.errors import UsageError

Metrics = str | list[str] | dict[str, str] | None


class MetricNames:
    def __init__(self, metrics: Metrics, framework: str, how_to_get_some: str) -> None:
        names: Any = [metrics] if isinstance(metrics, str) else [] if metrics is None else metrics
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            names = {name: name for name in names}
        if not isinstance(names, Mapping) or not all(
            isinstance(name, str) for pair in names.items() for name in pair
        ):
            raise UsageError(
                "metrics must be a name, a list of names or a dict from the name to report to "
                f"{framework}'s, not {metrics!r}."
            )
        # Maps each name to report to the framework's name. If it is empty, all are reported.
        self.sources: dict[str, str] = dict(names)
        self._framework = framework
        self._how_to_get_some = how_to_get_some

    def pick(self, values: Mapping[str, Any], when: str) -> dict[str, Any]:
        self.require(values, when)
        return self.present_in(values)

    def present_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The metrics that were asked for and are present, under their new names.

        By default all.
        """
        if not self.sources:
            return dict(values)
        return {name: values[source] for name, source in self.sources.items() if source in values}

    def require(self, values: Mapping[str, Any], when: str, but: Collection[str] = ()) -> None:
        for source in self.sources.values():
            if source not in values and source not in but:
                raise UsageError(
                    f"{self._framework} has no metric '{source}' {when}."
                    f"{_core.did_you_mean(source, list(values))} It has: "
                    f"{', '.join(values) or 'none'}. Change metrics=, or {self._how_to_get_some}."
                )
