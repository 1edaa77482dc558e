"""The `metrics` argument of the Keras, XGBoost and LightGBM callbacks."""

from collections.abc import Mapping
from typing import Any

from waypost import _core
from waypost._errors import UsageError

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
        self._sources: dict[str, str] = dict(names)
        self._framework = framework
        self._how_to_get_some = how_to_get_some

    def pick(self, values: Mapping[str, Any], when: str) -> dict[str, Any]:
        """Those that were asked for, under their new names. By default all."""
        for source in self._sources.values():
            if source not in values:
                raise UsageError(
                    f"{self._framework} has no metric '{source}' {when}."
                    f"{_core.did_you_mean(source, list(values))} It has: "
                    f"{', '.join(values) or 'none'}. Change metrics=, or {self._how_to_get_some}."
                )
        return {name: values[source] for name, source in self._sources.items()} or dict(values)
