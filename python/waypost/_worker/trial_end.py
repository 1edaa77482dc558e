"""Calls functions when a trial's attempt ends. An exit handler would miss a reused worker's."""

from collections.abc import Callable

_functions: list[Callable[[bool], None]] = []


def add(function: Callable[[bool], None]) -> None:
    """The function is told whether the attempt has failed. It must not raise."""
    _functions.append(function)


def run(*, failed: bool) -> None:
    while _functions:
        _functions.pop()(failed)
