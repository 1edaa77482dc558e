"""Checks of arguments, which raise a UsageError or warn in a common wording."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

from waypost._util import user_warnings
from waypost._util.errors import UsageError


def whole(name: str, value: Any, minimum: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) < 2**63
    ):
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def whole_or_none(name: str, value: Any, minimum: int) -> int | None:
    return None if value is None else whole(name, value, minimum)


def amount(name: str, value: Any) -> int:
    """A positive whole number. A whole float such as 20e9 is accepted."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    return whole(name, int(value) if is_whole_float else value, 1)


def byte_count(name: str, value: Any) -> int | None:
    return None if value is None else amount(name, value)


def seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, Real) or not float(number) > 0:
        raise UsageError(f"{name} must be a positive number of seconds, not {value!r}.")
    return float(number)


def one_of(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")


def instance(name: str, value: Any, kind: Any, wanted: str) -> None:
    """Require `value` to be None or an instance of `kind`, which `wanted` describes."""
    if value is not None and not isinstance(value, kind):
        raise UsageError(f"{name} must be {wanted}, not {value!r}.")


def flag(name: str, value: Any) -> bool:
    """The value's truth. Anything but a bool, 0, 1 or None draws a warning, as "false" does."""
    is_number = isinstance(value, Real) or type(value).__module__ == "numpy"
    if not (value is None or (is_number and value in (0, 1))):
        ignored(name, f"{name}={value!r:.60} is read as {bool(value)}. Pass True or False.")
    return bool(value)


def ignored(name: str, message: str) -> None:
    """Warn that an argument has no effect, or not the one that it seems to have."""
    warn = user_warnings.warn if user_warnings.client else user_warnings.warn_of_input
    warn("ignored", message, name)


def points(value: Any) -> list[dict[str, Any]]:
    if value is None:
        return []
    if not isinstance(value, list | tuple) or not all(isinstance(each, Mapping) for each in value):
        raise UsageError(f"points_to_evaluate must be a list of dicts, not {value!r}.")
    return [dict(each) for each in value]
