"""What Ray's decorators for the trackers share."""

import functools
from collections.abc import Callable
from typing import Any

from waypost._util.errors import UsageError


def set_up_first(set_up: Callable[[Any], Any], function: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(function, type):
        raise UsageError(f"This decorates a function. In a class, call {set_up.__name__} in setup.")

    @functools.wraps(function)
    def trainable(config: Any, *arguments: Any, **keywords: Any) -> Any:
        set_up(config)
        return function(config, *arguments, **keywords)

    return trainable
