"""The scalars in settings: defaults that can be told from given values, and NumPy's."""

import sys
from collections.abc import Mapping
from typing import Any


def default_text(text: str) -> str:
    """A plain copy of the text. As an argument's default, `is` tells it from what a user gives."""
    return text.encode().decode()


class DefaultInt(int):
    """An argument's default, which equals the same number but shows that the user gave none."""


def plain_scalar(value: Any) -> Any:
    if isinstance(value, DefaultInt):
        return int(value)
    numpy = sys.modules.get("numpy")
    is_scalar = numpy and isinstance(value, (numpy.number, numpy.bool_, numpy.str_))
    return value.item() if is_scalar else value


def plain_numbers(settings: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: plain_numbers(value) if isinstance(value, Mapping) else plain_scalar(value)
        for key, value in settings.items()
    }
