"""Converts NumPy's scalars, which often end up in settings, to Python's own."""

import sys
from collections.abc import Mapping
from typing import Any


def plain_scalar(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    is_scalar = numpy and isinstance(value, (numpy.number, numpy.bool_, numpy.str_))
    return value.item() if is_scalar else value


def plain_numbers(settings: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: plain_numbers(value) if isinstance(value, Mapping) else plain_scalar(value)
        for key, value in settings.items()
    }
