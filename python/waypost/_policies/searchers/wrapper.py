"""The base of the searchers that pass calls on to another."""

import inspect
from collections.abc import Callable
from typing import Any

from waypost._policies.searchers.base import Searcher
from waypost._util.errors import UsageError


def call_with_spec(method: Callable[..., Any], *arguments: Any, **spec: Any) -> Any:
    """Older `set_search_properties` methods take no keywords."""
    try:
        inspect.signature(method).bind(*arguments, **spec)
    except TypeError:
        return method(*arguments)
    return method(*arguments, **spec)


class Wrapper(Searcher):
    def __init__(self, searcher: Searcher) -> None:
        if not isinstance(searcher, Searcher):
            raise UsageError(f"{type(self).__name__} wraps a Searcher, not {searcher!r}.")
        self.searcher = searcher

    @property
    def metric(self) -> Any:
        return self.searcher.metric

    @property
    def mode(self) -> Any:
        return self.searcher.mode

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any
    ) -> bool:
        inner = self.searcher
        taken = call_with_spec(inner.set_search_properties, metric, mode, config, **spec)
        inner._metric, inner._mode = inner._metric or metric, inner._mode or mode
        return bool(taken)

    def add_evaluated_point(self, *arguments: Any, **keywords: Any) -> None:
        self.searcher.add_evaluated_point(*arguments, **keywords)

    def _join(self, experiment_id: str, seed: int) -> None:
        self.searcher._join(experiment_id, seed)

    def _forget_trials(self) -> None:
        self.searcher._forget_trials()

    def _expect(self, config: dict[str, Any] | None) -> None:
        self.searcher._expect(config)
