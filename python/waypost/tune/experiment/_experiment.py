"""The arguments of `tune.run`, as an object."""

from typing import Any


class Experiment:
    """A search for `tune.run` or `tune.run_experiments`. `options` are keywords of `tune.run`."""

    def __init__(self, name: str, run: Any, **options: Any) -> None:
        self.name = name
        self._run = run
        self._options = options
