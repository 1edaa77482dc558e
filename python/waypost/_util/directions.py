"""Warns of a direction that a metric got by default, and that is probably the wrong one."""

from waypost import _core
from waypost._util.user_warnings import warn_of_input

_ENDS = {"max": "highest", "min": "lowest"}


def warn_if_backwards(metric: str, mode: str, *, what: str, argument: str) -> None:
    """`what` is the thing that is ranked, and `argument` sets its direction."""
    usual = _core.usual_mode(metric)
    if usual and mode in _ENDS and usual != mode:
        warn_of_input(
            "direction",
            f"The {what} with the {_ENDS[mode]} {metric!r} counts as the best. If the "
            f"{_ENDS[usual]} should, pass {argument}={usual!r}.",
            argument,
        )
